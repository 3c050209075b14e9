package interlock

import (
	"context"
	"errors"

	"github.com/interlock/interlock/internal/hold"
)

// nesting is how a call relates to the leases on the same lock that its context descends from.
type nesting uint8

const (
	notNested    nesting = iota
	sharesHold           // it has a lease on an outer lease's hold
	needsOwnHold         // it must not wait, since it might wait for its own caller
)

// reenter applies the rules of re-entry.
func (s *singleLease) reenter(ctx context.Context, call hold.Call) (result nesting, conflict error) {
	strategy := s.lock.reentry
	for _, outer := range s.lock.outerLeases(ctx) {
		var nested *hold.Lease
		var err error
		s.client.update(func(*hold.Table) {
			nested, err = outer.state.Reenter(call, strategy != ReentryFail)
			if nested != nil {
				s.attachLocked(nested)
			}
		})
		switch {
		case nested != nil && strategy == ReentryExtend:
			if _, err = s.renew(ctx, s.lock.ttl); err != nil {
				s.lease.discard()
			}
			return sharesHold, err
		case nested != nil:
			return sharesHold, nil
		case err == nil:
			result = needsOwnHold
		case errors.Is(err, ErrDeadlock), errors.Is(err, ErrClosed):
			conflict = err // A lease further out may still be shared.
		}
	}
	return result, conflict
}

// outerLeases returns the live leases on this lock that ctx descends from, innermost first.
func (k *lock) outerLeases(ctx context.Context) (found []*singleLease) {
	if k.reentry == ReentryWait {
		return nil
	}
	for outer := FromContext(ctx); outer != nil; outer = outer.outer {
		for s := range outer.singles {
			if s.client == k.client && s.lock.name == k.name && s.lease.Err() == nil {
				found = append(found, s)
			}
		}
	}
	return found
}
