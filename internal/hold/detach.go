package hold

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	// maxReturning bounds the failed Resumes of one handle that Redis has yet to hear of.
	maxReturning = 16
	// MaxExtension is the longest that a hold can be extended by.
	MaxExtension = 30 * 24 * time.Hour
)

var (
	errHandleLapsed = Because(ErrLeaseLost, "the handle has lapsed or been used")
	errDetached     = Because(ErrNotHeld, "it was detached")
)

// Detach renews a lease and ends it without a release. If the task succeeds, [Lease.Handle] is valid.
func (t *Table) Detach(now time.Time, l *Lease) *Task {
	if err := t.changeable(now, l); err != nil {
		return failed(err)
	}
	h := l.hold
	if err := h.detachable(); err != nil {
		return failed(err)
	}
	h.detachment, h.detaching = h.detachment+1, &Task{}
	return t.keep(h, h.TTL, wire.RetryBriefly, h.detaching).task
}

func (h *hold) detachable() error {
	switch {
	case len(h.leases) > 1:
		return errShared
	case h.leases[0].Pinned:
		return Because(ErrInvalid, "a lease cannot be detached inside WithLock")
	case h.state == upgrading:
		return Because(ErrInvalid, "the lease is being upgraded")
	}
	return nil
}

// detached ends a Detach whose keep had the outcome err, and returns its own.
func (t *Table) detached(h *hold, err error) error {
	if err == nil {
		err = h.detachable() // A nested lease may have begun meanwhile.
	}
	if h.detaching = nil; err != nil {
		h.detachment++
		return err
	}
	l := h.leases[0]
	t.report(h, l.use, Event{Kind: EventReleased})
	t.end(l, errDetached)
	t.stop(l, errDetached)
	// The entry is the handle's now, and the keep has shut out what was in doubt.
	h.leases, h.entry = nil, entry{}
	t.release(h, nil)
	return nil
}

// Handle returns what the table knows of the handle of a detached lease.
func (l *Lease) Handle() wire.Handle {
	h := l.hold
	return wire.Handle{Token: h.token, Grant: h.terms, MinHold: h.MinHold, MaxHold: h.MaxHold}
}

// Resume starts a call that adopts a detached hold. It goes on as after [Table.Acquire].
func (t *Table) Resume(now time.Time, l *Lease, handle wire.Handle) {
	t.now, l.started = now, now
	// An earlier try may have moved the hold, and not yet have moved it back.
	from := []string{handle.Token}
	for _, h := range t.returning.items[handle.Token] {
		from = append(from, h.token)
	}
	switch {
	case t.phase != open:
		t.refuse(l, ErrClosed)
	case len(from) > maxReturning:
		t.refuse(l, ErrNoAnswer)
	default:
		h := t.newHold(l)
		h.origin, h.terms, h.longest = handle.Token, handle.Grant, MaxExtension
		call := wire.Call{Key: h.Key, Op: &wire.Transfer{From: from, To: h.token, Params: h.Request}, Priority: wire.PriorityAcquire}
		h.entering = t.send(&Request{Call: call, then: (*Table).transferred, hold: h})
	}
}

func (t *Table) transferred(req *Request, r *wire.Result) {
	switch h := req.hold; {
	case !t.noteEntry(h, r):
	case r.Err != nil:
		t.fail(h, r.Err)
	case r.Holds():
		t.confirm(h)
	default:
		t.fail(h, errHandleLapsed)
	}
}
