package interlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

var urgent = interlock.WithPriority(time.Hour)

// serveInOrder unlocks a lease, and checks that the waiters follow one by one.
func serveInOrder(w *locktest.World, lease *interlock.Lease, line ...*locktest.Call) {
	w.Helper()
	for _, next := range line {
		next.StillWaiting()
		w.Unlock(lease)
		w.Assert(next.Granted().Fence() > lease.Fence(), "the fence went back")
		lease = next.Lease
	}
	w.Unlock(lease)
}

func TestPriorityOvertakesWaitersButNoHolder(t *testing.T) {
	locktest.DirectContract(t, func(w *locktest.World, kind locktest.Kind) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL, interlock.WithOwner("urgent"))
		lease := w.Lock(kind(a, "job"))
		first := a.Enqueue(kind(a, "job"))
		second := a.Enqueue(kind(a, "job"))
		high := b.Enqueue(kind(b, "job", urgent))
		highest := b.Enqueue(kind(b, "job", interlock.WithPriority(24*time.Hour)))
		w.Assert(b.Await(interlock.EventQueued, 2).Position == 1, "the highest priority is not first")
		w.Assert(a.State("job").Waiters[1].Owner == "urgent", "got %+v", a.State("job"))
		w.Taken(kind(b, "job", urgent))
		w.HeldInRedis(b, lease)
		serveInOrder(w, lease, highest, high, first, second)
		w.Empty()
	})
}

func TestPriorityPassesOnlyThoseWhoWaitedLess(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL, interlock.WithPriority(10*time.Second))
		lease := w.Lock(a.Queue("job"))
		old := a.Enqueue(a.Queue("job"))
		time.Sleep(2 * ms)
		young := a.Enqueue(a.Queue("job"))
		time.Sleep(10*time.Second - ms)
		early := b.Enqueue(b.Queue("job"))
		time.Sleep(2 * ms)
		late := b.Enqueue(b.Queue("job"))
		time.Sleep(10 * time.Second) // Heartbeats keep the order.
		serveInOrder(w, lease, old, early, young, late)
	})
}

func TestPriorityEntersPastABlockedHeadButTryLockDoesNot(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		for _, sharing := range []func(...interlock.Option) interlock.Locker{
			func(o ...interlock.Option) interlock.Locker { return n.RWMutex("job", o...).RLocker() },
			func(o ...interlock.Option) interlock.Locker { return n.Semaphore("job", 2, o...) },
		} {
			lease := w.Lock(sharing())
			writer := n.Enqueue(n.Mutex("job"))
			w.Taken(sharing(urgent))
			w.Unlock(w.Lock(sharing(urgent)))
			serveInOrder(w, lease, writer)
		}
	})
}

// A heartbeat uses the first waiter's ticket to tell who has been served, and a waiter with priority
// lowers that ticket.
func TestPriorityDoesNotHideAGrantWhoseMessageWasLost(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		lease := w.Lock(a.Queue("job"))
		served := b.Enqueue(b.Queue("job"))
		b.Proxy.LoseMessages(true)
		start := time.Now()
		w.Unlock(lease)
		high := b.Enqueue(b.Queue("job", urgent))
		served.Granted()
		w.Took(start, 0, time.Second)
		serveInOrder(w, served.Lease, high)
	})
}

func TestPriorityOvertakesAConstantBacklog(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		batch := w.Ready(longTTL)
		interactive := w.Ready(longTTL, urgent)
		pool := batch.Semaphore("pool", 3)
		running := []*interlock.Lease{w.Lock(pool), w.Lock(pool), w.Lock(pool)}
		var backlog []*locktest.Call
		for range 10 {
			backlog = append(backlog, batch.Enqueue(pool))
		}
		for range 20 {
			call := interactive.Enqueue(interactive.Semaphore("pool", 3))
			backlog = append(backlog, batch.Enqueue(pool))
			w.Unlock(running[0])
			call.Granted()
			backlog[0].StillWaiting()
			w.Unlock(call.Lease)
			running = append(running[1:], backlog[0].Granted())
			backlog = backlog[1:]
		}
		serveInOrder(w, running[0], backlog...)
	})
}

func TestEndlessPriorityCallsStarveNobody(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		batch := w.Ready(longTTL)
		interactive := w.Ready(longTTL, interlock.WithPriority(time.Second))
		lease := w.Lock(interactive.Queue("job"))
		start := time.Now()
		call := w.Do(func(ctx context.Context) error {
			return batch.Queue("job").WithLock(ctx, func(context.Context) error {
				w.Took(start, time.Second, 1200*ms)
				return nil
			})
		})
		for range 20 {
			time.Sleep(100 * ms)
			next := interactive.Enqueue(interactive.Queue("job"))
			w.Unlock(lease)
			lease = next.Granted()
		}
		w.OK(call.Result())
	})
}

func TestPriorityOutOfRangeIsInvalid(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		for _, d := range []time.Duration{-ms, 25 * time.Hour} {
			w.Invalid(errorOf(n.Queue("job", interlock.WithPriority(d)).Lock(background)), d.String(), "0s to 24h")
		}
		w.Assert(n.Commands.Load() == 0, "bad input reached Redis")
	})
}
