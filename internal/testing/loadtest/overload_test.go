package loadtest_test

import (
	"context"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestOverloadKeepsMostOfThePeak(t *testing.T) {
	locktest.OnlyIfLong(t)
	for _, times := range []float64{2, 5} {
		t.Run(fmt.Sprint(times, " times"), func(t *testing.T) {
			const length = 5 * time.Second
			w := locktest.RealWorld(t)
			slow := redistest.NewProxy(w, loadtest.Slow(func() (net.Conn, error) { return net.Dial("tcp", w.Server.Addr) }, 500*time.Microsecond))
			options := memredis.Options(slow.Connect)
			defaultPool.tune(options)
			c := clientOn(w, redis.NewClient(options))
			leases := shortLeases(w, c, "held:", 100)
			peak := closedLoopRate(w, c)

			calls := loadtest.Offer(ownNames(c, "job:"), steady(int(times*peak), length), steady(int(peak/2), 4*time.Second))
			if granted := calls.Rate(2*time.Second, length); granted < 0.8*peak {
				t.Errorf("%.0f locks a second, of a peak of %.0f", granted, peak)
			}
			underOnePercentFail(w, "calls from 3 s after the overload", calls.DueFrom(length+3*time.Second))
			noneLost(w, leases)
			noHoldsLeft(w, "job:*")
		})
	}
}

// closedLoopRate keeps the server busy, and cannot overload it.
func closedLoopRate(w *locktest.World, c *interlock.Client) float64 {
	const goroutines, each = 64, 20
	start := time.Now()
	w.Together(goroutines, func(i int) (err error) {
		for n := 0; n < each && err == nil; n++ {
			err = c.Mutex(fmt.Sprint("peak:", i)).WithLock(background, locktest.NoWork)
		}
		return err
	})
	return goroutines * each / time.Since(start).Seconds()
}

func TestImpatientCallersDoNotStarveAPatientOne(t *testing.T) {
	locktest.OnlyIfLong(t)
	// On the slower link, every impatient call times out before its reply arrives.
	for _, roundTrip := range []time.Duration{0, 20 * ms} {
		t.Run(roundTrip.String(), func(t *testing.T) { impatientCallers(locktest.RealWorld(t), roundTrip) })
	}
}

func impatientCallers(w *locktest.World, roundTrip time.Duration) {
	const clients, goroutines = 8, 200
	link, _ := freezable(w, roundTrip)
	var sent, attempts atomic.Int64
	connect := func() *interlock.Client {
		rdb := redis.NewClient(&redis.Options{Addr: link.Addr, PoolSize: defaultPool.size})
		rdb.AddHook(scriptHook{after: func(redis.Cmder) { sent.Add(1) }})
		return clientOn(w, rdb, locktest.LongTTL)
	}
	patient, storm := connect(), w.Timeout(4*time.Second)
	var wg sync.WaitGroup
	for range clients {
		c := connect()
		for i := range goroutines / clients {
			wg.Go(func() {
				for ; storm.Err() == nil; attempts.Add(1) {
					ctx, cancel := context.WithTimeout(background, 5*ms)
					_ = anyKind(c, i, "job").WithLock(ctx, locktest.NoWork) // Most run out of time.
					cancel()
				}
			})
		}
	}
	mostGoroutines := 0
	wg.Go(func() {
		for ; storm.Err() == nil; time.Sleep(500 * ms) {
			mostGoroutines = max(mostGoroutines, loadtest.LibraryGoroutines())
		}
	})
	var longest time.Duration
	for storm.Err() == nil {
		start := time.Now()
		if err := patient.Mutex("job").WithLock(w.Timeout(15*time.Second), locktest.NoWork); err != nil {
			w.Errorf("the patient caller: %v", err)
		}
		longest = max(longest, time.Since(start))
	}
	wg.Wait()
	if longest >= 2*time.Second {
		w.Errorf("the patient caller waited %v, among %d attempts", longest, attempts.Load())
	}
	if mostGoroutines >= 100*clients {
		w.Errorf("%d clients had %d goroutines", clients, mostGoroutines)
	}

	ended, _ := storm.Deadline()
	time.Sleep(time.Until(ended.Add(2 * time.Second)))
	before := sent.Load()
	time.Sleep(time.Second)
	w.Assert(sent.Load() == before, "%d script calls ended in the third second after the burst", sent.Load()-before)
	state := w.Node().State("job")
	w.Assert(len(state.Holders)+len(state.Waiters) == 0, "%d holders and %d waiters are left", len(state.Holders), len(state.Waiters))
}

func TestCallDoesNotStarveBehindAnotherCallsDeadline(t *testing.T) {
	for name, call := range map[string]func(context.Context, *interlock.Client) error{
		"turn": func(ctx context.Context, c *interlock.Client) error {
			return c.Mutex("job", interlock.WithTurn(ms)).WithLock(ctx, locktest.NoWork)
		},
		"once": func(ctx context.Context, c *interlock.Client) error {
			_, _, err := c.Once("job", time.Hour).Do(ctx, locktest.Returning(""))
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			runVirtual(t, func(w *locktest.World) {
				slow := redistest.NewProxy(w, loadtest.Slow(w.Mem.Connect, 2*ms))
				c := clientOn(w, redis.NewClient(memredis.Options(slow.Connect)), locktest.LongTTL)
				for range 400 { // A standing backlog, in which a request waits for over half a second.
					w.Do(func(ctx context.Context) (err error) {
						for err == nil {
							_, err = c.Inspect(ctx, "other")
						}
						return nil
					})
				}
				time.Sleep(200 * ms)
				w.Do(func(context.Context) error { return call(w.Timeout(100*ms), c) })
				time.Sleep(ms)
				w.OK(call(w.Timeout(5*time.Second), c))
			})
		})
	}
}
