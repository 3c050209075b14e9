package faulttest

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// hasCapacity checks the capacity that is set, or with -1 that none is.
func hasCapacity(w *locktest.World, n *locktest.Node, want int64) {
	w.Helper()
	s := n.State("pool")
	w.Assert(s.Capacity == nil && want < 0 || s.Capacity != nil && *s.Capacity == want, "got %v, want the capacity %d", s, want)
}

func TestFaultCapacityIsSetOnceThroughAnyFault(t *testing.T) {
	locktest.EachFault(t, func(w *locktest.World, fault redistest.Fault) {
		n, other := w.Ready(longTTL), w.Ready(longTTL)
		set := n.Proxy.Trap(locktest.Capacity, fault)
		w.OK(n.SetCapacity(background, "pool", 0, time.Hour))
		waiter := other.Enqueue(other.Semaphore("pool", 1))
		reset := n.Proxy.Trap(locktest.Capacity, fault)
		w.OK(n.ResetCapacity(background, "pool"))
		w.Unlock(waiter.Granted())
		n.Crash()

		w.ReleaseTrap(set, fault)
		hasCapacity(w, other, -1)
		w.OK(other.SetCapacity(background, "pool", 7, time.Hour))
		w.ReleaseTrap(reset, fault)
		hasCapacity(w, other, 7)
		w.OK(other.ResetCapacity(background, "pool"))
		w.Empty()
	})
}

func TestFaultAbandonedCapacityDoesNotUndoTheNext(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n, other := w.Ready(), w.Ready()
		for _, abandon := range []func(*locktest.Call){
			func(call *locktest.Call) { call.Cancel() },
			func(call *locktest.Call) {
				// A second attempt is answered, and the call ends while the clean-up of the first
				// attempt is in flight.
				w.Wait(n.Proxy.Trap(locktest.Release, redistest.SwallowRequest).Caught, "the clean-up")
				call.Cancel()
			},
		} {
			late := n.Proxy.Trap(locktest.Capacity, redistest.StallRequest)
			call := w.Do(func(ctx context.Context) error { return n.SetCapacity(ctx, "pool", 0, time.Hour) })
			w.Wait(late.Caught, "the request")
			abandon(call)
			w.Is(call.Result(), context.Canceled)
			w.OK(other.SetCapacity(background, "pool", 7, time.Hour))
			w.ReleaseTrap(late, redistest.StallRequest)
			hasCapacity(w, other, 7)
		}
	})
}

// Redis sees no clean-up here, so only the request's age can stop it.
func TestFaultCapacityArrivesOverTenSecondsLate(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready()
		late := n.Proxy.Trap(locktest.Capacity, redistest.StallRequest)
		w.Do(func(ctx context.Context) error { return n.SetCapacity(ctx, "pool", 0, time.Hour) })
		w.Wait(late.Caught, "the request")
		n.Crash()
		time.Sleep(10*time.Second + 100*ms)
		w.ReleaseTrap(late, redistest.StallRequest)
		w.Assert(w.Admin.DBSize(background).Val() == 0, "the late request left a key")
	})
}

func TestFaultCleanUpOfACapacityEndsWhenNoAttemptCanRun(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready()
		n.Proxy.BlackHole(true)
		w.Is(n.SetCapacity(w.Timeout(100*ms), "pool", 0, time.Hour), context.DeadlineExceeded)
		w.OK(n.Close())
		time.Sleep(time.Minute)
		sent := n.Commands.Load()
		time.Sleep(time.Minute)
		w.Assert(n.Commands.Load() == sent, "a closed client sent %d commands in its second minute", n.Commands.Load()-sent)
	})
}
