package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

const (
	maxResult  = 256 << 10
	maxFailure = 1 << 10
)

// A Once is sync.Once and singleflight for a fleet: one caller does the work, and all
// get its result. Use it for a cron tick, a migration, a cache fill or an idempotency key.
//
// To any other kind of lock on its name, its record is an exclusive hold.
type Once struct {
	lock lock
	keep time.Duration // It is no part of the lock's spec, so calls that differ in it still wait together.
}

// Once returns the Once of that name, whose record stays for keep: 10 ms to 30 days.
// Options apply as to a [Queue], except that a minimum hold is ignored and a nested call never shares.
// [WithRunTimeout] and [WithRetryAfter] are for a Once only.
//
// On Redis 7.0, a record with a result of 32 bytes adds about 1,580 bytes to used_memory, or 460 with
// zset-max-listpack-value 512. So keep many or large values in a real cache, and use a Once only to fill it.
func (c *Client) Once(name string, keep time.Duration, opts ...Option) *Once {
	o := &Once{keep: keep}
	k := &o.lock
	k.init(c, name, ModeExclusive, opts)
	k.invalid = cmp.Or(k.invalid, checkDuration("time to keep the record", keep, minLease, maxLease))
	k.minHold = 0
	if k.reentry != ReentryWait {
		k.reentry = ReentryFail
	}
	k.prepare(0)
	k.spec.Once = true
	return o
}

// Do returns the recorded result if there is one. Otherwise one caller runs fn as under WithLock,
// while the others wait. ran reports whether this call ran fn. The result of another call is always
// one that was on record at some moment during this call.
//
// If fn returns nil, its result of up to 256 KiB is recorded, even if ctx has ended, and all who wait
// get it. A larger result is [ErrInvalid], and the other callers get [ErrRunFailed] for as long as it
// would have been kept. If fn fails or panics, its lease is lost or its process dies, no result is recorded and a
// waiter runs its own fn: of a client's waiters, the one whose ctx has the most time left. So fn completes
// once for each record, and may start more often: protect what it writes with [Lease.Do] or a [Fence].
//
// Recording is retried while the lease lives. If ctx ends, Do waits 2 s more for that, and then returns
// an error while it goes on. If the client cannot know whether the result was recorded, the error says so.
// With an error there is no result. A failure before fn is an [*AcquireError].
func (o *Once) Do(ctx context.Context, fn func(context.Context) ([]byte, error)) (result []byte, ran bool, err error) {
	k := &o.lock
	if fn == nil {
		return nil, false, &AcquireError{Name: k.name, Err: errNilFunction}
	}
	s, err := k.runAcquire(ctx, k.maxWait)
	if err != nil {
		return nil, false, err
	}
	if status := s.status(); status.State == hold.Recorded {
		e := s.waitEvent()
		e.Kind = EventSkipped
		e.Name = k.name
		e.Mode = k.mode
		k.client.reporter.report(ctx, e)
		return []byte(status.Result), false, nil
	}
	if _, err := enterWithLock(&s.lease, nil); err != nil {
		return nil, false, err
	}
	if k.runTimeout > 0 {
		result, err = s.runInBackground(ctx, o.keep, fn)
	} else {
		result, err = s.runOnce(ctx, o.keep, fn)
	}
	return result, true, err
}

// runOnce calls fn under the lease of a Once, and records the outcome.
func (s *singleLease) runOnce(ctx context.Context, keep time.Duration, fn func(context.Context) ([]byte, error)) (result []byte, err error) {
	err = s.lease.run(ctx, func(work context.Context) (err error) {
		failure := errGoexit // unless fn returns or panics
		defer func() {
			// recover is the only way to get the text of a panic. The new panic still shows the first one's stack.
			if value := recover(); value != nil {
				_ = s.failRun(ctx, fmt.Errorf("panic: %v", value))
				panic(value)
			} else if failure != nil {
				err = joinErrors(err, s.failRun(ctx, failure))
			}
		}()
		result, failure = fn(work)
		if failure != nil {
			return failure
		}
		return named(s.lock.name, s.recordResult(ctx, result, keep))
	})
	if err != nil {
		return nil, err
	}
	return result, nil
}

var errGoexit = errors.New("the function called runtime.Goexit")

// recordResult records the result of a run that has succeeded.
func (s *singleLease) recordResult(ctx context.Context, result []byte, keep time.Duration) error {
	tooLarge := checkCount("size of the result in bytes", int64(len(result)), 0, maxResult)
	if tooLarge == nil {
		return s.record(ctx, hold.Outcome{Text: string(result)}, keep)
	}
	// The work is done and must not be repeated. So the other callers get this error in place of the result.
	s.setRunErr(tooLarge)
	outcome := hold.Outcome{Text: "the function succeeded, but its result could not be kept: " + tooLarge.Error(), Failed: true}
	return joinErrors(tooLarge, s.record(ctx, outcome, keep))
}

// setRunErr makes the lease's last event say that the run has failed.
func (s *singleLease) setRunErr(failure error) {
	s.client.update(func(*hold.Table) { s.runErr = fmt.Errorf("%w: %w", ErrRunFailed, failure) })
}

// failRun tells the observers that a run has failed. With [WithRetryAfter] it tells the other callers too.
func (s *singleLease) failRun(ctx context.Context, failure error) error {
	s.setRunErr(failure)
	if s.lock.retryAfter == 0 || s.wasStopped(ctx, failure) {
		return nil
	}
	text := failure.Error()
	err := s.record(ctx, hold.Outcome{Text: text[:min(len(text), maxFailure)], Failed: true}, s.lock.retryAfter)
	if errors.Is(err, ErrNotReplicated) {
		return named(s.lock.name, err)
	}
	return nil // After any other error the next caller runs its function, as without the option.
}

// wasStopped reports whether a run may have failed because it was stopped from outside.
// Such a failure says nothing about whether another run would succeed.
func (s *singleLease) wasStopped(ctx context.Context, failure error) bool {
	// A socket with ctx's deadline can time out just before ctx itself ends.
	deadline, hasDeadline := ctx.Deadline()
	pastDeadline := hasDeadline && !time.Now().Before(deadline)
	if ctx.Err() != nil || pastDeadline || s.lease.stopCause() != nil {
		return true
	}
	// Shutdown lets a run in the background go on, but it stops the other leases that the run has taken.
	return s.client.running.Err() != nil || errors.Is(failure, ErrClosed) || errors.Is(failure, ErrLeaseLost)
}

// record ends the lease by turning it into a record.
func (s *singleLease) record(ctx context.Context, outcome hold.Outcome, ttl time.Duration) error {
	s.lease.end(nil)
	task, done := s.client.await(ctx, func(*hold.Table) *hold.Task { return s.state.Record(outcome, ttl) })
	if !done {
		extra, cancel := context.WithTimeout(context.Background(), releaseTimeout)
		defer cancel()
		_, done = s.client.await(extra, existing(task))
	}
	if !done {
		var cause error
		s.client.update(func(*hold.Table) { cause = task.Unfinished() })
		return joinErrors(fmt.Errorf("the result is still being recorded: %w", cause), contextError(ctx))
	}
	return task.Err()
}

// A runEnd is how a run on another goroutine has ended.
type runEnd struct {
	result   []byte
	err      error
	returned bool
	panicked any // nil after runtime.Goexit
}

// runInBackground is runOnce with [WithRunTimeout]. The run goes on when ctx ends.
func (s *singleLease) runInBackground(ctx context.Context, keep time.Duration, fn func(context.Context) ([]byte, error)) ([]byte, error) {
	ends := make(chan runEnd, 1)
	go func() {
		var end runEnd
		defer func() {
			end.panicked = recover()
			if end.panicked != nil {
				// The caller gets the same value, so that its own recover works. Only the log can have this goroutine's stack.
				s.client.reporter.logPanic("the function of a Once panicked", s.lock.name, newPanicError(end.panicked))
			}
			ends <- end
		}()
		end.result, end.err = s.runOnce(context.WithoutCancel(ctx), keep, func(work context.Context) ([]byte, error) {
			work, cancel := context.WithTimeout(work, s.lock.runTimeout)
			defer cancel()
			return fn(work)
		})
		end.returned = true
	}()
	select {
	case <-ctx.Done():
		return nil, named(s.lock.name, fmt.Errorf("%w; the run goes on", contextError(ctx)))
	case end := <-ends:
		if end.panicked != nil {
			panic(end.panicked)
		} else if !end.returned {
			runtime.Goexit()
		}
		return end.result, end.err
	}
}

// Forget drops the record, if there is one, so that the next Do runs again. That includes a failure
// from [WithRetryAfter]. A run in progress goes on and its caller gets its result, but that is not
// recorded. So no call that starts after Forget has returned gets an earlier result, on any client.
// A run is in progress from when Redis grants it the lock.
//
// With [WithReplicas] it waits for them. After [ErrNotReplicated], a failover may bring the record back, so call it again.
func (o *Once) Forget(ctx context.Context) error {
	k := &o.lock
	if err := k.client.check(ctx, k.invalid); err != nil {
		return named(k.name, err)
	}
	return named(k.name, o.forget(ctx))
}

func (o *Once) forget(ctx context.Context) error {
	k := &o.lock
	// Reading the token first keeps a late attempt from dropping a later run's record.
	lock, err := k.client.read(ctx, k.name, false)
	if err != nil {
		return err
	}
	// Even if there is nothing to drop, the replicas may still have what an earlier call has dropped.
	op := &wire.Forget{Token: wire.NewToken(), Rewrite: k.replicas.Count > 0}
	if len(lock.Entries) == 1 && lock.Entries[0].Mode == wire.Exclusive {
		op.Token = lock.Entries[0].Token
		op.Stamp = lock.Entries[0].Stamp
	} else if !op.Rewrite {
		return nil
	}
	r := k.client.query(ctx, wire.Call{Key: k.key, Op: op, Replicas: k.replicas, Priority: wire.PriorityAcquire})[0]
	if r.Err == nil && !r.Replicated {
		return lockerr.NotReplicated(k.replicas.Count, k.replicas.Timeout)
	}
	return r.Err
}
