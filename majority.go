package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// Majority returns a Locker that holds the same lock on more than half of several
// independent servers, one locker and one [Client] for each. This is Redlock: it
// survives the loss of a minority of servers, and promises no order: readers that
// always overlap keep a writer out.
//
// It tries all at once, and a dead or hanging minority does not slow it. Short of
// a majority it gives back what it got and retries with jitter, for the shortest
// [WithMaxWait] of its lockers. The lease lives while a majority of parts does.
//
// A server that restarts empty forgets its vote, and must stay away for a TTL.
// Semaphores are [ErrInvalid], because a majority cannot bound them.
func Majority(lockers ...Locker) Locker {
	m := &majority{voters: slices.Clone(lockers), name: "majority()"}
	m.invalid = m.plan()
	return m
}

type majority struct {
	description
	voters  []Locker
	clients []*Client // of the voters
	name    string
	invalid error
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
			return because(ErrInvalid, "a majority is made of single locks, one on each server")
		case k.mode == ModePermits:
			return because(ErrInvalid, "a majority cannot bound the permits of a semaphore")
		case len(m.locks) > 0 && k.mode != m.locks[0].mode:
			return because(ErrInvalid, "a majority cannot mix reading and writing")
		case slices.Contains(m.clients, k.client):
			return because(ErrInvalid, "the same client is given twice, and a server has one vote")
		}
		m.locks, m.clients = append(m.locks, k), append(m.clients, k.client)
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
	ctx, cancel := limitWait(ctx, maxWait)
	defer cancel()
	var restarts restarts
	for {
		started := time.Now()
		lease, err := m.vote(ctx)
		switch {
		case err == nil:
			return lease, nil
		case errors.Is(err, errAgain) || ctx.Err() != nil:
			err = restarts.check(ctx, maxWait > 0)
		case maxWait > 0 && (errors.Is(err, ErrLocked) || restarts.locked != nil && !hopeless(err)):
			if errors.Is(err, ErrLocked) {
				restarts.locked = err
			}
			// The pause does not grow, or those who have waited longest would try least.
			if err = sleep(ctx, nil, jitter(min(2*time.Since(started), time.Second)+pollInterval/2)); err != nil {
				err = both(restarts.locked, err)
			}
		}
		if err != nil {
			return nil, &AcquireError{m.name, err}
		}
	}
}

// A ballot is one server's answer.
type ballot struct {
	voter int
	err   error
}

// vote is one try on every server. Those that answer after the majority still join it.
func (m *majority) vote(ctx context.Context) (*Lease, error) {
	g := newGroup(ctx, m.name, len(m.voters), len(m.voters)/2+1)
	ballots := make(chan ballot, g.size)
	// The lease's own context would make each part look nested in the whole.
	tries, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	g.lease.onCancel(cancel)
	awaited := make([]time.Time, g.size)
	for i, voter := range m.voters {
		awaited[i] = time.Now().Add(tieTimeout - m.clients[i].silence())
		go func() {
			part, err := voter.TryLock(tries)
			if err == nil && !g.add(part) {
				part.discard()
			}
			ballots <- ballot{i, err}
		}()
	}
	err := count(ctx, g, ballots, awaited)
	if err == nil && g.refresh(ctx) != nil || g.ending() != nil {
		err = errAgain // A part ran out during the vote.
	}
	if err != nil {
		g.lease.discard()
		return nil, err
	}
	g.lease.withhold(false)
	return g.lease, nil
}

// tieTimeout is the silence after which a server is not awaited to break a tie.
// Rivals that each sat on a minority while they waited would shut everyone out.
const tieTimeout = 250 * time.Millisecond

// count returns nil once a majority has granted. awaited says until when each voter may break a tie.
func count(ctx context.Context, g *group, ballots <-chan ballot, awaited []time.Time) error {
	var granted, refused, failed int
	var refusal, failure error
	var tie <-chan time.Time
	for granted < g.need {
		select {
		case b := <-ballots:
			awaited[b.voter] = time.Time{}
			if cause, ok := errors.AsType[*AcquireError](b.err); ok {
				b.err = cause.Err
			}
			switch {
			case b.err == nil:
				granted++
			case errors.Is(b.err, ErrLocked):
				refused, refusal = refused+1, b.err
			default:
				if failed++; failure == nil || hopeless(failure) {
					failure = b.err // The vote is hopeless only if every failure is.
				}
			}
		case <-tie:
			return refusal
		case <-ctx.Done():
			return contextError(ctx)
		}
		switch spare := g.size - g.need; {
		case failed > spare:
			return fmt.Errorf("no majority: %d of %d servers failed: %w", failed, g.size, failure)
		case refused > spare:
			return refusal
		case refused > 0 && granted+refused >= g.need, granted+refused+failed == g.size:
			tie = time.After(time.Until(slices.MaxFunc(awaited, time.Time.Compare)))
		}
	}
	return nil
}
