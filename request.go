package interlock

import (
	"sync/atomic"
	"time"

	"github.com/interlock/interlock/internal/transport"
)

// A request is an operation on one lock, and how hard to try.
type request struct {
	key, line string
	replicas  transport.Replicas
	urgent    bool
	// patience is how long to go on after errors. Zero means briefly.
	patience time.Duration
	// late, if set, is told when a copy may have taken effect after the exchange ended.
	late *hold
	// moot, if set and true, means that the request is not worth repeating.
	moot *atomic.Bool
	// then, if set, runs with the outcome before anyone who waits sees it.
	then func(reply)
}

func (c *Client) send(call *transport.Call, req *request, caller transport.Caller) *transport.Call {
	call.Key, call.Line, call.Replicas, call.Urgent, call.Caller = req.key, req.line, req.replicas, req.urgent, caller
	if c.silentSince.Load() == 0 {
		c.silentSince.Store(int64(time.Since(c.born)) + 1)
	}
	c.transport.Send(call)
	return call
}

func (c *Client) receive(key string, result transport.Result) reply {
	r := parseResult(result)
	if r.err == nil {
		c.silentSince.Store(0)
	}
	if r.more {
		c.start(request{key: key, line: settleLine})
	}
	return r
}

// post sends a request once, for those who repeat it on a schedule of their own.
func (c *Client) post(req request) *transport.Call {
	p := &posted{client: c, request: req}
	return c.send(&p.call, &p.request, p)
}

type posted struct {
	request
	client *Client
	call   transport.Call
}

func (p *posted) Done(result transport.Result) { p.then(p.client.receive(p.key, result)) }
func (p *posted) Overdue()                     {}

// silence is how long requests have gone without any answer.
func (c *Client) silence() time.Duration {
	if since := c.silentSince.Load(); since != 0 {
		return time.Since(c.born) - time.Duration(since)
	}
	return 0
}
