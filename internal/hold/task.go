package hold

import (
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// CleanupWait is how long a failing call waits for its release. On a healthy
// network that is enough for the caller's next call to find the lock free.
const CleanupWait = 20 * time.Millisecond

// A Task is something that a caller waits for. Once it is done, its outcome may be read on any goroutine.
type Task struct {
	table  *Table
	done   bool
	err    error
	result *wire.Result
	left   time.Duration

	waker   Waker
	timeout timer
	request *Request
	lastErr error // the latest error that is being retried
}

// A Waker is the driver's side of a caller that waits. The table never calls it, and only names it in effects.
type Waker interface{ Wake() }

func (t *Table) newTask() *Task { return &Task{table: t} }

func finished(err error) *Task { return &Task{done: true, err: err} }

// Done reports whether the task has finished.
func (task *Task) Done() bool { return task.done }

// WakeWhenDone makes waker appear in [Effects.Wake] when the task finishes. It replaces an earlier one.
func (task *Task) WakeWhenDone(waker Waker) { task.waker = waker }

// Err returns the outcome of a task that is done.
func (task *Task) Err() error { return task.err }

// Result returns the result of a [Table.Query] that is done.
func (task *Task) Result() *wire.Result { return task.result }

// Left returns the time that a lease had left after a [Lease.Extend] that has succeeded.
func (task *Task) Left() time.Duration { return task.left }

// Unfinished returns why the task is not done yet: Redis has not answered, or has refused.
func (task *Task) Unfinished() error { return unfinished(task.lastErr) }

// Abandon ends a task whose caller has given up. Its request is withdrawn, and counts as failed with cause.
func (task *Task) Abandon(cause error) {
	if task.done {
		return
	}
	cause = lockerr.Join(cause, task.lastErr)
	if req := task.request; req != nil && req.handler != nil {
		handler := req.handler
		task.table.withdraw(req)
		handler.onResult(&wire.Result{Err: cause, Final: true, Permanent: true, MayHaveRun: true})
	}
	task.finish(cause)
}

// finish ends a task, which may be nil. If the task has an error already, that one stays.
func (task *Task) finish(err error) {
	if task == nil || task.done {
		return
	}
	task.done = true
	if task.err == nil {
		task.err = err
	}
	t := task.table
	t.stopTimer(&task.timeout)
	if task.waker != nil {
		t.effects.Wake = append(t.effects.Wake, task.waker)
		task.waker = nil
	}
}

// limit makes a task, which may be nil, fail after d. Its request goes on.
func (task *Task) limit(d time.Duration) {
	if task != nil && !task.done {
		task.table.setTimer(&task.timeout, task, task.table.now.Add(d))
	}
}

func (task *Task) onTimer() { task.finish(task.Unfinished()) }
