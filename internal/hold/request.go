package hold

import (
	"cmp"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// Grace is how long a failing call waits for its clean-up, so that on a healthy
// network the caller's next step finds it done.
const Grace = 20 * time.Millisecond

// A Request is a call to Redis, and what waits for its result.
type Request struct {
	wire.Call
	// Carrier is for the driver to set. The table does not use it.
	Carrier Carrier

	then func(*Table, *Request, *wire.Result) // nil once nothing more is of interest
	hold *hold
	line *line
	task *Task
}

// withOp makes a request and its operation in one allocation.
func withOp[T wire.Acquire | wire.Release](op T) (*Request, *T) {
	both := &struct {
		request Request
		op      T
	}{op: op}
	return &both.request, &both.op
}

// A Carrier takes a request to Redis.
type Carrier interface {
	// Withdraw stops further copies, and returns how far the request got.
	Withdraw() wire.Result
}

// Answer takes a result of a request.
func (t *Table) Answer(now time.Time, req *Request, r *wire.Result) {
	t.now = now
	if r.More {
		t.send(&Request{Call: wire.Call{Key: req.Key, Op: &wire.Advance{}, Priority: wire.PriorityRelease}})
	}
	if req.task != nil && r.Err != nil && !r.Final {
		req.task.failure = r.Err
	}
	then := req.then
	if r.Final {
		req.then = nil
	}
	if then != nil {
		then(t, req, r)
	}
}

func (t *Table) send(req *Request) *Request {
	t.Effects.Send = append(t.Effects.Send, req)
	if req.task != nil {
		req.task.request = req
	}
	return req
}

// withdraw gives up a request, if there is one, and ignores what comes of it.
func (t *Table) withdraw(req *Request) {
	if req != nil && req.then != nil {
		req.then = nil
		t.Effects.Withdraw = append(t.Effects.Withdraw, req)
	}
}

// Query sends a call that belongs to no hold. The task has its result.
func (t *Table) Query(now time.Time, call wire.Call) *Task {
	t.now = now
	return t.send(&Request{Call: call, then: (*Table).queried, task: &Task{}}).task
}

func (t *Table) queried(req *Request, r *wire.Result) {
	if r.Final {
		result := *r
		req.task.Result = &result
		t.finish(req.task, r.Err)
	}
}

// A Task is something that a caller waits for.
type Task struct {
	Done bool
	Err  error
	// Result is that of a query, and Left the time that an extension leaves.
	Result *wire.Result
	Left   time.Duration
	// Waker is for the driver to set while the task is not done.
	Waker Waker

	limit   alarm
	request *Request
	failure error // the latest error that the request rode out
}

// A Waker is a caller that waits.
type Waker interface{ Wake() }

func failed(err error) *Task { return &Task{Done: true, Err: err} }

// finish ends a task, if there is one. An error that it had from the start stays.
func (t *Table) finish(task *Task, err error) {
	if task == nil || task.Done {
		return
	}
	task.Done, task.Err, task.request = true, cmp.Or(task.Err, err), nil
	t.clearAlarm(&task.limit)
	if task.Waker != nil {
		t.Effects.Wake = append(t.Effects.Wake, task.Waker)
		task.Waker = nil
	}
}

// limitTask ends a task after d. Its request goes on.
func (t *Table) limitTask(task *Task, d time.Duration) {
	if !task.Done {
		t.setAlarm(&task.limit, task, t.now.Add(d))
	}
}

func (task *Task) ring(t *Table) { t.finish(task, Both(ErrNoAnswer, task.failure)) }

// Abandon ends a task whose caller has left, as though its request had failed with cause.
func (t *Table) Abandon(now time.Time, task *Task, cause error) {
	t.now = now
	if task.Done {
		return
	}
	cause = Both(cause, task.failure)
	if req := task.request; req != nil && req.then != nil {
		then := req.then
		t.withdraw(req)
		then(t, req, &wire.Result{Err: cause, Final: true, Permanent: true, MayHaveRun: true})
	}
	t.finish(task, cause)
}
