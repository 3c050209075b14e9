package interlock

import (
	"cmp"
	"context"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// A Semaphore shares out a number of permits, in order of arrival at Redis: small
// requests do not overtake a large one. As a [Locker] it takes one permit.
//
// A request is granted when it is first in line, and the permits in use and its own fit the
// capacity that it was made with. So a rolling deploy can change the capacity, and
// [Client.SetCapacity] changes it at once, for those who are already waiting too.
type Semaphore struct{ lock }

// Semaphore returns the semaphore of that name, with 1 to 1,000,000,000 permits.
func (c *Client) Semaphore(name string, capacity int64, opts ...Option) *Semaphore {
	s := &Semaphore{}
	s.init(c, name, ModePermits, opts)
	s.permits = 1
	s.capacity = capacity
	s.invalid = cmp.Or(s.invalid, checkCount("capacity", capacity, 1, maxCapacity))
	s.prepare(0)
	return s
}

// Acquire is Lock for n permits, from 1 to the capacity. It gets all or none.
func (s *Semaphore) Acquire(ctx context.Context, n int64) (*Lease, error) {
	return s.weighted(n).Lock(ctx)
}

// TryAcquire is TryLock for n permits.
func (s *Semaphore) TryAcquire(ctx context.Context, n int64) (*Lease, error) {
	return s.weighted(n).TryLock(ctx)
}

// WithPermits is WithLock for n permits.
func (s *Semaphore) WithPermits(ctx context.Context, n int64, fn func(context.Context) error) error {
	return s.weighted(n).WithLock(ctx, fn)
}

func (s *Semaphore) weighted(n int64) *lock {
	k := s.lock
	k.permits = n
	k.invalid = cmp.Or(k.invalid, checkCount("number of permits", n, 1, k.capacity))
	k.prepare(0)
	return &k
}

// SetCapacity replaces, for d (10 ms to 30 days), the capacity that every request for
// permits of that name was built with, those already waiting included. It takes 0 to
// 1,000,000,000. Raising it admits waiters at once. Lowering it takes nothing from
// holders, and 0 pauses. A request for more than a positive capacity runs alone.
//
// A name has one queue, so the waiters of a paused semaphore also hold up a Mutex or a reader that queues behind them.
// After an error the setting may have been made or not.
func (c *Client) SetCapacity(ctx context.Context, name string, capacity int64, d time.Duration) error {
	invalid := cmp.Or(checkCount("capacity", capacity, 0, maxCapacity), checkDuration("duration", d, minLease, maxLease))
	return named(name, c.setCapacity(ctx, name, &wire.Capacity{Capacity: capacity, Length: d}, invalid))
}

// ResetCapacity ends what [Client.SetCapacity] set, if anything.
func (c *Client) ResetCapacity(ctx context.Context, name string) error {
	return named(name, c.setCapacity(ctx, name, &wire.Capacity{}, nil))
}

func (c *Client) setCapacity(ctx context.Context, name string, op *wire.Capacity, invalid error) error {
	if err := c.check(ctx, cmp.Or(checkName(name), invalid)); err != nil {
		return err
	}
	key := c.prefix + name
	op.Token = wire.NewToken()
	r := c.query(ctx, wire.Call{Key: key, Op: op, Priority: wire.PriorityAcquire})[0]
	if r.MayHaveRun {
		r.Err = c.leaveTombstone(ctx, key, op.Token, r.Err)
	}
	switch {
	case r.Err != nil:
		return r.Err
	case r.Status == wire.Foreign:
		return lockerr.WrongKey(key, "another library's lock")
	case r.Status == wire.Wrong:
		return lockerr.WrongKey(key, r.Text)
	}
	return nil
}

// leaveTombstone is called when an attempt to set a capacity got no answer. That attempt could arrive later and
// undo the next setting. If the call has failed with err, or fails now, the tombstone is retried in the background.
func (c *Client) leaveTombstone(ctx context.Context, key, token string, err error) error {
	call := wire.Call{Key: key, Op: &wire.Release{Token: token, Tombstone: true}, Priority: wire.PriorityRelease}
	if err == nil {
		err = c.query(ctx, call)[0].Err
	}
	if err != nil {
		call.Retry = wire.RetryTransient
		task := c.post(call, hold.CleanupWait)
		// By then no attempt can do anything any more.
		time.AfterFunc(wire.TombstoneTTL, func() { c.update(func(*hold.Table) { task.Abandon(lockerr.ErrNoAnswer) }) })
	}
	return err
}
