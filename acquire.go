package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/deadlock"
	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/quorum"
)

// A singleLease is a lease on one lock. It exists from the start of the call that asks for
// it, and connects the caller's Lease to the table's.
type singleLease struct {
	lock    *lock
	client  *Client
	started time.Time
	lease   Lease
	state   hold.Lease // under the client's mutex
	part    *part      // if All or Majority asked for it
	// runErr is why the function of a Once failed. It is under the client's mutex.
	runErr error
}

func (k *lock) newLease(ctx context.Context) *singleLease {
	s := &singleLease{lock: k, client: k.client, part: partOf(ctx, k), started: time.Now()}
	s.lease.init(ctx, k.name, s)
	s.state.Spec, s.state.Holder = &k.spec, s
	if k.spec.Once && k.runTimeout > 0 {
		s.state.InBackground = true
	} else {
		s.state.WorkDeadline, _ = ctx.Deadline()
	}
	if s.part != nil {
		s.state.Undelivered, s.state.TokenPrefix, s.state.Ticket = true, s.part.tokenPrefix, s.part.ticket
		if k.spec.Turn > 0 {
			withoutTurn := *k
			withoutTurn.prepare(0)
			s.state.Spec = &withoutTurn.spec
		}
	}
	return s
}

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
	wait, cancel := withMaxWait(ctx, maxWait)
	defer cancel()
	shared, nested, err := s.reenter(wait)
	if !shared && err == nil {
		s.state.Deadline, _ = wait.Deadline()
		s.state.Waits = maxWait > 0 && !nested
		if s.state.Waits {
			s.state.Note = s.deadlockNote()
		}
		err = s.take(wait, func(t *hold.Table) { t.Acquire(&s.state) })
	}
	if nested && errors.Is(err, ErrLocked) {
		err = withReason(ErrDeadlock, "the caller holds this lock already, and would have to wait for more of it")
	}
	if err != nil {
		return nil, k.failed(ctx, s.waitEvent(), err)
	}
	return s, nil
}

// waitEvent describes the wait of a call that has ended without a lease.
func (s *singleLease) waitEvent() Event {
	return Event{Waited: time.Since(s.started), Queued: s.state.Queued}
}

// failed reports that a call has failed, and returns its error.
func (k *lock) failed(ctx context.Context, e Event, err error) error {
	e.Kind, e.Name, e.Mode, e.Err = EventFailed, k.name, k.mode, &AcquireError{k.name, err}
	if k.client != nil && ctx != nil {
		k.client.reporter.report(ctx, e)
	}
	return e.Err
}

// withMaxWait limits ctx as [WithMaxWait] says. With 0, the one attempt has all the time that it needs.
func withMaxWait(ctx context.Context, maxWait time.Duration) (context.Context, context.CancelFunc) {
	if maxWait == 0 || maxWait == Forever {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, maxWait)
}

// take starts the call in the table, and waits for its outcome.
func (s *singleLease) take(ctx context.Context, start func(*hold.Table)) (err error) {
	c, task := s.client, &s.state.Task
	c.inbox.Add(c.channel)
	c.await(ctx, func(t *hold.Table) *hold.Task {
		start(t)
		return task
	})
	for {
		var state hold.LeaseState
		c.update(func(t *hold.Table) {
			// A grant and the end of ctx may race. ctx is read after the grant has been offered, and
			// under the mutex. So if it ended before the lock became free, the grant is given back.
			if ctx.Err() != nil {
				t.Cancel(&s.state, contextError(ctx))
			}
			state, err = t.Take(&s.state)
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

// reenter applies the rules of re-entry. If the call shares no outer hold, it
// reports whether the call is nested in one. Such a call must not wait.
func (s *singleLease) reenter(ctx context.Context) (shared, nested bool, conflict error) {
	for _, outer := range s.lock.outerLeases(ctx) {
		var err error
		s.client.update(func(t *hold.Table) { shared, err = t.Reenter(&outer.state, &s.state, s.lock.reentry != ReentryFail) })
		switch {
		case shared && s.lock.reentry == ReentryExtend:
			if _, err = s.renew(ctx, s.lock.ttl); err != nil {
				s.lease.discard()
			}
			return true, false, err
		case shared:
			return true, false, nil
		case err == nil:
			nested = true
		case errors.Is(err, ErrDeadlock), errors.Is(err, ErrClosed):
			conflict = err
		}
	}
	return false, nested, conflict
}

// outerLeases returns the live leases on this lock that ctx descends from, innermost first.
func (k *lock) outerLeases(ctx context.Context) (found []*singleLease) {
	if k.reentry == ReentryWait {
		return nil
	}
	for outer := FromContext(ctx); outer != nil; outer = outer.outer {
		found = outer.appendSingles(found, func(s *singleLease) bool { return s.client == k.client && s.lock.name == k.name })
	}
	return found
}

// appendSingles appends l, or its parts at any depth, if they are live leases on single locks and are wanted.
func (l *Lease) appendSingles(list []*singleLease, wanted func(*singleLease) bool) []*singleLease {
	if s, ok := l.impl.(*singleLease); ok && wanted(s) && l.Err() == nil {
		return append(list, s)
	}
	for _, part := range l.Parts() {
		list = part.appendSingles(list, wanted)
	}
	return list
}

// asSingle fails unless l is a live lease on one lock that is not a part of a combined lease.
func (l *Lease) asSingle() (*singleLease, error) {
	if l.isZero() {
		return nil, joinErrors(withReason(ErrInvalid, "the lease is nil"), ErrNotHeld)
	}
	s, ok := l.impl.(*singleLease)
	if !ok || s.part != nil {
		return nil, withReason(ErrInvalid, "the lease is combined with others")
	}
	return s, l.Err()
}

// Stop implements [hold.Holder].
func (s *singleLease) Stop(cause error) { s.lease.stop(cause) }

// Report implements [hold.Holder].
func (s *singleLease) Report(e hold.Event) {
	if e.Kind == hold.EventQueued && s.part != nil && s.part.onQueued != nil {
		s.part.onQueued()
	}
	if e.Kind == hold.EventReleased {
		e.Err = joinErrors(s.runErr, e.Err)
	}
	s.client.reporter.report(s.lease.values, Event{
		Kind: EventKind(e.Kind), Name: s.lock.name, Mode: modes[e.Mode], Fence: e.Fence, Position: e.Position, Queued: e.Queued,
		Waited: e.Waited, Held: e.Held, Err: named(s.lock.name, e.Err), Time: e.Time,
	})
}

// complete runs an operation on the lease. If that fails and the lease has ended, the error is why it ended.
func (s *singleLease) complete(ctx context.Context, start func(*hold.Table) *hold.Task) (*hold.Task, error) {
	task := s.client.complete(ctx, start)
	if task.Err == nil {
		return task, nil
	}
	return task, cmp.Or(s.lease.Err(), task.Err)
}

func (s *singleLease) err() (err error) {
	s.client.update(func(t *hold.Table) { err = t.Err(&s.state) })
	return err
}

// checkUsable is like Err, but it also fails after Close, which a lease inside WithLock outlives.
func (s *singleLease) checkUsable() error {
	err := s.lease.Err()
	if err == nil && s.client.closeCalled.Load() {
		return ErrClosed
	}
	return err
}

func (s *singleLease) deadline() (deadline time.Time) {
	s.client.update(func(*hold.Table) { deadline = s.state.ValidUntil() })
	return deadline
}

func (s *singleLease) fence() (fence int64) {
	s.client.update(func(*hold.Table) { fence = s.state.Fence() })
	return fence
}

func (s *singleLease) setInWithLock() {
	s.client.update(func(*hold.Table) { s.state.InWithLock = true })
}

func (s *singleLease) setUndelivered(on bool) {
	s.client.update(func(*hold.Table) { s.state.Undelivered = on })
}

// renew extends the hold by as much of d as its maximum hold allows, and returns the time left.
func (s *singleLease) renew(ctx context.Context, d time.Duration) (time.Duration, error) {
	task, err := s.complete(ctx, func(t *hold.Table) *hold.Task { return t.Extend(&s.state, d) })
	return task.Left, err
}

func (s *singleLease) extend(ctx context.Context, d time.Duration) error {
	// Redis is asked for the safety margin too, so that the holder may rely on all of d.
	left, err := s.renew(ctx, d+hold.SafetyMargin(2*d))
	left -= hold.SafetyMargin(left)
	if err == nil && left < d {
		err = fmt.Errorf("%w: extension is %v, but the maximum hold of %v leaves %v",
			ErrInvalid, d, s.state.MaxHold(), left.Round(time.Millisecond))
	}
	return err
}

func (s *singleLease) refresh(ctx context.Context) error {
	var needed bool
	s.client.update(func(t *hold.Table) {
		// A nested lease leaves its hold to the lease that acquired it.
		needed = s.state.IsOnlyLease() && s.state.ValidUntil().Sub(t.Now) < s.state.Spec.MinUsableTTL()
	})
	if !needed {
		return nil
	}
	left, err := s.renew(ctx, s.lock.ttl)
	if err == nil && left < s.state.Spec.MinUsableTTL() {
		return fmt.Errorf("%w: the maximum hold of %v of %s left only %v", quorum.ErrRestart, s.lock.maxHold, quote(s.lock.name), left.Round(time.Millisecond))
	}
	return err
}

func (s *singleLease) markLost(cause error) {
	s.lease.stop(cause)
	s.client.update(func(t *hold.Table) { t.MarkLost(&s.state, cause) })
}

func (s *singleLease) unlock(timeout time.Duration) error {
	err := s.client.complete(context.Background(), func(t *hold.Table) *hold.Task { return t.Unlock(&s.state, timeout) }).Err
	if errors.Is(err, lockerr.ErrNoAnswer) {
		err = joinErrors(err, context.DeadlineExceeded)
	}
	if errors.Is(err, lockerr.ErrNoAnswer) || errors.Is(err, lockerr.ErrRefused) {
		s.client.reporter.warn("the release is being retried", s.lock.name, err)
	}
	return err
}

// maxNotedHolds bounds the holds that a waiter notes.
const maxNotedHolds = 16

// deadlockNote names the holds that the caller cannot release while it waits.
func (s *singleLease) deadlockNote() string {
	var held []*singleLease
	own := func(other *singleLease) bool { return other.client == s.client }
	if s.part != nil && s.part.parent != nil {
		parts := s.part.parent.Parts()
		for _, part := range slices.Backward(parts[max(len(parts)-maxNotedHolds, 0):]) {
			held = part.appendSingles(held, own)
		}
	}
	for outer := s.lease.outer; outer != nil && len(held) < maxNotedHolds; outer = outer.outer {
		held = outer.appendSingles(held, own)
	}
	if len(held) == 0 {
		return ""
	}
	var ids []string
	s.client.update(func(*hold.Table) {
		for _, outer := range held[:min(len(held), maxNotedHolds)] {
			ids = append(ids, deadlock.HoldID(outer.lock.key, outer.state.Stamp()))
		}
	})
	return deadlock.Note(ids)
}
