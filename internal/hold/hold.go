package hold

import (
	"math"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A Spec is one way of asking for one lock. Calls with equal specs may share a hold.
type Spec struct {
	Key    string
	Params string // from [wire.Params.Encode]
	Mode   wire.Mode

	TTL, MinHold time.Duration
	MaxHold      time.Duration // 0 for no limit
	Renewal      bool
	MaxWaiters   int
	HeadStart    time.Duration
	Replicas     wire.Replicas

	// Turn is how long a grant also serves the client's other calls.
	Turn time.Duration
	// RecordTTL is how long the record of a Once lasts, and 0 for any other kind of lock.
	RecordTTL time.Duration
	// FullTTL means that a caller gets a lease only when that has its full TTL. One that was handed over has less at first.
	FullTTL bool
}

func (s *Spec) isOnce() bool { return s.RecordTTL > 0 }

// FirstTTL is the length of a new grant.
func (s *Spec) FirstTTL() time.Duration {
	if s.MaxHold > 0 {
		return min(s.TTL, s.MaxHold).Truncate(time.Millisecond)
	}
	return s.TTL.Truncate(time.Millisecond)
}

// MinUsableTTL is the least time that a lease should have left when a caller gets it.
func (s *Spec) MinUsableTTL() time.Duration { return min(s.FirstTTL(), wire.SessionTTL) / 2 }

// latestDeadline is when the maximum hold ends for the grant with that stamp.
func (s *Spec) latestDeadline(stamp int64) int64 {
	if s.MaxHold == 0 {
		return math.MaxInt64
	}
	return stamp + s.MaxHold.Microseconds()
}

// validity returns when the grant in a result expires on the server's clock, and until
// when this process may act on it.
//
// Redis read its clock no earlier than the request was sent. So the time that is left,
// counted from the sending, ends no later here than it does in Redis. No wall clocks are
// compared, and a slow reply only makes the lease shorter.
func (s *Spec) validity(r *wire.Result) (expires int64, validUntil time.Time) {
	expires = min(r.Deadline, s.latestDeadline(r.Stamp)) // Resume may have set a shorter maximum hold than Redis saw.
	left := max(r.Until(expires), 0)
	return expires, r.Sent.Add(left - SafetyMargin(left))
}

// SafetyMargin is how much of a lease of length d its holder does not use: 1% for drift
// between the clocks, and a little more for the timer to fire and the holder to stop.
func SafetyMargin(d time.Duration) time.Duration {
	return d/100 + min(d/20, 50*time.Millisecond) + time.Millisecond
}

// A hold is the life of one token.
type hold struct {
	spec  *Spec
	token string
	state State
	timer timer
	// callers wait for a lease, in order. leases have been offered to their callers, or taken.
	callers, leases []*Lease
	// lastErr is the latest error that is being retried. It explains a later timeout.
	lastErr error

	entry   entry
	wait    wait
	grant   grant
	renewal renewal
	turn    turn
	upgrade *upgrade // in the state upgrading
	release *release // from the states recording and withdrawing on
}

// entry is what the hold may have put into Redis, and so must release.
type entry struct {
	request *Request // the acquire or the transfer, until its final result
	exists  bool     // a reply has shown an entry for the token
	// mayExist means that an attempt got no answer. It may have made an entry, or may still make one.
	mayExist bool
	// handleToken is set from the start of a Resume until its caller has the lease.
	// If the call fails, the hold goes back to that token instead of being released.
	handleToken string
}

// grant is what Redis has given to the token.
type grant struct {
	info       wire.Grant
	expires    int64     // on the server's clock
	validUntil time.Time // until when this process may act on it
	thin       bool      // the lock was thin in the latest reply
	delivered  bool      // a caller has had a lease, so the minimum hold applies
}

func (t *Table) newHold(l *Lease, state State) *hold {
	token := l.TokenPrefix + t.config.NewToken()[len(l.TokenPrefix):]
	h := &hold{
		spec: l.Spec, token: token, state: state, callers: []*Lease{l},
		wait:    wait{allowed: l.Waits, note: l.Note, ticket: l.Ticket},
		grant:   grant{info: wire.Grant{Mode: l.Spec.Mode}},
		renewal: renewal{longest: l.Spec.TTL},
	}
	if l.Queued {
		h.wait.refusal = ErrLocked // The call has waited behind this client's own calls, so an outage must not fail it.
	}
	l.hold = h
	t.holds[token] = h
	t.countByState[state]++
	return h
}

func (h *hold) onTimer(t *Table) {
	switch h.state {
	case acquiring:
		t.sendAcquire(h)
	case held, upgrading, detaching:
		if t.checkValid(h) {
			t.renewIfDue(h)
			t.serveCallers(h)
		}
	case lost: // Nobody has unlocked it, and by now it has expired in Redis.
		t.setState(h, done)
	case recording:
		t.failRecord(h, Join(WithReason(ErrLeaseLost, "it expired before the record was acknowledged"), h.lastErr))
	case releasing:
		t.finishRelease(h, Join(ErrNoAnswer, h.lastErr))
	case releasePaused:
		t.sendRelease(h)
	}
}

// heldMode is the mode that the holder may rely on.
func (h *hold) heldMode() wire.Mode {
	if h.state == upgrading {
		return wire.Read
	}
	return h.grant.info.Mode
}
