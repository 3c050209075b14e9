package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

// dialects are the go-redis settings that change how it meets a fault.
var dialects = []struct {
	name string
	tune func(*redis.Options)
}{
	{"RESP3", func(*redis.Options) {}},
	{"RESP2", func(o *redis.Options) { o.Protocol = 2 }},
	{"RESP3,ContextTimeout", func(o *redis.Options) { o.ContextTimeoutEnabled = true }},
	{"RESP2,ContextTimeout", func(o *redis.Options) { o.Protocol, o.ContextTimeoutEnabled = 2, true }},
}

// onServers runs a test on real servers, once for each kind, each in another dialect.
func onServers(t *testing.T, test func(*world, kind)) {
	for i, k := range kinds {
		t.Run("redis/"+k.name+"/"+dialects[i].name, func(t *testing.T) {
			t.Parallel()
			w := realWorld(t)
			w.tune = dialects[i].tune
			test(w, k.make)
		})
	}
}

// faulty adds every kind in every dialect, in virtual time.
func faulty(t *testing.T, test func(*world, kind)) {
	t.Parallel()
	onServers(t, test)
	for _, d := range dialects {
		t.Run("miniredis/"+d.name, func(t *testing.T) {
			eachKind(t, virtually, func(w *world, kind kind) {
				w.tune = d.tune
				test(w, kind)
			})
		})
	}
}

func TestFaultCutOffHolderStopsFirst(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		rival := w.ready(never)
		for i, cut := range []func(*node){
			func(*node) {},
			func(n *node) { n.await(interlock.EventExtended, 1) },
			func(n *node) { w.wait(n.proxy.Trap("keep ", redistest.SwallowRequest).Caught, "a renewal") },
			func(n *node) { w.wait(n.proxy.Trap("keep ", redistest.SwallowReply).Answered, "a renewal") },
			func(n *node) {
				// A renewal that is answered late counts from when it was sent.
				reply := n.proxy.Trap("keep ", redistest.StallReply)
				w.wait(reply.Answered, "a renewal")
				n.proxy.Trap("keep ", redistest.SwallowRequest)
				time.Sleep(150 * ms)
				reply.Release()
				time.Sleep(10 * ms)
			},
		} {
			n, name := w.ready(interlock.WithTTL(time.Second)), fmt.Sprint(i)
			work, finish := w.running(kind(n, name))
			cut(n)
			n.proxy.BlackHole(true)
			start := time.Now()
			w.lock(kind(rival, name))
			w.is(context.Cause(work), interlock.ErrLeaseLost)
			w.took(start, 0, 1010*ms)
			w.is(finish(), interlock.ErrLeaseLost)
		}
	})
}

func TestFaultAcquireReplyIsLost(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		n := w.ready(never)
		for _, fault := range []redistest.Fault{redistest.LoseReply, redistest.SwallowReply, redistest.LoseRequest} {
			trap := n.proxy.Trap("acquire ", fault)
			lease := w.must(kind(n, "job").TryLock(background))
			w.wait(trap.Caught, "the fault")
			w.agrees(n, lease)

			n.proxy.Trap("acquire ", fault)
			waiter := n.queue(kind(n, "job"))
			w.assert(len(n.state("job").Waiters) == 1, "the waiter has two places")
			w.unlock(lease)
			w.unlock(waiter.granted())
			w.empty()
		}
	})
}

func TestFaultReleaseReplyIsLost(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.ready(never)
		for _, fault := range []redistest.Fault{redistest.LoseReply, redistest.SwallowReply} {
			lease := w.lock(kind(a, "job"))
			successor := b.queue(kind(b, "job"))
			trap := a.proxy.Trap("release ", fault)
			w.unlock(lease)
			w.wait(trap.Answered, "the fault")
			w.agrees(b, successor.granted())
			w.unlock(successor.lease)
		}
	})
}

func TestFaultCancelWhileTheAcquireTravels(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		n := w.ready(never)
		request := n.proxy.Trap("acquire ", redistest.StallRequest)
		cleanUp := n.proxy.Trap("release ", redistest.StallRequest)
		cleanUp.Release()
		call := w.begin(kind(n, "job").Lock)
		w.wait(request.Caught, "the request")
		start := time.Now()
		call.cancel()
		w.is(call.result(), context.Canceled)
		w.isNot(call.err, interlock.ErrLocked)
		w.took(start, 0, 0)

		w.wait(cleanUp.Answered, "the clean-up to overtake the request")
		request.Release()
		w.wait(request.Answered, "the request to land")
		w.empty()
	})
}

func TestFaultAcquireLandsAfterTheUnlock(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		n := w.ready(never)
		firstCopy := n.proxy.Trap("acquire ", redistest.StallRequest)
		w.unlock(w.lock(kind(n, "job")))
		firstCopy.Release()
		w.wait(firstCopy.Answered, "the first copy to land")
		w.empty()
	})
}

func TestFaultAcquireLandsDuringTheUnlock(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		n := w.ready(never)
		firstCopy := n.proxy.Trap("acquire ", redistest.StallRequest)
		lease := w.lock(kind(n, "job"))
		release := n.proxy.Trap("release ", redistest.StallRequest)
		unlock := w.do(lease.Unlock)
		w.wait(release.Caught, "the release")
		firstCopy.Release()
		w.empty() // The late copy's clean-up has overtaken the release.
		release.Release()
		w.ok(unlock.result())
	})
}

func TestFaultCallsReturnWhenRedisHangs(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		w.tune = chain(w.tune, func(o *redis.Options) { o.ReadTimeout = 30 * time.Second })
		n := w.ready(never)
		lease, other, read := w.lock(kind(n, "job")), w.lock(kind(n, "other")), w.lock(n.RWMutex("doc").RLocker())
		n.proxy.BlackHole(true)
		for name, call := range map[string]func(context.Context) error{
			"Lock":    func(ctx context.Context) error { return failure(kind(n, "free").Lock(ctx)) },
			"TryLock": func(ctx context.Context) error { return failure(kind(n, "job").TryLock(ctx)) },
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
			err := call(w.timeout(200 * ms))
			w.assert(errors.Is(err, context.DeadlineExceeded), "%s gave %v", name, err)
			w.isNot(err, interlock.ErrLocked)
			w.took(start, 200*ms, 220*ms)
		}
		start := time.Now()
		w.says(lease.Unlock(background), "no answer")
		w.took(start, 2*time.Second, 2*time.Second)

		n.proxy.BlackHole(false)
		n.proxy.Cut()
		w.unlock(read)
		w.empty()
	})
}

func chain(first, second func(*redis.Options)) func(*redis.Options) {
	return func(o *redis.Options) {
		first(o)
		second(o)
	}
}

func TestFaultOutage(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.ready(never)
		lease := w.lock(kind(a, "job"))
		waiter := b.queue(kind(b, "job"))
		_, finish := w.running(kind(b, "other"))
		b.proxy.Refuse(true)

		start := time.Now()
		w.isNot(failure(kind(b, "job").Lock(background)), interlock.ErrLocked)
		w.took(start, 0, 2*time.Second)
		w.ok(finish()) // A release that fails is not WithLock's error.

		w.until("the waiter loses its place", func() bool { return len(a.state("job").Waiters) == 0 })
		waiter.stillWaiting()
		b.proxy.Refuse(false)
		b.await(interlock.EventQueued, 2)
		w.unlock(lease)
		w.unlock(waiter.granted())
		w.empty()
	})
}

func TestFaultDeadWaitersCostThreeSecondsInAll(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		n := w.ready(never)
		lease := w.lock(kind(n, "job"))
		doomed := make([]*node, 20)
		for i := range doomed {
			doomed[i] = w.node(never)
			doomed[i].queue(kind(doomed[i], "job"))
			time.Sleep(7 * ms) // Their sessions end one after another.
		}
		survivor := n.queue(kind(n, "job"))
		for _, d := range doomed {
			d.die()
		}
		start := time.Now()
		w.unlock(lease)
		w.unlock(survivor.granted())
		w.took(start, 0, 3010*ms)
		w.empty()
	})
}

func TestFaultGrantMessageIsLate(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.ready(interlock.WithTTL(time.Second))
		lease := w.lock(kind(a, "job"))
		b.proxy.DelayMessages(2 * time.Second)
		waiter := b.queue(kind(b, "job"))
		w.unlock(lease)
		w.agrees(a, waiter.granted())
	})
}

// Here the message is all that the waiter hears, and its grant has expired by then.
func TestFaultExpiredGrantIsNotBelieved(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.ready(interlock.WithTTL(time.Second))
		lease := w.lock(kind(a, "job"))
		b.proxy.DelayMessages(1200 * ms)
		for range 10 {
			b.proxy.Trap("beat ", redistest.SwallowRequest)
		}
		waiter, rival := b.queue(kind(b, "job")), a.queue(kind(a, "job"))
		w.unlock(lease)
		rival.granted()
		b.await(interlock.EventQueued, 2)
		waiter.stillWaiting()
	})
}

func TestFaultMessagesAreLost(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.ready(never)
		b.proxy.LoseMessages(true)
		handOver := func(atMost time.Duration, before func()) {
			lease := w.lock(kind(a, "job"))
			waiter := b.queue(kind(b, "job"))
			before()
			start := time.Now()
			w.unlock(lease)
			w.unlock(waiter.granted())
			w.took(start, 0, atMost)
		}
		handOver(time.Second, func() {})
		handOver(100*ms, func() {
			w.until("the node knows that it is deaf", func() bool { return !interlock.Listening(b.Client) })
			time.Sleep(time.Second)
		})
		b.proxy.LoseMessages(false)
		handOver(0, func() { w.until("the node hears again", func() bool { return interlock.Listening(b.Client) }) })
	})
}

func TestFaultLeaseSurvivesBrokenConnections(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		n := w.ready(interlock.WithTTL(2 * time.Second))
		lease := w.lock(kind(n, "job"))
		waiter := n.queue(kind(n, "job", never))
		for _, fault := range []redistest.Fault{redistest.LoseRequest, redistest.SwallowRequest, redistest.SwallowReply} {
			w.wait(n.proxy.Trap("keep ", fault).Caught, "a renewal")
			renewals, _ := n.seen(interlock.EventExtended)
			n.await(interlock.EventExtended, len(renewals)+1)
			n.proxy.Cut()
		}
		w.agrees(n, lease)
		w.unlock(lease)
		waiter.granted()
		joins, _ := n.seen(interlock.EventQueued)
		w.assert(len(joins) == 1, "the waiter lost its place")
	})
}

func TestFaultStalledConnectionsDelayOnlyTheirOwnCalls(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		n := w.ready(never)
		for i := range 4 {
			trap := n.proxy.Trap(fmt.Sprint("stalled", i), redistest.StallRequest)
			w.begin(kind(n, fmt.Sprint("stalled", i)).Lock)
			w.wait(trap.Caught, "a stall")
		}
		start := time.Now()
		w.free(kind(n, "job"))
		w.took(start, 0, 10*ms)
	})
}

func TestFaultScriptFlush(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		n := w.ready(never)
		flush := func() { w.ok(w.admin.ScriptFlush(background).Err()) }
		lease := w.lock(kind(n, "job"))
		flush()
		waiter := n.queue(kind(n, "job"))
		flush()
		w.ok(lease.Extend(background, time.Hour))
		flush()
		w.together(50, func(i int) error { return kind(n, fmt.Sprint(i)).WithLock(background, nothing) })
		flush()
		w.unlock(lease)
		w.unlock(waiter.granted())
	})
}

func TestFaultRedisForgets(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		losses := []func(){func() { w.ok(w.admin.Del(background, "interlock:job").Err()) }}
		if w.server != nil {
			losses = append(losses, w.server.Restart)
		}
		for _, forget := range losses {
			a, b := w.ready(interlock.WithTTL(3*time.Second)), w.ready(never)
			lease := w.lock(kind(a, "job"))
			waiter := b.queue(kind(b, "job"))
			time.Sleep(ms) // With the key gone, only the clock keeps the fences rising.
			start := time.Now()
			forget()
			w.lost(lease)
			w.says(lease.Err(), "no longer has it")
			w.assert(waiter.granted().Fence() > lease.Fence(), "the fence went back")
			w.took(start, 0, time.Second)
			w.unlock(waiter.lease)
		}
	})
}

func TestFaultTTLShorterThanTheRoundTrip(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		n := w.ready()
		n.proxy.Delay(15 * ms)
		w.says(failure(kind(n, "job", interlock.WithTTL(20*ms)).Lock(background)), "TTL is too short")
	})
}

func TestFaultOutOfMemory(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, kind kind) {
		n := w.ready(never)
		lease := w.lock(kind(n, "job"))
		waiter := n.queue(kind(n, "job"))
		w.server.Do("config", "set", "maxmemory", "1")
		for _, name := range []string{"new", "job"} {
			err := failure(kind(n, name).Lock(background))
			w.assert(redis.IsOOMError(err) || strings.Contains(err.Error(), "OOM command not allowed"), "got %v", err)
		}
		w.ok(lease.Extend(background, 2*time.Hour))
		time.Sleep(1500 * ms) // With the two attempts, the waiter now stands on its heartbeats.
		state := n.state("job")
		w.assert(len(state.Waiters) == 1 && w.admin.DBSize(background).Val() == 1, "got %v", state)
		w.unlock(lease)
		w.unlock(waiter.granted())
		w.empty()
	})
}

func TestFaultDeadHolderAmongManyExpiringKeys(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, kind kind) {
		w.server.Do("eval", "for i = 1, 100000 do redis.call('SET', i, '', 'EX', 3600) end return 1", 0)
		a, b := w.ready(interlock.WithTTL(time.Second)), w.ready(never)
		w.lock(kind(a, "job"))
		waiter := b.queue(kind(b, "job"))
		a.die()
		// Only a script can serve a waiter in its place; had the key expired, it would have rejoined.
		waiter.granted()
		b.await(interlock.EventAcquired, 1)
		joins, _ := b.seen(interlock.EventQueued)
		w.assert(len(joins) == 1, "the waiter had to rejoin")
	})
}
