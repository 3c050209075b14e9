package interlock

import (
	"cmp"
	"context"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

const maxResult = 256 << 10

// A Once is sync.Once and singleflight for a fleet: one caller does the work, and all
// get its result. Use it for a cron tick, a migration, a cache fill or an idempotency key.
//
// To any other kind of lock on its name, its record is an exclusive hold.
type Once struct{ lock lock }

// Once returns the Once of that name, whose record stays for keep: 10 ms to 30 days.
// Options apply as to a [Queue], except that a minimum hold is ignored and a nested call never shares.
func (c *Client) Once(name string, keep time.Duration, opts ...Option) *Once {
	o := &Once{}
	k := &o.lock
	k.init(c, name, ModeExclusive, opts)
	k.invalid = cmp.Or(k.invalid, checkDuration("time to keep the record", keep, minLease, maxLease))
	k.minHold = 0
	if k.reentry != ReentryWait {
		k.reentry = ReentryFail
	}
	k.prepare(0)
	k.spec.RecordTTL = keep
	return o
}

// Do returns the recorded result if there is one. Otherwise one caller runs fn as
// under WithLock, while the others wait. ran reports whether this call ran fn.
//
// If fn returns nil, its result of up to 256 KiB is recorded, even if ctx has ended, and all
// who wait get it. If fn fails or panics, its lease is lost or its process dies, nothing is
// recorded and the next waiter runs its own fn. So fn completes once for each record, and
// may start more often: let the store that it writes to check [Lease.Fence].
//
// Recording is retried while the lease lives. If ctx ends, Do waits 2 s more for that,
// and then returns an error while it goes on. With an error there is no result. A failure before
// fn is an [*AcquireError]: a call that cannot reach Redis at all gives up after about a second.
func (o *Once) Do(ctx context.Context, fn func(context.Context) ([]byte, error)) (result []byte, ran bool, err error) {
	k := &o.lock
	if fn == nil {
		return nil, false, &AcquireError{k.name, errNilFunction}
	}
	s, err := k.runAcquire(ctx, k.maxWait)
	if err != nil {
		return nil, false, err
	}
	var recorded bool
	k.client.update(func(*hold.Table) { recorded = s.state.State() == hold.Recorded })
	if recorded {
		e := s.waitEvent()
		e.Kind, e.Name, e.Mode = EventSkipped, k.name, k.mode
		k.client.reporter.report(ctx, e)
		return []byte(s.state.Result), false, nil
	}
	if _, err := enterWithLock(&s.lease, nil); err != nil {
		return nil, false, err
	}
	err = s.lease.run(ctx, func(work context.Context) (err error) {
		if result, err = fn(work); err != nil {
			return err
		}
		if err := checkCount("size of the result in bytes", int64(len(result)), 0, maxResult); err != nil {
			return named(k.name, err)
		}
		return named(k.name, s.record(ctx, string(result)))
	})
	if err != nil {
		return nil, true, err
	}
	return result, true, nil
}

// record ends the lease by turning it into a record.
func (s *singleLease) record(ctx context.Context, result string) error {
	s.lease.stopBeforeUnlock()
	task, done := s.client.await(ctx, func(t *hold.Table) *hold.Task { return t.Record(&s.state, result) })
	if !done {
		extra, cancel := context.WithTimeout(context.Background(), releaseTimeout)
		defer cancel()
		_, done = s.client.await(extra, existing(task))
	}
	if !done {
		return joinErrors(withReason(hold.ErrNoAnswer, "the result is still being recorded"), contextError(ctx))
	}
	return task.Err
}

// Forget drops the record, if there is one, so that the next Do runs again. It never ends a run in progress.
func (o *Once) Forget(ctx context.Context) error {
	k := &o.lock
	if err := k.client.check(ctx, k.invalid); err != nil {
		return named(k.name, err)
	}
	_, err := k.client.breakHolders(ctx, k.name, false, func(e wire.Entry) bool { return statusOf(e) == StatusDone })
	k.client.update(func(t *hold.Table) { t.OnForgotten(k.key) })
	return named(k.name, err)
}
