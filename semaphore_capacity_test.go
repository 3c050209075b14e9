package interlock_test

import (
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestRaisedCapacityAdmitsWaitersAtOnce(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		operator := w.Node()
		pool := n.Semaphore("pool", 1)
		w.Lock(pool)
		var waiters []*locktest.Call
		for range 41 { // That is more waiters than one script call admits.
			waiters = append(waiters, n.Enqueue(pool))
		}
		start := time.Now()
		w.OK(operator.SetCapacity(background, "pool", 41, time.Hour))
		for _, next := range waiters[:40] {
			next.Granted()
		}
		w.Took(start, 0, 0)
		waiters[40].StillWaiting()
		w.Taken(n.Semaphore("pool", 1000))
	})
}

func TestLoweredCapacityTakesNothingFromHolders(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		pool := n.Semaphore("pool", 5)
		first := w.Lock(pool)
		second := w.Lock(pool)
		third := w.Lock(pool)
		w.OK(n.SetCapacity(background, "pool", 2, time.Hour))
		waiter := n.Enqueue(pool)
		w.OK(third.Extend(background, time.Hour))
		w.Unlock(first)
		w.Assert(len(n.State("pool").Waiters) == 1, "got %v", n.State("pool"))
		w.Unlock(second)
		w.Unlock(waiter.Granted(), third)
	})
}

func TestZeroCapacityPausesUntilItIsReset(t *testing.T) {
	test := func(w *locktest.World) {
		n := w.Ready(longTTL)
		w.OK(n.ResetCapacity(background, "pool"))
		w.OK(n.SetCapacity(background, "pool", 0, time.Hour))
		pool := n.Semaphore("pool", 2)
		w.Taken(pool)
		w.Free(n.Mutex("pool"))
		w.Free(n.RWMutex("pool").RLocker())
		first := n.Enqueue(pool)
		second := n.Enqueue(pool)
		third := n.Enqueue(pool)
		w.OK(n.ResetCapacity(background, "pool"))
		first.Granted()
		serveInOrder(w, second.Granted(), third)
		w.Unlock(first.Lease)
		w.Empty()
	}
	locktest.OnBothServers(t, test)
	t.Run("twemproxy", func(t *testing.T) { test(locktest.ShardedWorld(t)) })
}

func TestRequestLargerThanASetCapacityRunsAlone(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		pool := n.Semaphore("pool", 10)
		w.OK(n.SetCapacity(background, "pool", 3, time.Hour))
		lease := w.Lock(pool)
		large := n.EnqueuePermits(pool, 5)
		small := n.Enqueue(pool)
		w.Unlock(lease)
		w.HeldInRedis(n, large.Granted())
		serveInOrder(w, large.Lease, small)
	})
}

func TestSetCapacityLastsItsTimeAndLeavesNoKey(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready()
		pool := n.Semaphore("pool", 1)
		w.OK(n.SetCapacity(background, "pool", 2, time.Hour))
		w.Free(pool)
		time.Sleep(time.Hour - ms)
		w.Unlock(w.Lock(pool), w.Lock(pool))
		time.Sleep(2 * ms)
		w.Assert(w.Admin.DBSize(background).Val() == 0, "the setting left a key")

		// When the setting expires, waiters are admitted, even if it was set or shortened after they joined.
		for _, d := range []time.Duration{10 * ms, 1500 * ms, 30 * time.Second} {
			w.OK(n.SetCapacity(background, "pool", 0, 30*24*time.Hour))
			waiter := n.Enqueue(pool)
			start := time.Now()
			w.OK(n.SetCapacity(background, "pool", 0, d))
			w.Unlock(waiter.Granted())
			w.Took(start, d, d+5*ms)
		}
		w.Empty()
	})
}

func TestSetCapacityIsShown(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		for _, capacity := range []int64{0, 1_000_000_000} {
			w.OK(n.SetCapacity(background, "pool", capacity, time.Hour))
			s := n.State("pool")
			w.Assert(s.Capacity != nil, "the capacity is missing")
			w.Assert(*s.Capacity == capacity, "got the capacity %d", *s.Capacity)
			w.Assert(time.Until(s.CapacityExpires).Round(10*time.Minute) == time.Hour, "it expires at %v", s.CapacityExpires)
			w.Assert(len(n.Names("*")) == 1, "List skips it")
		}
		w.OK(n.ResetCapacity(background, "pool"))
		s := n.State("pool")
		w.Assert(s.Capacity == nil, "got %v", s)
		w.Assert(s.CapacityExpires.IsZero(), "it expires at %v", s.CapacityExpires)
		w.Assert(len(n.Names("*")) == 0, "List still shows it")
		w.Empty()
	})
}

func TestCapacityLeavesOtherPeoplesKeysAlone(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node()
		for name, ttl := range map[string]time.Duration{"data": 0, "their lock": time.Hour} {
			w.OK(w.Admin.Set(background, "interlock:"+name, "theirs", ttl).Err())
			w.Is(n.SetCapacity(background, name, 1, time.Hour), interlock.ErrWrongKey)
			w.Is(n.ResetCapacity(background, name), interlock.ErrWrongKey)
			w.Assert(w.Stored(name) == "theirs", "it became %s", w.Stored(name))
		}
	})
}

func TestCapacityRefusesBadInputAndAClosedClient(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		w.Invalid(n.SetCapacity(background, "pool", -1, time.Hour), `"pool"`, "-1", "0 to 1000000000")
		w.Invalid(n.SetCapacity(background, "pool", 1_000_000_001, time.Hour), "1000000001")
		w.Invalid(n.SetCapacity(background, "pool", 1, 0), "0s", "10ms to 30 days")
		w.Invalid(n.SetCapacity(background, "pool", 1, 721*time.Hour), "721h")
		w.Invalid(n.SetCapacity(background, "", 1, time.Hour), "name")
		w.Invalid(n.ResetCapacity(background, ""), "name")
		w.Invalid(n.ResetCapacity(nil, "pool"), "context") //nolint:staticcheck // That is the bad input.
		w.Invalid(new(interlock.Client).SetCapacity(background, "pool", 1, time.Hour), "Client")
		w.OK(n.Close())
		w.Is(n.SetCapacity(background, "pool", 1, time.Hour), interlock.ErrClosed)
		w.Is(n.ResetCapacity(background, "pool"), interlock.ErrClosed)
		w.Assert(n.Commands.Load() == 0, "a refused call reached Redis")
	})
}
