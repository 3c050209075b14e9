package interlock

import (
	"cmp"
	"context"
	"sync"
	"time"
)

// A Lease is the right to a lock until a deadline that moves on as the lease is
// renewed. It is safe for concurrent use. One that is never unlocked is renewed
// until its client closes or its maximum hold is reached.
//
// Work under a lease must stop when [Lease.Context] ends. A paused process cannot
// notice that in time, so a store that must never see a stale write checks [Lease.Fence].
type Lease struct {
	name    string
	backing backing
	outer   *Lease          // the innermost lease in the acquiring context
	values  context.Context // the acquiring one

	mu       sync.Mutex
	ctx      context.Context // made on demand
	cause    error           // why work under the lease must stop
	finished error           // why the lease was given up, or was lost before that
	repeated error           // what a further Unlock returns
	pinned   bool            // work that Close cannot stop is running under it
	withheld bool            // no caller has received it
	whole    *Lease          // the combined lease that it is a part of
	watchers []context.CancelCauseFunc
}

// backing is what a Lease stands on: a *hold, or a *group of other leases.
type backing interface {
	err() error
	deadline() time.Time
	fence() int64
	extend(ctx context.Context, d time.Duration) error
	// short reports whether waiting for other parts has left too little time to work
	// with. refresh then renews, or returns errAgain if the maximum hold is too near.
	short() bool
	refresh(ctx context.Context) error
	release(l *Lease, timeout time.Duration) error
	// forfeit stops renewing for a lease that is lost with its whole.
	forfeit(l *Lease, cause error)
}

type leaseKey struct{}

func newLease(ctx context.Context, name string, b backing) *Lease {
	return &Lease{name: name, backing: b, outer: FromContext(ctx), values: ctx}
}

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
func (l *Lease) Name() string { return l.name }

// Context returns a context with the values of the acquiring one, which ends with
// the lease. Its [context.Cause] then matches [ErrLeaseLost], [ErrClosed] or, after
// Unlock, [ErrNotHeld].
func (l *Lease) Context() context.Context {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ctx == nil {
		ctx, cancel := context.WithCancelCause(context.WithValue(context.WithoutCancel(l.values), leaseKey{}, l))
		l.ctx, l.watchers = ctx, append([]context.CancelCauseFunc{cancel}, l.watchers...)
		if l.cause != nil {
			cancel(l.cause)
		}
	}
	return l.ctx
}

// stopped returns the cause of the lease's context, without making one.
func (l *Lease) stopped() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.cause
}

// Fence returns a number, below 2^53, that is larger than that of every earlier
// grant on this name. A store that refuses writes with a lower fence than it has
// seen is safe even from a holder that was paused. It is 0 for a combined lease:
// use those of its [Lease.Parts].
func (l *Lease) Fence() int64 { return l.backing.fence() }

// Deadline returns until when this process may trust the lease, as of now. A lease
// that was just handed over has a few seconds at most, until its first renewal.
// Once the lease is over, the deadline is not in the future.
func (l *Lease) Deadline() time.Time {
	deadline := l.backing.deadline()
	if now := time.Now(); deadline.After(now) && l.Err() != nil {
		return now
	}
	return deadline
}

// Err returns nil while the lease is live, and then why it is not. It reads the
// clock, so it is right straight after a pause too.
func (l *Lease) Err() error {
	err := named(l.name, l.backing.err())
	l.mu.Lock()
	finished := l.finished
	l.mu.Unlock()
	if err = cmp.Or(finished, err); err != nil {
		l.cancel(err)
	}
	return err
}

// Extend makes the lease last at least d from now (10 ms to 30 days), even if this
// process dies or loses Redis. It never shortens the lease, and renewal never
// shortens an extension. If d reaches past [WithMaxHold], the lease is extended to
// that limit and the error is [ErrInvalid].
func (l *Lease) Extend(ctx context.Context, d time.Duration) error {
	err := cmp.Or(checkDuration("extension", d, minLease, maxLease), l.Err(), contextError(ctx))
	if err == nil {
		err = l.backing.extend(ctx, d)
	}
	return named(l.name, err)
}

// Unlock ends the lease's context and then releases the lock. It returns
// [ErrLeaseLost] if the lease was already gone, and [ErrNotHeld] when repeated.
//
// It ignores the cancellation of ctx and a deadline that has passed, so that a
// deferred Unlock works at shutdown. It waits for Redis until a future deadline of
// ctx or for 2 s, whichever is first; then it returns why, and the release is
// retried in the background.
func (l *Lease) Unlock(ctx context.Context) error {
	timeout := releaseTimeout
	if ctx != nil {
		if deadline, ok := ctx.Deadline(); ok {
			if left := time.Until(deadline); left > 0 {
				timeout = min(timeout, left)
			}
		}
	}
	return l.unlock(timeout)
}

// discard gives back a lease that no caller received.
func (l *Lease) discard() {
	l.withhold(true)
	_ = l.unlock(grace) // A failed release is retried, and nobody is left to tell.
}

func (l *Lease) withhold(on bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.withheld = on
}

func (l *Lease) received() bool {
	l.mu.Lock()
	withheld, whole := l.withheld, l.whole
	l.mu.Unlock()
	return !withheld && (whole == nil || whole.received())
}

// forfeit makes the lease lost. Unlock still releases what is left of it.
func (l *Lease) forfeit(cause error) {
	l.mu.Lock()
	l.finished = cmp.Or(l.finished, cause)
	l.mu.Unlock()
	l.cancel(cause)
	l.backing.forfeit(l, cause)
}

func (l *Lease) unlock(timeout time.Duration) error {
	lost := l.Err()
	if repeated := l.finish(lost); repeated != nil {
		return repeated
	}
	if lost != nil {
		timeout = min(timeout, grace) // Redis may be why it was lost.
	}
	err := l.backing.release(l, timeout)
	return cmp.Or(lost, named(l.name, err))
}

// finish gives the lease up. If that was done before, it returns the error for a repeat.
func (l *Lease) finish(lost error) (repeated error) {
	l.mu.Lock()
	if repeated = l.repeated; repeated == nil {
		l.repeated = named(l.name, ErrNotHeld)
		l.finished = cmp.Or(lost, l.repeated)
	}
	cause := l.finished
	l.mu.Unlock()
	l.cancel(cause)
	return repeated
}

// finishUnlessPinned reports whether it gave the lease up, whose context has ended.
func (l *Lease) finishUnlessPinned(cause error) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pinned || l.repeated != nil {
		return false
	}
	l.finished, l.repeated = cmp.Or(l.finished, cause), cause
	return true
}

func (l *Lease) pin() {
	l.mu.Lock()
	l.pinned = true
	l.mu.Unlock()
	for _, part := range l.Parts() {
		part.pin()
	}
}

func (l *Lease) isPinned() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.pinned
}

// cancel ends the context, and whatever depends on it, before it returns.
func (l *Lease) cancel(cause error) {
	l.mu.Lock()
	l.cause = cmp.Or(l.cause, cause)
	cause, watchers := l.cause, l.watchers // Elements are never overwritten.
	l.mu.Unlock()
	for _, watcher := range watchers {
		watcher(cause)
	}
}

// onCancel is like context.AfterFunc, but fn has run by the time that the lock is
// released. It may run more than once, and must not block.
func (l *Lease) onCancel(fn context.CancelCauseFunc) {
	l.mu.Lock()
	l.watchers = append(l.watchers, fn)
	l.mu.Unlock()
	if cause := l.stopped(); cause != nil {
		fn(cause)
	}
}

// ownHold returns the hold of a live lease that stands alone.
func (l *Lease) ownHold() (*hold, error) {
	if l == nil || l.backing == nil {
		return nil, because(ErrInvalid, "the lease is nil")
	}
	h, single := l.backing.(*hold)
	l.mu.Lock()
	combined := l.whole != nil
	l.mu.Unlock()
	if !single || combined {
		return nil, because(ErrInvalid, "the lease is combined with others")
	}
	return h, l.Err()
}
