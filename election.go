package interlock

import (
	"cmp"
	"context"
	"errors"
	"iter"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/leader"
	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

const maxValue = 1024

// An Election chooses one leader at a time among the processes that run for
// its name, and lets any process see who that is. It is safe for concurrent use.
type Election struct {
	lock    lock
	leading sync.Map // has the *Lease of each Run that leads, as a key
}

// A Leader is who leads an election. The zero value means that nobody does.
type Leader struct {
	Value string    `json:"value"` // given to Run
	Owner string    `json:"owner"`
	Term  int64     `json:"term"` // the leader's fence
	Since time.Time `json:"since,omitzero"`
}

// Election returns the election of that name. Options apply as to a [Queue], but a candidate
// waits without a limit. The TTL is how long a dead leader keeps the others out, and
// [WithPriority] makes a preferred leader.
func (c *Client) Election(name string, opts ...Option) *Election {
	e := &Election{}
	k := &e.lock
	k.init(c, name, ModeExclusive, opts)
	k.maxWait = Forever
	if k.reentry != ReentryWait {
		k.reentry = ReentryFail
	}
	k.prepare(0)
	k.spec.FullTTL = true
	return e
}

// Run runs for election with a value of up to 1 KiB, such as an address, and calls lead on
// the caller's goroutine each time that it wins. The context of lead ends when ctx ends or
// the lease is lost, and the lock is kept until lead has returned.
//
// If it loses the lease, it runs for election again. While Redis is down, it keeps trying. It
// returns ctx's error when ctx ends, lead's when lead returns by itself, or a permanent error.
func (e *Election) Run(ctx context.Context, value string, lead func(context.Context) error) error {
	k := e.lock
	k.invalid = cmp.Or(k.invalid, checkCount("length of the value in bytes", int64(len(value)), 0, maxValue))
	if lead == nil {
		k.invalid = errNilFunction
	}
	for {
		lease, err := enterWithLock(k.Lock(ctx))
		if err == nil {
			var lost bool
			if lost, err = e.runTerm(ctx, lease, value, lead); !lost {
				return err
			}
			continue
		}
		if ctx != nil && ctx.Err() != nil {
			return ctx.Err()
		}
		if isPermanent(err) {
			return err
		}
		select {
		case <-time.After(transport.Jitter(retryPause)):
		case <-ctx.Done():
		}
	}
}

// runTerm calls lead once. Unless the lease was lost, err is what Run must return.
func (e *Election) runTerm(ctx context.Context, lease *Lease, value string, lead func(context.Context) error) (lost bool, err error) {
	// The leader's client tells the observers of its resignation. If the release did that, every other kind of lock would pay for it.
	defer e.lock.client.post(wire.Call{Key: e.lock.key, Op: &wire.Announce{}, Priority: wire.PriorityRelease}, hold.CleanupWait)

	var stopCause error
	_ = lease.run(ctx, func(work context.Context) error { // An error of the release makes no difference to Run.
		// From here on Redis may show this candidate as the leader. So lead is called whatever
		// becomes of the request, and renewals repeat that if it fails.
		e.lock.client.await(work, func(*hold.Table) *hold.Task { return lease.single.state.TakeOffice(value) })
		e.leading.Store(lease, nil)
		defer e.leading.Delete(lease)
		err = lead(work)
		if stopCause = lease.Err(); stopCause == nil {
			stopCause = lease.stopCause()
		}
		return nil
	})
	switch {
	case ctx.Err() != nil:
		return false, ctx.Err()
	case errors.Is(stopCause, ErrClosed):
		return false, stopCause
	}
	return errors.Is(stopCause, ErrLeaseLost), err
}

// IsLeader returns nil while a Run of this Election value leads, and otherwise [ErrNotHeld]. It does no I/O.
func (e *Election) IsLeader(ctx context.Context) error {
	err := e.lock.client.check(ctx, e.lock.invalid)
	for lease := range e.leading.Range {
		if err == nil && lease.(*Lease).Err() == nil {
			return nil
		}
	}
	return named(e.lock.name, joinErrors(err, ErrNotHeld))
}

// Leader returns who leads now, according to Redis. A candidate leads from just before Run calls its function.
func (e *Election) Leader(ctx context.Context) (Leader, error) {
	if err := e.lock.client.check(ctx, e.lock.invalid); err != nil {
		return Leader{}, named(e.lock.name, err)
	}
	r := e.lock.client.readLeader(ctx, e.lock.key, wire.PriorityAcquire)
	return Leader(r.Leader), named(e.lock.name, r.Err)
}

func (c *Client) readLeader(ctx context.Context, key string, priority wire.Priority) leader.Reading {
	call := leader.Read(key)
	call.Priority = priority
	return leader.Parse(key, c.query(ctx, call)[0])
}

// Observe yields the present leader and then each change; it may skip some. Terms rise, unless the server's clock steps back.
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
