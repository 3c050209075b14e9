package hold

import (
	"cmp"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
)

// CloseTimeout is a little less than the 2 s within which Close promises to return.
const CloseTimeout = 1900 * time.Millisecond

var errReleasedByClose = lockerr.Join(lockerr.ErrClosed, lockerr.ErrNotHeld)

// closing is how far the client has got in closing, and who waits for that.
type closing struct {
	phase      closePhase
	drainTasks []*Task
	closeTask  *Task
}

type closePhase uint8

const (
	running  closePhase = iota
	draining            // no new leases; those that are held are still renewed
	closed              // no more renewals
)

// Drain fails waiters and new calls, and tells the work under every lease to stop, unless it is InBackground.
// The task is done when no lease is live.
func (t *Table) Drain() *Task {
	t.closing.phase = max(t.closing.phase, draining)
	for _, h := range sortedValues(t.holds) {
		if h.queue != nil {
			h.queue.endCalls(t.lastSerial, func(l *Lease) { t.failCall(l, lockerr.ErrClosed) })
		}
		for _, l := range slices.Clone(h.leases) {
			if l.state == Offered {
				t.failCall(l, lockerr.ErrClosed)
			} else if !l.InBackground {
				t.stop(l, cmp.Or(l.err, lockerr.ErrClosed))
			}
		}
		if h.state == upgrading {
			t.finish(&h.upgrade.task, lockerr.ErrClosed)
		}
		if h.turn.phase == turnOpen {
			t.endTurn(h)
		}
	}
	task := &Task{}
	t.closing.drainTasks = append(t.closing.drainTasks, task)
	t.checkClosing()
	return task
}

// Close releases every lease that is not inside WithLock, and stops renewing the rest. It is called once,
// after Drain has told the holders to stop. The task fails if something was left in Redis to expire.
func (t *Table) Close() *Task {
	t.closing.phase = closed
	for _, h := range sortedValues(t.holds) {
		for _, l := range slices.Clone(h.leases) {
			if l.InBackground {
				t.stop(l, cmp.Or(l.err, lockerr.ErrClosed))
			} else if !l.InWithLock {
				t.checkValid(h)
				l.end(errReleasedByClose)
				t.removeLease(l, nil, 0)
			}
		}
		switch {
		case h.state.isHeld():
			t.withdraw(h.renewal.background)
		case h.state == releasing:
			t.setTimer(&h.timer, h, earlier(h.timer.at, t.giveUpAt(h)))
		}
	}
	t.closing.closeTask = &Task{}
	t.checkClosing()
	t.limitTask(t.closing.closeTask, CloseTimeout)
	return t.closing.closeTask
}

// checkClosing finishes the tasks of Drain and Close when the last hold that they wait for has gone.
func (t *Table) checkClosing() {
	if !t.hasHold(State.isHeld) {
		for _, task := range t.closing.drainTasks {
			t.finish(task, nil)
		}
	}
	if !t.hasHold(State.isEnding) {
		t.finish(t.closing.closeTask, nil)
	}
}

func (t *Table) hasHold(matches func(State) bool) bool {
	for state, count := range t.countByState {
		if count > 0 && matches(State(state)) {
			return true
		}
	}
	return false
}

// noteFailure makes Close return the error of the first release that fails while it waits.
func (c *closing) noteFailure(err error) {
	if c.closeTask != nil && !c.closeTask.Done {
		c.closeTask.Err = cmp.Or(c.closeTask.Err, err)
	}
}
