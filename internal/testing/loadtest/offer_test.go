package loadtest_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/memredis"
)

func TestOfferDoesNotWaitForSlowCalls(t *testing.T) {
	locktest.RunVirtual(t, func(w *locktest.World) {
		// Calls 100 to 149 succeed, but only after their deadline.
		calls := loadtest.Offer(func(_ context.Context, i int) (func() error, error) {
			time.Sleep(5 * ms)
			if i >= 100 && i < 150 {
				time.Sleep(time.Minute)
			}
			return func() error { return nil }, nil
		}, steady(100, 2*time.Second), steady(200, time.Second))

		w.Assert(len(calls) == 400 && len(calls.Failed()) == 50, "%d of %d failed", len(calls.Failed()), len(calls))
		w.Assert(calls.Rate(time.Second, 2*time.Second) == 50, "%v a second", calls.Rate(time.Second, 2*time.Second))
		w.Assert(calls.Wait(50) == 5*ms && calls.Wait(99) == loadtest.Deadline, "waits of %v and %v", calls.Wait(50), calls.Wait(99))
		w.Assert(calls.Recovery(time.Second, 10*ms) == 490*ms, "recovered after %v", calls.Recovery(time.Second, 10*ms))
	})
}

func TestSlowRunsOneScriptAtATime(t *testing.T) {
	locktest.RunVirtual(t, func(w *locktest.World) {
		rdb := redis.NewClient(memredis.Options(loadtest.Slow(w.Mem.Connect, 10*ms)))
		defer rdb.Close()
		sha, start := rdb.ScriptLoad(background, "return 1").Val(), time.Now()
		w.Together(5, func(int) error { return rdb.Eval(background, "return 1", []string{"a"}).Err() })
		w.OK(rdb.EvalSha(background, sha, []string{"a", "b"}).Err())
		w.Took(start, 70*ms, 70*ms)
	})
}

func TestLibraryGoroutinesLeavesOutCallers(t *testing.T) {
	locktest.RunVirtual(t, func(w *locktest.World) {
		const callers = 100
		before, n := loadtest.LibraryGoroutines(), w.Ready()
		w.Lock(n.Mutex("job"))
		for range callers {
			n.Enqueue(n.Mutex("job"))
		}
		more := loadtest.LibraryGoroutines() - before
		w.Assert(more > 0 && more < callers, "a subscription and %d callers count as %d goroutines", callers, more)
	})
}
