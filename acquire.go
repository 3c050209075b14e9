package interlock

import (
	"context"
	"errors"
	"time"

	"github.com/interlock/interlock/internal/hold"
)

func (k *lock) acquire(ctx context.Context, maxWait time.Duration) (*Lease, error) {
	s, err := k.runAcquire(ctx, maxWait)
	if err != nil {
		return nil, err
	}
	return &s.lease, nil
}

// runAcquire runs one Lock, TryLock or Once.Do. It ends with a lease or, for a Once, perhaps with a recorded result.
func (k *lock) runAcquire(ctx context.Context, maxWait time.Duration) (*singleLease, error) {
	if err := k.client.check(ctx, k.invalid); err != nil {
		return nil, k.failed(ctx, Event{}, err)
	}
	s := k.newLease(ctx)
	call := s.describeCall(ctx)
	wait, cancel := withMaxWait(ctx, maxWait)
	defer cancel()

	nesting, err := s.reenter(wait, call)
	if err == nil && nesting != sharesHold {
		call.Deadline, _ = wait.Deadline()
		if s.part.isVote() {
			call.Deadline = s.part.deadline
		}
		if maxWait > 0 && nesting == notNested {
			call.Wait = s.part.waitFor(maxWait)
			call.MayTakeOver = k.allowsTakeOver && s.part == nil
			call.Note = s.deadlockNote()
		}
		err = s.take(wait, func(t *hold.Table) *hold.Lease { return t.Acquire(call) })
	}
	if nesting == needsOwnHold && errors.Is(err, ErrLocked) {
		err = withReason(ErrDeadlock, "the caller holds this lock already, and would have to wait for more of it")
	}
	if err != nil {
		return nil, k.failed(ctx, s.waitEvent(), err)
	}
	return s, nil
}

func (k *lock) newLease(ctx context.Context) *singleLease {
	s := &singleLease{lock: k, client: k.client, part: partOf(ctx, k), started: time.Now()}
	s.lease.init(ctx, k.name, s)
	s.lease.single = s
	if s.part.isCandidate() {
		s.withheld = &withheldEvents{}
	}
	return s
}

// describeCall returns the description of the call for the table, except for how it waits.
func (s *singleLease) describeCall(ctx context.Context) hold.Call {
	k := s.lock
	call := hold.Call{Spec: &k.spec, Holder: s}
	if k.spec.Once && k.runTimeout > 0 {
		call.InBackground = true
	} else {
		call.WorkDeadline, _ = ctx.Deadline()
	}
	if s.part != nil {
		call.TokenPrefix = s.part.tokenPrefix
		call.Ticket = s.part.ticket
		if k.spec.Turn > 0 {
			withoutTurn := *k
			withoutTurn.prepare(0)
			call.Spec = &withoutTurn.spec
		}
	}
	return call
}

// attachLocked connects the lease to the table's. A part counts as delivered only when its combined lease is,
// or when Any has chosen it.
func (s *singleLease) attachLocked(state *hold.Lease) {
	s.state = state
	state.SetDelivered(s.part == nil)
}

// waitEvent describes the wait of a call that has ended without a lease.
func (s *singleLease) waitEvent() Event {
	return Event{Waited: time.Since(s.started), Queued: s.state != nil && s.status().Queued}
}

// failed reports that a call has failed, and returns its error. Any reports one failure for all of its calls.
func (k *lock) failed(ctx context.Context, e Event, err error) error {
	e.Kind = EventFailed
	e.Name = k.name
	e.Mode = k.mode
	e.Err = &AcquireError{Name: k.name, Err: err}
	if k.client != nil && ctx != nil && !partOf(ctx, k).isCandidate() {
		k.client.reporter.report(ctx, e)
	}
	return e.Err
}

// waitFor returns what a call with that limit waits for.
func waitFor(maxWait time.Duration) hold.Wait {
	switch maxWait {
	case 0:
		return hold.NoWait
	case Forever:
		return hold.WaitForHolders
	}
	return hold.WaitThroughOutage
}

// withMaxWait limits ctx as [WithMaxWait] says. With 0, the one attempt has all the time that it needs.
func withMaxWait(ctx context.Context, maxWait time.Duration) (context.Context, context.CancelFunc) {
	if maxWait == 0 || maxWait == Forever {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, maxWait)
}

// take starts the call in the table, and waits for its outcome.
func (s *singleLease) take(ctx context.Context, start func(*hold.Table) *hold.Lease) (err error) {
	c := s.client
	c.inbox.Add(c.channel)
	task, _ := c.await(ctx, func(t *hold.Table) *hold.Task {
		s.attachLocked(start(t))
		return s.state.Task()
	})
	for {
		var state hold.LeaseState
		c.update(func(*hold.Table) {
			// A grant and the end of ctx may race. ctx is read after the grant has been offered, and
			// under the mutex. So if it ended before the lock became free, the grant is given back.
			if ctx.Err() != nil {
				s.state.Cancel(contextError(ctx))
			}
			state, err = s.state.Take()
		})
		switch state {
		case hold.Waiting: // The grant expired before this goroutine ran.
			c.await(ctx, existing(task))
		case hold.Ended: // The task now waits briefly for the release.
			c.await(context.Background(), existing(task))
			return err
		default:
			return err
		}
	}
}
