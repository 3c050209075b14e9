package interlock

import (
	"context"
	"iter"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/leader"
)

// Observe yields the present leader and then each change, in rising terms; it may skip some.
// A new leader or a resignation is seen within a few round trips. That a leader has died is
// seen at the end of its lease, or up to a second later if its TTL is under 1.5 s.
//
// While Redis is down it keeps trying. It ends by yielding ctx's error, or a permanent one.
func (e *Election) Observe(ctx context.Context) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		k, c := &e.lock, e.lock.client
		err := c.check(ctx, k.invalid)
		if err != nil {
			yield(Leader{}, named(k.name, err))
			return
		}
		w, observer := c.addObserver(k.key)
		defer c.removeObserver(w)
		for {
			r := c.nextReading(ctx, w, observer)
			switch {
			case ctx.Err() != nil:
				yield(Leader{}, ctx.Err())
				return
			case !yield(Leader(r.Leader), named(k.name, r.Err)) || r.Err != nil:
				return
			}
		}
	}
}

// A watch drives a leader.Watch, on a goroutine that exists while the election has observers.
type watch struct {
	key    string
	prompt chan struct{}
	stop   context.CancelFunc

	// The client's mutex guards the rest.
	state     leader.Watch
	observers int
	changed   chan struct{} // is closed and replaced after each read
}

func (c *Client) addObserver(key string) (w *watch, observer *leader.Observer) {
	c.update(func(*hold.Table) {
		if c.watches[key] == nil {
			ctx, stop := c.withClosing(context.Background())
			c.watches[key] = &watch{key: key, prompt: make(chan struct{}, 1), stop: stop, changed: make(chan struct{})}
			c.inbox.Add(c.channel) // The table judges the subscription by this channel.
			c.inbox.Add(key)
			go c.runWatch(ctx, c.watches[key])
		}
		w = c.watches[key]
		w.observers++
		observer = w.state.NewObserver()
		w.readNow()
	})
	return w, observer
}

func (c *Client) removeObserver(w *watch) {
	c.update(func(*hold.Table) {
		w.observers--
		if w.observers == 0 {
			w.stop()
			delete(c.watches, w.key)
			c.inbox.Remove(w.key)
		}
	})
}

// readNow makes a watch, which may be nil, read its election.
func (w *watch) readNow() {
	if w != nil {
		notify(w.prompt)
	}
}

// nextReading waits until the observer has something to yield.
func (c *Client) nextReading(ctx context.Context, w *watch, observer *leader.Observer) (r leader.Reading) {
	for ok := false; !ok; {
		if err := c.check(ctx, nil); err != nil {
			return leader.Reading{Err: err}
		}
		var changed chan struct{}
		c.update(func(*hold.Table) {
			r, ok = w.state.Next(observer)
			changed = w.changed
		})
		if !ok {
			select {
			case <-changed:
			case <-ctx.Done():
			case <-c.running.Done():
			}
		}
	}
	return r
}

// runWatch reads an election after each message, and regularly in case a message was lost.
func (c *Client) runWatch(ctx context.Context, w *watch) {
	for step := (leader.Step{ReadAfter: leader.ReadInterval}); ; {
		prompted := false
		select {
		case <-w.prompt:
			prompted = true
		case <-time.After(step.ReadAfter):
		case <-ctx.Done():
			return
		}
		c.update(func(t *hold.Table) { w.state.StartRead(t.Now) })
		r := c.readLeader(ctx, w.key)
		if ctx.Err() != nil || r.Err != nil && !isPermanent(r.Err) {
			continue
		}
		c.update(func(t *hold.Table) {
			step = w.state.OnRead(r, prompted)
			t.ExpectMessage(step.MessageSince, leader.ReadInterval)
			close(w.changed)
			w.changed = make(chan struct{})
		})
	}
}
