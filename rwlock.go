package interlock

import (
	"context"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/hold"
)

// An RWMutex admits one writer or any number of readers, in order of arrival at
// Redis. Consecutive readers enter together, each with a lease of its own. A reader
// that arrives after a waiting writer waits, so neither side starves; [WithTurn] and
// [WithPriority] let it pass for a bounded time. As a [Locker] it is the write side.
//
// A read inside a read, through the context, shares the outer hold. A write inside
// a read is [ErrDeadlock]: use [RWMutex.Upgrade].
type RWMutex struct {
	lock
	reader lock
}

// RWMutex returns the reader-writer lock of that name.
func (c *Client) RWMutex(name string, opts ...Option) *RWMutex {
	rw := &RWMutex{}
	rw.init(c, name, ModeExclusive, opts)
	rw.reader = rw.lock
	rw.reader.mode = ModeRead
	rw.prepare(0)
	rw.reader.prepare(rw.turn)
	return rw
}

// RLock is Lock for reading.
func (rw *RWMutex) RLock(ctx context.Context) (*Lease, error) { return rw.reader.Lock(ctx) }

// TryRLock is TryLock for reading.
func (rw *RWMutex) TryRLock(ctx context.Context) (*Lease, error) { return rw.reader.TryLock(ctx) }

// WithRLock is WithLock for reading.
func (rw *RWMutex) WithRLock(ctx context.Context, fn func(context.Context) error) error {
	return rw.reader.WithLock(ctx, fn)
}

// RLocker returns the read side as a [Locker].
func (rw *RWMutex) RLocker() Locker { return &rw.reader }

// Upgrade turns the read lease l into a write lease with a new fence. It keeps
// reading while it waits for the other holders, ahead of the queue, so no writer
// gets in between. If it fails, as when ctx ends, l still reads. While another
// reader is upgrading it returns [ErrDeadlock] at once: unlock, so that one can go on.
//
// l must be this lock's, not combined with others, not in a turn, and not shared through re-entry.
// It keeps the options that it was acquired with. A failure is an [*AcquireError].
func (rw *RWMutex) Upgrade(ctx context.Context, l *Lease) error {
	started := time.Now()
	s, err := rw.ownLease(ctx, l)
	hasOtherHold := func(outer *singleLease) bool { return outer.status().Token != s.status().Token }
	if err == nil && slices.ContainsFunc(rw.outerLeases(ctx), hasOtherHold) {
		err = withReason(ErrDeadlock, "the caller has another hold on this lock")
	}
	if err == nil {
		err = s.upgrade(ctx, rw.maxWait)
	}
	if err != nil {
		return rw.failed(ctx, Event{Waited: time.Since(started)}, err)
	}
	return nil
}

func (s *singleLease) upgrade(ctx context.Context, maxWait time.Duration) (err error) {
	ctx, cancel := withMaxWait(ctx, maxWait)
	defer cancel()
	var task *hold.Task
	s.client.update(func(*hold.Table) { task, err = s.state.Upgrade(waitFor(maxWait)) })
	if err != nil {
		return err
	}
	s.client.await(ctx, existing(task))
	_, err = s.complete(context.Background(), func() *hold.Task { return s.state.EndUpgrade(contextError(ctx)) })
	return err
}

// Downgrade turns the write lease l into a read lease, and lets in the readers at
// the head of the queue. No writer gets in between. If Redis cannot be reached,
// l is a read lease all the same, and Redis is told in the background.
//
// l must be this lock's, not combined with others, and not shared through re-entry.
func (rw *RWMutex) Downgrade(ctx context.Context, l *Lease) error {
	s, err := rw.ownLease(ctx, l)
	if err == nil {
		_, err = s.complete(ctx, s.state.Downgrade)
	}
	return named(rw.name, err)
}

// ownLease checks that l is a live lease on this lock, and on nothing else.
func (rw *RWMutex) ownLease(ctx context.Context, l *Lease) (*singleLease, error) {
	if _, err := rw.describe(); err != nil {
		return nil, err
	}
	s, err := l.asSingle()
	if err != nil {
		return nil, err
	}
	if s.client != rw.client || s.lock.name != rw.name {
		return nil, withReason(ErrInvalid, "the lease belongs to another lock or client")
	}
	return s, contextError(ctx)
}
