package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// All returns a Locker that takes every one of up to 1,000 lockers, or none. They
// may differ in kind, cluster slot and client, and each keeps its own options,
// except that the shortest [WithMaxWait] bounds the whole call.
//
// It takes them in the order of their Redis keys, so callers that list them in
// different orders cannot deadlock. The same lock twice is taken once; one key in
// two modes or on two clients is [ErrInvalid]. A part that is lost while waiting for
// the rest starts the call over. One lost later loses the whole lease.
func All(lockers ...Locker) Locker {
	a := &all{}
	a.invalid = a.plan(lockers)
	names := make([]string, len(a.members))
	for i, member := range a.members {
		names[i] = member.Name()
	}
	a.name = "all(" + strings.Join(names, ", ") + ")"
	return a
}

type all struct {
	description
	firsts  []*lock // of each member
	name    string
	invalid error
}

// plan flattens, orders and checks the lockers.
func (a *all) plan(lockers []Locker) error {
	type member struct {
		Locker
		locks []*lock
	}
	var parts []member
	for pending := slices.Clone(lockers); len(pending) > 0; pending = pending[1:] {
		d, err := describe(pending[0])
		if err != nil {
			return err
		}
		if d.members != nil {
			pending = append(pending, d.members...)
		} else {
			parts = append(parts, member{pending[0], d.locks})
		}
	}
	slices.SortStableFunc(parts, func(p, q member) int { return cmp.Compare(p.locks[0].key, q.locks[0].key) })

	seen := map[string][]*lock{}
	for _, p := range parts {
		if earlier := seen[p.locks[0].key]; slices.EqualFunc(earlier, p.locks, sameRequest) {
			continue
		}
		for _, k := range p.locks {
			if seen[k.key] != nil {
				return fmt.Errorf("%w: the key %s is wanted in two modes or on two clients", ErrInvalid, quote(k.key))
			}
		}
		for _, k := range p.locks {
			seen[k.key] = p.locks
		}
		a.members, a.locks, a.firsts = append(a.members, p.Locker), append(a.locks, p.locks...), append(a.firsts, p.locks[0])
	}
	a.combined = true
	return checkCount("number of lockers", int64(len(a.members)), 1, maxParts)
}

func sameRequest(k, l *lock) bool {
	return k.client == l.client && k.key == l.key && k.mode == l.mode && k.capacity == l.capacity
}

func (a *all) Name() string                                { return a.name }
func (a *all) describe() (description, error)              { return a.description, a.invalid }
func (a *all) Lock(ctx context.Context) (*Lease, error)    { return a.acquire(ctx, a.maxWait()) }
func (a *all) TryLock(ctx context.Context) (*Lease, error) { return a.acquire(ctx, 0) }

func (a *all) WithLock(ctx context.Context, fn func(context.Context) error) error {
	return withLock(ctx, a, fn)
}

func (a *all) acquire(ctx context.Context, maxWait time.Duration) (*Lease, error) {
	if err := cmp.Or(a.invalid, contextError(ctx)); err != nil {
		return nil, &AcquireError{a.name, err}
	}
	ctx, cancel := withMaxWait(ctx, maxWait)
	defer cancel()
	var restarts restarts
	for {
		g := newGroup(ctx, a.name, len(a.members), len(a.members))
		err := a.takeInOrder(ctx, g, maxWait > 0, &restarts)
		if err == nil {
			return g.deliver(ctx, a.locks[0]), nil
		}
		g.lease.discard()
		if errors.Is(err, errRestart) {
			err = restarts.check(ctx, maxWait > 0, err)
		}
		if err != nil {
			return nil, &AcquireError{a.name, err}
		}
	}
}

func (a *all) takeInOrder(ctx context.Context, g *group, waits bool, r *restarts) error {
	wait, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	g.lease.onStop(cancel)
	var err error
	for i, member := range a.members {
		var lease *Lease
		if lease, err = (&part{lock: a.firsts[i], parent: &g.lease}).take(wait, member, waits); err != nil {
			break
		}
		if !g.add(lease) {
			lease.discard()
			break
		}
	}
	if errors.Is(err, ErrLocked) {
		r.locked = ErrLocked
	} else if err == nil && g.ending() == nil {
		err = g.refresh(wait)
	}
	switch cause := g.ending(); {
	case errors.Is(cause, ErrClosed):
		return cause
	case cause != nil && ctx.Err() == nil:
		return lapsed(cause)
	default:
		return cmp.Or(err, cause)
	}
}
