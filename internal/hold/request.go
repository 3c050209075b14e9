package hold

import (
	"slices"

	"github.com/interlock/interlock/internal/wire"
)

// A Request is a call to Redis, and the handler of its results.
type Request struct {
	call    wire.Call
	carrier Carrier // nil until it is sent, and after its final result
	handler handler // nil once no further result is of interest
	task    *Task   // of the caller that waits for the request, if there is one
	// canWait means that the transport may put it last: it is a poll, or its caller is about to give up.
	canWait bool
}

// Call returns what must be sent.
func (req *Request) Call() *wire.Call { return &req.call }

// A handler takes the results of one request.
type handler interface{ onResult(*wire.Result) }

type handlerFunc func(*wire.Result)

func (f handlerFunc) onResult(r *wire.Result) { f(r) }

// A Carrier takes one request to Redis, and passes its results to [Table.OnResult]. It is not used after the final one.
type Carrier interface {
	// Withdraw stops further attempts, and returns how far the request got.
	Withdraw() wire.Result
	// Promote makes the request an ordinary acquire: one that is no poll, and has no [wire.Call.Deadline].
	Promote()
}

// The outbox has what the carriers are told at the next [Table.Flush].
type outbox struct {
	send, withdraw, promote []*Request
}

// send makes a request and sends it. task and onResult may be nil.
func (t *Table) send(call wire.Call, task *Task, onResult handlerFunc) *Request {
	req := &Request{call: call, task: task}
	if onResult != nil {
		req.handler = onResult
	}
	t.sendRequest(req)
	return req
}

func (t *Table) sendRequest(req *Request) {
	req.canWait = !req.call.Deadline.IsZero() || req.call.Priority == wire.PriorityPoll
	if req.task != nil {
		req.task.request = req
	}
	t.outbox.send = append(t.outbox.send, req)
}

// withdraw gives up a request, and ignores its further results. req may be nil.
func (t *Table) withdraw(req *Request) {
	if req != nil && req.handler != nil {
		req.handler = nil
		t.stopAttempts(req)
	}
}

// stopAttempts withdraws a request, but keeps its handler. That then learns how far the request got.
func (t *Table) stopAttempts(req *Request) {
	t.outbox.withdraw = append(t.outbox.withdraw, req)
}

// promote is called when a second call comes to depend on an acquire, so that the first call's situation cannot delay it.
func (t *Table) promote(req *Request) {
	if req.canWait {
		req.canWait = false
		t.outbox.promote = append(t.outbox.promote, req)
	}
}

func (t *Table) flushOutbox(send func(*Request) Carrier) {
	out := &t.outbox
	// The result of a withdrawal may cause further requests, so the lists can grow during the loop.
	var sent, withdrawn int
	for sent < len(out.send) || withdrawn < len(out.withdraw) {
		if sent < len(out.send) {
			out.send[sent].carrier = send(out.send[sent])
			sent++
			continue
		}
		req := out.withdraw[withdrawn]
		withdrawn++
		if req.carrier == nil {
			continue // It was waiting for a reclaim.
		}
		result := req.carrier.Withdraw()
		t.OnResult(req, &result)
	}
	for _, req := range out.promote {
		if req.carrier != nil {
			req.carrier.Promote()
		}
	}
	*out = outbox{send: slices.Delete(out.send, 0, len(out.send))}
}

// OnResult is called for each result of a request: any number of errors that are being retried, and then a final one.
func (t *Table) OnResult(req *Request, r *wire.Result) {
	if r.More { // The script stopped at its limit on work. Others may be waiting for the rest.
		t.send(wire.Call{Key: req.call.Key, Op: &wire.Advance{}, Priority: wire.PriorityRelease}, nil, nil)
	}
	handler := req.handler
	if r.Final {
		req.handler = nil
		req.carrier = nil
	} else if req.task != nil {
		req.task.lastErr = r.Err
	}
	if handler != nil {
		handler.onResult(r)
	}
}

// Query sends a call that belongs to no hold. The task gets its result.
func (t *Table) Query(call wire.Call) *Task {
	task := t.newTask()
	t.send(call, task, func(r *wire.Result) {
		if r.Final {
			result := *r // The transport uses r again.
			task.result = &result
			task.finish(r.Err)
		}
	})
	return task
}
