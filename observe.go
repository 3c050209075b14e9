package interlock

import (
	"context"
	"iter"
	"time"
)

// Observe yields the present leader and then each change, in rising terms; it may skip some.
// A new leader or a resignation is seen within a few round trips. A dead leader's absence is
// seen at the end of its lease, or up to a second later if its TTL is under 1.5 s.
//
// It rides out outages, and ends by yielding ctx's error or one that cannot pass.
func (e *Election) Observe(ctx context.Context) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		k := &e.lock
		if err := k.client.check(ctx, k.invalid); err != nil {
			yield(Leader{}, named(k.name, err))
			return
		}
		w, seen := k.client.watch(k.key)
		defer k.client.unwatch(w)
		for shown := int64(-1); ; {
			v := k.client.viewAfter(ctx, w, seen)
			switch {
			case ctx.Err() != nil:
				yield(Leader{}, ctx.Err())
				return
			case v.err != nil:
				yield(Leader{}, named(k.name, v.err))
				return
			case v.leader.Term != shown && !yield(v.leader, nil):
				return
			}
			seen, shown = v.look, v.leader.Term
		}
	}
}

// lookInterval is the least time between two looks that no message asked for.
const lookInterval = time.Second

// A watch follows one election for all of a client's observers.
type watch struct {
	key   string
	poked chan struct{}
	stop  context.CancelFunc

	// The client's mutex guards the rest.
	observers int
	looks     int // how many have begun
	latest    view
	changed   chan struct{} // closed when latest is replaced
}

// A view is what one look found.
type view struct {
	look   int // counts from 1
	leader Leader
	err    error // one that cannot pass
}

// watch adds an observer. The looks that have begun so far, which it counts, may be too old to show it.
func (c *Client) watch(key string) (w *watch, looks int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w = c.watches[key]; w == nil {
		ctx, stop := c.withClosing(context.Background())
		w = &watch{key: key, poked: make(chan struct{}, 1), stop: stop, changed: make(chan struct{})}
		c.watches[key] = w
		c.inbox.Add(key)
		go c.follow(ctx, w)
	}
	w.observers++
	w.readNow()
	return w, w.looks
}

func (c *Client) unwatch(w *watch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w.observers--; w.observers == 0 {
		w.stop()
		delete(c.watches, w.key)
		c.inbox.Remove(w.key)
	}
}

// readNow has a watch, if there is one, look now.
func (w *watch) readNow() {
	if w != nil {
		select {
		case w.poked <- struct{}{}:
		default:
		}
	}
}

// viewAfter waits for a view that is later than the look given, and returns the latest.
func (c *Client) viewAfter(ctx context.Context, w *watch, look int) view {
	for {
		if err := c.check(ctx, nil); err != nil {
			return view{err: err}
		}
		c.mu.Lock()
		latest, changed := w.latest, w.changed
		c.mu.Unlock()
		if latest.look > look {
			return latest
		}
		select {
		case <-changed:
		case <-ctx.Done():
		case <-c.running.Done():
		}
	}
}

// follow looks at an election after each message, and every second in case one was lost.
func (c *Client) follow(ctx context.Context, w *watch) {
	var term int64
	unannounced := false // no message has come for the present leader
	for pause := lookInterval; ; {
		poked := false
		select {
		case <-w.poked:
			poked = true
		case <-time.After(pause):
			if unannounced {
				c.inbox.Restart() // A subscription can go deaf without an error.
			}
		case <-ctx.Done():
			return
		}
		c.mu.Lock()
		w.looks++
		look := w.looks
		c.mu.Unlock()

		leader, left, err := c.readLeader(ctx, w.key)
		unannounced = !poked && leader.Term > term
		if pause = lookInterval; left < 2*lookInterval {
			pause = max(pause, left+time.Millisecond) // That look falls on the end of the lease.
		}
		if ctx.Err() != nil || err != nil && !isPermanent(err) {
			continue
		}
		if leader.Term < term {
			leader = Leader{} // A failover has brought back the entry of an earlier leader.
		}
		term = max(term, leader.Term)

		c.mu.Lock()
		close(w.changed)
		w.latest, w.changed = view{look, leader, err}, make(chan struct{})
		c.mu.Unlock()
	}
}
