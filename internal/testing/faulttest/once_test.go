package faulttest

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

var returning = locktest.Returning

func TestFaultOnceRecordsThroughAnyFault(t *testing.T) {
	locktest.EachFault(t, func(w *locktest.World, fault redistest.Fault) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		runner := w.Runner(a.Once("job", time.Hour))
		local, remote := a.EnqueueOnce(a.Once("job", time.Hour), "local"), b.EnqueueOnce(b.Once("job", time.Hour), "remote")
		record, fetch := a.Proxy.Trap(locktest.Record, fault), b.Proxy.Trap(locktest.Acquire, fault)
		runner.Return("result", nil).Made("result")
		local.Got("result")
		remote.Got("result")
		before := b.State("job")
		w.Assert(len(before.Waiters) == 0, "got %v", before)
		w.ReleaseTrap(record, fault)
		w.ReleaseTrap(fetch, fault)
		after := b.State("job")
		w.Assert(after.Holders[0].Expires.Equal(before.Holders[0].Expires) && len(after.Waiters) == 0, "%+v became %+v", before, after)
	})
}

func TestFaultShortRecordHasGoneWhenItIsRepeated(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		trap := n.Proxy.Trap(locktest.Record, redistest.SwallowReply)
		err := w.Once(n.Once("job", 10*ms), returning("result")).Result()
		w.Is(err, interlock.ErrLeaseLost)
		w.ErrorContains(err, "may or may not have been recorded")
		w.Wait(trap.Answered, "the fault")
		w.Empty()
	})
}

func TestFaultLateAttemptsDoNotUndoAForget(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		acquire, record := a.Proxy.Trap(locktest.Acquire, redistest.StallRequest), a.Proxy.Trap(locktest.Record, redistest.StallRequest)
		w.Once(a.Once("job", time.Hour), returning("old")).Made("old")
		a.Crash()
		once := b.Once("job", time.Hour)
		w.OK(once.Forget(background))
		deliverAcquire(w, acquire)
		runner := w.Runner(once)
		w.ReleaseTrap(record, redistest.StallRequest)
		runner.Return("new", nil).Made("new")
		w.Once(once, returning("again")).Got("new")
	})
}

func TestFaultForgetDropsOneRecordThroughAnyFault(t *testing.T) {
	locktest.EachFault(t, func(w *locktest.World, fault redistest.Fault) {
		n := w.Ready(longTTL)
		once := n.Once("job", time.Hour)
		w.Once(once, returning("old")).Made("old")
		page, drop := n.Proxy.Trap(locktest.Page, fault), n.Proxy.Trap(locktest.Forget, fault)
		w.OK(once.Forget(background))
		w.Once(once, returning("new")).Made("new")
		w.ReleaseTrap(page, fault)
		w.ReleaseTrap(drop, fault)
		w.Once(once, returning("again")).Got("new")
	})
}

func TestFaultDoAfterForgetIsNotGivenAResultInFlight(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		once := n.Once("job", time.Hour)
		w.Once(once, returning("old")).Made("old")
		reply := n.Proxy.Trap(locktest.Acquire, redistest.StallReply)
		w.Once(once, returning("early"))
		w.Wait(reply.Answered, "the old result to leave Redis")
		w.OK(once.Forget(background))
		late := w.Once(once, returning("new"))
		time.Sleep(ms)
		reply.Release()
		late.Made("new")
	})
}

func TestFaultRecordIsRetriedWhileTheLeaseLives(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(), w.Ready()
		cutOff := func(name string) (*locktest.Runner, *locktest.OnceCall) {
			runner := w.Runner(a.Once(name, time.Hour))
			waiter := b.EnqueueOnce(b.Once(name, time.Hour), "waiter")
			a.Proxy.Refuse(true)
			runner.Return("runner", nil)
			time.Sleep(8 * time.Second)
			runner.StillWaiting()
			return runner, waiter
		}
		runner, waiter := cutOff("short outage")
		a.Proxy.Refuse(false)
		runner.Made("runner")
		waiter.Got("runner")

		runner, waiter = cutOff("caller leaves")
		start := time.Now()
		runner.Cancel()
		w.Is(runner.Result(), context.Canceled)
		w.Took(start, 2*time.Second, 2*time.Second)
		a.Proxy.Refuse(false)
		waiter.Got("runner")

		runner, waiter = cutOff("long outage")
		w.Is(runner.Result(), interlock.ErrLeaseLost)
		waiter.Made("waiter")
		a.Proxy.Refuse(false)
		time.Sleep(5 * time.Second)
		w.Once(a.Once("long outage", time.Hour), returning("again")).Got("waiter")
	})
}

// These callers were told to wait by their own client, and have never had a place in Redis.
func TestFaultCallersBehindALocalHolderKeepTryingDuringAnOutage(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(interlock.WithTurn(time.Second))
		lease, runner := w.Lock(n.Mutex("turn")), w.Runner(n.Once("once", time.Hour))
		next, nextHolder := n.Enqueue(n.Mutex("turn")), n.EnqueueOnce(n.Once("once", time.Hour), "heir")
		n.Proxy.Refuse(true)
		w.Lost(lease)
		w.Is(runner.Return("stale", nil).Result(), interlock.ErrLeaseLost)
		time.Sleep(time.Minute)
		n.Proxy.Refuse(false)
		next.Granted()
		nextHolder.Made("heir")
	})
}

func TestFaultRecordMissesItsReplica(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	link := w.Server.Proxy()
	replica := redistest.StartReplica(w, w.Server, link.Port)
	n := w.Ready(longTTL)
	link.Delay(20 * ms) // A call that did not wait would find the replica behind.
	n.Proxy.Trap(locktest.Record, redistest.LoseReply)
	w.Once(n.Once("acknowledged", time.Hour, oneReplica), returning("result")).Made("result")
	w.Assert(replica.ReplyContains("result", "zrange", "interlock:acknowledged", 0, -1), "the replica lacks the record")

	runner := w.Runner(n.Once("job", time.Hour, interlock.WithReplicas(1, time.Second)))
	link.BlackHole(true)
	w.Is(runner.Return("result", nil).Result(), interlock.ErrNotReplicated)
	w.Once(n.Once("job", time.Hour), returning("again")).Got("result")
}

// An attempt that got no reply does not use up the time allowed for the replicas.
func TestFaultLostReplyLeavesReplicasTheirTime(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	link := w.Server.Proxy()
	redistest.StartReplica(w, w.Server, link.Port)
	n := w.Ready(longTTL)
	link.Delay(20 * ms)
	runner := w.Runner(n.Once("job", time.Hour, interlock.WithReplicas(1, time.Second)))
	n.Proxy.Trap(locktest.Record, redistest.SwallowReply)
	runner.Return("result", nil).Made("result")
}

func TestFaultShortRecordEndsWhileItsReplicaIsAwaited(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	link := w.Server.Proxy()
	redistest.StartReplica(w, w.Server, link.Port)
	runner := w.Runner(w.Ready(longTTL).Once("job", 100*ms, interlock.WithReplicas(1, 3*time.Second)))
	link.Stall(true)
	w.Is(runner.Return("result", nil).Result(), interlock.ErrNotReplicated)
}
