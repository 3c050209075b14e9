package interlock

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/hold"
)

// A Lease is the right to a lock until a deadline that moves forward as the lease is
// renewed. It is safe for concurrent use. One that is never unlocked is renewed
// until its client closes or its maximum hold is reached.
//
// Work under a lease must stop when [Lease.Context] ends. A paused process cannot
// notice that in time. To refuse its late writes, use [Lease.Do] or [Lease.Fence].
//
// A nil or zero Lease is one that is not held.
type Lease struct {
	name   string
	impl   leaseImpl
	single *singleLease    // impl, if the lease is on one lock
	outer  *Lease          // the innermost lease in the acquiring context
	values context.Context // the acquiring context, for its values

	// The rest is about telling the work to stop. Whether the lease has ended is recorded only in impl.
	// Work is told after the lease has ended there, or earlier when the client shuts down.
	mu        sync.Mutex
	ctx       context.Context // made on demand
	stoppedBy error
	onStops   []context.CancelCauseFunc
}

// leaseImpl implements a Lease. Leases form a tree: a *singleLease is a leaf, and a *combinedLease has other leases as its parts.
type leaseImpl interface {
	parts() []*Lease
	err() error
	deadline() time.Time
	extend(ctx context.Context, d time.Duration) error
	// end records that the lease is lost or, if cause is nil, that its holder gives it up. It returns
	// why the lease has ended, which may be an earlier cause. Only [Lease.end] calls it.
	end(cause error) error
	// release frees the lock of a lease that has ended.
	release(timeout time.Duration) error
	// These are the methods of [hold.Lease] with the same names.
	enterWithLock()
	setDelivered(bool)
	// refresh renews a part of a combined lease if the wait for the others has left it
	// too little time. It fails with quorum.ErrRestart if that is not enough.
	refresh(ctx context.Context) error
}

// singles iterates over the leaves of the tree: l itself, or its parts at any depth.
// With each it yields the Majority that it is a vote of, if that is in l's tree.
func (l *Lease) singles(yield func(s *singleLease, majority *Lease) bool) { l.walk(nil, yield) }

func (l *Lease) walk(majority *Lease, yield func(*singleLease, *Lease) bool) (more bool) {
	if l.single != nil {
		return yield(l.single, majority)
	}
	for _, part := range l.impl.parts() {
		if part.single != nil && part.single.part.isVote() {
			majority = l
		}
		if !part.walk(majority, yield) {
			return false
		}
	}
	return true
}

// releaseTimeout is the longest that Unlock waits for Redis.
const releaseTimeout = 2 * time.Second

type leaseKey struct{}

func (l *Lease) init(ctx context.Context, name string, impl leaseImpl) {
	l.name = name
	l.impl = impl
	l.outer = FromContext(ctx)
	l.values = ctx
}

func (l *Lease) isZero() bool { return l == nil || l.impl == nil }

// FromContext returns the innermost lease that ctx descends from, or nil. That is
// the lease of the enclosing WithLock, or the one whose [Lease.Context] was used.
func FromContext(ctx context.Context) *Lease {
	if ctx == nil {
		return nil
	}
	l, _ := ctx.Value(leaseKey{}).(*Lease)
	return l
}

// Name returns the name of the lock.
func (l *Lease) Name() string {
	if l.isZero() {
		return ""
	}
	return l.name
}

// Context returns a context with the values of the acquiring one, which ends with
// the lease. Its [context.Cause] then matches [ErrLeaseLost], [ErrClosed] or, after
// Unlock, [ErrNotHeld].
func (l *Lease) Context() context.Context {
	if l.isZero() {
		ctx, cancel := context.WithCancelCause(context.Background())
		cancel(ErrNotHeld)
		return ctx
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx == nil {
		ctx, cancel := context.WithCancelCause(context.WithValue(context.WithoutCancel(l.values), leaseKey{}, l))
		l.ctx = ctx
		l.onStops = append([]context.CancelCauseFunc{cancel}, l.onStops...)
		if l.stoppedBy != nil {
			cancel(named(l.name, l.stoppedBy))
		}
	}
	return l.ctx
}

// Fence returns a number, below 2^53, that is larger than that of every earlier grant on this
// name. With it, a store can refuse a holder that was paused. Store the fence with the data
// as you read it, unless a higher one is there, and write only if it is still yours. It is not
// enough to compare fences when writing: the next holder may have read, and not written yet.
//
// Nested leases share a fence, and so do the readers of a turn. It is 0 for a combined
// lease and for nil, so prefer the function [Fence], which returns an error instead.
func (l *Lease) Fence() int64 {
	if l.isZero() || l.single == nil {
		return 0
	}
	return l.single.status().Fence
}

// Fence returns the fence of the live lease on the lock name that ctx descends from,
// at any depth and among the parts of an [All]. See [Lease.Fence] for how to use it.
//
// Without such a lease the error is [ErrNotHeld], or the reason why that lease has
// ended. For a [Majority], whose servers each have their own fences, it is [ErrInvalid].
func Fence(ctx context.Context, name string) (int64, error) {
	if ctx == nil {
		return 0, named(name, contextError(ctx))
	}
	var ended error
	for outer := FromContext(ctx); outer != nil; outer = outer.outer {
		for s, majority := range outer.singles {
			if majority != nil && majority.name == name {
				return 0, named(name, withReason(ErrInvalid, "a majority has no fence, because each of its servers has its own"))
			}
			if majority != nil || s.lock.name != name {
				continue
			}
			err := s.checkUsable()
			if err == nil {
				return s.status().Fence, nil
			}
			ended = cmp.Or(ended, err)
		}
	}
	return 0, named(name, cmp.Or(ended, withReason(ErrNotHeld, "the context comes from no lease on this lock")))
}

// Deadline returns until when this process may trust the lease, as of now. After a
// hand-over it is at most 3 s away until the first renewal, which is sent 10 ms later.
// Once the lease is over, the deadline is not in the future. To give work time to stop, use [WithStopTime].
func (l *Lease) Deadline() time.Time {
	if l.isZero() {
		return time.Time{}
	}
	deadline := l.impl.deadline()
	if now := time.Now(); deadline.After(now) && l.Err() != nil {
		return now
	}
	return deadline
}

// Err returns nil while the lease is live, and then why it is not. It reads the monotonic
// clock and the wall clock, so it is correct immediately after a pause or a sleep of the machine too.
func (l *Lease) Err() error {
	if l.isZero() {
		return ErrNotHeld
	}
	err := named(l.name, l.impl.err())
	if err != nil {
		l.stopWork(err) // Another goroutine may be about to do that, and the caller must not find the context alive.
	}
	return err
}

// Extend makes the lease last at least d from now (10 ms to 30 days), even if this
// process dies or loses Redis. It never shortens the lease, and renewal never
// shortens an extension. If d reaches past [WithMaxHold], the lease is extended to
// that limit and the error is [ErrInvalid].
func (l *Lease) Extend(ctx context.Context, d time.Duration) error {
	err := checkDuration("extension", d, minLease, maxLease)
	if err == nil {
		err = l.checkCall(ctx)
	}
	if err == nil {
		err = l.impl.extend(ctx, d)
	}
	return named(l.Name(), err)
}

// checkCall returns why a method of the lease cannot be called with ctx, or nil.
func (l *Lease) checkCall(ctx context.Context) error {
	if err := l.Err(); err != nil {
		return err
	}
	return contextError(ctx)
}

// Unlock ends the lease's context and then releases the lock. It returns
// [ErrLeaseLost] if the lease was already gone, and [ErrNotHeld] when repeated.
//
// It ignores the cancellation of ctx and a deadline that has passed, so that a
// deferred Unlock works at shutdown. It waits for Redis until a future deadline of
// ctx or for 2 s, whichever is first; then it returns why, and the release is
// retried in the background.
func (l *Lease) Unlock(ctx context.Context) error {
	if l.isZero() {
		return ErrNotHeld
	}
	timeout := releaseTimeout
	if ctx != nil {
		if deadline, ok := ctx.Deadline(); ok && time.Until(deadline) > 0 {
			timeout = min(timeout, time.Until(deadline))
		}
	}
	return l.unlock(timeout)
}

func (l *Lease) unlock(timeout time.Duration) error {
	l.end(nil)
	return named(l.name, l.impl.release(timeout))
}

// end is the one way in which this package ends a lease: as lost or, if cause is nil, as given up by its holder.
// The end is recorded before the work is told, so Err is never nil once the context has ended for that reason.
func (l *Lease) end(cause error) { l.stopWork(l.impl.end(cause)) }

// discard gives back a lease that no caller has received. l may be nil.
func (l *Lease) discard() {
	if l != nil {
		l.impl.setDelivered(false)
		_ = l.unlock(hold.CleanupWait) // A failed release is retried, and there is no caller to tell.
	}
}

// stopCause returns why the lease's context has ended, or nil. Unlike Context, it does not create that context.
func (l *Lease) stopCause() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return named(l.name, l.stoppedBy)
}

// stopWork ends the lease's context, and those that depend on it, before it returns.
func (l *Lease) stopWork(cause error) {
	l.mu.Lock()
	if l.stoppedBy == nil {
		l.stoppedBy = cause
	}
	cause = l.stoppedBy
	onStops := l.onStops // The slice is safe to read, since its elements are never overwritten.
	l.mu.Unlock()
	for _, onStop := range onStops {
		onStop(named(l.name, cause))
	}
}

// onStop is like context.AfterFunc, but fn has run by the time that the lock is
// released. It may run more than once, and must not block.
func (l *Lease) onStop(fn context.CancelCauseFunc) {
	l.mu.Lock()
	l.onStops = append(l.onStops, fn)
	l.mu.Unlock()
	if cause := l.stopCause(); cause != nil {
		fn(cause)
	}
}
