package interlock

import (
	"context"
	"errors"
	"time"
)

// Reentry is what a call does when its context descends, at any depth, from a live
// lease on the same client and name. Goroutines have no identity, so ownership
// travels in the context; those that share a hold do not exclude each other.
//
// Except under [ReentryWait]: a read inside a read always shares, since a waiting
// writer would otherwise deadlock it; a write inside a read is [ErrDeadlock];
// permits are never shared; and a nested request that does not share never queues,
// but is granted at once or fails with ErrDeadlock.
type Reentry int

// The strategies for [WithReentry].
const (
	// ReentryFail returns [ErrDeadlock] at once.
	ReentryFail Reentry = iota
	// ReentryShare returns a nested lease on the same hold and fence, without a
	// round trip. The last Unlock frees the lock.
	ReentryShare
	// ReentryExtend shares, and extends the hold to a full TTL.
	ReentryExtend
	// ReentryWait queues like a stranger.
	ReentryWait
)

// enter applies the rules of re-entry, and acquires a fresh hold where they allow it.
func (a *acquisition) enter(ctx context.Context, maxWait time.Duration) (*Lease, error) {
	nested := false
	var conflict error
	for _, h := range a.outerHolds(ctx) {
		lease, err := h.share(ctx, a.lock)
		switch {
		case lease != nil:
			return a.shared(ctx, h, lease, maxWait)
		case err == nil:
			nested = true
		case errors.Is(err, ErrDeadlock), errors.Is(err, ErrClosed):
			conflict = err
		}
	}
	if conflict != nil {
		return nil, conflict
	}
	a.waits = a.waits && !nested
	lease, err := a.fresh(ctx, maxWait)
	if nested && errors.Is(err, ErrLocked) {
		err = because(ErrDeadlock, "the caller holds this lock already, and would have to wait for more of it")
	}
	return lease, err
}

// outerHolds returns the live holds on this lock that ctx descends from, innermost first.
func (k *lock) outerHolds(ctx context.Context) (holds []*hold) {
	if k.reentry == ReentryWait {
		return nil
	}
	for outer := FromContext(ctx); outer != nil; outer = outer.outer {
		holds = append(holds, k.holdsIn(outer)...)
	}
	return holds
}

// holdsIn returns the holds on this lock that a live lease stands on.
func (k *lock) holdsIn(l *Lease) (holds []*hold) {
	if h, ok := l.backing.(*hold); ok && h.client == k.client && h.name == k.name && l.Err() == nil {
		return []*hold{h}
	}
	for _, part := range l.Parts() {
		holds = append(holds, k.holdsIn(part)...)
	}
	return holds
}

// share returns a nested lease, or an error if the request can only wait for this
// hold, or neither if the two can stand side by side.
func (h *hold) share(ctx context.Context, want *lock) (lease *Lease, err error) {
	err = h.live(func() error {
		held := h.heldMode()
		switch {
		case h.closing:
			return ErrClosed
		case held == ModeRead && want.mode == ModeRead,
			held == ModeExclusive && want.mode != ModePermits && want.reentry != ReentryFail:
			lease = newLease(ctx, h.name, h)
			h.leases = append(h.leases, lease)
		case held == ModeRead && want.mode == ModeExclusive:
			return because(ErrDeadlock, "the caller holds a read lease on this lock; use Upgrade")
		case held == ModeExclusive || want.mode == ModeExclusive:
			return because(ErrDeadlock, "the caller holds this lock already; see WithReentry")
		}
		return nil
	})
	return lease, err
}

func (a *acquisition) shared(ctx context.Context, h *hold, lease *Lease, maxWait time.Duration) (*Lease, error) {
	if a.reentry != ReentryExtend {
		return lease, nil
	}
	wait, cancel := limitWait(ctx, maxWait)
	defer cancel()
	if _, err := h.renew(wait, a.ttl); err != nil {
		lease.discard()
		return nil, err
	}
	return lease, nil
}
