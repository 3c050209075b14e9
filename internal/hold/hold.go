package hold

import (
	"math"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

type state uint8

const (
	asking     state = iota // an acquire or a transfer is under way, or will be after a pause
	queued                  // in Redis's queue, and in the client's line
	confirming              // granted, but not yet fit to give to a caller
	held
	upgrading // held for reading, and waiting to write
	lost      // no longer trusted. What is left of it in Redis is the holder's time to stop
	recording // a Once has completed, and Redis is being told
	releasing
	done
)

// A hold is one token's life.
type hold struct {
	*Spec
	token string
	state state
	alarm alarm
	// callers wait for a lease, in order. leases have been offered or taken.
	callers, leases []*Lease
	room            [2]*Lease // for the first of each, which is usually the only one
	// failure is the latest error that a request rode out.
	failure error
	// longest is the longest extension that Redis may have seen.
	longest time.Duration

	entry
	wait
	grant
	turn
	upgrade *upgrade // in the state upgrading
	parting *parting // in the states recording and releasing
}

// entry is what the hold may have put into Redis.
type entry struct {
	entering *Request // the acquire or transfer, until its final result
	entered  bool     // a reply showed an entry for the token
	doubt    bool     // an unanswered copy may have made one, or may yet
	origin   string   // the handle's token, until a caller has the resumed lease
}

// grant is what Redis gave.
type grant struct {
	terms     wire.Grant
	confirmed int64     // the latest sequence of the terms that Redis is known to have
	thin      bool      // as last seen
	expires   int64     // on the server's clock
	trusted   time.Time // until when this process may act on it
	received  bool      // a caller has had a lease, so the minimum hold applies

	renewAt    time.Time
	renewal    *Request   // the one of keeps that no caller waits for
	keeps      []*Request // under way
	unsure     bool       // the message that it was broken may have been missed
	detachment wire.Detachment
	detaching  *Task // of a Detach under way
}

func (t *Table) newHold(l *Lease) *hold {
	token := t.NewToken()
	if l.Family != "" {
		token = l.Family + token[len(l.Family):]
	}
	h := &hold{Spec: l.Spec, token: token, longest: l.TTL}
	h.callers, h.leases = append(h.room[:0:1], l), h.room[1:1]
	h.terms.Mode, h.note, h.ticket, h.waits = l.Mode, l.Note, l.Ticket, l.Waits
	if l.Queued {
		h.refusal = ErrLocked // It has waited behind this client's own calls, so it rides out outages.
	}
	l.hold = h
	t.holds.put(token, h)
	t.census[asking]++
	return h
}

func (t *Table) become(h *hold, s state) {
	t.census[h.state]--
	t.census[s]++
	h.state = s
	t.clearAlarm(&h.alarm)
	if s != queued {
		t.leaveLine(h)
	}
	t.wakeClosers()
}

func (h *hold) holds() bool { return h.state == held || h.state == upgrading }

func (h *hold) ring(t *Table) {
	switch h.state {
	case asking:
		t.join(h)
	case held, upgrading:
		if t.live(h) {
			t.renewIfDue(h)
			t.serve(h)
		}
	case lost:
		t.forget(h)
	case recording:
		t.recordFailed(h, Both(Because(ErrLeaseLost, "it expired before the record was acknowledged"), h.failure))
	case releasing:
		if h.parting.request == nil {
			t.cleanUp(h)
		} else {
			t.released(h, Both(ErrNoAnswer, h.failure))
		}
	}
}

// heldMode is the mode that the holder may rely on.
func (h *hold) heldMode() wire.Mode {
	if h.state == upgrading {
		return wire.Read
	}
	return h.terms.Mode
}

// limit is the latest deadline that the maximum hold allows to a grant with that stamp.
func (s *Spec) limit(stamp int64) int64 {
	if s.MaxHold == 0 {
		return math.MaxInt64
	}
	return stamp + s.MaxHold.Microseconds()
}

// trust returns the deadline of the hold in a result, and until when this process may act on it.
//
// Redis read its clock no earlier than the request was sent, so the time left,
// counted from the sending, ends no later than it does at Redis. No wall clocks
// are compared, and a slow reply only shortens the result.
func (s *Spec) trust(r *wire.Result) (expires int64, trusted time.Time) {
	expires = min(r.Deadline, s.limit(r.Stamp)) // Resume may have set a stricter limit than Redis saw.
	left := max(r.Until(expires), 0)
	return expires, r.Sent.Add(left - Margin(left))
}

// Margin is how much of a lease of length d its holder does not use: 1% for drift between
// the clocks, and a little more for the timer to fire and the holder to stop.
func Margin(d time.Duration) time.Duration {
	return d/100 + min(d/20, 50*time.Millisecond) + time.Millisecond
}
