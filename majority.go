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
// survives the loss of a minority of servers, and promises no order.
//
// It tries all at once, and a dead or hanging minority does not slow it. Short of
// a majority it gives back what it got and retries with jitter, for the shortest
// [WithMaxWait] of its lockers. The lease lives while a majority of parts does.
//
// A server that restarts empty forgets its vote, and must stay away for a TTL.
// Semaphores are [ErrInvalid], because a majority cannot bound them.
func Majority(lockers ...Locker) Locker {
	m := &majority{voters: slices.Clone(lockers), name: "majority()", maxWait: Forever}
	m.invalid = m.plan()
	return m
}

type majority struct {
	description
	voters  []Locker
	name    string
	maxWait time.Duration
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
		m.name, m.maxWait = m.voters[0].Name(), min(m.maxWait, k.maxWait)
		switch {
		case d.combined:
			return because(ErrInvalid, "a majority is made of single locks, one on each server")
		case k.mode == ModePermits:
			return because(ErrInvalid, "a majority cannot bound the permits of a semaphore")
		case len(m.locks) > 0 && k.mode != m.locks[0].mode:
			return because(ErrInvalid, "a majority cannot mix reading and writing")
		case slices.ContainsFunc(m.locks, func(l *lock) bool { return l.client == k.client }):
			return because(ErrInvalid, "the same client is given twice, and a server has one vote")
		}
		m.locks = append(m.locks, k)
	}
	// All orders by the first key, which must not depend on the order of the arguments.
	slices.SortFunc(m.locks, func(k, l *lock) int {
		return cmp.Or(cmp.Compare(k.key, l.key), cmp.Compare(k.client.id, l.client.id))
	})
	return checkCount("number of lockers", int64(len(m.voters)), 1, maxParts)
}

func (m *majority) Name() string                                { return m.name }
func (m *majority) describe() (description, error)              { return m.description, m.invalid }
func (m *majority) Lock(ctx context.Context) (*Lease, error)    { return m.acquire(ctx, m.maxWait) }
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
	var locked error // Once Redis has said so, outages are ridden out.
	for round := 1; ; round++ {
		started := time.Now()
		lease, err := m.vote(ctx, time.Duration(min(round, 50))*grace)
		switch {
		case err == nil:
			return lease, nil
		case errors.Is(err, ErrLocked):
			locked = err
		case errors.Is(err, errAgain):
			continue
		case ctx.Err() != nil || locked == nil || hopeless(err):
			if ctx.Err() != nil {
				err = both(locked, err)
			}
			return nil, &AcquireError{m.name, err}
		}
		if maxWait == 0 {
			return nil, &AcquireError{m.name, err}
		}
		// The pause does not grow, or those who have waited longest would try least.
		if err := sleep(ctx, nil, jitter(min(2*time.Since(started), time.Second)+pollInterval/2)); err != nil {
			return nil, &AcquireError{m.name, both(locked, err)}
		}
	}
}

// vote is one try on every server. Those that answer after the majority still join it.
func (m *majority) vote(ctx context.Context, patience time.Duration) (*Lease, error) {
	g := newGroup(ctx, m.name, len(m.voters), len(m.voters)/2+1)
	votes := make(chan error, g.size)
	// The lease's own context would make each part look nested in the whole.
	tries, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	g.lease.onCancel(cancel)
	for _, voter := range m.voters {
		go func() {
			part, err := voter.TryLock(tries)
			if err == nil && !g.add(part) {
				part.discard()
			}
			votes <- err
		}()
	}
	err := countVotes(ctx, g, votes, patience)
	if cmp.Or(g.err(), g.lease.ctx.Err()) != nil && ctx.Err() == nil {
		err = errAgain // A part ended during the vote.
	}
	if err != nil {
		g.lease.discard()
		return nil, err
	}
	return g.lease, nil
}

func countVotes(ctx context.Context, g *group, votes <-chan error, patience time.Duration) error {
	started := time.Now()
	var granted, refused, failed int
	var refusal, failure error
	var split <-chan time.Time
	for granted < g.need {
		select {
		case err := <-votes:
			if cause, ok := errors.AsType[*AcquireError](err); ok {
				err = cause.Err
			}
			switch {
			case err == nil:
				granted++
			case errors.Is(err, ErrLocked):
				refused, refusal = refused+1, err
			default:
				if failed++; failure == nil || hopeless(failure) {
					failure = err // The vote is hopeless only if every failure is.
				}
			}
		case <-split:
			return refusal
		case <-ctx.Done():
			return contextError(ctx)
		}
		switch spare := g.size - g.need; {
		case failed > spare:
			return fmt.Errorf("no majority: %d of %d servers failed: %w", failed, g.size, failure)
		case refused > spare, granted < g.need && granted+refused+failed == g.size:
			return refusal
		case split == nil && refused > 0 && granted+refused >= g.need:
			// The servers that could break the tie may be hanging.
			split = time.After(time.Since(started) + patience)
		}
	}
	return nil
}
