package interlock

import (
	"cmp"
	"context"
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
	s.permits, s.capacity = 1, capacity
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
