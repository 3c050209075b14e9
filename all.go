package interlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/interlock/interlock/internal/quorum"
)

// All returns a Locker that takes every one of up to 1,000 lockers, or none. They
// may differ in kind, cluster slot and client, and each keeps its own options,
// except that the shortest [WithMaxWait] limits the whole call.
//
// It takes them in the order of their Redis keys, so callers that list them in
// different orders cannot deadlock. The same lock twice is taken once; one key in
// two modes or on two clients is [ErrInvalid]. If a part is lost while the call waits for
// the rest, the call starts again. If one is lost later, the whole lease is lost.
func All(lockers ...Locker) Locker {
	members, err := orderMembers(lockers)
	all := &combinedLocker{description: description{combined: true}, invalid: err}
	var names []string
	for _, m := range members {
		d := &all.description
		names = append(names, m.locker.Name())
		d.members = append(d.members, m.locker)
		d.locks = append(d.locks, m.locks...)
	}
	all.name = "all(" + strings.Join(names, ", ") + ")"
	all.newCall = func(call *quorum.Call) func(context.Context) (*combinedLease, error) {
		return func(ctx context.Context) (*combinedLease, error) { return takeInOrder(ctx, call, all.name, members) }
	}
	return all
}

// A member of an All is a single lock or a Majority.
type member struct {
	locker Locker
	locks  []*lock
}

// orderMembers flattens nested Alls, sorts their members, and checks them.
func orderMembers(lockers []Locker) (members []member, err error) {
	var flat []member
	for pending := slices.Clone(lockers); len(pending) > 0; pending = pending[1:] {
		d, err := describe(pending[0])
		if err != nil {
			return nil, err
		}
		if d.takesOne {
			return nil, withReason(ErrInvalid, "an Any cannot be inside an All")
		}
		if d.members != nil {
			pending = append(pending, d.members...)
		} else {
			flat = append(flat, member{locker: pending[0], locks: d.locks})
		}
	}
	slices.SortStableFunc(flat, func(a, b member) int { return cmp.Compare(a.locks[0].key, b.locks[0].key) })

	seen := map[string][]*lock{}
	for _, m := range flat {
		if slices.EqualFunc(seen[m.locks[0].key], m.locks, sameRequest) {
			continue
		}
		for _, k := range m.locks {
			if seen[k.key] != nil {
				return members, fmt.Errorf("%w: the key %s is wanted in two modes or on two clients", ErrInvalid, quote(k.key))
			}
		}
		for _, k := range m.locks {
			seen[k.key] = m.locks
		}
		members = append(members, m)
	}
	return members, checkCount("number of lockers", int64(len(members)), 1, maxParts)
}

func sameRequest(k, l *lock) bool {
	return k.client == l.client && k.key == l.key && k.mode == l.mode && k.capacity == l.capacity
}

// takeInOrder takes the members one after another. If it fails, it releases those that it has.
func takeInOrder(ctx context.Context, call *quorum.Call, name string, members []member) (l *combinedLease, err error) {
	l = newCombinedLease(ctx, name, len(members), len(members))
	wait, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	l.lease.onStop(cancel) // If an earlier part is lost, the wait for the next one is pointless.
	for _, m := range members {
		var lease *Lease
		p := &part{lock: m.locks[0], parent: &l.lease, outlastsOutage: call.OutlastsOutage}
		lease, err = p.take(wait, m.locker, call.Waits)
		if err != nil || !l.add(lease) {
			break
		}
	}
	if err == nil && l.stopCause() == nil {
		err = l.refresh(wait)
	}
	if err = call.FinishAll(err, named(name, l.stopCause()), ctx.Err()); err != nil {
		l.lease.discard()
	}
	return l, err
}
