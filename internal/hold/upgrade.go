package hold

import (
	"cmp"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// An upgrade is a reader's wait to write. Only a reply can grant it: messages and heartbeats just make it ask again.
type upgrade struct {
	task    Task
	waits   bool
	started time.Time
	fence   int64 // the new one, once Redis has granted it
	refusal error // lockerr.ErrLocked, once Redis has said that others read
}

// changeMode sets the mode that the hold asks for. The sequence number makes Redis ignore late
// attempts with an older mode. Every renewal repeats the change until Redis has it.
func (t *Table) changeMode(h *hold, mode wire.Mode) {
	h.grant.info.Mode = mode
	h.grant.info.Sequence++
	t.renewWithin(h, syncDelay)
}

// reportModeChange reports a change of mode as the end of one lease and the start of
// another, so that an observer's counts add up in each mode.
func (t *Table) reportModeChange(l *Lease, waited time.Duration, change func()) {
	t.report(l.hold, l.group, Event{Kind: EventReleased})
	change()
	l.group.since, l.group.fence = t.Now, l.hold.grant.info.Fence
	t.report(l.hold, l.group, Event{Kind: EventAcquired, Waited: waited})
}

// checkChangeable returns why a lease cannot change its mode or be detached, or nil.
func (t *Table) checkChangeable(l *Lease) error {
	switch err := t.checkUsable(l); {
	case err != nil:
		return err
	case l.hold.spec.Turn > 0:
		return lockerr.WithReason(lockerr.ErrInvalid, "the lease is part of a turn")
	case !l.IsOnlyLease():
		return errShared
	case l.hold.state == detaching:
		return lockerr.WithReason(lockerr.ErrInvalid, "the lease is being detached")
	}
	return nil
}

// Upgrade starts to turn a read lease into a write lease. When the task is done, the driver must call [Table.EndUpgrade].
func (t *Table) Upgrade(l *Lease, waits bool) (*Task, error) {
	h := l.hold
	switch err := t.checkChangeable(l); {
	case err != nil:
		return nil, err
	case t.closing.phase != running:
		return nil, lockerr.ErrClosed
	case h.state == upgrading:
		return nil, lockerr.WithReason(lockerr.ErrDeadlock, "the lease is already being upgraded")
	case h.heldMode() != wire.Read:
		return nil, lockerr.WithReason(lockerr.ErrInvalid, "only a read lease can be upgraded")
	}
	t.setState(h, upgrading)
	h.upgrade = &upgrade{waits: waits, started: t.Now}
	t.changeMode(h, wire.Exclusive)
	t.pollUpgrade(h)
	return &h.upgrade.task, nil
}

// pollUpgrade asks for the upgrade. It replaces a poll that is in flight, whose reply may be out of date.
func (t *Table) pollUpgrade(h *hold) {
	if h.upgrade.task.Done {
		return
	}
	retry := wire.RetryBriefly
	if h.upgrade.refusal != nil {
		retry = wire.RetryTransient
	}
	t.stopUpgradePoll(h)
	h.wait.poll = t.renew(h, 0, retry, nil)
}

func (t *Table) stopUpgradePoll(h *hold) {
	h.renewal.inFlight = without(h.renewal.inFlight, h.wait.poll)
	t.stopPoll(h)
}

// onUpgradeReply takes the result of any renew request that asked for the upgrade.
func (t *Table) onUpgradeReply(h *hold, req *Request, r *wire.Result) {
	u, isPoll := h.upgrade, req == h.wait.poll
	if isPoll {
		h.wait.poll = nil
	}
	switch {
	case u.task.Done, r.Err != nil && !isPoll:
	case r.Err != nil:
		t.finish(&u.task, r.Err)
	case r.Status == wire.UpgradeRefused:
		t.finish(&u.task, lockerr.WithReason(lockerr.ErrDeadlock, "another reader is upgrading"))
	case r.Status == wire.Held && !r.Replicated:
		t.finish(&u.task, h.spec.errNotReplicated())
	case r.Status == wire.Held:
		u.fence = r.Fence
		t.finish(&u.task, nil)
	case !u.waits && r.More: // The other readers may all have expired.
		t.pollUpgrade(h)
	case !u.waits:
		t.finish(&u.task, lockerr.ErrLocked)
	case u.refusal == nil:
		// This reply does not say when the other readers expire, but a heartbeat's does.
		u.refusal = lockerr.ErrLocked
		t.addWaiter(h, r, false)
		t.scheduleHeartbeat(h.wait.waiters, t.Now)
	}
}

// EndUpgrade gives a granted upgrade to the caller, unless that has given up with a cause.
// Otherwise the hold goes back to reading, whatever Redis has done. The task has the outcome.
func (t *Table) EndUpgrade(l *Lease, cause error) *Task {
	h := l.hold
	loss := t.Err(l)
	if h.state != upgrading {
		return finished(cmp.Or(loss, lockerr.ErrNotHeld))
	}
	u := h.upgrade
	if cause != nil {
		cause = lockerr.Join(u.refusal, cause)
	}
	err := cmp.Or(loss, u.task.Err, cause)
	if err == nil && !l.IsOnlyLease() {
		err = errShared // A nested read began during the wait.
	}
	h.upgrade = nil
	t.stopUpgradePoll(h)
	if err != nil {
		t.setState(h, held)
		t.changeMode(h, wire.Read)
		task := t.renew(h, 0, wire.RetryBriefly, &Task{Err: err}).task
		t.limitTask(task, CleanupWait)
		return task
	}
	t.reportPendingReleases(h.spec.Key)
	t.reportModeChange(l, t.Now.Sub(u.started), func() {
		t.setState(h, held)
		h.grant.info.Fence = u.fence
	})
	t.resetTimer(h)
	return finished(nil)
}

// Downgrade turns a write lease into a read lease at once. The task waits until Redis has been told.
func (t *Table) Downgrade(l *Lease) *Task {
	h := l.hold
	switch err := t.checkChangeable(l); {
	case err != nil:
		return finished(err)
	case h.spec.Once:
		return finished(lockerr.WithReason(lockerr.ErrInvalid, "the lease of a Once cannot be downgraded"))
	case h.heldMode() == wire.Exclusive:
		t.reportModeChange(l, 0, func() { t.changeMode(h, wire.Read) })
	case h.state == upgrading || h.renewal.syncedSequence == h.grant.info.Sequence:
		return finished(lockerr.WithReason(lockerr.ErrInvalid, "only a write lease can be downgraded"))
	default: // The caller repeats a Downgrade that did not reach Redis.
	}
	return t.renew(h, 0, wire.RetryBriefly, &Task{}).task
}
