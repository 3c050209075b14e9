package transport

import "time"

const (
	minBatch, maxBatch = 32, 1024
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

func (s *sizer) learn(b *batch, took time.Duration, now time.Time) {
	if s.measured.IsZero() || b.alone && len(b.commands) <= minBatch {
		s.link, s.measured = took, now
	}
	s.link = min(s.link, took)
	allowed := 2*s.link + maxQueueing
	s.slow = b.full && took > allowed
	if b.full {
		s.limit = min(len(b.commands)*int(allowed.Microseconds())/int(max(took, allowed/2).Microseconds()), maxBatch)
	}
}
