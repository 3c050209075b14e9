package faulttest

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestHandedOverLeaseHasItsFullTTLWithinTenMilliseconds(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		lease := w.Lock(kind(a, "job"))
		waiter := b.Enqueue(kind(b, "job"))
		w.Unlock(lease)
		next := waiter.Granted()
		time.Sleep(10*ms + time.Microsecond)
		w.Assert(time.Until(next.Deadline()) > 59*time.Minute, "the lease has %v left", time.Until(next.Deadline()))
		w.HeldInRedis(a, next)
	})
}

func TestShortHandedOverHoldCostsOnlyItsRelease(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		lease := w.Lock(kind(a, "job"))
		waiter := b.Enqueue(kind(b, "job"))
		sent := b.Commands.Load()
		w.Unlock(lease)
		next := waiter.Granted()
		time.Sleep(9 * ms)
		w.Unlock(next)
		time.Sleep(100 * ms)
		w.Assert(b.Commands.Load() == sent+1, "the hold cost %d commands", b.Commands.Load()-sent)
	})
}

func TestHandedOverLeaseSurvivesASentinelFailover(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w, s := &locktest.World{T: t}, redistest.StartSentinel(t)
	connect := func() *locktest.Node {
		return w.NodeOn(redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.Name, SentinelAddrs: []string{s.Sentinel.Addr}})).Warm()
	}
	a, b := connect(), connect()
	scenario := newScenario(w, a, b, "")
	time.Sleep(800 * ms) // A grant lasts as long as its waiter's session, which is shortest just before a heartbeat.
	w.Unlock(scenario.leases...)
	for _, waiter := range scenario.waiters {
		waiter.Granted()
	}
	time.Sleep(500 * ms) // The claim is due after 10 ms. The rest is for a busy machine.
	w.Free(a.Mutex("barrier", oneReplica))

	s.Primary.Kill()
	time.Sleep(2 * time.Second)
	w.Until("the replica is promoted", func() bool {
		return s.Sentinel.ReplyContains(s.Replica.Port, "sentinel", "get-master-addr-by-name", s.Name)
	})
	for _, waiter := range scenario.waiters {
		w.Until("the lease can be extended", func() bool {
			w.OK(waiter.Lease.Err())
			return waiter.Lease.Extend(background, time.Hour) == nil
		})
		w.HeldInRedis(b, waiter.Lease)
	}
}
