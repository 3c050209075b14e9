package interlock_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestBadInputIsRefusedBeforeAnyIO(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
		n := w.Node()
		refused := func(err error, parts ...string) {
			w.Helper()
			w.Is(err, interlock.ErrInvalid)
			w.ErrorContains(err, parts...)
		}
		with := func(opts ...interlock.Option) error { return errorOf(kind(n, "job", opts...).Lock(background)) }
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
		refused(errorOf(kind(n, "").TryLock(background)), "0", "1 to 1024")
		refused(kind(n, strings.Repeat("n", 1025)).WithLock(background, noWork), "1025")
		refused(errorOf(kind(n, "job").Lock(nil)), "context") //nolint:staticcheck // That is the bad input.
		refused(errorOf(n.Semaphore("pool", 0).Lock(background)), "capacity is 0")
		refused(errorOf(n.Semaphore("pool", 1_000_000_001).Lock(background)), "1000000001")
		refused(errorOf(n.Semaphore("pool", 5).Acquire(background, 6)), "6", "1 to 5")
		refused(n.Semaphore("pool", 5).WithPermits(background, 0, noWork), "0", "1 to 5")
		refused(errorOf(new(interlock.Mutex).Lock(background)), "Client")
		w.Assert(n.Commands.Load() == 0, "bad input reached Redis")

		for part, opt := range map[string]interlock.ClientOption{
			"257": interlock.WithOwner(strings.Repeat("o", 257)), "observer": interlock.WithObserver(nil),
			"option": nil, "30ns": interlock.WithTTL(30),
		} {
			refused(errorOf(kind(w.Node(opt), "job").Lock(background)), part)
		}
		largest := w.Node(interlock.WithOwner(strings.Repeat("\xff", 256)))
		lease := w.Lock(kind(largest, strings.Repeat("n", 1024), interlock.WithTTL(30*24*time.Hour),
			interlock.WithMetadata(map[string]string{"k": strings.Repeat("\n", 4095)})))
		refused(lease.Extend(background, 30), "30ns", "10ms")
		w.HeldInRedis(n, lease)
	})
}

func TestUnsafeRedisClientsAreRefused(t *testing.T) {
	t.Parallel()
	w := &locktest.World{T: t}
	ring := redis.NewRing(&redis.RingOptions{})
	defer ring.Close()
	for rdb, reason := range map[redis.UniversalClient]string{ring: "second holder", nil: "nil", (*redis.Client)(nil): "nil"} {
		c := interlock.New(rdb)
		err := errorOf(c.Mutex("job").Lock(background))
		w.Is(err, interlock.ErrInvalid)
		w.ErrorContains(err, reason)
		_, err = c.Inspect(background, "job")
		w.Is(err, interlock.ErrInvalid)
		w.OK(c.Close())
	}
}

func TestClose(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Node(longTTL)
		lease := w.Lock(kind(n, "job"))
		waiter := n.Enqueue(kind(n, "job"))
		w.OK(n.Close())
		w.Is(waiter.Result(), interlock.ErrClosed)
		w.Is(context.Cause(lease.Context()), interlock.ErrClosed)
		w.Is(lease.Err(), interlock.ErrClosed)
		w.Is(lease.Unlock(background), interlock.ErrClosed, interlock.ErrNotHeld)
		w.Is(errorOf(kind(n, "job").Lock(background)), interlock.ErrClosed)
		_, err := n.Inspect(background, "job")
		w.Is(err, interlock.ErrClosed)
		w.OK(n.Close())
		w.OK(n.Redis.Ping(background).Err())
		w.Free(kind(w.Node(), "job"))
	})
}

func TestCloseNeverReleasesUnderRunningWork(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n, rival := w.Ready(longTTL), w.Ready(longTTL)
		work, finish := w.Running(kind(n, "job"))
		_, finishAll := w.Running(interlock.All(kind(n, "a"), kind(n, "b")))
		_, finishLate := w.Running(kind(n, "short", interlock.WithTTL(time.Second)))
		w.OK(n.Close())
		w.Is(context.Cause(work), interlock.ErrClosed)
		w.Taken(kind(rival, "job"))
		w.Taken(kind(rival, "b"))
		w.OK(errors.Join(finish(), finishAll()))
		w.Free(kind(rival, "job"))
		w.Free(kind(rival, "b"))

		w.Lock(kind(rival, "short"))
		w.Is(finishLate(), interlock.ErrLeaseLost)
	})
}

func TestCloseIsPromptWhenRedisHangs(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		w.Lock(n.Mutex("job"))
		n.Proxy.BlackHole(true)
		start := time.Now()
		w.ErrorContains(n.Close(), "left to expire")
		w.Took(start, 0, 2*time.Second)
	})
}

// In virtual time this hangs if the later call waits on a mutex, as a user's test would.
func TestALaterCloseWaitsForTheFirst(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		w.Lock(n.Mutex("job"))
		n.Proxy.BlackHole(true)
		start := time.Now()
		first := w.Do(func(context.Context) error { return n.Close() })
		first.StillWaiting()
		w.OK(n.Close())
		w.Took(start, time.Second, 2*time.Second)
		w.ErrorContains(first.Result(), "left to expire")
	})
}

func TestCloseCleansUpAfterAnAcquireInFlight(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		request := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		call := w.Begin(n.Mutex("job").Lock)
		w.Wait(request.Caught, "the request")
		closing := w.Do(func(context.Context) error { return n.Close() })
		w.Is(call.Result(), interlock.ErrClosed)
		request.Release()
		w.OK(closing.Result())
		n.Crash()
		w.Empty()
	})
}

func TestShutdownLetsHoldersFinish(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(interlock.WithTTL(1500 * ms))
		lease := w.Lock(kind(n, "job"))
		waiter := n.Enqueue(kind(n, "job"))
		shutdown := w.Do(n.Shutdown)
		w.Is(waiter.Result(), interlock.ErrClosed)
		w.Wait(lease.Context().Done(), "the lease's context to end")
		w.Is(context.Cause(lease.Context()), interlock.ErrClosed)
		w.Is(errorOf(kind(n, "other").TryLock(background)), interlock.ErrClosed)

		n.Await(interlock.EventExtended, 4)
		w.OK(lease.Err())
		shutdown.StillWaiting()
		w.Unlock(lease)
		w.OK(shutdown.Result())
		w.Empty()
	})
}

func TestShutdownReleasesWhenItsContextEnds(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		lease := w.Lock(n.Mutex("job"))
		w.Is(n.Shutdown(w.Timeout(50*ms)), context.DeadlineExceeded)
		w.Is(lease.Err(), interlock.ErrClosed)
		w.Empty()
	})
}
