package transport

import "time"

const (
	// firstTimeout serves until a round trip has been measured.
	firstTimeout = time.Second
	minTimeout   = 500 * time.Millisecond
	maxTimeout   = 4 * time.Second
	// A batch that takes longer than usual, and at least minSlow, no longer holds up the others.
	minSlow, firstSlow = 5 * time.Millisecond, 50 * time.Millisecond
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
		*r = rttEstimate{sample, sample / 4, sample, true}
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
		d = min(d, max(c.AttemptTimeout, 2*min(r.latest, r.mean), 4*minSlow))
	}
	return min(d<<min(max(c.timeouts-1, 0), 8), maxTimeout)
}

// A retryBudget limits the attempts that timeouts cause, so that they cannot multiply the load on a slow
// server. It earns a tenth of an attempt for each reply, and a few attempts a second in any case.
type retryBudget struct {
	attempts float64
	refilled time.Time
}

const (
	baseBudget, maxBudget               = 64, 1024
	attemptsPerSecond, attemptsPerReply = 20, 0.1
)

func (b *retryBudget) earn(replies int) {
	b.attempts = min(b.attempts+attemptsPerReply*float64(replies), maxBudget)
}

func (b *retryBudget) spend(now time.Time) bool {
	b.attempts = max(b.attempts, min(b.attempts+now.Sub(b.refilled).Seconds()*attemptsPerSecond, baseBudget))
	b.refilled = now
	if b.attempts < 1 {
		return false
	}
	b.attempts--
	return true
}
