package interlock_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// onEachDeployment runs a test in virtual time, on one server, and with -long on a Cluster. newNode returns a node of that deployment.
func onEachDeployment(t *testing.T, test func(w *locktest.World, newNode func(...interlock.ClientOption) *locktest.Node)) {
	locktest.OnBothServers(t, func(w *locktest.World) { test(w, w.Node) })
	t.Run("cluster", func(t *testing.T) {
		locktest.OnlyIfLong(t)
		w := &locktest.World{T: t}
		cluster := redistest.StartCluster(t, false)
		test(w, func(opts ...interlock.ClientOption) *locktest.Node { return locktest.ClusterNode(w, cluster, opts...) })
	})
}

func TestAnyKeepsAPoolBusyAndIsFair(t *testing.T) {
	onEachDeployment(t, func(w *locktest.World, newNode func(...interlock.ClientOption) *locktest.Node) {
		const (
			callers = 24
			jobTime = 100 * ms
			length  = time.Second
		)
		var pools []interlock.Locker
		for range 4 {
			n := newNode(longTTL).Warm()
			if w.Mem != nil {
				n.Proxy.Delay(ms)
			}
			pools = append(pools, interlock.Any(mutexes(n, 8)...))
		}
		w.Lock(newNode(longTTL).Mutex("id:3"))

		var mu sync.Mutex
		var waits []time.Duration
		var inUse sync.Map
		var busy time.Duration
		end := time.Now().Add(length)
		w.Together(callers, func(i int) (err error) {
			for err == nil && time.Now().Before(end) {
				asked := time.Now()
				err = pools[i%len(pools)].WithLock(background, func(ctx context.Context) error {
					name := interlock.FromContext(ctx).Name()
					if _, used := inUse.LoadOrStore(name, true); used || name == "id:3" {
						w.Errorf("%s has two holders", name)
					}
					defer inUse.Delete(name)
					mu.Lock()
					waits = append(waits, time.Since(asked))
					busy += min(max(time.Until(end), 0), jobTime)
					mu.Unlock()
					time.Sleep(jobTime)
					return nil
				})
			}
			return err
		})

		var total time.Duration
		for _, wait := range waits {
			total += wait
		}
		average := total / time.Duration(len(waits))
		share := float64(busy) / float64(7*length)
		w.Logf("busy %.0f%%, average wait %v, longest %v", 100*share, average, slices.Max(waits))
		if w.Mem != nil { // A busy machine can make anything slower.
			w.Assert(share > 0.8, "the locks were busy for %.2f of the time", share)
			w.Assert(slices.Max(waits) <= 3*average, "the longest wait is %v, and the average %v", slices.Max(waits), average)
		}
	})
}

func TestAnyFindsFourFreeIDsAmong1024(t *testing.T) {
	onEachDeployment(t, func(w *locktest.World, newNode func(...interlock.ClientOption) *locktest.Node) {
		const roundTrip = 40 * ms
		if w.Mem != nil {
			locktest.OnlyIfLong(w.T) // Thousands of calls take seconds on miniredis.
		}
		lockEach(w, mutexes(newNode(longTTL), 1024)[4:])
		n := newNode(longTTL)
		if w.Mem != nil {
			n.Proxy.Delay(roundTrip / 2)
		}
		n.Warm()
		pool := interlock.Any(mutexes(n, 1024)...)
		var names []string
		for range 4 {
			started := time.Now()
			names = append(names, w.Lock(pool).Name())
			w.Logf("it took %v", time.Since(started))
			w.Took(started, 0, 13*roundTrip)
		}
		slices.Sort(names)
		w.Assert(slices.Equal(names, []string{"id:0", "id:1", "id:2", "id:3"}), "it took %v", names)
		w.Taken(pool)
	})
}

func TestAnyIsCheapWhenLocksAreFree(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		for _, delay := range []time.Duration{0, 100 * ms} {
			n := w.Node(longTTL)
			n.Proxy.Delay(delay)
			n.Warm()
			pool := interlock.Any(mutexes(n, 4096)...)
			before := n.Commands.Load()
			for range 10 {
				w.Unlock(w.Lock(pool))
			}
			sent := n.Commands.Load() - before
			w.Assert(sent <= 30, "ten calls and their releases took %d commands, with a delay of %v", sent, delay)
		}
	})
}

func TestAnyPassesOverAServerThatHangs(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		healthy := w.Ready(longTTL)
		hanging := w.Ready(longTTL)
		hanging.Proxy.Stall(true)
		good := healthy.Mutex("good")
		pool := interlock.Any(append(mutexes(hanging, 20), good)...)
		for range 10 {
			started := time.Now()
			lease := w.Lock(pool)
			w.Assert(lease.Name() == "good", "it took %s", lease.Name())
			w.Took(started, 0, 200*ms)
			w.Unlock(lease)
		}

		// A server that is known to hang is tried last.
		w.IsNot(errorOf(hanging.Mutex("other").TryLock(w.Timeout(100*ms))), interlock.ErrLocked)
		asked := time.Now()
		w.Free(pool)
		w.Took(asked, 0, 0)

		held := w.Lock(good)
		waiter := w.Begin(pool.Lock)
		awaitWaiters(w, healthy, 1, good)
		started := time.Now()
		w.Unlock(held)
		waiter.Granted()
		w.Took(started, 0, 50*ms)
		_, err := pool.TryLock(w.Timeout(300 * ms))
		w.IsNot(err, interlock.ErrLocked)

		hanging.Proxy.Stall(false)
		w.Until("the late grants are released", func() bool { return hanging.Gauges().Footprint == 0 })
		w.Assert(len(healthy.Names("id:*")) == 0, "these are still held: %v", healthy.Names("id:*"))
	})
}

func TestAnyPassesOverAClusterNodeThatHangs(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w := &locktest.World{T: t}
	cluster := redistest.StartCluster(t, false)
	n := locktest.ClusterNode(w, cluster, longTTL).Warm()
	var onHealthy, onHanging []interlock.Locker
	for _, l := range mutexes(n, 30) {
		if _, primary := cluster.Locate("interlock:" + l.Name()); primary == 0 {
			onHanging = append(onHanging, l)
		} else {
			onHealthy = append(onHealthy, l)
		}
	}
	cluster.Primaries[0].Do("client", "pause", "120000", "write")
	pool := interlock.Any(append(onHanging, onHealthy...)...)
	for range onHealthy {
		w.Lock(pool)
	}
	w.IsNot(errorOf(pool.TryLock(w.Timeout(time.Second))), interlock.ErrLocked)
	cluster.Primaries[0].Do("client", "unpause")
	for range onHanging {
		w.Lock(pool)
	}
	w.Taken(pool)
}

func TestAnyDuringAnOutage(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		pool := func(opts ...interlock.Option) interlock.Locker {
			return interlock.Any(a.Mutex("a", opts...), b.Mutex("b"))
		}
		a.Proxy.Refuse(true)
		b.Proxy.Refuse(true)

		// Without a limit, a call that has no place in a queue does not hang.
		started := time.Now()
		w.IsNot(errorOf(pool().Lock(background)), interlock.ErrLocked)
		w.Took(started, 0, 3*time.Second)

		started = time.Now()
		_, err := pool(interlock.WithMaxWait(10 * time.Second)).Lock(background)
		w.Is(err, context.DeadlineExceeded)
		w.IsNot(err, interlock.ErrLocked)
		w.Took(started, 10*time.Second, 11*time.Second)

		limited := w.Begin(pool(interlock.WithMaxWait(time.Minute)).Lock)
		time.Sleep(10 * time.Second)
		b.Proxy.Refuse(false)
		w.Assert(limited.Granted().Name() == "b", "it took %s", limited.Lease.Name())

		// b is taken now. A call that waits for it also notices when the other server is back.
		w.IsNot(errorOf(pool().TryLock(background)), interlock.ErrLocked)
		w.Is(errorOf(pool().Lock(w.Timeout(5*time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		waiter := w.Begin(pool().Lock)
		time.Sleep(10 * time.Second)
		waiter.StillWaiting()
		a.Proxy.Refuse(false)
		w.Assert(waiter.Granted().Name() == "a", "it took %s", waiter.Lease.Name())
	})
}

func TestSeveralCallersWaitFor4096Locks(t *testing.T) {
	locktest.OnlyIfLong(t)
	w := locktest.RealWorld(t)
	holder := w.Node(longTTL)
	held := lockEach(w, mutexes(holder, 4096))
	n := w.Node(longTTL)
	locks := mutexes(n, 4096)
	var waiters []*locktest.Call
	for i := range 4 {
		waiters = append(waiters, w.Begin(interlock.Any(locks...).Lock))
		awaitWaiters(w, holder, i+1, locks...)
	}
	cpu := w.Server.CPU()
	time.Sleep(4 * time.Second) // This is longer than a session, so the places last only if the heartbeats keep up.
	w.Logf("Redis used %v of CPU in 4 s", w.Server.CPU()-cpu)
	for i, waiter := range waiters {
		started := time.Now()
		w.Unlock(held[1000*i])
		w.Assert(waiter.Granted().Name() == held[1000*i].Name(), "caller %d took %s", i, waiter.Lease.Name())
		w.Logf("the hand-over took %v", time.Since(started))
	}
	awaitWaiters(w, holder, 0, locks...)
}
