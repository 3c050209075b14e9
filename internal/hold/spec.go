package hold

import (
	"hash/maphash"
	"math"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A Spec is one way of asking for one lock. Calls with equal specs may share a hold.
type Spec struct {
	Key    string
	Params string // from [wire.Params.Encode]

	TTL, MinHold time.Duration
	MaxHold      time.Duration // 0 for no limit
	// StopTime is how much longer than the lease Redis keeps the lock, in whole milliseconds.
	StopTime   time.Duration
	HeadStart  time.Duration
	MaxWaiters int
	Replicas   wire.Replicas
	// Turn is how long a grant also serves the client's other calls.
	Turn time.Duration

	Mode    wire.Mode
	Renewal bool
	// Once means that a record serves the calls, if there is one.
	Once bool
	// FullTTL means that a caller gets a lease only when that has its full TTL. One that was handed over has less at first.
	FullTTL bool
}

var specSeed = maphash.MakeSeed()

// hash stands for the spec as the key of a map. The spec itself would add nearly 200 bytes to each lease of a Mutex.
func (s *Spec) hash() uint64 { return maphash.Comparable(specSeed, *s) }

// FirstTTL is the length of a new grant.
func (s *Spec) FirstTTL() time.Duration {
	if s.MaxHold > 0 {
		return min(s.TTL, s.MaxHold).Truncate(time.Millisecond)
	}
	return s.TTL.Truncate(time.Millisecond)
}

// Stored returns the length to ask Redis for, so that a lease gets d. 0, which means none, stays 0.
//
// This and expiry are all there is to the stop time: it is added to every length that goes to
// Redis, and subtracted from every deadline that comes back.
func (s *Spec) Stored(d time.Duration) time.Duration {
	if d == 0 {
		return 0
	}
	return d + s.StopTime
}

// MinUsableTTL is the least time that a lease should have left when a caller gets it.
func (s *Spec) MinUsableTTL() time.Duration { return min(s.FirstTTL(), wire.SessionTTL) / 2 }

// latestDeadline is when the maximum hold ends for a grant that was made at start.
func (s *Spec) latestDeadline(start int64) int64 {
	if s.MaxHold == 0 {
		return math.MaxInt64
	}
	return start + s.MaxHold.Microseconds()
}

// expiry returns when the lease in a reply ends on the server's clock. start is the time of its grant.
func (s *Spec) expiry(r *wire.Reply, start int64) int64 {
	// Resume may have set a shorter maximum hold than Redis saw.
	return min(r.Deadline-s.StopTime.Microseconds(), s.latestDeadline(start))
}

// validUntil returns until when this process may act on a lease that ends at expires on the server's clock.
//
// Redis read its clock no earlier than the request was sent. So the time that is left,
// counted from the sending, ends no later here than it does in Redis. The clocks of two machines are
// never compared, and a slow reply only makes the lease shorter.
func validUntil(r *wire.Result, expires int64) time.Time {
	left := max(r.Until(expires), 0)
	return r.Sent.Add(left - SafetyMargin(left))
}

// SafetyMargin is how much of a lease of length d its holder does not use: 1% for drift
// between the clocks, and a little more for the timer to fire and the holder to stop.
func SafetyMargin(d time.Duration) time.Duration {
	return d/100 + min(d/20, 50*time.Millisecond) + time.Millisecond
}
