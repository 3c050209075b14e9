package interlock

import (
	"context"
	"errors"
	"fmt"
	"time"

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
	part    *part // if All, Majority or Any asked for it

	// state may be used only in a function that is given to the client's update. So may the fields after it.
	state *hold.Lease
	// runErr is why the function of a Once failed.
	runErr error
	// withheld is nil, unless Any asked for the lease and has not chosen it.
	withheld *withheldEvents
}

// asSingle fails unless l is a live lease on one lock that is not a part of a combined lease.
func (l *Lease) asSingle() (*singleLease, error) {
	if l.isZero() {
		return nil, joinErrors(withReason(ErrInvalid, "the lease is nil"), ErrNotHeld)
	}
	if l.single == nil || l.single.part.isCombined() {
		return nil, withReason(ErrInvalid, "the lease is combined with others")
	}
	return l.single, l.Err()
}

// Stop implements [hold.Holder].
func (s *singleLease) Stop(cause error) { s.lease.stopWork(cause) }

// Report implements [hold.Holder].
func (s *singleLease) Report(e hold.Event) {
	if s.withheld != nil {
		s.withheld.add(e)
		return
	}
	if e.Kind == hold.EventQueued && s.part != nil && s.part.onQueued != nil {
		s.part.onQueued()
	}
	if e.Kind == hold.EventReleased {
		e.Err = joinErrors(s.runErr, e.Err)
	}
	s.client.reporter.report(s.lease.values, Event{
		Kind:     EventKind(e.Kind),
		Name:     s.lock.name,
		Mode:     modes[e.Mode],
		Fence:    e.Fence,
		Position: e.Position,
		Queued:   e.Queued,
		Waited:   e.Waited,
		Held:     e.Held,
		Err:      named(s.lock.name, e.Err),
		Time:     e.Time,
	})
}

// complete runs an operation on the lease. If that fails and the lease has ended, the error is why it ended.
func (s *singleLease) complete(ctx context.Context, start func() *hold.Task) (*hold.Task, error) {
	task := s.client.complete(ctx, func(*hold.Table) *hold.Task { return start() })
	if task.Err() == nil {
		return task, nil
	}
	if ended := s.lease.Err(); ended != nil {
		return task, ended
	}
	return task, task.Err()
}

func (s *singleLease) status() (status hold.Status) {
	s.client.update(func(*hold.Table) { status = s.state.Status() })
	return status
}

// checkUsable is like Err, but it also fails after Close, which a lease inside WithLock outlives.
func (s *singleLease) checkUsable() error {
	err := s.lease.Err()
	if err == nil && s.client.closeCalled.Load() {
		return ErrClosed
	}
	return err
}

func (s *singleLease) parts() []*Lease     { return nil }
func (s *singleLease) deadline() time.Time { return s.status().ValidUntil }

func (s *singleLease) err() (err error) {
	s.client.update(func(*hold.Table) { err = s.state.Err() })
	return err
}

func (s *singleLease) end(cause error) (first error) {
	s.client.update(func(*hold.Table) {
		if cause == nil {
			s.state.End()
		} else {
			s.state.MarkLost(cause)
		}
		first = s.state.Err()
	})
	return first
}

func (s *singleLease) enterWithLock() {
	s.client.update(func(*hold.Table) { s.state.EnterWithLock() })
}

func (s *singleLease) setDelivered(delivered bool) {
	s.client.update(func(*hold.Table) { s.state.SetDelivered(delivered) })
}

// renew extends the hold by as much of d as its maximum hold allows, and returns the time left.
func (s *singleLease) renew(ctx context.Context, d time.Duration) (time.Duration, error) {
	task, err := s.complete(ctx, func() *hold.Task { return s.state.Extend(d) })
	return task.Left(), err
}

func (s *singleLease) extend(ctx context.Context, d time.Duration) error {
	// Redis is asked for the safety margin too, so that the holder may rely on all of d.
	left, err := s.renew(ctx, d+hold.SafetyMargin(2*d))
	left -= hold.SafetyMargin(left)
	if err == nil && left < d {
		err = fmt.Errorf("%w: extension is %v, but the maximum hold of %v leaves %v",
			ErrInvalid, d, s.status().MaxHold, left.Round(time.Millisecond))
	}
	return err
}

func (s *singleLease) refresh(ctx context.Context) error {
	usable := s.lock.spec.MinUsableTTL()
	status := s.status()
	// A nested lease leaves its hold to the lease that acquired it.
	if !status.Alone || time.Until(status.ValidUntil) >= usable {
		return nil
	}
	left, err := s.renew(ctx, s.lock.ttl)
	if err == nil && left < usable {
		return fmt.Errorf("%w: the maximum hold of %v of %s left only %v",
			quorum.ErrRestart, s.lock.maxHold, quote(s.lock.name), left.Round(time.Millisecond))
	}
	return err
}

func (s *singleLease) release(timeout time.Duration) error {
	task, _ := s.client.await(context.Background(), func(*hold.Table) *hold.Task { return s.state.Unlock(timeout) })
	err := task.Err()
	if errors.Is(err, lockerr.ErrNoAnswer) {
		err = joinErrors(err, context.DeadlineExceeded)
	}
	if errors.Is(err, lockerr.ErrNoAnswer) || errors.Is(err, lockerr.ErrRefused) {
		s.client.reporter.warn("the release is being retried", s.lock.name, err)
	}
	return err
}
