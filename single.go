package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/hold"
)

// A single is a lease on one lock, from the call that asks for it. It joins the
// caller's Lease to the table's, which is under the client's mutex.
type single struct {
	*lock
	lease Lease
	own   hold.Lease
	part  *part // if All or Majority asked for it
}

func (k *lock) newSingle(ctx context.Context) *single {
	s := &single{lock: k, part: partOf(ctx, k)}
	s.lease.init(ctx, k.name, s)
	s.own.Spec, s.own.Holder = &k.spec, s
	if s.part != nil {
		s.own.Withheld, s.own.Family, s.own.Ticket = true, s.part.family, s.part.ticket
		if k.spec.Turn > 0 {
			plain := *k
			plain.prepare(0)
			s.own.Spec = &plain.spec
		}
	}
	return s
}

func (k *lock) acquire(ctx context.Context, maxWait time.Duration) (*Lease, error) {
	s, err := k.ask(ctx, maxWait)
	if err != nil {
		return nil, err
	}
	return &s.lease, nil
}

// ask runs one call for the lock. It ends with a lease or, for a Once, perhaps a record.
func (k *lock) ask(ctx context.Context, maxWait time.Duration) (*single, error) {
	if err := k.client.check(ctx, k.invalid); err != nil {
		return nil, k.failed(ctx, Event{}, err)
	}
	s := k.newSingle(ctx)
	wait, cancel := limitWait(ctx, maxWait)
	defer cancel()
	shared, nested, err := s.reenter(wait)
	if !shared && err == nil {
		err = s.obtain(wait, maxWait > 0 && !nested)
	}
	if nested && errors.Is(err, ErrLocked) {
		err = because(ErrDeadlock, "the caller holds this lock already, and would have to wait for more of it")
	}
	if err != nil {
		return nil, k.failed(ctx, s.waitEvent(), err)
	}
	return s, nil
}

// waitEvent describes the wait of a call that has ended without a lease.
func (s *single) waitEvent() Event {
	return Event{Waited: s.own.Waited(time.Now()), Queued: s.own.Queued}
}

func (k *lock) failed(ctx context.Context, e Event, err error) error {
	e.Kind, e.Name, e.Mode, e.Err = EventFailed, k.name, k.mode, &AcquireError{k.name, err}
	if k.client != nil && ctx != nil {
		k.client.reporter.report(ctx, e)
	}
	return e.Err
}

// limitWait bounds ctx by WithMaxWait. With 0, the one attempt has all the time it needs.
func limitWait(ctx context.Context, maxWait time.Duration) (context.Context, context.CancelFunc) {
	if maxWait == 0 || maxWait == Forever {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, maxWait)
}

// obtain asks the table for a lease.
func (s *single) obtain(ctx context.Context, waits bool) error {
	c := s.client
	s.own.Deadline, _ = ctx.Deadline()
	if s.own.Waits = waits; waits {
		s.own.Note = s.holdsNote()
	}
	c.inbox.Add(c.channel)
	c.table.Acquire(c.enter(), &s.own)
	return s.take(ctx)
}

// take waits for the outcome of the call, and leaves the client.
//
// A grant and the end of ctx may race. ctx is read after the grant has been offered, and
// under the mutex. So if it ended before the lock became free, the grant is given back.
func (s *single) take(ctx context.Context) (err error) {
	c := s.client
	defer c.leave()
	for state := hold.Waiting; state == hold.Waiting; {
		now := c.await(ctx.Done(), &s.own.Task)
		if ctx.Err() != nil {
			c.table.Cancel(now, &s.own, contextError(ctx))
		}
		state, err = c.table.Take(now, &s.own)
	}
	c.await(nil, &s.own.Task) // After a failure, that is a moment for the clean-up.
	return err
}

// reenter applies the rules of re-entry. If it does not share an outer
// hold, it reports whether the call is nested in one, and so must not wait.
func (s *single) reenter(ctx context.Context) (shared, nested bool, conflict error) {
	c := s.client
	for _, outer := range s.outerLeases(ctx) {
		shared, err := c.table.Share(c.enter(), &outer.own, &s.own, s.reentry != ReentryFail)
		c.leave()
		switch {
		case shared && s.reentry == ReentryExtend:
			if _, err = s.renew(ctx, s.ttl); err != nil {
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
func (k *lock) outerLeases(ctx context.Context) (found []*single) {
	if k.reentry == ReentryWait {
		return nil
	}
	for outer := FromContext(ctx); outer != nil; outer = outer.outer {
		found = outer.singles(found, func(s *single) bool { return s.client == k.client && s.name == k.name })
	}
	return found
}

// singles adds to a list the live leases on single locks that l stands on, if they are wanted.
func (l *Lease) singles(list []*single, wanted func(*single) bool) []*single {
	if s, ok := l.backing.(*single); ok && wanted(s) && l.Err() == nil {
		return append(list, s)
	}
	for _, part := range l.Parts() {
		list = part.singles(list, wanted)
	}
	return list
}

// alone returns what a live lease stands on, unless it is combined with others.
func (l *Lease) alone() (*single, error) {
	s, ok := l.backing.(*single)
	if !ok || s.part != nil {
		return nil, because(ErrInvalid, "the lease is combined with others")
	}
	return s, l.Err()
}

// Stop implements [hold.Holder].
func (s *single) Stop(cause error) { s.lease.cancel(cause) }

// Report implements [hold.Holder].
func (s *single) Report(e hold.Event) {
	if e.Kind == hold.EventQueued && s.part != nil && s.part.queued != nil {
		s.part.queued()
	}
	s.client.reporter.report(s.lease.values, Event{
		Kind: EventKind(e.Kind), Name: s.name, Mode: modes[e.Mode], Fence: e.Fence, Position: e.Position, Queued: e.Queued,
		Waited: e.Waited, Held: e.Held, Err: named(s.name, e.Err), Time: e.Time,
	})
}

func (s *single) err() error {
	defer s.client.leave()
	return s.client.table.Err(s.client.enter(), &s.own)
}

// orLoss replaces the failure of an operation with the end of its lease, if that has ended.
func (s *single) orLoss(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(s.lease.Err(), err)
}

func (s *single) deadline() time.Time {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.own.Trusted()
}

func (s *single) fence() int64 {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	return s.own.Fence()
}

func (s *single) pin() {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.own.Pinned = true
}

func (s *single) withhold(on bool) {
	s.client.mu.Lock()
	defer s.client.mu.Unlock()
	s.own.Withheld = on
}

// renew extends the hold by as much of d as its maximum allows, and returns the time left.
func (s *single) renew(ctx context.Context, d time.Duration) (time.Duration, error) {
	c := s.client
	task := c.table.Extend(c.enter(), &s.own, d)
	if err := s.orLoss(c.finish(ctx, task)); err != nil {
		return 0, err
	}
	return task.Left, nil
}

func (s *single) extend(ctx context.Context, d time.Duration) error {
	// Redis is asked for the margin too, so that the holder may rely on all of d.
	left, err := s.renew(ctx, d+hold.Margin(2*d))
	if left -= hold.Margin(left); err == nil && left < d {
		err = fmt.Errorf("%w: extension is %v, but the maximum hold of %v leaves %v",
			ErrInvalid, d, s.own.HoldLimit(), left.Round(time.Millisecond))
	}
	return err
}

// short leaves a shared hold to the lease that acquired it.
func (s *single) short() bool {
	now := s.client.enter()
	defer s.client.leave()
	return s.own.Alone() && s.own.Trusted().Sub(now) < s.spec.Workable()
}

func (s *single) refresh(ctx context.Context) error {
	if !s.short() {
		return nil
	}
	left, err := s.renew(ctx, s.ttl)
	if err == nil && left < s.spec.Workable() {
		return fmt.Errorf("%w: the maximum hold of %v of %s left only %v", errAgain, s.maxHold, quote(s.name), left.Round(time.Millisecond))
	}
	return err
}

func (s *single) forfeit(cause error) {
	s.lease.cancel(cause)
	s.client.table.Forfeit(s.client.enter(), &s.own, cause)
	s.client.leave()
}

func (s *single) unlock(timeout time.Duration) error {
	c := s.client
	err := c.finish(context.Background(), c.table.Unlock(c.enter(), &s.own, timeout))
	if errors.Is(err, hold.ErrNoAnswer) {
		err = both(err, context.DeadlineExceeded)
		c.reporter.warn("the release is being retried", s.name, err)
	}
	return err
}
