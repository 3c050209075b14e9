package hold

import (
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

const (
	// MaxExtension is the longest that a hold can be extended by.
	MaxExtension = 30 * 24 * time.Hour
	// maxGivingBack limits how many failed Resumes of one handle may be waiting for Redis.
	maxGivingBack = 16
)

// Detach renews a lease and ends it without a release. If the task succeeds, [Lease.Handle] is valid.
func (t *Table) Detach(l *Lease) *Task {
	if err := t.checkChangeable(l); err != nil {
		return finished(err)
	}
	h := l.hold
	if err := h.checkDetachable(); err != nil {
		return finished(err)
	}
	t.setState(h, detaching)
	t.resetTimer(h)
	h.renewal.detachment++
	h.renewal.detachTask = &Task{}
	return t.renew(h, h.spec.TTL, wire.RetryBriefly, h.renewal.detachTask).task
}

func (h *hold) checkDetachable() error {
	switch {
	case len(h.leases) > 1:
		return errShared
	case h.leases[0].InWithLock:
		return lockerr.WithReason(lockerr.ErrInvalid, "a lease cannot be detached inside WithLock")
	case h.state == upgrading:
		return lockerr.WithReason(lockerr.ErrInvalid, "the lease is being upgraded")
	}
	return nil
}

// finishDetach takes the outcome of the renewal, and returns that of the Detach.
func (t *Table) finishDetach(h *hold, err error) error {
	if err == nil {
		err = h.checkDetachable() // A nested lease may have begun meanwhile.
	}
	if err != nil {
		h.renewal.detachment++ // The next renewal tells Redis that the hold has a holder after all.
		t.setState(h, held)
		return err
	}
	l := h.leases[0]
	t.report(h, l.group, Event{Kind: EventReleased})
	l.end(errDetached)
	t.stop(l, errDetached)
	// The entry belongs to the handle now, and the renewal has left a tombstone if one was needed.
	// So the release finds nothing to send.
	h.leases, h.entry = nil, entry{}
	t.startRelease(h, &release{})
	return nil
}

// Handle returns the table's part of the handle of a detached lease.
func (l *Lease) Handle() wire.Handle {
	h := l.hold
	return wire.Handle{Token: h.token, Grant: h.grant.info, MinHold: h.spec.MinHold, MaxHold: h.spec.MaxHold}
}

// Resume starts a call that takes over a detached hold. It continues as after [Table.Acquire].
func (t *Table) Resume(l *Lease, handle wire.Handle) {
	t.lastSerial++
	l.started, l.serial = t.Now, t.lastSerial
	// An earlier Resume may have moved the hold to its own token, and not yet have moved it back.
	from := []string{handle.Token}
	for _, h := range t.givingBack[handle.Token] {
		from = append(from, h.token)
	}
	switch {
	case t.closing.phase != running:
		t.failCall(l, lockerr.ErrClosed)
	case len(from) > maxGivingBack:
		t.failCall(l, lockerr.ErrNoAnswer)
	default:
		q := t.queueFor(l)
		q.add(l)
		h := t.newHold(q, resuming)
		// The earlier holder may have extended the hold by any amount.
		h.entry.handleToken, h.grant.info, h.renewal.longest = handle.Token, handle.Grant, MaxExtension
		call := wire.Call{Key: h.spec.Key, Op: &wire.Transfer{From: from, To: h.token, Params: h.spec.Params}, Priority: wire.PriorityAcquire}
		h.entry.request = t.send(call, nil, func(_ *Request, r *wire.Result) { t.onTransferReply(h, r) })
	}
}

func (t *Table) onTransferReply(h *hold, r *wire.Result) {
	switch {
	case !t.updateEntry(h, r):
	case r.Err != nil:
		t.failCalls(h, t.lastSerial, r.Err)
	case r.Holds():
		t.confirm(h)
	default:
		t.failCalls(h, t.lastSerial, errHandleExpired)
	}
}
