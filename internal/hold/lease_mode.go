package hold

import (
	"cmp"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// checkChangeable returns why a lease cannot change its mode or be detached, or nil. It ends the lease's turn.
func (l *Lease) checkChangeable() error {
	if err := l.checkUsable(); err != nil {
		return err
	}
	if err := l.turn.makePrivate(); err != nil {
		return err
	}
	h := l.turn.hold.view()
	switch {
	case !l.isAlone():
		return errShared
	case h.state == detaching:
		return lockerr.WithReason(lockerr.ErrInvalid, "the lease is being detached")
	}
	return nil
}

// Upgrade starts to turn a read lease into a write lease. When the task is done, the driver must call [Lease.EndUpgrade].
func (l *Lease) Upgrade(wait Wait) (*Task, error) {
	if err := l.checkChangeable(); err != nil {
		return nil, err
	}
	h := l.turn.hold.view()
	switch {
	case l.table.closing.phase != running:
		return nil, lockerr.ErrClosed
	case h.state == upgrading:
		return nil, lockerr.WithReason(lockerr.ErrDeadlock, "the lease is already being upgraded")
	case h.mode != wire.Read:
		return nil, lockerr.WithReason(lockerr.ErrInvalid, "only a read lease can be upgraded")
	}
	l.group.upgradeBegan = l.table.now
	return l.turn.hold.startUpgrade(wait), nil
}

// EndUpgrade gives a granted upgrade to the caller, unless that has given up with a cause.
// Otherwise the hold goes back to reading, whatever Redis has done. The task has the outcome.
func (l *Lease) EndUpgrade(cause error) *Task {
	h := l.turn.hold
	err := l.Err()
	if h.view().state != upgrading {
		return finished(cmp.Or(err, lockerr.ErrNotHeld))
	}
	if err == nil {
		err = h.upgradeError(cause)
	}
	if err == nil && !l.isAlone() {
		err = errShared // A nested read began during the wait.
	}
	if err != nil {
		return h.cancelUpgrade(err)
	}
	l.table.reportPendingReleases(l.call.Spec.Key)
	l.reportModeChange(l.table.now.Sub(l.group.upgradeBegan), h.acceptUpgrade)
	return finished(nil)
}

// Downgrade turns a write lease into a read lease at once. The task waits until Redis has been told.
func (l *Lease) Downgrade() (task *Task) {
	if err := l.checkChangeable(); err != nil {
		return finished(err)
	}
	h := l.turn.hold.view()
	switch {
	case h.spec.Once:
		return finished(lockerr.WithReason(lockerr.ErrInvalid, "the lease of a Once cannot be downgraded"))
	case h.mode == wire.Exclusive:
		l.reportModeChange(0, func() { task = l.turn.hold.downgrade() })
		return task
	case h.state == upgrading || h.modeSynced:
		return finished(lockerr.WithReason(lockerr.ErrInvalid, "only a write lease can be downgraded"))
	}
	return l.turn.hold.downgrade() // The caller repeats a Downgrade that did not reach Redis.
}

// reportModeChange reports a change of mode as the end of one lease and the start of
// another, so that an observer's counts add up in each mode.
func (l *Lease) reportModeChange(waited time.Duration, change func()) {
	l.turn.report(l.group, Event{Kind: EventReleased})
	change()
	l.group.since = l.table.now
	l.group.fence = l.turn.hold.view().grant.Fence
	l.turn.report(l.group, Event{Kind: EventAcquired, Waited: waited})
}
