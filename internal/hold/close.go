package hold

import (
	"time"

	"github.com/interlock/interlock/internal/lockerr"
)

// CloseTimeout is a little less than the 2 s within which Close promises to return.
const CloseTimeout = 1900 * time.Millisecond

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

// Drain fails waiters and new calls, and tells the work under every lease to stop, unless it is [Call.InBackground].
// The task is done when no lease is live.
func (t *Table) Drain() *Task {
	t.closing.phase = max(t.closing.phase, draining)
	for _, h := range sortedValues(t.holds) {
		if h.requester != nil {
			h.requester.drain()
		} else if h.user != nil {
			h.user.drain()
		}
		if h.state == upgrading {
			h.upgrade.task.finish(lockerr.ErrClosed)
		}
	}
	task := t.newTask()
	t.closing.drainTasks = append(t.closing.drainTasks, task)
	t.checkClosing()
	return task
}

// Close releases every lease that is not inside WithLock and has no stop time, and stops renewing the rest. It is called once,
// after Drain has told the holders to stop. The task fails if something was left in Redis to expire.
func (t *Table) Close() *Task {
	t.closing.phase = closed
	for _, h := range sortedValues(t.holds) {
		if h.user != nil {
			h.user.close()
		}
		switch {
		case h.state.isHeld():
			t.withdraw(h.renewal.background)
		case h.state == releasing:
			h.setTimer(earlier(h.timer.at, h.giveUpAt()))
		}
	}
	for _, g := range sortedValues(t.epochs) {
		g.remove()
	}
	t.closing.closeTask = t.newTask()
	t.checkClosing()
	t.closing.closeTask.limit(CloseTimeout)
	return t.closing.closeTask
}

// checkClosing finishes the tasks of Drain and Close when the last hold that they wait for has gone.
func (t *Table) checkClosing() {
	if t.closing.phase == running {
		return
	}
	if !t.hasHold(State.isHeld) {
		for _, task := range t.closing.drainTasks {
			task.finish(nil)
		}
	}
	if !t.hasHold(State.isEnding) {
		t.closing.closeTask.finish(nil)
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

// noteRetry lets Close say why a release was not done in time.
func (c *closing) noteRetry(err error) {
	if c.closeTask != nil {
		c.closeTask.lastErr = err
	}
}

// noteFailure makes Close return the error of the first release that fails while it waits.
func (c *closing) noteFailure(err error) {
	if task := c.closeTask; task != nil && !task.done && task.err == nil {
		task.err = err
	}
}
