package interlock

import (
	"cmp"
	"context"
	"errors"
	"slices"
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
	k.spec.Params += wire.Note(wire.NoteLeader, value)
	k.invalid = cmp.Or(k.invalid, checkCount("length of the value in bytes", int64(len(value)), 0, maxValue))
	if lead == nil {
		k.invalid = errNilFunction
	}
	for {
		lease, err := enterWithLock(k.Lock(ctx))
		if err == nil {
			var lost bool
			if lost, err = e.runTerm(ctx, lease, lead); !lost {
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
func (e *Election) runTerm(ctx context.Context, lease *Lease, lead func(context.Context) error) (lost bool, err error) {
	// The leader's client tells the observers. If the scripts did that, every other kind of lock would pay for it.
	announcement := wire.Call{Key: e.lock.key, Op: &wire.Announce{}, Priority: wire.PriorityRelease}
	e.lock.client.post(announcement, 0)
	defer e.lock.client.post(announcement, hold.CleanupWait)

	var stopCause error
	_ = lease.run(ctx, func(work context.Context) error { // An error of the release makes no difference to Run.
		e.setLeading(func(leading []*Lease) []*Lease { return append(leading, lease) })
		defer e.setLeading(func(leading []*Lease) []*Lease {
			return slices.DeleteFunc(leading, func(l *Lease) bool { return l == lease })
		})
		err = lead(work)
		stopCause = cmp.Or(lease.Err(), lease.stopCause())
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
	return named(e.lock.name, joinErrors(err, ErrNotHeld))
}

// Leader returns who leads now, according to Redis.
func (e *Election) Leader(ctx context.Context) (Leader, error) {
	if err := e.lock.client.check(ctx, e.lock.invalid); err != nil {
		return Leader{}, named(e.lock.name, err)
	}
	r := e.lock.client.readLeader(ctx, e.lock.key)
	return Leader(r.Leader), named(e.lock.name, r.Err)
}

func (c *Client) readLeader(ctx context.Context, key string) leader.Reading {
	return leader.Parse(key, c.query(ctx, leader.Read(key))[0])
}
