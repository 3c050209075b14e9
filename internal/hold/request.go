package hold

import (
	"cmp"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// CleanupWait is how long a failing call waits for its release. On a healthy
// network that is enough for the caller's next call to find the lock free.
const CleanupWait = 20 * time.Millisecond

// A Request is a call to Redis, and the handler of its results.
type Request struct {
	Call wire.Call

	carrier Carrier
	handler func(*Request, *wire.Result) // nil once no further result is of interest
	task    *Task                        // of the caller that waits for the request, if there is one
	// canWait means that the transport may put it last: it is a poll, or its caller is about to give up.
	canWait bool
}

// A Carrier takes one request to Redis, and passes its results to [Table.OnResult].
type Carrier interface {
	// Withdraw stops further attempts, and returns how far the request got.
	Withdraw() wire.Result
	// Promote makes the request an ordinary acquire: one that is no poll, and has no [wire.Call.Deadline].
	Promote()
}

func (t *Table) send(call wire.Call, task *Task, handler func(*Request, *wire.Result)) *Request {
	req := &Request{Call: call, handler: handler, task: task, canWait: !call.Deadline.IsZero() || call.Priority == wire.PriorityPoll}
	if task != nil {
		task.request = req
	}
	t.Effects.send = append(t.Effects.send, req)
	return req
}

// withdraw gives up a request, and ignores its further results. req may be nil.
func (t *Table) withdraw(req *Request) {
	if req != nil && req.handler != nil {
		req.handler = nil
		t.Effects.withdraw = append(t.Effects.withdraw, req)
	}
}

// promote is called when a second call comes to depend on an acquire, so that the first call's situation cannot delay it.
func (t *Table) promote(req *Request) {
	if req.canWait {
		req.canWait = false
		t.Effects.promote = append(t.Effects.promote, req)
	}
}

// OnResult is called for each result of a request: any number of errors that are being retried, and then a final one.
func (t *Table) OnResult(req *Request, r *wire.Result) {
	if r.More { // The script stopped at its limit on work. Others may be waiting for the rest.
		t.send(wire.Call{Key: req.Call.Key, Op: &wire.Advance{}, Priority: wire.PriorityRelease}, nil, nil)
	}
	handler := req.handler
	if r.Final {
		req.handler = nil
	} else if req.task != nil {
		req.task.lastErr = r.Err
	}
	if handler != nil {
		handler(req, r)
	}
}

// Query sends a call that belongs to no hold. The task gets its result.
func (t *Table) Query(call wire.Call) *Task {
	task := &Task{}
	t.send(call, task, func(_ *Request, r *wire.Result) {
		if r.Final {
			task.Result = r
			t.finish(task, r.Err)
		}
	})
	return task
}

// A Task is something that a caller waits for.
type Task struct {
	Done bool
	Err  error
	// Result is that of a query. Left is the time that a lease has after Extend.
	Result *wire.Result
	Left   time.Duration
	// OnDone is for the driver to set. It appears in [Effects.Wake] when the task finishes.
	OnDone func()

	timeout timer
	request *Request
	lastErr error // the latest error that is being retried
}

func finished(err error) *Task { return &Task{Done: true, Err: err} }

// finish ends a task, which may be nil. If the task has an error already, that one stays.
func (t *Table) finish(task *Task, err error) {
	if task == nil || task.Done {
		return
	}
	task.Done, task.Err = true, cmp.Or(task.Err, err)
	t.stopTimer(&task.timeout)
	if task.OnDone != nil {
		t.Effects.Wake = append(t.Effects.Wake, task.OnDone)
		task.OnDone = nil
	}
}

// limitTask makes a task, which may be nil, fail after d. Its request goes on.
func (t *Table) limitTask(task *Task, d time.Duration) {
	if task != nil && !task.Done {
		t.setTimer(&task.timeout, task, t.Now.Add(d))
	}
}

func (task *Task) onTimer(t *Table) { t.finish(task, task.Unfinished()) }

// Unfinished returns why the task is not done yet: Redis has not answered, or has refused.
func (task *Task) Unfinished() error { return unfinished(task.lastErr) }

// Abandon ends a task whose caller has given up. Its request is withdrawn, and counts as failed with cause.
func (t *Table) Abandon(task *Task, cause error) {
	if task.Done {
		return
	}
	cause = lockerr.Join(cause, task.lastErr)
	if req := task.request; req != nil && req.handler != nil {
		handler := req.handler
		t.withdraw(req)
		handler(req, &wire.Result{Err: cause, Final: true, Permanent: true, MayHaveRun: true})
	}
	t.finish(task, cause)
}
