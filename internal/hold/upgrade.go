package hold

import (
	"cmp"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// An upgrade is a reader's wait to write. Messages and heartbeats only prompt it to ask.
type upgrade struct {
	task    Task
	waits   bool
	started time.Time
	fence   int64 // the new one, once Redis has granted it
	refusal error // ErrLocked, once Redis has said that others read
}

// changeMode sets new terms. The sequence makes Redis ignore late copies of older
// ones, and renewals repeat these until it has them.
func (t *Table) changeMode(h *hold, mode wire.Mode) {
	h.terms.Mode = mode
	h.terms.Sequence++
	h.renewAt = earlier(h.renewAt, t.now.Add(verifyDelay))
	t.schedule(h)
}

// reportChange tells observers of a change of mode as one lease ending and another
// beginning, so that what they count adds up in each mode.
func (t *Table) reportChange(l *Lease, waited time.Duration, change func()) {
	t.report(l.hold, l.use, Event{Kind: EventReleased})
	change()
	l.use.since, l.use.fence = t.now, l.hold.terms.Fence
	t.report(l.hold, l.use, Event{Kind: EventAcquired, Waited: waited})
}

// changeable returns why a lease cannot change its mode or its process, or nil.
func (t *Table) changeable(now time.Time, l *Lease) error {
	switch err := t.usable(now, l); {
	case err != nil:
		return err
	case l.hold.Turn > 0:
		return errInTurn
	case !l.Alone():
		return errShared
	case l.hold.detaching != nil:
		return Because(ErrInvalid, "the lease is being detached")
	}
	return nil
}

// Upgrade starts to turn a read lease into a write lease. When the task is done, the caller must call EndUpgrade.
func (t *Table) Upgrade(now time.Time, l *Lease, waits bool) (*Task, error) {
	h := l.hold
	switch err := t.changeable(now, l); {
	case err != nil:
		return nil, err
	case t.phase != open:
		return nil, ErrClosed
	case h.state == upgrading:
		return nil, Because(ErrDeadlock, "the lease is already being upgraded")
	case h.terms.Mode != wire.Read:
		return nil, Because(ErrInvalid, "only a read lease can be upgraded")
	}
	t.become(h, upgrading)
	h.upgrade = &upgrade{waits: waits, started: now}
	t.changeMode(h, wire.Exclusive)
	t.askToUpgrade(h)
	return &h.upgrade.task, nil
}

func (t *Table) askToUpgrade(h *hold) {
	if h.upgrade.task.Done {
		return
	}
	patience := wire.RetryBriefly
	if h.upgrade.refusal != nil {
		patience = wire.RetryTransient
	}
	h.keeps = without(h.keeps, h.asking)
	t.stopAsking(h)
	h.asking = t.keep(h, 0, patience, nil)
}

// upgradeAnswered takes the result of any keep that asked for the upgrade.
func (t *Table) upgradeAnswered(h *hold, req *Request, r *wire.Result) {
	u, own := h.upgrade, req == h.asking
	if own {
		h.asking = nil
	}
	switch {
	case u.task.Done, r.Err != nil && !own:
	case r.Err != nil:
		t.finish(&u.task, r.Err)
	case r.Status == wire.UpgradeRefused:
		t.finish(&u.task, Because(ErrDeadlock, "another reader is upgrading"))
	case r.Status == wire.Held && !r.Replicated:
		t.finish(&u.task, h.notReplicated())
	case r.Status == wire.Held:
		u.fence = r.Fence
		t.finish(&u.task, nil)
	case !u.waits && r.More: // The other readers may all be dead.
		t.askToUpgrade(h)
	case !u.waits:
		t.finish(&u.task, ErrLocked)
	case u.refusal == nil:
		// The reply does not say when the other readers expire. A heartbeat does.
		u.refusal = ErrLocked
		t.joinLine(h, r, false)
		t.beatBy(h.line, t.now)
	}
}

// EndUpgrade makes a granted upgrade the caller's, unless the caller has left with a cause.
// Otherwise it goes back to reading, whatever Redis has done. The task has the outcome.
func (t *Table) EndUpgrade(now time.Time, l *Lease, cause error) *Task {
	h := l.hold
	loss := t.Err(now, l)
	if h.state != upgrading {
		return failed(cmp.Or(loss, ErrNotHeld))
	}
	u := h.upgrade
	if cause != nil {
		cause = Both(u.refusal, cause)
	}
	err := cmp.Or(loss, u.task.Err, cause)
	if err == nil && !l.Alone() {
		err = errShared // A nested read began during the wait.
	}
	h.keeps, h.upgrade = without(h.keeps, h.asking), nil
	t.stopAsking(h)
	if err == nil {
		t.reportReleases(h.Key)
		t.reportChange(l, now.Sub(u.started), func() {
			t.become(h, held)
			h.terms.Fence = u.fence
		})
		t.schedule(h)
		return failed(nil)
	}
	t.become(h, held)
	t.changeMode(h, wire.Read)
	task := t.keep(h, 0, wire.RetryBriefly, &Task{Err: err}).task
	t.limitTask(task, Grace)
	return task
}

// Downgrade turns a write lease into a read lease at once. The task is telling Redis.
func (t *Table) Downgrade(now time.Time, l *Lease) *Task {
	h := l.hold
	switch err := t.changeable(now, l); {
	case err != nil:
		return failed(err)
	case h.Keep > 0:
		return failed(Because(ErrInvalid, "the lease of a Once cannot be downgraded"))
	case h.heldMode() == wire.Exclusive:
		t.reportChange(l, 0, func() { t.changeMode(h, wire.Read) })
	case h.state == upgrading || h.confirmed == h.terms.Sequence:
		return failed(Because(ErrInvalid, "only a write lease can be downgraded"))
	}
	// In the remaining case, an earlier Downgrade is being repeated.
	return t.keep(h, 0, wire.RetryBriefly, &Task{}).task
}
