package interlock

import (
	"cmp"
	"context"
	"errors"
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
	k.maxWait = Forever
	if k.reentry != ReentryWait {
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
	k.spec.Params += wire.Note(wire.NoteLeader, value)
	k.invalid = cmp.Or(k.invalid, checkCount("length of the value in bytes", int64(len(value)), 0, maxValue))
	if lead == nil {
		k.invalid = errNilFunction
	}
	for {
		lease, err := enterWithLock(k.Lock(ctx))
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
		if isPermanent(err) {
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
	announcement := wire.Call{Key: e.lock.key, Op: &wire.Announce{}, Priority: wire.PriorityRelease}
	e.lock.client.post(announcement, 0)
	defer e.lock.client.post(announcement, hold.CleanupWait)

	var stopCause error
	_ = lease.run(ctx, func(work context.Context) error { // What is of interest is known before the release.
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
