package interlock

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock/internal/quorum"
	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

// Majority returns a Locker that holds the same lock on more than half of several
// independent servers, with one locker and one [Client] for each. This is Redlock: it
// survives the loss of a minority of servers. The lease is live while a majority of its parts are.
//
// It asks all servers at once, so a dead or hanging minority delays it little. Lock queues on
// every server, in the order of the callers' own clocks, and waits for the shortest
// [WithMaxWait] of its lockers. So nobody starves while the servers are healthy.
//
// A holder puts its vote back on a server that restarts empty: see [WithGracePeriod].
// Where that protection is missing, such a server must stay down for a TTL.
//
// Semaphores are [ErrInvalid], because a majority cannot bound them. So are
// clients that turn out to reach one and the same lock.
func Majority(lockers ...Locker) Locker {
	m := &majority{name: "majority()", voters: slices.Clone(lockers)}
	err := m.checkVoters()
	// All orders its members by their first keys, which must not depend on the order of the arguments.
	locks := slices.SortedFunc(slices.Values(m.locks), func(k, l *lock) int {
		return cmp.Or(cmp.Compare(k.key, l.key), cmp.Compare(k.client.id, l.client.id))
	})
	newCall := func(call *quorum.Call) func(context.Context) (*combinedLease, error) {
		tokenPrefix := wire.NewToken()[:wire.TokenPrefixLength]
		var ticket int64
		if call.Waits {
			ticket = time.Now().Add(-locks[0].headStart).UnixMicro()
		}
		return func(ctx context.Context) (*combinedLease, error) {
			return (&vote{majority: m, call: call, tokenPrefix: tokenPrefix, ticket: ticket}).run(ctx)
		}
	}
	return &combinedLocker{description: description{locks: locks, combined: true}, name: m.name, invalid: err, newCall: newCall}
}

type majority struct {
	name   string
	voters []Locker
	locks  []*lock // of the voters
	// checked means that a vote has waited to learn whether two clients reach the same server.
	checked atomic.Bool
}

func (m *majority) checkVoters() error {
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
		m.locks = append(m.locks, k)
	}
	return checkCount("number of lockers", int64(len(m.voters)), 1, maxParts)
}

// A vote drives a quorum.Vote, with a goroutine for each call to a server. Calls that
// are still running when the vote is won go on, and their parts join the lease later.
type vote struct {
	majority    *majority
	call        *quorum.Call
	tokenPrefix string
	ticket      int64

	deadline time.Time
	lease    *combinedLease
	calls    sync.WaitGroup
	changed  chan struct{}

	mu    sync.Mutex // A client's mutex may be held when this one is taken.
	state *quorum.Vote[*Lease]
}

// update runs fn under the mutex, and makes the vote take another step.
func (v *vote) update(fn func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	fn()
	notify(v.changed)
}

func (v *vote) run(ctx context.Context) (*combinedLease, error) {
	m := v.majority
	v.lease = newCombinedLease(ctx, m.name, len(m.voters), len(m.voters)/2+1)
	v.deadline, _ = ctx.Deadline()
	v.changed = make(chan struct{}, 1)
	v.state = quorum.NewVote(v.call, len(m.voters), quorum.Env[*Lease]{
		StopCause:   (*Lease).stopCause,
		IsPermanent: isPermanent,
		Jitter:      transport.Jitter,
		Silence:     func(i int) time.Duration { return m.locks[i].client.transport.Silence(m.locks[i].key) },
	})
	v.state.AwaitAll = !m.checked.Load()
	err := v.collect(ctx)

	var parts []*Lease
	v.update(func() { parts = v.state.Finish() })
	for _, part := range parts {
		v.lease.add(part)
	}
	if err == nil {
		m.checked.Store(true)
		cause := v.lease.refresh(ctx)
		if cause == nil {
			cause = v.lease.stopCause()
		}
		if cause == nil {
			cause = contextError(ctx)
		}
		if cause == nil {
			return v.lease, nil
		}
		err = quorum.Restart(cause)
	}
	v.lease.lease.discard()
	if ctx.Err() != nil {
		v.calls.Wait()
		v.update(func() { err = v.state.Canceled(contextError(ctx)) })
	}
	return nil, err
}

// collect returns nil once the vote is won.
func (v *vote) collect(ctx context.Context) error {
	// The calls end with the lease. They cannot use its own context, in which each would look like a nested call.
	calls, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	v.lease.lease.onStop(cancel)
	for {
		v.mu.Lock()
		step := v.state.Step(time.Now())
		v.mu.Unlock()
		for _, action := range step.Actions {
			v.calls.Go(func() {
				action.Release.discard()
				if action.Call {
					v.callServer(calls, action.Server)
				}
			})
		}
		if step.Outcome != quorum.Pending {
			return step.Err
		}
		select {
		case <-v.changed:
		case <-time.After(time.Until(step.WakeAt)):
		case <-ctx.Done():
			return contextError(ctx)
		}
	}
}

func (v *vote) callServer(ctx context.Context, i int) {
	p := &part{lock: v.majority.locks[i], tokenPrefix: v.tokenPrefix, ticket: v.ticket, deadline: v.deadline}
	p.onQueued = func() { v.update(func() { v.state.OnQueued(i) }) }
	lease, err := p.take(ctx, v.majority.voters[i], v.call.Waits)
	if cause := (*AcquireError)(nil); errors.As(err, &cause) {
		err = cause.Err
	}
	var release, late *Lease
	v.update(func() { release, late = v.state.OnReturn(time.Now(), i, lease, err) })
	if lease != nil {
		lease.onStop(func(error) { notify(v.changed) })
	}
	if late != nil {
		v.lease.add(late)
	}
	release.discard()
}
