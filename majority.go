package interlock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// Majority returns a Locker that holds the same lock on more than half of several
// independent servers, one locker and one [Client] for each. This is Redlock: it
// survives the loss of a minority of servers. The lease lives while a majority of parts does.
//
// It asks all at once, and a dead or hanging minority costs it little. Lock queues on
// every server, in the order of the callers' own clocks, for the shortest [WithMaxWait]
// of its lockers. So nobody starves while the servers are healthy.
//
// A server that restarts empty forgets its vote, and must stay away for a TTL.
// Semaphores are [ErrInvalid], because a majority cannot bound them. So are
// clients that turn out to reach one and the same lock.
func Majority(lockers ...Locker) Locker {
	m := &majority{voters: slices.Clone(lockers), name: "majority()"}
	m.invalid = m.plan()
	return m
}

type majority struct {
	description
	voters     []Locker
	voterLocks []*lock // of the voters
	name       string
	invalid    error
	// checked means that a vote has waited to hear whether two clients reach one lock.
	checked atomic.Bool
}

func (m *majority) plan() error {
	m.combined = true
	for _, voter := range m.voters {
		d, err := describe(voter)
		if err != nil {
			return err
		}
		k := d.locks[0]
		m.name = m.voters[0].Name()
		switch {
		case d.combined:
			return withReason(ErrInvalid, "a majority is made of single locks, one on each server")
		case k.mode == ModePermits:
			return withReason(ErrInvalid, "a majority cannot bound the permits of a semaphore")
		case len(m.locks) > 0 && k.mode != m.locks[0].mode:
			return withReason(ErrInvalid, "a majority cannot mix reading and writing")
		case slices.ContainsFunc(m.locks, func(other *lock) bool { return other.client == k.client }):
			return withReason(ErrInvalid, "the same client is given twice, and a server has one vote")
		}
		m.locks, m.voterLocks = append(m.locks, k), append(m.voterLocks, k)
	}
	// All orders by the first key, which must not depend on the order of the arguments.
	slices.SortFunc(m.locks, func(k, l *lock) int {
		return cmp.Or(cmp.Compare(k.key, l.key), cmp.Compare(k.client.id, l.client.id))
	})
	return checkCount("number of lockers", int64(len(m.voters)), 1, maxParts)
}

func (m *majority) Name() string                                { return m.name }
func (m *majority) describe() (description, error)              { return m.description, m.invalid }
func (m *majority) Lock(ctx context.Context) (*Lease, error)    { return m.acquire(ctx, m.maxWait()) }
func (m *majority) TryLock(ctx context.Context) (*Lease, error) { return m.acquire(ctx, 0) }

func (m *majority) WithLock(ctx context.Context, fn func(context.Context) error) error {
	return withLock(ctx, m, fn)
}

func (m *majority) acquire(ctx context.Context, maxWait time.Duration) (*Lease, error) {
	if err := cmp.Or(m.invalid, contextError(ctx)); err != nil {
		return nil, &AcquireError{m.name, err}
	}
	ctx, cancel := withMaxWait(ctx, maxWait)
	defer cancel()
	call := ballot{majority: m, waits: maxWait > 0, tokenPrefix: wire.NewToken()[:wire.TokenPrefixLength]}
	if call.waits {
		call.ticket = time.Now().Add(-m.locks[0].headStart).UnixMicro()
	}
	for {
		v := &vote{ballot: &call, group: newGroup(ctx, m.name, len(m.voters), len(m.voters)/2+1)}
		err := v.run(ctx)
		if err == nil {
			return v.group.deliver(ctx, m.locks[0]), nil
		}
		if errors.Is(err, errRestart) {
			err = call.check(ctx, call.waits, err)
		}
		if err != nil {
			return nil, &AcquireError{m.name, err}
		}
	}
}
