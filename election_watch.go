package interlock

import (
	"context"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/leader"
	"github.com/interlock/interlock/internal/wire"
)

// watches has the elections that a client observes.
type watches struct {
	mu    sync.Mutex // guards byKey, and the watches in it
	byKey map[string]*watch
}

// A watch drives a leader.Watch, on a goroutine that exists while the election has observers.
type watch struct {
	key    string
	prompt chan struct{}
	stop   context.CancelFunc

	state     leader.Watch
	observers int
	// These are closed and replaced: read after each read, and changed only after one that shows a change.
	// Each new observer causes a read, and must not wake all the others.
	read, changed chan struct{}
}

func (ws *watches) update(fn func()) {
	ws.mu.Lock()
	defer ws.mu.Unlock()
	fn()
}

func (ws *watches) any() (found bool) {
	ws.update(func() { found = len(ws.byKey) > 0 })
	return found
}

// readNow makes the watch of a key, if there is one, read its election.
func (ws *watches) readNow(key string) {
	ws.update(func() {
		if w := ws.byKey[key]; w != nil {
			notify(w.prompt)
		}
	})
}

func (c *Client) addObserver(key string) (w *watch, observer *leader.Observer) {
	c.watches.update(func() {
		w = c.watches.byKey[key]
		if w == nil {
			ctx, stop := c.withClosing(context.Background())
			w = &watch{
				key:     key,
				prompt:  make(chan struct{}, 1),
				stop:    stop,
				read:    make(chan struct{}),
				changed: make(chan struct{}),
			}
			c.watches.byKey[key] = w
			c.inbox.Add(key)
			go c.runWatch(ctx, w)
		}
		w.observers++
		observer = w.state.NewObserver()
		notify(w.prompt)
	})
	return w, observer
}

func (c *Client) removeObserver(w *watch) {
	c.watches.update(func() {
		w.observers--
		if w.observers == 0 {
			w.stop()
			delete(c.watches.byKey, w.key)
			c.inbox.Remove(w.key)
		}
	})
}

// nextReading waits until the observer has something to yield.
func (c *Client) nextReading(ctx context.Context, w *watch, observer *leader.Observer) leader.Reading {
	for {
		if err := c.check(ctx, nil); err != nil {
			return leader.Reading{Err: err}
		}
		var r leader.Reading
		var ok bool
		var changed chan struct{}
		c.watches.update(func() {
			r, ok = w.state.Next(observer)
			changed = w.changed
			if observer.IsNew() {
				changed = w.read
			}
		})
		if ok {
			return r
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-c.running.Done():
		}
	}
}

// runWatch reads an election after each message, and regularly in case a message was lost.
func (c *Client) runWatch(ctx context.Context, w *watch) {
	step := leader.Step{ReadAfter: leader.ReadInterval}
	for {
		prompted := false
		priority := wire.PriorityPoll
		select {
		case <-w.prompt:
			prompted = true
			priority = wire.PriorityAcquire
		case <-time.After(step.ReadAfter):
		case <-ctx.Done():
			return
		}
		c.watches.update(func() { w.state.StartRead(time.Now(), prompted || len(w.prompt) > 0) })
		r := c.readLeader(ctx, w.key, priority)
		outage := r.Err != nil && !isPermanent(r.Err)
		if ctx.Err() != nil || outage {
			continue
		}
		if c.transport.IsCluster() {
			c.shards.WantAnnouncements(w.key)
		}
		c.watches.update(func() {
			step = w.state.OnRead(time.Now(), r)
			close(w.read)
			w.read = make(chan struct{})
			if step.Changed {
				close(w.changed)
				w.changed = make(chan struct{})
			}
		})
		c.update(func(t *hold.Table) { t.ExpectMessage(step.MessageSince, leader.ReadInterval) })
	}
}
