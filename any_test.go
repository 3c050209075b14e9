package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// mutexes returns the locks "id:0" to "id:<count-1>".
func mutexes(n *locktest.Node, count int, opts ...interlock.Option) (locks []interlock.Locker) {
	for i := range count {
		locks = append(locks, n.Mutex(fmt.Sprint("id:", i), opts...))
	}
	return locks
}

func lockEach(w *locktest.World, locks []interlock.Locker) []*interlock.Lease {
	w.Helper()
	leases := make([]*interlock.Lease, len(locks))
	w.Together(len(locks), func(i int) (err error) {
		leases[i], err = locks[i].Lock(background)
		return err
	})
	return leases
}

func awaitWaiters(w *locktest.World, n *locktest.Node, count int, locks ...interlock.Locker) {
	w.Helper()
	for _, l := range locks {
		w.Until(fmt.Sprint(l.Name(), " has ", count, " waiters"), func() bool { return len(n.State(l.Name()).Waiters) == count })
	}
}

// eventCounts closes the node, which delivers its events, and counts them.
func eventCounts(w *locktest.World, n *locktest.Node) string {
	w.OK(n.Close())
	var counts []string
	for _, kind := range []interlock.EventKind{
		interlock.EventQueued, interlock.EventAcquired, interlock.EventFailed, interlock.EventReleased, interlock.EventLost,
	} {
		if events, _ := n.Seen(kind); len(events) > 0 {
			counts = append(counts, fmt.Sprint(len(events), " ", kind))
		}
	}
	return strings.Join(counts, ", ")
}

func TestAnyTakesExactlyOneLock(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Node(longTTL)
		pool := interlock.Any(kind(n, "a"), kind(n, "b"), kind(n, "c"))
		w.Assert(pool.Name() == "any(a, b, c)", "the name is %s", pool.Name())
		leases := map[string]*interlock.Lease{}
		for range 3 {
			lease := w.Lock(pool)
			leases[lease.Name()] = lease
			w.HeldInRedis(n, lease)
		}
		w.Assert(len(leases) == 3, "the leases are %v", leases)
		w.Taken(pool)

		waiter := w.Begin(pool.Lock)
		awaitWaiters(w, n, 1, kind(n, "a"), kind(n, "b"), kind(n, "c"))
		w.Unlock(leases["b"])
		lease := waiter.Granted()
		w.Assert(lease.Name() == "b", "it took %s", lease.Name())
		w.Assert(lease.Fence() > leases["b"].Fence(), "the fence did not rise")
		awaitWaiters(w, n, 0, kind(n, "a"), kind(n, "c"))
		w.Unlock(lease, leases["a"], leases["c"])
		w.Empty()
	})
}

func TestTheLeaseOfAnyIsTheLocksOwn(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL, interlock.WithTurn(time.Second))
		lease := w.Lock(interlock.Any(mutexes(n, 4)...))
		ctx := lease.Context()
		w.Assert(interlock.FromContext(ctx) == lease, "the context has another lease")
		fence, err := interlock.Fence(ctx, lease.Name())
		w.OK(err)
		w.Assert(fence == lease.Fence(), "the fences are %d and %d", fence, lease.Fence())
		w.OK(lease.Do(ctx, "SET", "data", "1").Err())
		w.OK(lease.Extend(ctx, 2*time.Hour))
		w.Is(errorOf(n.Mutex(lease.Name()).Lock(ctx)), interlock.ErrDeadlock)
		w.Unlock(w.Must(n.Mutex(lease.Name(), interlock.WithReentry(interlock.ReentryShare)).Lock(ctx)))
		resumed := w.Must(n.Resume(background, w.Detach(lease)))
		w.Assert(resumed.Fence() == fence, "the fence is %d after Resume", resumed.Fence())
		w.Unlock(resumed)

		rw := n.RWMutex("rw")
		reader := w.Lock(interlock.Any(rw.RLocker()))
		w.OK(rw.Upgrade(background, reader))
		w.Unlock(reader)
	})
}

func TestCloseTreatsTheLeaseOfAnyAsAnyOther(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		other := w.Node(longTTL)
		pool := interlock.Any(mutexes(n, 3)...)
		plain := w.Lock(pool)
		work, finish := w.Running(pool)
		w.OK(n.Close())
		w.Is(context.Cause(work), interlock.ErrClosed)
		w.Free(other.Mutex(plain.Name()))
		w.Taken(other.Mutex(interlock.FromContext(work).Name()))
		w.OK(finish())
		w.Is(errorOf(pool.Lock(plain.Context())), context.Canceled)
		w.Is(errorOf(pool.Lock(background)), interlock.ErrClosed)
		w.Is(errorOf(pool.TryLock(background)), interlock.ErrClosed)
	})
}

// A gatedLocker is a user's wrapper. Its TryLock returns only when every such locker has been granted.
type gatedLocker struct {
	interlock.Locker
	granted *sync.WaitGroup
}

func (l gatedLocker) TryLock(ctx context.Context) (*interlock.Lease, error) {
	lease, err := l.Locker.TryLock(ctx)
	l.granted.Done()
	l.granted.Wait()
	return lease, err
}

func TestGrantsThatAnyGivesBackLeaveNoTrace(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		other := w.Node()
		var granted sync.WaitGroup
		var lockers []interlock.Locker
		for _, l := range mutexes(n, 4, interlock.WithMinHold(time.Hour), interlock.WithStopTime(time.Hour)) {
			granted.Add(1)
			lockers = append(lockers, gatedLocker{Locker: l, granted: &granted})
		}
		lease := w.Lock(interlock.Any(lockers...))
		w.Unlock(lease)
		// The minimum hold applies to the lease that the caller got, and to no other.
		w.Until("the other grants are released", func() bool { return slices.Equal(other.Names("id:*"), []string{lease.Name()}) })
		counts := eventCounts(w, n)
		w.Assert(counts == "1 acquired, 1 released", "the events are %s", counts)
		acquired := n.Await(interlock.EventAcquired, 1)
		w.Assert(acquired.Name == lease.Name(), "the event is for %s", acquired.Name)
		w.Assert(acquired.Fence == lease.Fence(), "the event has the fence %d", acquired.Fence)
	})
}

func TestObserversSeeOneCallOfAny(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		held := lockEach(w, mutexes(w.Node(longTTL), 5))
		n := w.Ready(longTTL)
		pool := interlock.Any(mutexes(n, 5)...)
		w.Is(errorOf(pool.Lock(w.Timeout(time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		failed := n.Await(interlock.EventFailed, 1)
		w.Assert(failed.Name == pool.Name(), "the event is for %s", failed.Name)
		w.Assert(failed.Waited >= time.Second, "it waited %v", failed.Waited)

		waiter := w.Begin(pool.Lock)
		time.Sleep(time.Second)
		w.Unlock(held...)
		w.Unlock(waiter.Granted())
		acquired := n.Await(interlock.EventAcquired, 1)
		w.Assert(acquired.Waited >= time.Second, "it waited %v", acquired.Waited)
		w.Assert(!acquired.Queued, "the event refers to an EventQueued")
		counts := eventCounts(w, n)
		w.Assert(counts == "1 acquired, 1 failed, 1 released", "the events are %s", counts)
	})
}

func TestAnyKeepsItsPlaceInEachQueue(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		locks := []interlock.Locker{n.Queue("a"), n.Queue("b")}
		held := lockEach(w, locks)
		first := w.Begin(interlock.Any(locks...).Lock)
		awaitWaiters(w, n, 1, locks...)
		plain := n.Enqueue(locks[1])
		last := w.Begin(interlock.Any(locks...).Lock)
		awaitWaiters(w, n, 3, locks[1])

		w.Unlock(held[1])
		w.Unlock(first.Granted())
		lease := plain.Granted()
		last.StillWaiting()
		w.Unlock(lease)
		w.Unlock(last.Granted(), held[0])
		w.Empty()
	})
}

func TestTheShortestMaxWaitLimitsAny(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		lockEach(w, mutexes(n, 2))
		started := time.Now()
		_, err := interlock.Any(n.Mutex("id:0"), n.Mutex("id:1"), n.Mutex("id:1", interlock.WithMaxWait(time.Second))).Lock(background)
		w.Is(err, interlock.ErrLocked, context.DeadlineExceeded)
		w.Took(started, time.Second, 1100*ms)
		awaitWaiters(w, n, 0, mutexes(n, 2)...)

		err = interlock.Any(n.Mutex("id:0"), n.Mutex("id:1", interlock.WithMaxWait(0))).WithLock(background, noWork)
		w.Is(err, interlock.ErrLocked)
		w.Assert(interlock.NeverRan(err), "NeverRan is false for %v", err)
	})
}

func TestAnyStopsWithItsContext(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		locks := mutexes(n, 3)
		ended, cancel := context.WithCancel(background)
		cancel()
		w.Is(errorOf(interlock.Any(locks...).Lock(ended)), context.Canceled)
		w.Assert(n.Commands.Load() == 0, "it sent %d commands", n.Commands.Load())

		held := lockEach(w, locks)
		waiter := w.Begin(interlock.Any(locks...).Lock)
		awaitWaiters(w, n, 1, locks...)
		waiter.Cancel()
		w.Is(waiter.Result(), context.Canceled, interlock.ErrLocked)
		w.Unlock(held...)
		w.Empty()
	})
}

func TestANestedAnyTakesAnotherLock(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		for _, reentry := range []interlock.Reentry{interlock.ReentryFail, interlock.ReentryShare, interlock.ReentryWait} {
			n := w.Node(longTTL, interlock.WithReentry(reentry))
			pool := interlock.Any(n.Mutex("a"), n.Semaphore("b", 5), n.Mutex("a"))
			outer := w.Lock(pool)
			inner := w.Must(pool.Lock(outer.Context()))
			w.Assert(inner.Name() != outer.Name(), "both have %s", inner.Name())
			w.Is(errorOf(pool.Lock(inner.Context())), interlock.ErrDeadlock)
			w.Unlock(outer)
			w.Unlock(w.Must(pool.Lock(inner.Context())), inner)
		}
	})
}

func TestAnyOfSemaphoresUsesEveryPermit(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		pool := interlock.Any(n.Semaphore("a", 2), n.Semaphore("b", 3))
		for range 5 {
			w.Lock(pool)
		}
		w.Taken(pool)
	})
}

func TestAnyRefusesBadArguments(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		a := n.Mutex("a")
		wrapped := gatedLocker{Locker: interlock.Any(a)}
		for _, c := range []struct {
			locker interlock.Locker
			want   string
		}{
			{locker: interlock.Any(), want: "is 0, want 1 to 4096"},
			{locker: interlock.Any(mutexes(n, 4097)...), want: "is 4097, want 1 to 4096"},
			{locker: interlock.Any(a, nil), want: "nil"},
			{locker: interlock.Any(a, n.Mutex("b", interlock.WithTTL(0))), want: "TTL"},
			{locker: interlock.Any(interlock.All(a)), want: "single locks"},
			{locker: interlock.Any(interlock.Majority(a)), want: "single locks"},
			{locker: interlock.Any(wrapped), want: "single locks"},
			{locker: interlock.All(wrapped), want: "inside an All"},
			{locker: interlock.Majority(wrapped), want: "single locks"},
		} {
			w.Invalid(errorOf(c.locker.Lock(background)), c.want)
		}
		var noContext context.Context
		w.Invalid(errorOf(interlock.Any(a).Lock(noContext)), "context")
		w.Assert(n.Commands.Load() == 0, "it sent %d commands", n.Commands.Load())

		largest := interlock.Any(mutexes(n, 4096)...)
		w.Assert(strings.HasSuffix(largest.Name(), "id:7, and 4088 more)"), "the name is %s", largest.Name())
		w.Free(largest)
	})
}

// A brokenLocker is a user's wrapper that checks its resource under the lock, and finds it broken.
type brokenLocker struct{ interlock.Locker }

var errBrokenResource = errors.New("the resource is broken")

func (l brokenLocker) TryLock(ctx context.Context) (*interlock.Lease, error) {
	lease, err := l.Locker.TryLock(ctx)
	if err != nil {
		return nil, err
	}
	return nil, errors.Join(errBrokenResource, lease.Unlock(ctx))
}

func TestAnyPassesOverLocksThatFail(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		closed := w.Node()
		w.OK(closed.Close())
		w.OK(w.Admin.HSet(background, "interlock:hash", "a", "b").Err())
		w.Lock(n.Mutex("full"))
		full := n.Mutex("full", interlock.WithMaxWaiters(0))
		broken := brokenLocker{Locker: n.Mutex("broken")}
		good := n.Mutex("good")
		pool := interlock.Any(closed.Mutex("a"), n.Mutex("hash"), full, broken, good)

		lease := w.Lock(pool)
		w.Assert(lease.Name() == "good", "it took %s", lease.Name())
		_, err := pool.TryLock(background)
		w.IsNot(err, interlock.ErrLocked)
		w.ErrorContains(err, `"broken": the resource is broken`)
		waiter := w.Begin(pool.Lock)
		awaitWaiters(w, n, 1, good)
		w.Unlock(lease)
		waiter.Granted()

		limited := interlock.WithMaxWait(time.Hour)
		w.Is(errorOf(interlock.Any(n.Mutex("hash", limited)).Lock(background)), interlock.ErrWrongKey)
		w.Is(errorOf(interlock.Any(n.Mutex("full", limited, interlock.WithMaxWaiters(0))).Lock(background)), interlock.ErrQueueFull)
		w.Is(errorOf(interlock.Any(broken).Lock(background)), errBrokenResource)
	})
}

func TestSyncLockerAdmitsOneCallerForEachLockOfAny(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		locker := interlock.SyncLocker(interlock.Any(mutexes(n, 2)...), nil)
		locker.Lock()
		locker.Lock()
		var entered atomic.Bool
		third := w.Do(func(context.Context) error {
			locker.Lock()
			entered.Store(true)
			locker.Unlock()
			return nil
		})
		time.Sleep(time.Second)
		w.Assert(!entered.Load(), "three callers have two locks")
		locker.Unlock()
		w.OK(third.Result())
		locker.Unlock()
		w.Empty()
	})
}
