package interlock_test

import (
	"context"
	"testing"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestPermitsFitTheCapacity(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		s := w.Node(longTTL).Semaphore("pool", 5)
		three := w.Must(s.Acquire(background, 3))
		w.Is(errorOf(s.TryAcquire(background, 3)), interlock.ErrLocked)
		w.OK(s.WithPermits(background, 2, func(context.Context) error {
			w.Taken(s)
			return nil
		}))
		w.Unlock(three)
		w.Is(three.Unlock(background), interlock.ErrNotHeld)
		all := w.Must(s.TryAcquire(background, 5))
		w.Taken(s)
		w.Unlock(all)
		w.Empty()
	})
}

func TestSmallRequestsDoNotOvertakeALargeOne(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		s := n.Semaphore("pool", 5)
		two := w.Must(s.Acquire(background, 2))
		large := n.EnqueuePermits(s, 4)
		small := n.EnqueuePermits(s, 1)
		other := n.EnqueuePermits(s, 1)
		w.Taken(s)
		w.Unlock(two)
		large.Granted()
		w.Unlock(small.Granted())
		other.Granted()
	})
}

func TestDeadLargeRequestLetsSmallOnesIn(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Node(longTTL)
		b := w.Node(longTTL)
		w.Lock(a.Semaphore("pool", 5))
		b.EnqueuePermits(b.Semaphore("pool", 5), 5)
		small := a.Enqueue(a.Semaphore("pool", 5))
		b.Crash()
		small.Granted()
	})
}

func TestEachRequestBringsItsCapacity(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		old := n.Semaphore("pool", 1)
		grown := n.Semaphore("pool", 1_000_000_000)
		w.Lock(old)
		w.Taken(old)
		w.Must(grown.TryAcquire(background, 999_999_999))
		w.Taken(grown)
		w.Free(n.RWMutex("pool").RLocker()) // Reads use no permits.
	})
}
