package interlock

import (
	"context"
	"io"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/introspect"
	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

// The driver feeds events to the client's hold.Table and carries out its effects. Every
// event goes the same way: enter, tell the table, leave. It decides nothing about locks.

// enter takes the client's mutex, and returns the time for the table.
func (c *Client) enter() time.Time {
	c.mu.Lock()
	c.now = time.Now()
	return c.now
}

// leave carries out the table's effects and gives up the mutex.
func (c *Client) leave() {
	effects := &c.table.Effects
	c.sendLocked(effects)
	for _, e := range effects.Events {
		e.Holder.Report(e) // Under the mutex, which keeps events in order.
	}
	if effects.Polling != nil {
		c.reporter.warn("no pub/sub: waiters poll every 100 ms until it works", "", effects.Polling)
	}
	if effects.Resubscribe {
		c.inbox.Restart()
	}
	c.setTimerLocked()
	var few [4]hold.Waker
	wakers, stops := append(few[:0], effects.Wake...), effects.Stop
	*effects = hold.Effects{Send: effects.Send, Withdraw: effects.Withdraw, Wake: emptied(effects.Wake), Events: emptied(effects.Events)}
	c.mu.Unlock()

	// A stopped lease may be part of a whole, which then enters its other parts' clients.
	for _, stop := range stops {
		stop.Holder.Stop(stop.Cause)
	}
	for _, waker := range wakers {
		waker.Wake()
	}
}

func (c *Client) sendLocked(effects *hold.Effects) {
	// The answer to a withdrawal may cause further effects.
	for sent, withdrawn := 0, 0; sent < len(effects.Send) || withdrawn < len(effects.Withdraw); {
		if sent < len(effects.Send) {
			req := effects.Send[sent]
			e := &errand{client: c, request: req}
			e.call.Call, e.call.Caller, req.Carrier = &req.Call, e, &e.call
			c.transport.Send(&e.call, c.now)
			sent++
		} else {
			req := effects.Withdraw[withdrawn]
			result := req.Carrier.Withdraw()
			c.table.Answer(c.now, req, &result)
			withdrawn++
		}
	}
	effects.Send, effects.Withdraw = emptied(effects.Send), emptied(effects.Withdraw)
}

// emptied keeps a list's memory for the next event, unless a crowd made it large.
func emptied[T any](list []T) []T {
	if cap(list) > 64 {
		return nil
	}
	return slices.Delete(list, 0, len(list))
}

// An errand takes a request to the transport, and its results back to the table.
type errand struct {
	call    transport.Call
	client  *Client
	request *hold.Request
}

func (e *errand) Report(r *wire.Result) {
	c := e.client
	c.table.Answer(c.enter(), e.request, r)
	c.leave()
}

// setTimerLocked only ever brings the timer forward, since ringing early costs less than resetting.
func (c *Client) setTimerLocked() {
	switch at, ok := c.table.Next(); {
	case !ok && c.closeCalled.Load() && !c.due.IsZero():
		c.timer.Stop() // It would keep a closed client from being collected.
		c.due = time.Time{}
	case !ok:
	case c.timer == nil:
		c.due, c.timer = at, time.AfterFunc(time.Until(at), c.tick)
	case c.due.IsZero() || at.Before(c.due):
		c.due = at
		c.timer.Reset(time.Until(at))
	}
}

func (c *Client) tick() {
	c.table.Tick(c.enter())
	c.due = time.Time{}
	c.leave()
}

// A signal wakes the one goroutine that waits for a task. It has room for that, so Wake never blocks.
type signal chan struct{}

func (s signal) Wake() { s <- struct{}{} }

const maxSpareSignals = 64

// await leaves the client until a task is done or stop is closed, and enters it again.
func (c *Client) await(stop <-chan struct{}, task *hold.Task) time.Time {
	if task.Done {
		return c.now
	}
	var done signal
	if last := len(c.signals) - 1; last >= 0 {
		done, c.signals = c.signals[last], c.signals[:last]
	} else {
		done = make(signal, 1)
	}
	task.Waker = done
	c.leave()
	select {
	case <-stop:
		return c.enter() // The signal may yet be used.
	case <-done:
	}
	if c.enter(); len(c.signals) < maxSpareSignals {
		c.signals = append(c.signals, done)
	}
	return c.now
}

// finish waits for a task, or abandons it when ctx ends, and then leaves the client.
func (c *Client) finish(ctx context.Context, task *hold.Task) error {
	defer c.leave()
	if now := c.await(ctx.Done(), task); !task.Done {
		c.table.Abandon(now, task, contextError(ctx))
	}
	return task.Err
}

// query runs operations that belong to no hold, all at once, and returns a result for each.
func (c *Client) query(ctx context.Context, calls ...wire.Call) []*wire.Result {
	ctx, cancel := c.untilClosing(ctx)
	defer cancel()
	tasks, results := make([]*hold.Task, len(calls)), make([]*wire.Result, len(calls))
	now := c.enter()
	defer c.leave()
	for i, call := range calls {
		call.Priority = wire.PriorityAcquire
		tasks[i] = c.table.Query(now, call)
	}
	// The last is the likeliest to finish last, so waiting for it first saves waking for each.
	for i, task := range slices.Backward(tasks) {
		if now := c.await(ctx.Done(), task); !task.Done {
			c.table.Abandon(now, task, c.check(ctx, nil))
		}
		results[i] = task.Result
	}
	return results
}

// post sends an operation in the background, and waits a moment for it.
func (c *Client) post(call wire.Call, wait time.Duration) *hold.Task {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	task := c.table.Query(c.enter(), call)
	c.await(ctx.Done(), task)
	c.leave()
	return task
}

// untilClosing returns a context that also ends when the client begins to close.
func (c *Client) untilClosing(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.open, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

func (c *Client) message(channel, payload string) {
	if now := c.enter(); channel == c.channel {
		token, m := wire.ParseMessage(payload)
		c.table.Message(now, token, m)
	} else {
		c.watches[channel].poke()
	}
	c.leave()
}

func (c *Client) subscribed(channel string) {
	if now := c.enter(); channel == c.channel {
		c.table.Subscribed(now)
	} else {
		c.watches[channel].poke()
	}
	c.leave()
}

func (c *Client) unsubscribed(why error) {
	c.transport.Rediscover()
	c.table.Unsubscribed(c.enter(), why)
	c.leave()
}

func (c *Client) needsMessages() bool { return c.gauges().Footprint > 0 }

func (c *Client) gauges() introspect.Gauges {
	c.enter()
	defer c.leave()
	return introspect.Gauges{Listening: c.table.Listening(), Footprint: c.table.Size() + len(c.watches)}
}

func init() {
	introspect.Of = func(client io.Closer) introspect.Gauges { return client.(*Client).gauges() }
}
