package transport

import "time"

const (
	minBatch, maxBatch = 32, 1024
	// callTime is about what a healthy Redis needs for a call.
	callTime = 25 * time.Microsecond
	// maxQueueing is how much longer than twice the link's round trip a full batch may take.
	maxQueueing = 50 * time.Millisecond
	// linkLife is how long a measure of the link stands while batches are slow.
	linkLife = 2 * time.Second
)

// A sizer keeps a backlog in the lane, where renewals can pass it, and out of a slow
// server. It shrinks batches that take much longer than the link alone would.
type sizer struct {
	limit int
	// link is the shortest round trip since a small batch last flew alone, at measured.
	link     time.Duration
	measured time.Time
	slow     bool // the latest full batch was
}

// size is about as many calls as Redis runs in a round trip.
func (s *sizer) size(roundTrip time.Duration, now time.Time) int {
	if s.doubtsLink(now) {
		return minBatch
	}
	return max(min(int(roundTrip/callTime), s.limit), minBatch)
}

// doubtsLink reports whether a small batch should fly alone. Only that can tell
// a link that has become longer from a server that has become slower.
func (s *sizer) doubtsLink(now time.Time) bool {
	return s.slow && now.Sub(s.measured) > max(linkLife, 40*s.link)
}

func (s *sizer) learn(b *batch, took time.Duration, now time.Time) {
	if s.measured.IsZero() || b.alone && len(b.calls) <= minBatch {
		s.link, s.measured = took, now
	}
	s.link = min(s.link, took)
	allowed := 2*s.link + maxQueueing
	if s.slow = b.full && took > allowed; b.full {
		s.limit = min(len(b.calls)*int(allowed.Microseconds())/int(max(took, allowed/2).Microseconds()), maxBatch)
	}
}
