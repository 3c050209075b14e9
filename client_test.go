package interlock_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

func TestBadInputIsRefusedBeforeAnyIO(t *testing.T) {
	t.Parallel()
	eachKind(t, virtually, func(w *world, kind kind) {
		n := w.node()
		refused := func(err error, parts ...string) {
			w.Helper()
			w.is(err, interlock.ErrInvalid)
			w.says(err, parts...)
		}
		with := func(opts ...interlock.Option) error { return failure(kind(n, "job", opts...).Lock(background)) }
		refused(with(interlock.WithTTL(30)), `"job"`, "30ns", "10ms", "30 days")
		refused(with(interlock.WithTTL(31*24*time.Hour)), "744h")
		refused(with(interlock.WithMaxWait(-time.Second)), "-1s")
		refused(with(interlock.WithMaxHold(0)), "maximum hold is 0s")
		refused(with(interlock.WithMinHold(-1)), "minimum hold")
		refused(with(interlock.WithMinHold(time.Minute), interlock.WithMaxHold(time.Second)), "1m0s", "1s")
		refused(with(interlock.WithMaxWaiters(-1)), "-1")
		refused(with(interlock.WithReentry(9)), "9")
		refused(with(interlock.WithReplicas(-1, time.Second)), "-1")
		refused(with(interlock.WithReplicas(1, 0)), "timeout is 0s")
		refused(with(interlock.WithMetadata(map[string]string{"k": strings.Repeat("v", 4096)})), "4097", "4096")
		refused(with(nil), "nil")
		refused(failure(kind(n, "").TryLock(background)), "0", "1 to 1024")
		refused(kind(n, strings.Repeat("n", 1025)).WithLock(background, nothing), "1025")
		refused(failure(kind(n, "job").Lock(nil)), "context") //nolint:staticcheck // That is the bad input.
		refused(failure(n.Semaphore("pool", 0).Lock(background)), "capacity is 0")
		refused(failure(n.Semaphore("pool", 1_000_000_001).Lock(background)), "1000000001")
		refused(failure(n.Semaphore("pool", 5).Acquire(background, 6)), "6", "1 to 5")
		refused(n.Semaphore("pool", 5).WithPermits(background, 0, nothing), "0", "1 to 5")
		refused(failure(new(interlock.Mutex).Lock(background)), "Client")
		w.assert(n.commands.Load() == 0, "bad input reached Redis")

		for part, opt := range map[string]interlock.ClientOption{
			"257": interlock.WithOwner(strings.Repeat("o", 257)), "observer": interlock.WithObserver(nil),
			"option": nil, "30ns": interlock.WithTTL(30),
		} {
			refused(failure(kind(w.node(opt), "job").Lock(background)), part)
		}
		largest := w.node(interlock.WithOwner(strings.Repeat("\xff", 256)))
		lease := w.lock(kind(largest, strings.Repeat("n", 1024), interlock.WithTTL(30*24*time.Hour),
			interlock.WithMetadata(map[string]string{"k": strings.Repeat("\n", 4095)})))
		refused(lease.Extend(background, 30), "30ns", "10ms")
		w.agrees(n, lease)
	})
}

func TestUnsafeRedisClientsAreRefused(t *testing.T) {
	t.Parallel()
	w := &world{T: t}
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for rdb, reason := range map[redis.UniversalClient]string{ring: "second holder", nil: "nil", (*redis.Client)(nil): "nil"} {
		c := interlock.New(rdb)
		err := failure(c.Mutex("job").Lock(background))
		w.is(err, interlock.ErrInvalid)
		w.says(err, reason)
		_, err = c.Inspect(background, "job")
		w.is(err, interlock.ErrInvalid)
		w.ok(c.Close())
	}
	wrapped := struct{ redis.UniversalClient }{ring}
	w.says(failure(interlock.New(wrapped).Mutex("job", interlock.WithReplicas(1, time.Second)).Lock(background)), "WithReplicas needs")
}

func TestClose(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.node(never)
		lease := w.lock(kind(n, "job"))
		waiter := n.queue(kind(n, "job"))
		w.ok(n.Close())
		w.is(waiter.result(), interlock.ErrClosed)
		w.is(context.Cause(lease.Context()), interlock.ErrClosed)
		w.is(lease.Err(), interlock.ErrClosed)
		w.is(lease.Unlock(background), interlock.ErrClosed, interlock.ErrNotHeld)
		w.is(failure(kind(n, "job").Lock(background)), interlock.ErrClosed)
		_, err := n.Inspect(background, "job")
		w.is(err, interlock.ErrClosed)
		w.ok(n.Close())
		w.ok(n.rdb.Ping(background).Err())
		w.free(kind(w.node(), "job"))
	})
}

// running returns once a WithLock's fn has begun. It goes on until finish is called.
func (w *world) running(l interlock.Locker) (work context.Context, finish func() error) {
	w.Helper()
	began, stop := make(chan struct{}), make(chan struct{})
	call := w.do(func(ctx context.Context) error {
		return l.WithLock(ctx, func(inner context.Context) error {
			work = inner
			close(began)
			select {
			case <-stop:
			case <-ctx.Done():
			}
			return nil
		})
	})
	w.wait(began, "fn to begin")
	return work, func() error {
		close(stop)
		return call.result()
	}
}

func TestCloseNeverReleasesUnderRunningWork(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n, rival := w.ready(never), w.ready(never)
		work, finish := w.running(kind(n, "job"))
		_, finishAll := w.running(interlock.All(kind(n, "a"), kind(n, "b")))
		_, finishLate := w.running(kind(n, "short", interlock.WithTTL(time.Second)))
		w.ok(n.Close())
		w.is(context.Cause(work), interlock.ErrClosed)
		w.taken(kind(rival, "job"))
		w.taken(kind(rival, "b"))
		w.ok(errors.Join(finish(), finishAll()))
		w.free(kind(rival, "job"))
		w.free(kind(rival, "b"))

		w.lock(kind(rival, "short"))
		w.is(finishLate(), interlock.ErrLeaseLost)
	})
}

func TestCloseIsPromptWhenRedisHangs(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		w.lock(n.Mutex("job"))
		n.proxy.BlackHole(true)
		start := time.Now()
		w.says(n.Close(), "left to expire")
		w.took(start, 0, 2*time.Second)
	})
}

// In virtual time this hangs if the later call waits on a mutex, as a user's test would.
func TestALaterCloseWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		n := w.ready(never)
		w.lock(n.Mutex("job"))
		n.proxy.BlackHole(true)
		start := time.Now()
		first := w.do(func(context.Context) error { return n.Close() })
		first.stillWaiting()
		w.ok(n.Close())
		w.took(start, time.Second, 2*time.Second)
		w.says(first.result(), "left to expire")
	})
}

func TestCloseCleansUpAfterAnAcquireInFlight(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		request := n.proxy.Trap("acquire ", redistest.StallRequest)
		call := w.begin(n.Mutex("job").Lock)
		w.wait(request.Caught, "the request")
		closing := w.do(func(context.Context) error { return n.Close() })
		w.is(call.result(), interlock.ErrClosed)
		request.Release()
		w.ok(closing.result())
		n.die()
		w.empty()
	})
}

func TestShutdownLetsHoldersFinish(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.ready(interlock.WithTTL(1500 * ms))
		lease := w.lock(kind(n, "job"))
		waiter := n.queue(kind(n, "job"))
		shutdown := w.do(n.Shutdown)
		w.is(waiter.result(), interlock.ErrClosed)
		w.wait(lease.Context().Done(), "the lease's context to end")
		w.is(context.Cause(lease.Context()), interlock.ErrClosed)
		w.is(failure(kind(n, "other").TryLock(background)), interlock.ErrClosed)

		n.await(interlock.EventExtended, 4)
		w.ok(lease.Err())
		shutdown.stillWaiting()
		w.unlock(lease)
		w.ok(shutdown.result())
		w.empty()
	})
}

func TestShutdownReleasesWhenItsContextEnds(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.node(never)
		lease := w.lock(n.Mutex("job"))
		w.is(n.Shutdown(w.timeout(50*ms)), context.DeadlineExceeded)
		w.is(lease.Err(), interlock.ErrClosed)
		w.empty()
	})
}
