package hold

import (
	"cmp"
	"slices"
	"time"
)

// CloseTimeout leaves Close a little of its 2 s to return in.
const CloseTimeout = 1900 * time.Millisecond

// A phase is how far the client has got in closing.
type phase uint8

const (
	open     phase = iota
	draining       // no new leases; those that are held are still renewed
	closed         // no more renewals
)

// A closer waits until no hold is in the states from first to last.
type closer struct {
	task        *Task
	first, last state
}

var errReleasedByClose = Both(ErrClosed, ErrNotHeld)

// Drain fails waiters and new calls, and asks the work under every lease to stop.
// The task is done when no lease is live.
func (t *Table) Drain(now time.Time) *Task {
	t.now, t.phase = now, max(t.phase, draining)
	for _, h := range inOrder(&t.holds) {
		t.fail(h, ErrClosed)
		for _, l := range slices.Clone(h.leases) {
			if l.state == Offered {
				t.refuse(l, ErrClosed)
			} else {
				t.stop(l, cmp.Or(l.err, ErrClosed))
			}
		}
		if h.upgrade != nil {
			t.finish(&h.upgrade.task, ErrClosed)
		}
		if h.open {
			t.endTurn(h)
		}
	}
	return t.awaitNone(held, upgrading)
}

// Close releases every lease that is not pinned, and stops renewing the rest. The holders
// must have been stopped, by Drain. The task fails if something was left to expire.
func (t *Table) Close(now time.Time) *Task {
	t.now, t.phase = now, closed
	for _, h := range inOrder(&t.holds) {
		for _, l := range slices.Clone(h.leases) {
			if !l.Pinned {
				t.live(h)
				t.end(l, errReleasedByClose)
				t.leave(l, CloseTimeout)
			}
		}
		switch {
		case h.holds():
			h.keeps = without(h.keeps, h.renewal)
			t.withdraw(h.renewal)
			h.renewal = nil
		case h.state == releasing:
			t.setAlarm(&h.alarm, h, earlier(h.alarm.at, t.horizon(h)))
		}
	}
	task := t.awaitNone(recording, releasing)
	t.limitTask(task, CloseTimeout)
	return task
}

func (t *Table) awaitNone(first, last state) *Task {
	task := &Task{}
	t.closers = append(t.closers, closer{task, first, last})
	t.wakeClosers()
	return task
}

func (t *Table) wakeClosers() {
	if len(t.closers) == 0 {
		return
	}
	t.closers = slices.DeleteFunc(t.closers, func(c closer) bool {
		if slices.Max(t.census[c.first:c.last+1]) == 0 {
			t.finish(c.task, nil)
		}
		return c.task.Done
	})
}

// noteLeftover tells Close that a release failed, if err says so.
func (t *Table) noteLeftover(err error) {
	for _, c := range t.closers {
		if c.last == releasing && c.task.Err == nil {
			c.task.Err = err
		}
	}
}
