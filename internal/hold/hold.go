package hold

import (
	"math"
	"slices"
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
	// Once means that a record serves the calls, if there is one.
	Once bool
	// FullTTL means that a caller gets a lease only when that has its full TTL. One that was handed over has less at first.
	FullTTL bool
}

// isShared reports whether equal calls wait for one hold together.
func (s *Spec) isShared() bool { return s.Turn > 0 || s.Once }

// FirstTTL is the length of a new grant.
func (s *Spec) FirstTTL() time.Duration {
	if s.MaxHold > 0 {
		return min(s.TTL, s.MaxHold).Truncate(time.Millisecond)
	}
	return s.TTL.Truncate(time.Millisecond)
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

// validity returns when the grant in a result expires on the server's clock, and until
// when this process may act on it.
//
// Redis read its clock no earlier than the request was sent. So the time that is left,
// counted from the sending, ends no later here than it does in Redis. No wall clocks are
// compared, and a slow reply only makes the lease shorter.
func (s *Spec) validity(r *wire.Result, start int64) (expires int64, validUntil time.Time) {
	expires = min(r.Deadline, s.latestDeadline(start)) // Resume may have set a shorter maximum hold than Redis saw.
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
	// queue has the calls that the hold asks for or may serve. It is nil once the hold will serve no more.
	queue *localQueue
	// leases have been offered to their callers, or taken.
	leases []*Lease
	// lastErr is the latest error that is being retried. It explains a later timeout.
	lastErr error

	entry   entry
	wait    wait
	grant   grant
	renewal renewal
	turn    turn
	office  office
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
	info wire.Grant
	// start is the server's time of the grant. That is its stamp, unless stamps are ahead of the clock after a step back.
	start      int64
	expires    int64     // on the server's clock
	validUntil time.Time // until when this process may act on it
	delivered  bool      // a caller has had a lease, so the minimum hold applies
}

// newHold makes the hold of a queue that has calls.
func (t *Table) newHold(q *localQueue, state State) *hold {
	first := q.calls[0]
	h := &hold{
		spec: q.spec, token: first.TokenPrefix + t.config.NewToken()[len(first.TokenPrefix):], state: state, queue: q,
		wait:    wait{ticket: first.Ticket},
		grant:   grant{info: wire.Grant{Mode: q.spec.Mode}},
		renewal: renewal{longest: q.spec.TTL},
	}
	q.hold, t.holds[h.token] = h, h
	t.countByState[state]++
	return h
}

func (h *hold) addLease(l *Lease) {
	h.leases = append(h.leases, l)
	l.hold, l.position = h, len(h.leases)
	l.group.leases++
}

// removeLease moves the last lease into the gap, so that it takes constant time for a turn with many readers.
func (h *hold) removeLease(l *Lease) {
	last := len(h.leases) - 1
	moved := h.leases[last]
	h.leases[l.position-1], moved.position = moved, l.position
	h.leases = slices.Delete(h.leases, last, last+1)
	l.position = 0
	l.group.leases--
}

func (h *hold) onTimer(t *Table) {
	switch h.state {
	case acquiring:
		t.sendAcquire(h)
	case held, upgrading, detaching:
		if t.checkValid(h) {
			t.renewIfDue(h)
			t.continueHold(h)
		}
	case lost: // Nobody has unlocked it, and by now it has expired in Redis.
		t.setState(h, done)
	case recording:
		t.continueRecording(h)
	case releasing:
		t.finishRelease(h, unfinished(h.lastErr))
	case releasePaused:
		t.sendRelease(h)
	}
}

// continueHold is called for a valid hold when its timer has fired, or a lease has left it.
func (t *Table) continueHold(h *hold) {
	if h.queue != nil {
		t.serve(h.queue)
	} else {
		t.resetTimer(h)
	}
}

// heldMode is the mode that the holder may rely on.
func (h *hold) heldMode() wire.Mode {
	if h.state == upgrading {
		return wire.Read
	}
	return h.grant.info.Mode
}
