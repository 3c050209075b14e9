package loadtest_test

import (
	"bytes"
	"context"
	"flag"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// These tests offer a great deal of one kind of request, and check that the other kinds are still served.
// They need the machine to themselves, so they are not parallel.

var scale = flag.Int("scale", 1, "multiply the sizes of the starvation and recovery tests by this")

const megabit = 1_000_000

func clientAt(w *locktest.World, addr string, opts ...interlock.ClientOption) *interlock.Client {
	return clientOn(w, redis.NewClient(&redis.Options{Addr: addr}), opts...)
}

// withAndWithoutMessages runs a test on a server that has pub/sub, and on one that refuses it.
func withAndWithoutMessages(t *testing.T, test func(w *locktest.World, messages bool)) {
	locktest.OnlyIfLong(t)
	t.Run("pubsub", func(t *testing.T) { test(locktest.RealWorld(t), true) })
	t.Run("polling", func(t *testing.T) {
		w := locktest.RealWorld(t)
		w.Server.Do("acl", "setuser", "default", "-subscribe")
		test(w, false)
	})
}

// takeMany takes n free locks whose names begin with prefix.
func takeMany(w *locktest.World, c *interlock.Client, prefix string, n int) []*interlock.Lease {
	leases := make([]*interlock.Lease, n)
	ctx := w.Timeout(time.Duration(*scale) * time.Minute)
	w.Together(100, func(first int) (err error) {
		for i := first; i < n && err == nil; i += 100 {
			leases[i], err = c.Mutex(fmt.Sprint(prefix, i)).Lock(ctx)
		}
		return err
	})
	return leases
}

// waitForMany returns a client that waits for the locks of takeMany, and its calls.
func waitForMany(w *locktest.World, addr, prefix string, n int) (*interlock.Client, []*locktest.Call) {
	var queued atomic.Int64
	c := clientAt(w, addr, interlock.WithObserver(func(_ context.Context, e interlock.Event) {
		if e.Kind == interlock.EventQueued && !e.Queued {
			queued.Add(1)
		}
	}))
	calls := make([]*locktest.Call, n)
	for i := range calls {
		calls[i] = w.Begin(c.Mutex(fmt.Sprint(prefix, i)).Lock)
	}
	w.Until("all calls are queued", func() bool { return queued.Load() >= int64(n) })
	return c, calls
}

func TestWaitingForManyLocksLeavesRoomForOthers(t *testing.T) {
	withAndWithoutMessages(t, func(w *locktest.World, _ bool) {
		n := 3000 * *scale
		held := takeMany(w, clientAt(w, w.Server.Addr, locktest.LongTTL), "busy:", n)
		c, calls := waitForMany(w, w.Server.Addr, "busy:", n)
		time.Sleep(time.Second)

		start, sent, cpu := time.Now(), w.Server.Calls("evalsha"), w.Server.CPU()
		for range 20 {
			w.OK(c.Mutex("free", interlock.WithMaxWait(time.Second)).WithLock(background, locktest.NoWork))
			time.Sleep(150 * ms)
		}
		rate := float64(w.Server.Calls("evalsha")-sent) / time.Since(start).Seconds()
		w.Logf("%d locks: %.0f calls a second, and %.2f of a core", n, rate, (w.Server.CPU()-cpu).Seconds()/time.Since(start).Seconds())
		w.Assert(rate < 3300, "the waiters sent %.0f calls a second", rate)

		w.Unlock(held[0], held[n-1])
		calls[0].Granted()
		calls[n-1].Granted()
	})
}

func TestPollingOtherLibrariesLocksHasTheSameBudget(t *testing.T) {
	locktest.OnlyIfLong(t)
	w := locktest.RealWorld(t)
	n, c := 3000**scale, clientAt(w, w.Server.Addr)
	for i := range n {
		w.Server.Do("set", fmt.Sprint("interlock:", i), "theirs", "ex", 3600)
		w.Begin(c.Mutex(fmt.Sprint(i)).Lock)
	}
	time.Sleep(time.Second)
	start, sent := time.Now(), w.Server.Calls("evalsha")
	w.OK(c.Mutex("free", interlock.WithMaxWait(time.Second)).WithLock(background, locktest.NoWork))
	time.Sleep(2 * time.Second)
	rate := float64(w.Server.Calls("evalsha")-sent) / time.Since(start).Seconds()
	w.Assert(rate < 3300, "the waiters sent %.0f calls a second", rate)
}

func TestLostScriptCacheCostsNoLease(t *testing.T) {
	withAndWithoutMessages(t, func(w *locktest.World, _ bool) {
		link, n := w.Server.Proxy(), 20_000**scale
		link.LimitBandwidth(100 * megabit)
		// Ten times the leases get ten times the TTL, because the server sets the limit on renewals a second.
		ttl := 9 * time.Second * time.Duration(*scale)
		leases := takeMany(w, clientAt(w, link.Addr, interlock.WithTTL(ttl)), "held:", n)
		time.Sleep(ttl / 3)

		sources := w.Server.Calls("eval")
		w.Server.Do("script", "flush")
		w.Server.Do("client", "kill", "type", "pubsub")
		time.Sleep(ttl)
		sources = w.Server.Calls("eval") - sources
		w.Logf("%d leases: the source was sent %d times", n, sources)
		w.Assert(loadtest.Lost(leases) == 0 && sources < 50, "%d leases were lost, and the source was sent %d times", loadtest.Lost(leases), sources)
	})
}

func TestLargeResultsArriveAndCostNoLease(t *testing.T) {
	withAndWithoutMessages(t, func(w *locktest.World, _ bool) {
		link, n := w.Server.Proxy(), 300**scale
		link.LimitBandwidth(100 * megabit)
		// The transfer takes twice as long as a lease lasts, and that includes the leases of the runs.
		c := clientAt(w, link.Addr, interlock.WithTTL(3*time.Second))
		leases := takeMany(w, c, "held:", 100)
		result := bytes.Repeat([]byte("x"), 256<<10)
		for _, writing := range []bool{true, false} {
			w.Together(n+1, func(i int) error {
				if i == n {
					time.Sleep(time.Second)
					// It waits for the acquires that came before it, but not for their results, which take six times as long.
					return c.Mutex("free", interlock.WithMaxWait(time.Duration(*scale)*time.Second)).WithLock(background, locktest.NoWork)
				}
				got, ran, err := c.Once(fmt.Sprint(i), time.Hour).Do(background, func(context.Context) ([]byte, error) { return result, nil })
				if err == nil && (ran != writing || !bytes.Equal(got, result)) {
					err = fmt.Errorf("got %d bytes, and ran is %t", len(got), ran)
				}
				return err
			})
			noneLost(w, leases)
		}
	})
}

func TestLargeListingsCostNoLease(t *testing.T) {
	locktest.OnlyIfLong(t)
	w := locktest.RealWorld(t)
	holder := clientAt(w, w.Server.Addr, locktest.LongTTL, interlock.WithMetadata(map[string]string{"job": string(bytes.Repeat([]byte("x"), 4000))}))
	for range 60 {
		w.Lock(holder.RWMutex("shared").RLocker())
	}
	link := w.Server.Proxy()
	link.LimitBandwidth(100 * megabit)
	c := clientAt(w, link.Addr, interlock.WithTTL(3*time.Second))
	leases := takeMany(w, c, "held:", 100)
	w.Together(300**scale, func(int) error {
		state, err := c.Inspect(w.Timeout(time.Duration(*scale)*redistest.WaitLimit), "shared")
		if err == nil && len(state.Holders) != 60 {
			err = fmt.Errorf("got %d holders", len(state.Holders))
		}
		return err
	})
	noneLost(w, leases)
}
