package loadtest_test

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// farFromLocks returns a client that is a round trip away from a server with n locks, half of them thin.
func farFromLocks(tb testing.TB, n int, roundTrip time.Duration) (*interlock.Client, *tripCounter) {
	tb.Helper()
	server := redistest.Start(tb)
	// The locks are copies of two keys, so that this process's heap does not hold a lease for each.
	originals := interlock.New(server.Admin, locktest.LongTTL, interlock.WithPrefix("original:"))
	defer originals.Close()
	for _, lock := range []interlock.Locker{originals.Mutex("0"), originals.Semaphore("1", 2)} {
		if _, err := lock.Lock(background); err != nil {
			tb.Fatal(err)
		}
	}
	const step = 1000
	for first := 0; first < n; first += step {
		server.Do("eval", `for i = tonumber(ARGV[1]), tonumber(ARGV[2]) do
			redis.call('COPY', 'original:' .. i % 2, 'interlock:invoice:' .. i)
		end
		return 0`, 0, first, min(first+step, n)-1)
	}

	proxy := server.Proxy()
	counter := &tripCounter{}
	proxy.Delay(roundTrip / 2)
	far := redis.NewClient(&redis.Options{Addr: proxy.Addr})
	far.AddHook(counter)
	locks := interlock.New(far)
	tb.Cleanup(func() {
		_ = locks.Close()
		_ = far.Close()
	})
	return locks, counter
}

// A tripCounter counts commands and pipelines, also those that are in flight together.
type tripCounter struct{ atomic.Int64 }

func (*tripCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (c *tripCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmd)
	}
}

func (c *tripCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		c.Add(1)
		return next(ctx, cmds)
	}
}

// listExactly lists n locks, and calls each with the count so far.
func listExactly(tb testing.TB, locks *interlock.Client, n int, each func(count int)) {
	tb.Helper()
	count := 0
	for state, err := range locks.List(background, "") {
		if err != nil || len(state.Holders) != 1 {
			tb.Fatalf("got %v, %v; want a lock with one holder", state, err)
		}
		count++
		each(count)
	}
	if count != n {
		tb.Fatalf("listed %d locks, want %d", count, n)
	}
}

func TestListReadsManyLocksInARoundTrip(t *testing.T) {
	// The limit allows for a busy machine, where batches shrink to 32 calls.
	const n, maxTrips = 2000, 100
	locks, trips := farFromLocks(t, n, 20*ms)
	listExactly(t, locks, n, func(int) {})
	if trips.Load() > maxTrips {
		t.Fatalf("%d locks took %d round trips, want at most %d", n, trips.Load(), maxTrips)
	}
}

func BenchmarkList(b *testing.B) {
	for _, n := range []int{2_000, 20_000, 200_000} {
		b.Run(fmt.Sprint(n, " locks over 20ms"), func(b *testing.B) {
			locks, trips := farFromLocks(b, n, 20*ms)
			for b.Loop() {
				listExactly(b, locks, n, func(int) {})
			}
			b.ReportMetric(float64(b.Elapsed().Microseconds())/float64(b.N*n), "µs/lock")
			b.ReportMetric(float64(trips.Load())/float64(b.N), "trips/op")

			// Collecting takes time, so memory has a pass of its own.
			before := liveHeap()
			peak := 0.0
			listExactly(b, locks, n, func(count int) {
				if count%1000 == 0 {
					peak = max(peak, liveHeap()-before)
				}
			})
			b.ReportMetric(peak/1e6, "peak-MB")
		})
	}
}

func liveHeap() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}
