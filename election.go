package interlock

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"slices"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

const maxValue = 1024

// An Election chooses one leader at a time among the processes that stand for
// its name, and lets any process see who that is. It is safe for concurrent use.
type Election struct {
	lock lock

	mu      sync.Mutex
	leading []*Lease
}

// A Leader is who leads an election. The zero value means that nobody does.
type Leader struct {
	Value string    `json:"value"` // given to Run
	Owner string    `json:"owner"`
	Term  int64     `json:"term"` // the leader's fence
	Since time.Time `json:"since,omitzero"`
}

// Election returns the election of that name. Options apply as to a [Queue], but a candidate
// waits without a limit. The TTL is how long a dead leader stays in office, and
// [WithPriority] makes a preferred leader.
func (c *Client) Election(name string, opts ...Option) *Election {
	e := &Election{}
	k := &e.lock
	k.init(c, name, ModeExclusive, opts)
	if k.maxWait = Forever; k.reentry != ReentryWait {
		k.reentry = ReentryFail
	}
	k.prepare(0)
	k.spec.FullTTL = true
	return e
}

// Run stands for election with a value of up to 1 KiB, such as an address, and calls lead on
// the caller's goroutine each time that it wins. The context of lead ends when ctx ends or
// the lease is lost, and the lock is kept until lead has returned.
//
// After a lost lease it stands again, and it rides out outages. It returns ctx's error when
// ctx ends, lead's when lead returns by itself, or an error that cannot pass.
func (e *Election) Run(ctx context.Context, value string, lead func(context.Context) error) error {
	k := e.lock
	k.spec.Request += wire.Note(wire.NoteLeader, value)
	k.invalid = cmp.Or(k.invalid, checkCount("length of the value in bytes", int64(len(value)), 0, maxValue))
	if lead == nil {
		k.invalid = errNilFunction
	}
	for {
		lease, err := pinned(k.Lock(ctx))
		if err == nil {
			var deposed bool
			if deposed, err = e.serve(ctx, lease, lead); !deposed {
				return err
			}
			continue
		}
		if ctx != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if hopeless(err) {
			return err
		}
		select {
		case <-time.After(transport.Jitter(retryPause)):
		case <-ctx.Done():
		}
	}
}

// serve runs one term. Unless the leader was deposed, it returns what Run is to.
func (e *Election) serve(ctx context.Context, lease *Lease, lead func(context.Context) error) (deposed bool, err error) {
	// Observers are told by the client, so that other locks pay nothing for them.
	announcement := wire.Call{Key: e.lock.key, Op: &wire.Announce{}, Priority: wire.Freeing}
	e.lock.client.post(announcement, 0)
	defer e.lock.client.post(announcement, hold.Grace)

	var stopped error
	_ = lease.run(ctx, func(work context.Context) error { // What is of interest is known before the release.
		e.setLeading(func(leading []*Lease) []*Lease { return append(leading, lease) })
		defer e.setLeading(func(leading []*Lease) []*Lease {
			return slices.DeleteFunc(leading, func(l *Lease) bool { return l == lease })
		})
		err = lead(work)
		stopped = cmp.Or(lease.Err(), lease.stopped())
		return nil
	})
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case errors.Is(stopped, ErrClosed):
		return false, stopped
	}
	return errors.Is(stopped, ErrLeaseLost), err
}

func (e *Election) setLeading(change func([]*Lease) []*Lease) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.leading = change(slices.Clone(e.leading))
}

// IsLeader returns nil while a Run of this Election value leads, and otherwise [ErrNotHeld]. It does no I/O.
func (e *Election) IsLeader(ctx context.Context) error {
	err := e.lock.client.check(ctx, e.lock.invalid)
	e.mu.Lock()
	leading := e.leading
	e.mu.Unlock()
	if err == nil && slices.ContainsFunc(leading, func(l *Lease) bool { return l.Err() == nil }) {
		return nil
	}
	return named(e.lock.name, both(err, ErrNotHeld))
}

// Leader returns who leads now, according to Redis.
func (e *Election) Leader(ctx context.Context) (Leader, error) {
	if err := e.lock.client.check(ctx, e.lock.invalid); err != nil {
		return Leader{}, named(e.lock.name, err)
	}
	leader, _, err := e.lock.client.readLeader(ctx, e.lock.key)
	return leader, named(e.lock.name, err)
}

// readLeader also returns how long the leader's lease has left.
func (c *Client) readLeader(ctx context.Context, key string) (Leader, time.Duration, error) {
	r := c.query(ctx, wire.Call{Key: key, Op: &wire.Page{Cursor: wire.FirstCursor, Size: 1}})[0]
	if r.Status == wire.Wrong {
		return Leader{}, 0, hold.WrongKey(key, r.Text)
	}
	entries, _, err := r.Entries()
	if err = cmp.Or(r.Err, err); err != nil || len(entries) == 0 {
		return Leader{}, 0, err
	}
	// A candidate that was handed the lock takes office when it has its full TTL. It may be dead.
	holder := entries[0]
	value, candidate := holder.Notes[wire.NoteLeader]
	if !candidate || statusOf(holder) != StatusHolding || holder.Deadline < holder.Stamp+holder.TTL.Microseconds() {
		return Leader{}, 0, nil
	}
	return Leader{value, holder.Owner, holder.Fence, time.UnixMicro(holder.Stamp)}, r.Until(holder.Deadline), nil
}

// Observe yields the present leader and then each change, in rising terms; it may skip some.
// A new leader or a resignation is seen within a few round trips, and a dead leader's absence at
// the end of its lease. It rides out outages, and ends by yielding ctx's error or one that cannot pass.
func (e *Election) Observe(ctx context.Context) iter.Seq2[Leader, error] {
	return func(yield func(Leader, error) bool) {
		k := &e.lock
		if err := k.client.check(ctx, k.invalid); err != nil {
			yield(Leader{}, named(k.name, err))
			return
		}
		w, view := k.client.watch(k.key)
		defer k.client.unwatch(w)
		for shown := int64(-1); ; view = view.next {
			select {
			case <-view.ready:
			case <-ctx.Done():
				yield(Leader{}, ctx.Err())
				return
			}
			view = view.latest()
			if view.err != nil {
				yield(Leader{}, named(k.name, view.err))
				return
			}
			if view.leader.Term != shown && !yield(view.leader, nil) {
				return
			}
			shown = view.leader.Term
		}
	}
}

// lookInterval is the least time between two looks that no message asked for.
const lookInterval = time.Second

// A watch follows one election for all of a client's observers.
type watch struct {
	key       string
	poked     chan struct{}
	stop      context.CancelFunc
	observers int   // under the client's mutex, as is coming
	coming    *view // the first whose look has not begun
}

// A view is the outcome of one look. Its fields are set before ready is closed.
type view struct {
	ready  chan struct{}
	leader Leader
	err    error
	next   *view
}

// latest skips to the last view that is ready.
func (v *view) latest() *view {
	for v.err == nil {
		select {
		case <-v.next.ready:
			v = v.next
		default:
			return v
		}
	}
	return v
}

// watch adds an observer, and returns the first view that it may be shown.
func (c *Client) watch(key string) (*watch, *view) {
	c.enter()
	defer c.leave()
	w := c.watches[key]
	if w == nil {
		ctx, stop := c.untilClosing(context.Background())
		w = &watch{key: key, poked: make(chan struct{}, 1), stop: stop, coming: &view{ready: make(chan struct{})}}
		c.watches[key] = w
		c.inbox.Add(key)
		go c.follow(ctx, w)
	}
	w.observers++
	w.poke()
	return w, w.coming
}

func (c *Client) unwatch(w *watch) {
	c.enter()
	defer c.leave()
	if w.observers--; w.observers == 0 {
		w.stop()
		delete(c.watches, w.key)
		c.inbox.Remove(w.key)
	}
}

// poke has a watch, if there is one, look now.
func (w *watch) poke() {
	if w != nil {
		select {
		case w.poked <- struct{}{}:
		default:
		}
	}
}

// follow looks at an election after each message, and every second in case one was lost.
func (c *Client) follow(ctx context.Context, w *watch) {
	var term int64
	for pause := lookInterval; ; {
		select {
		case <-w.poked:
		case <-time.After(pause):
		case <-ctx.Done():
		}
		c.enter()
		v := w.coming
		v.next = &view{ready: make(chan struct{})}
		w.coming = v.next
		c.leave()

		leader, left, err := c.readLeader(ctx, w.key)
		for err != nil && !hopeless(err) && ctx.Err() == nil {
			select {
			case <-time.After(lookInterval):
			case <-w.poked:
			case <-ctx.Done():
			}
			leader, left, err = c.readLeader(ctx, w.key)
		}
		if leader.Term < term {
			leader = Leader{} // A failover has brought back the entry of an earlier leader.
		}
		if ctx.Err() != nil {
			err = ErrClosed
		}
		v.leader, v.err, term = leader, err, max(term, leader.Term)
		if close(v.ready); ctx.Err() != nil {
			close(v.next.closed())
			return
		}
		if pause = lookInterval; left < 2*lookInterval {
			pause = max(pause, left+time.Millisecond) // That look falls on the end of the lease.
		}
	}
}

// closed makes v the last view, and returns its channel for closing.
func (v *view) closed() chan struct{} {
	v.err = ErrClosed
	return v.ready
}
