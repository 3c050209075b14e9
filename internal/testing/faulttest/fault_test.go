package faulttest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestFaultCutOffHolderStopsFirst(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		rival := w.Ready(longTTL)
		for i, cut := range []func(*locktest.Node){
			func(*locktest.Node) {},
			func(n *locktest.Node) { n.Await(interlock.EventExtended, 1) },
			func(n *locktest.Node) {
				w.Wait(n.Proxy.Trap(locktest.Renew, redistest.SwallowRequest).Caught, "a renewal")
			},
			func(n *locktest.Node) {
				w.Wait(n.Proxy.Trap(locktest.Renew, redistest.SwallowReply).Answered, "a renewal")
			},
			func(n *locktest.Node) {
				// A renewal that is answered late counts from when it was sent.
				reply := n.Proxy.Trap(locktest.Renew, redistest.StallReply)
				w.Wait(reply.Answered, "a renewal")
				n.Proxy.Trap(locktest.Renew, redistest.SwallowRequest)
				time.Sleep(150 * ms)
				reply.Release()
				time.Sleep(10 * ms)
			},
		} {
			n, name := w.Ready(interlock.WithTTL(time.Second)), fmt.Sprint(i)
			work, finish := w.Running(kind(n, name))
			cut(n)
			n.Proxy.BlackHole(true)
			start := time.Now()
			w.Lock(kind(rival, name))
			w.Is(context.Cause(work), interlock.ErrLeaseLost)
			w.Took(start, 0, 1010*ms)
			w.Is(finish(), interlock.ErrLeaseLost)
		}
	})
}

func TestFaultAcquireReplyIsLost(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		for _, fault := range []redistest.Fault{redistest.LoseReply, redistest.SwallowReply, redistest.LoseRequest} {
			trap := n.Proxy.Trap(locktest.Acquire, fault)
			lease := w.Must(kind(n, "job").TryLock(background))
			w.Wait(trap.Caught, "the fault")
			w.HeldInRedis(n, lease)

			n.Proxy.Trap(locktest.Acquire, fault)
			waiter := n.Enqueue(kind(n, "job"))
			w.Assert(len(n.State("job").Waiters) == 1, "the waiter has two places")
			w.Unlock(lease)
			w.Unlock(waiter.Granted())
			w.Empty()
		}
	})
}

func TestFaultReleaseReplyIsLost(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		for _, fault := range []redistest.Fault{redistest.LoseReply, redistest.SwallowReply} {
			lease := w.Lock(kind(a, "job"))
			successor := b.Enqueue(kind(b, "job"))
			trap := a.Proxy.Trap(locktest.Release, fault)
			w.Unlock(lease)
			w.Wait(trap.Answered, "the fault")
			w.HeldInRedis(b, successor.Granted())
			w.Unlock(successor.Lease)
		}
	})
}

func TestFaultCancelWhileTheAcquireIsInFlight(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		request := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		cleanUp := n.Proxy.Trap(locktest.Release, redistest.StallRequest)
		cleanUp.Release()
		call := w.Begin(kind(n, "job").Lock)
		w.Wait(request.Caught, "the request")
		start := time.Now()
		call.Cancel()
		w.Is(call.Result(), context.Canceled)
		w.IsNot(call.Err, interlock.ErrLocked)
		w.Took(start, 0, 0)

		w.Wait(cleanUp.Answered, "the clean-up to overtake the request")
		request.Release()
		w.Wait(request.Answered, "the request to reach Redis")
		w.Empty()
	})
}

func TestFaultAcquireArrivesAfterTheUnlock(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		firstAttempt := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		w.Unlock(w.Lock(kind(n, "job")))
		firstAttempt.Release()
		w.Wait(firstAttempt.Answered, "the first attempt to reach Redis")
		w.Empty()
	})
}

func TestFaultAcquireArrivesDuringTheUnlock(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		firstAttempt := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		lease := w.Lock(kind(n, "job"))
		release := n.Proxy.Trap(locktest.Release, redistest.StallRequest)
		unlock := w.Do(lease.Unlock)
		w.Wait(release.Caught, "the release")
		firstAttempt.Release()
		w.Empty() // The clean-up of the late attempt has overtaken the release.
		release.Release()
		w.OK(unlock.Result())
	})
}

func TestFaultCallsReturnWhenRedisHangs(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		w.Tune = chain(w.Tune, func(o *redis.Options) { o.ReadTimeout = 30 * time.Second })
		n := w.Ready(longTTL)
		lease, other, read := w.Lock(kind(n, "job")), w.Lock(kind(n, "other")), w.Lock(n.RWMutex("doc").RLocker())
		n.Proxy.BlackHole(true)
		for name, call := range map[string]func(context.Context) error{
			"Lock":    func(ctx context.Context) error { return errorOf(kind(n, "free").Lock(ctx)) },
			"TryLock": func(ctx context.Context) error { return errorOf(kind(n, "job").TryLock(ctx)) },
			"Extend":  func(ctx context.Context) error { return lease.Extend(ctx, time.Hour) },
			"Upgrade": func(ctx context.Context) error { return n.RWMutex("doc").Upgrade(ctx, read) },
			"Unlock":  other.Unlock,
			"Inspect": func(ctx context.Context) error { _, err := n.Inspect(ctx, "job"); return err },
			"List": func(ctx context.Context) error {
				for _, err := range n.List(ctx, "*") {
					return err
				}
				return nil
			},
		} {
			start := time.Now()
			err := call(w.Timeout(200 * ms))
			w.Assert(errors.Is(err, context.DeadlineExceeded), "%s gave %v", name, err)
			w.IsNot(err, interlock.ErrLocked)
			w.Took(start, 200*ms, 220*ms)
		}
		start := time.Now()
		w.ErrorContains(lease.Unlock(background), "no answer")
		w.Took(start, 2*time.Second, 2*time.Second)

		n.Proxy.BlackHole(false)
		n.Proxy.Cut()
		w.Unlock(read)
		w.Empty()
	})
}

func chain(first, second func(*redis.Options)) func(*redis.Options) {
	return func(o *redis.Options) {
		first(o)
		second(o)
	}
}

func TestFaultOutage(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		lease := w.Lock(kind(a, "job"))
		waiter := b.Enqueue(kind(b, "job"))
		_, finish := w.Running(kind(b, "other"))
		b.Proxy.Refuse(true)

		start := time.Now()
		w.IsNot(errorOf(kind(b, "job").Lock(background)), interlock.ErrLocked)
		w.Took(start, 0, 2*time.Second)
		w.OK(finish()) // A release that fails is not WithLock's error.

		w.Until("the waiter loses its place", func() bool { return len(a.State("job").Waiters) == 0 })
		waiter.StillWaiting()
		b.Proxy.Refuse(false)
		w.Until("the waiter has its place again", func() bool { return len(a.State("job").Waiters) == 1 })
		w.Unlock(lease)
		w.Unlock(waiter.Granted())
		w.Empty()
	})
}

func TestFaultDeadWaitersCostThreeSecondsInAll(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		lease := w.Lock(kind(n, "job"))
		crashing := make([]*locktest.Node, 20)
		for i := range crashing {
			crashing[i] = w.Node(longTTL)
			crashing[i].Enqueue(kind(crashing[i], "job"))
			time.Sleep(7 * ms) // Their sessions end one after another.
		}
		survivor := n.Enqueue(kind(n, "job"))
		for _, d := range crashing {
			d.Crash()
		}
		start := time.Now()
		w.Unlock(lease)
		w.Unlock(survivor.Granted())
		w.Took(start, 0, 3010*ms)
		w.Empty()
	})
}

func TestFaultGrantMessageIsLate(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(interlock.WithTTL(time.Second))
		lease := w.Lock(kind(a, "job"))
		b.Proxy.DelayMessages(2 * time.Second)
		waiter := b.Enqueue(kind(b, "job"))
		w.Unlock(lease)
		w.HeldInRedis(a, waiter.Granted())
	})
}

// Here the waiter receives only the message, and its grant has expired by then.
func TestFaultExpiredGrantIsNotUsed(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(interlock.WithTTL(time.Second))
		lease := w.Lock(kind(a, "job"))
		b.Proxy.DelayMessages(1200 * ms)
		for range 10 {
			b.Proxy.Trap(locktest.Heartbeat, redistest.SwallowRequest)
		}
		waiter, rival := b.Enqueue(kind(b, "job")), a.Enqueue(kind(a, "job"))
		w.Unlock(lease)
		rival.Granted()
		b.Await(interlock.EventQueued, 2)
		waiter.StillWaiting()
	})
}

func TestFaultMessagesAreLost(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		b.Proxy.LoseMessages(true)
		handOver := func(atMost time.Duration, before func()) {
			lease := w.Lock(kind(a, "job"))
			waiter := b.Enqueue(kind(b, "job"))
			before()
			start := time.Now()
			w.Unlock(lease)
			w.Unlock(waiter.Granted())
			w.Took(start, 0, atMost)
		}
		handOver(time.Second, func() {})
		handOver(100*ms, func() {
			w.Until("the node knows that it gets no messages", func() bool { return !b.Gauges().Listening })
			time.Sleep(time.Second)
		})
		b.Proxy.LoseMessages(false)
		handOver(0, func() { w.Until("the node receives messages again", func() bool { return b.Gauges().Listening }) })
	})
}

func TestFaultLeaseSurvivesBrokenConnections(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(interlock.WithTTL(2 * time.Second))
		lease := w.Lock(kind(n, "job"))
		waiter := n.Enqueue(kind(n, "job", longTTL))
		for _, fault := range []redistest.Fault{redistest.LoseRequest, redistest.SwallowRequest, redistest.SwallowReply} {
			w.Wait(n.Proxy.Trap(locktest.Renew, fault).Caught, "a renewal")
			renewals, _ := n.Seen(interlock.EventExtended)
			n.Await(interlock.EventExtended, len(renewals)+1)
			n.Proxy.Cut()
		}
		w.HeldInRedis(n, lease)
		w.Unlock(lease)
		waiter.Granted()
		joins, _ := n.Seen(interlock.EventQueued)
		w.Assert(len(joins) == 1, "the waiter lost its place")
	})
}

func TestFaultStalledConnectionsDelayOnlyTheirOwnCalls(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		for i := range 4 {
			trap := n.Proxy.Trap(fmt.Sprint("stalled", i), redistest.StallRequest)
			w.Begin(kind(n, fmt.Sprint("stalled", i)).Lock)
			w.Wait(trap.Caught, "a stall")
		}
		start := time.Now()
		w.Free(kind(n, "job"))
		w.Took(start, 0, 10*ms)
	})
}

func TestFaultScriptFlush(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		flush := func() { w.OK(w.Admin.ScriptFlush(background).Err()) }
		lease := w.Lock(kind(n, "job"))
		flush()
		waiter := n.Enqueue(kind(n, "job"))
		flush()
		w.OK(lease.Extend(background, time.Hour))
		flush()
		w.Together(50, func(i int) error { return kind(n, fmt.Sprint(i)).WithLock(background, noWork) })
		flush()
		w.Unlock(lease)
		w.Unlock(waiter.Granted())
	})
}

func TestFaultRedisLosesItsData(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		type loss struct {
			forget func()
			grace  interlock.ClientOption
		}
		// DEL counts as a break. A restart is a loss only without a grace period.
		losses := []loss{{forget: func() { w.OK(w.Admin.Del(background, "interlock:job").Err()) }, grace: interlock.WithGracePeriod(100 * ms)}}
		if w.Server != nil {
			losses = append(losses, loss{forget: w.Server.Restart, grace: interlock.WithGracePeriod(0)})
		}
		for _, loss := range losses {
			a := w.Ready(interlock.WithTTL(3*time.Second), loss.grace)
			b := w.Ready(longTTL, loss.grace)
			lease := w.Lock(kind(a, "job"))
			waiter := b.Enqueue(kind(b, "job"))
			time.Sleep(ms) // With the key gone, only the clock keeps the fences rising.
			start := time.Now()
			loss.forget()
			w.Lost(lease)
			w.ErrorContains(lease.Err(), "no longer has it")
			w.Assert(waiter.Granted().Fence() > lease.Fence(), "the fence went back")
			w.Took(start, 0, time.Second)
			w.Unlock(waiter.Lease)
		}
	})
}

func TestFaultTTLShorterThanTheRoundTrip(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready()
		n.Proxy.Delay(15 * ms)
		w.ErrorContains(errorOf(kind(n, "job", interlock.WithTTL(20*ms)).Lock(background)), "TTL is too short")
	})
}

func TestFaultOutOfMemory(t *testing.T) {
	t.Parallel()
	locktest.OnRealServers(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		lease := w.Lock(kind(n, "job"))
		waiter := n.Enqueue(kind(n, "job"))
		w.Server.Do("config", "set", "maxmemory", "1")
		for _, name := range []string{"new", "job"} {
			err := errorOf(kind(n, name).Lock(background))
			w.Assert(redis.IsOOMError(err) || strings.Contains(err.Error(), "OOM command not allowed"), "got %v", err)
		}
		w.OK(lease.Extend(background, 2*time.Hour))
		time.Sleep(1500 * ms) // After this and the two calls above, only its heartbeats keep the waiter in the queue.
		state := n.State("job")
		w.Assert(len(state.Waiters) == 1 && w.Admin.DBSize(background).Val() == 1, "got %v", state)
		w.Unlock(lease)
		w.Unlock(waiter.Granted())
		w.Empty()
	})
}

func TestFaultDeadHolderAmongManyExpiringKeys(t *testing.T) {
	t.Parallel()
	locktest.OnRealServers(t, func(w *locktest.World, kind locktest.Kind) {
		for first := 0; first < 100_000; first += 2000 { // On a busy machine, one long script would make Redis answer BUSY.
			w.Server.Do("eval", "for i = ARGV[1], ARGV[1] + 1999 do redis.call('SET', i, '', 'EX', 3600) end return 1", 0, first)
		}
		a, b := w.Ready(interlock.WithTTL(time.Second)), w.Ready(longTTL)
		w.Lock(kind(a, "job"))
		waiter := b.Enqueue(kind(b, "job"))
		a.Crash()
		// Only a script can serve a waiter in its place; had the key expired, it would have rejoined.
		waiter.Granted()
		b.Await(interlock.EventAcquired, 1)
		joins, _ := b.Seen(interlock.EventQueued)
		w.Assert(len(joins) == 1, "the waiter had to rejoin")
	})
}
