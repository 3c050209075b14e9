package interlock

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

// The driver connects the client's hold.Table to the world: to callers, the transport, the
// subscription and one timer. It decides nothing about locks.

// update runs fn under the client's mutex, and then carries out the table's effects.
// It is the only function that takes the mutex. fn must not block.
func (c *Client) update(fn func(*hold.Table)) {
	c.mu.Lock()
	c.table.SetTime(time.Now())
	fn(c.table)
	effects := c.table.Flush(c.sendLocked)
	for _, e := range effects.Events {
		e.Holder.Report(e) // Reporting under the mutex keeps the events in order.
	}
	for _, w := range effects.Warnings {
		c.reporter.warn(w.Message, "", w.Err)
	}
	if effects.Resubscribe {
		c.inbox.Restart()
		c.shards.Restart()
	}
	c.setTimerLocked()
	wakers := append(make([]hold.Waker, 0, 4), effects.Wake...) // The table uses that slice again.
	c.mu.Unlock()

	// A lease that stops may be a part of a combined lease, which then updates the clients of its other parts.
	for _, stop := range effects.Stop {
		stop.Holder.Stop(stop.Cause)
	}
	for _, waker := range wakers {
		waker.Wake()
	}
}

// A waker wakes the goroutine that waits for one task. It has room for that one signal.
type waker chan struct{}

// Wake implements [hold.Waker].
func (w waker) Wake() { w <- struct{}{} }

func newWakerPool() *sync.Pool { return &sync.Pool{New: func() any { return make(waker, 1) }} }

// await runs start as update does, and waits until the task that it returns is done or ctx ends.
func (c *Client) await(ctx context.Context, start func(*hold.Table) *hold.Task) (task *hold.Task, done bool) {
	var finished waker
	c.update(func(t *hold.Table) {
		task = start(t)
		if !task.Done() {
			finished = c.freeWakers.Get().(waker)
			task.WakeWhenDone(finished)
		}
	})
	if finished == nil {
		return task, true
	}
	select {
	case <-finished:
		c.freeWakers.Put(finished)
		return task, true
	case <-ctx.Done():
		c.update(func(*hold.Table) { done = task.Done() }) // It may have finished at the same time.
		return task, done
	}
}

// existing is the argument of await for a task that has been started already.
func existing(task *hold.Task) func(*hold.Table) *hold.Task {
	return func(*hold.Table) *hold.Task { return task }
}

// complete is await, but it abandons the task if ctx ends first. So the task that it returns is done.
func (c *Client) complete(ctx context.Context, start func(*hold.Table) *hold.Task) *hold.Task {
	task, done := c.await(ctx, start)
	if !done {
		c.update(func(*hold.Table) { task.Abandon(contextError(ctx)) })
	}
	return task
}

func (c *Client) sendLocked(req *hold.Request) hold.Carrier {
	return c.transport.Send(req.Call(), func(r *wire.Result) {
		if c.transport.IsCluster() && r.Waits() {
			c.shards.WantGrants(req.Call().Key)
		}
		c.update(func(t *hold.Table) { t.OnResult(req, r) })
	})
}

// setTimerLocked only ever moves the timer to an earlier time. A tick with nothing to do costs less than a reset.
func (c *Client) setTimerLocked() {
	at, ok := c.table.NextTick()
	isSet := !c.timerDue.IsZero()
	if !ok {
		if isSet && c.closeCalled.Load() {
			c.timer.Stop() // It would keep a closed client from being garbage collected.
			c.timerDue = time.Time{}
		}
		return
	}
	if isSet && !at.Before(c.timerDue) {
		return
	}
	c.timerDue = at
	if c.timer == nil {
		c.timer = time.AfterFunc(time.Until(at), c.onTimer)
	} else {
		c.timer.Reset(time.Until(at))
	}
}

func (c *Client) onTimer() {
	c.update(func(t *hold.Table) {
		c.timerDue = time.Time{}
		t.Tick()
	})
}

// query runs operations that belong to no hold, all at once, and returns a result for each.
func (c *Client) query(ctx context.Context, calls ...wire.Call) []*wire.Result {
	ctx, cancel := c.withClosing(ctx)
	defer cancel()
	tasks := make([]*hold.Task, len(calls))
	results := make([]*wire.Result, len(calls))
	c.update(func(t *hold.Table) {
		for i, call := range calls {
			tasks[i] = t.Query(call)
		}
	})
	// The last task usually finishes last. Waiting for it first saves being woken for each of the others.
	for i, task := range slices.Backward(tasks) {
		if _, done := c.await(ctx, existing(task)); !done {
			c.update(func(*hold.Table) { task.Abandon(c.check(ctx, nil)) })
		}
		results[i] = task.Result()
	}
	return results
}

// post sends an operation, and waits for at most wait. After that the operation goes on in the background.
func (c *Client) post(call wire.Call, wait time.Duration) *hold.Task {
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	task, _ := c.await(ctx, func(t *hold.Table) *hold.Task { return t.Query(call) })
	return task
}

// withClosing returns a context that also ends when the client begins to close.
func (c *Client) withClosing(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(c.running, cancel)
	return ctx, func() {
		stop()
		cancel()
	}
}

// onMessage gets every message. Any channel but the client's own is that of an election, and its messages have no token.
func (c *Client) onMessage(channel, payload string) {
	c.update(func(t *hold.Table) { t.OnMessage(wire.ParseMessage(payload)) })
	c.watches.readNow(channel)
	if channel == c.channel && payload == "" {
		c.transport.OnEcho()
	}
}

func (c *Client) onSubscribed(channel string) {
	c.update(func(t *hold.Table) {
		if channel == c.channel || !t.Listening() { // A client that only observes does not subscribe to its own channel.
			t.OnSubscribed()
		}
	})
	c.watches.readNow(channel)
}

func (c *Client) onUnsubscribed(cause error) {
	c.transport.Rediscover()
	c.update(func(t *hold.Table) {
		if t.Listening() {
			c.transport.Distrust()
		}
		if t.WatchesEpochs() {
			c.inbox.Add(c.holdersChannel)
		}
		t.OnUnsubscribed(cause)
		if transport.IsDialError(cause) && !c.transport.IsCluster() {
			t.OnUnreachable()
		}
	})
}

func (c *Client) onShardLost(affects func(key string) bool) {
	c.transport.Rediscover()
	c.transport.Distrust()
	c.update(func(t *hold.Table) { t.OnMessagesLost(affects) })
}

// notify puts an item into a channel with room for one, unless it has one already.
func notify(signal chan struct{}) {
	select {
	case signal <- struct{}{}:
	default:
	}
}

func (c *Client) needsMessages() (needed bool) {
	c.update(func(t *hold.Table) { needed = t.Size() > 0 })
	return needed || c.watches.any()
}

func (c *Client) watchesEpochs() (watches bool) {
	c.update(func(t *hold.Table) { watches = t.WatchesEpochs() })
	return watches
}

// interruptible runs a go-redis call on another goroutine, because go-redis does not
// return when ctx ends. After an error, fn may still be running.
func (c *Client) interruptible(ctx context.Context, fn func(context.Context) error) error {
	if err := c.check(ctx, nil); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() { result <- fn(context.WithoutCancel(ctx)) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return contextError(ctx)
	case <-c.running.Done():
		return ErrClosed
	}
}
