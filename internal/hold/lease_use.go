package hold

import (
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// This file has what a holder can do with a live lease, except to change its mode.

// officeWait is how long a new leader waits for Redis before it begins to lead. Renewals tell Redis after that.
const officeWait = time.Second

// checkUsable returns why a lease cannot be extended or changed, or nil.
func (l *Lease) checkUsable() error {
	if err := l.Err(); err != nil {
		return err
	}
	if l.table.closing.phase == closed {
		return lockerr.ErrClosed
	}
	return nil
}

// Reenter returns a lease that shares this one's hold, if their modes are compatible. An exclusive hold is shared only if
// reentrant is set. It returns ErrDeadlock if the call would wait for this lease, and nil with no error if it needs a hold of its own.
func (l *Lease) Reenter(call Call, reentrant bool) (*Lease, error) {
	if err := l.Err(); err != nil {
		return nil, err
	}
	has := l.turn.hold.view().mode
	wants := call.Spec.Mode
	switch {
	case l.table.closing.phase != running:
		return nil, lockerr.ErrClosed
	case has == wire.Read && wants == wire.Read, has == wire.Exclusive && wants != wire.Permits && reentrant:
		nested := l.table.newLease(call)
		nested.state = Live
		nested.group = l.group
		l.turn.add(nested)
		return nested, nil
	case has == wire.Read && wants == wire.Exclusive:
		return nil, lockerr.WithReason(lockerr.ErrDeadlock, "the caller holds a read lease on this lock; use Upgrade")
	case has == wire.Exclusive || wants == wire.Exclusive:
		return nil, lockerr.WithReason(lockerr.ErrDeadlock, "the caller holds this lock already; see WithReentry")
	}
	return nil, nil
}

// Extend asks for a lease to last d from now, as far as its maximum hold allows.
func (l *Lease) Extend(d time.Duration) *Task {
	if err := l.checkUsable(); err != nil {
		return finished(err)
	}
	l.turn.endIfOpen() // The next caller must not inherit the extension.
	return l.turn.hold.extend(d)
}

// Record ends the lease of a Once by turning its hold into a record that lasts for ttl. That is retried for as long as the lease is valid.
func (l *Lease) Record(outcome Outcome, ttl time.Duration) *Task {
	if l.unlockErr != nil {
		return finished(lockerr.Join(errEndedBeforeRecord, l.err))
	}
	u := l.turn
	// onLost does not change a lease that is Ending, because an Unlock no longer needs the lock. A record does need it.
	if !u.hold.checkValid() && l.state == Ending {
		l.state = Lost
		l.err = errEndedBeforeRecord
	}
	if l.loss() != nil {
		return l.Unlock(CleanupWait)
	}
	// The record replaces the hold, so the nested leases end together with this one.
	for _, lease := range u.leases {
		lease.markEnded(lockerr.ErrNotHeld)
		lease.stop(lockerr.ErrNotHeld)
	}
	u.leases = nil
	u.deferEvent(l.group)
	return u.hold.record(outcome, ttl)
}

// TakeOffice makes Redis show a lease as the leader of its election, with a value. Observers are told.
func (l *Lease) TakeOffice(value string) *Task {
	if err := l.checkUsable(); err != nil {
		return finished(err)
	}
	u := l.turn
	u.leader = l
	u.hold.setOffice(wire.InOffice(value))
	task := u.hold.extend(l.call.Spec.TTL)
	task.limit(officeWait)
	return task
}

// leaveOffice is called when a lease ends but its hold goes on. If that was the leader's, a nested lease has outlived it.
func (l *Lease) leaveOffice() {
	if l == l.turn.leader {
		l.turn.hold.setOffice(wire.OutOfOffice)
	}
}

// Detach renews a lease and ends it without a release. If the task succeeds, [Lease.Handle] is valid.
func (l *Lease) Detach() *Task {
	if err := l.checkChangeable(); err != nil {
		return finished(err)
	}
	if err := l.checkDetachable(); err != nil {
		return finished(err)
	}
	u := l.turn
	return u.hold.detach(func() error {
		// While Redis was asked, a nested lease may have begun, or this one may have been given up.
		if err := l.checkDetachable(); err != nil {
			return err
		}
		u.report(l.group, Event{Kind: EventReleased})
		l.markEnded(errDetached)
		l.stop(errDetached)
		u.remove(l)
		return nil
	})
}

func (l *Lease) checkDetachable() error {
	switch {
	case l.err != nil:
		return l.err
	case !l.isAlone():
		return errShared
	case l.inWithLock:
		return lockerr.WithReason(lockerr.ErrInvalid, "a lease cannot be detached inside WithLock")
	case l.turn.hold.view().state == upgrading:
		return lockerr.WithReason(lockerr.ErrInvalid, "the lease is being upgraded")
	}
	return nil
}

// Handle returns the table's part of the handle of a detached lease.
func (l *Lease) Handle() wire.Handle {
	h := l.turn.hold.view()
	return wire.Handle{Token: h.token, Grant: h.grant, MinHold: h.spec.MinHold, MaxHold: h.spec.MaxHold}
}
