package transport

import "time"

const (
	// firstTimeout serves until a round trip has been measured.
	firstTimeout = time.Second
	minTimeout   = 500 * time.Millisecond
	maxTimeout   = 4 * time.Second
	// A batch that takes longer than usual, and at least minSlow, no longer holds up the others.
	minSlow = 5 * time.Millisecond
	// firstSlow serves until a round trip has been measured.
	firstSlow = 50 * time.Millisecond
	// connectTimeouts is how many timeouts an attempt gets before it is written. A new connection takes several round trips.
	connectTimeouts = 5
)

// rttEstimate estimates a lane's round trip as TCP does (RFC 6298).
type rttEstimate struct {
	mean, deviation, latest time.Duration
	measured                bool
}

func (r *rttEstimate) add(sample time.Duration) {
	if !r.measured {
		*r = rttEstimate{mean: sample, deviation: sample / 4, latest: sample, measured: true}
		return
	}
	sample = min(sample, r.timeout()) // One stall must not make the timeouts long.
	r.deviation += ((r.mean - sample).Abs() - r.deviation) / 4
	r.mean += (sample - r.mean) / 8
	r.latest = sample
}

// usual is the longest that a batch takes while all is well.
func (r *rttEstimate) usual() time.Duration {
	if !r.measured {
		return firstSlow
	}
	return max(2*r.mean+4*r.deviation, minSlow)
}

// timeout is how long an attempt may have no reply before it counts as lost.
func (r *rttEstimate) timeout() time.Duration {
	if !r.measured {
		return firstTimeout
	}
	return min(max(r.usual(), minTimeout), maxTimeout)
}

// timeoutFor is shorter for a call that cannot afford to wait, and doubles after each timeout.
func (r *rttEstimate) timeoutFor(c *Call) time.Duration {
	d := r.timeout()
	if c.AttemptTimeout > 0 && r.measured {
		// However little time the call has, a reply needs a round trip.
		shortest := max(2*min(r.latest, r.mean), 4*minSlow)
		d = min(d, max(c.AttemptTimeout, shortest))
	}
	// The first timeout is usually one dead connection, so the doubling starts with the second.
	doublings := min(max(c.timeouts-1, 0), 8)
	return min(d<<doublings, maxTimeout)
}

// A retryBudget limits the attempts that timeouts cause, so that they cannot multiply the load on a slow
// server. It earns a tenth of an attempt for each reply, and a few attempts a second in any case.
type retryBudget struct {
	attempts float64
	refilled time.Time
}

const (
	baseBudget        = 64   // time alone fills the budget up to this
	maxBudget         = 1024 // and replies up to this
	attemptsPerSecond = 20
	attemptsPerReply  = 0.1
)

func (b *retryBudget) earn(replies int) {
	b.attempts = min(b.attempts+attemptsPerReply*float64(replies), maxBudget)
}

func (b *retryBudget) spend(now time.Time) bool {
	if b.attempts < baseBudget {
		earned := now.Sub(b.refilled).Seconds() * attemptsPerSecond
		b.attempts = min(b.attempts+earned, baseBudget)
	}
	b.refilled = now
	if b.attempts < 1 {
		return false
	}
	b.attempts--
	return true
}

const (
	minBatch = 32
	maxBatch = 1024
	// callTime is about what a healthy Redis needs for a call.
	callTime = 25 * time.Microsecond
	// maxQueueing is how much longer than twice the link's round trip a full batch may take.
	maxQueueing = 50 * time.Millisecond
	// linkSampleLifetime is how long a measurement of the link is trusted while batches are slow.
	linkSampleLifetime = 2 * time.Second
)

// A sizer keeps a backlog in the lane, where renewals can overtake it, and out of a slow
// server. It shrinks batches that take much longer than the link alone would.
type sizer struct {
	limit int
	// link is the shortest round trip since the time measured, when a small batch was last in flight alone.
	link     time.Duration
	measured time.Time
	slow     bool // the latest batch was full and slow
}

// size is about as many calls as Redis runs in a round trip.
func (s *sizer) size(roundTrip time.Duration, now time.Time) int {
	if s.needsRTTSample(now) {
		return minBatch
	}
	return max(min(int(roundTrip/callTime), s.limit), minBatch)
}

// needsRTTSample reports whether to send one small batch with nothing else in flight, to tell network latency from server load.
func (s *sizer) needsRTTSample(now time.Time) bool {
	return s.slow && now.Sub(s.measured) > max(linkSampleLifetime, 40*s.link)
}

// learn adjusts the limit after a batch. One that was not full says nothing about how many calls would fit.
func (s *sizer) learn(b *batch, took time.Duration, now time.Time) {
	isSample := b.alone && b.calls <= minBatch
	if isSample || s.measured.IsZero() {
		s.link = took
		s.measured = now
	}
	s.link = min(s.link, took)
	allowed := 2*s.link + maxQueueing
	s.slow = b.full && took > allowed
	if b.full {
		// The limit is as many calls as would have taken the allowed time, but it at most doubles.
		took = max(took, allowed/2)
		fitting := b.calls * int(allowed.Microseconds()) / int(took.Microseconds())
		s.limit = min(fitting, maxBatch)
	}
}
