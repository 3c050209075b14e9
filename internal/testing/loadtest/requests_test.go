package loadtest_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestAPairIsTwoRequestsOnAnyLink(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 2 * ms, 20 * ms, 60 * ms, 200 * ms, 400 * ms, 600 * ms} {
		t.Run("miniredis/"+roundTrip.String(), func(t *testing.T) {
			locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
				countPairs(w, kind, roundTrip, 10)
			})
		})
	}
	// On a faster link, a stall of the machine could rightly cause a second attempt.
	t.Run("redis/600ms", func(t *testing.T) {
		locktest.OnlyIfLong(t)
		onRedis(t, func(w *locktest.World) { countPairs(w, locktest.Kinds[0].Make, 600*ms, 1) })
	})
}

// countPairs starts with a client that has no connection, and a server that has no script.
func countPairs(w *locktest.World, kind locktest.Kind, roundTrip time.Duration, pairs int64) {
	var scripts atomic.Int64
	n := w.Node(locktest.LongTTL, interlock.WithGracePeriod(0)) // A new server's grace period has calls of its own.
	n.Redis.AddHook(scriptHook{before: func(redis.Cmder) { scripts.Add(1) }})
	n.Proxy.Delay(roundTrip / 2)
	for done := int64(1); done <= pairs; done++ {
		w.Unlock(w.Lock(kind(n, "job")))
		w.Assert(scripts.Load() == 2*done, "%d script calls by the end of pair %d", scripts.Load(), done)
	}
	w.OK(n.Close())
	w.Assert(scripts.Load() == 2*pairs, "%d more script calls followed", scripts.Load()-2*pairs)
}
