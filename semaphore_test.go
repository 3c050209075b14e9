package interlock_test

import (
	"context"
	"testing"

	"github.com/interlock/interlock"
)

func (n *node) queuePermits(s *interlock.Semaphore, permits int64) *attempt {
	n.w.Helper()
	return n.queueCall(func(ctx context.Context) (*interlock.Lease, error) { return s.Acquire(ctx, permits) })
}

func TestPermitsFitTheCapacity(t *testing.T) {
	everywhere(t, func(w *world) {
		s := w.node(never).Semaphore("pool", 5)
		three := w.must(s.Acquire(background, 3))
		w.is(failure(s.TryAcquire(background, 3)), interlock.ErrLocked)
		w.ok(s.WithPermits(background, 2, func(context.Context) error {
			w.taken(s)
			return nil
		}))
		w.unlock(three)
		w.is(three.Unlock(background), interlock.ErrNotHeld)
		all := w.must(s.TryAcquire(background, 5))
		w.taken(s)
		w.unlock(all)
		w.empty()
	})
}

func TestSmallRequestsDoNotOvertakeALargeOne(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.node(never)
		s := n.Semaphore("pool", 5)
		two := w.must(s.Acquire(background, 2))
		large, small, other := n.queuePermits(s, 4), n.queuePermits(s, 1), n.queuePermits(s, 1)
		w.taken(s)
		w.unlock(two)
		large.granted()
		w.unlock(small.granted())
		other.granted()
	})
}

func TestDeadLargeRequestLetsSmallOnesIn(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.node(never), w.node(never)
		w.lock(a.Semaphore("pool", 5))
		b.queuePermits(b.Semaphore("pool", 5), 5)
		small := a.queue(a.Semaphore("pool", 5))
		b.die()
		small.granted()
	})
}

func TestEachRequestBringsItsCapacity(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.node(never)
		old, grown := n.Semaphore("pool", 1), n.Semaphore("pool", 1_000_000_000)
		w.lock(old)
		w.taken(old)
		w.must(grown.TryAcquire(background, 999_999_999))
		w.taken(grown)
		w.free(n.RWMutex("pool").RLocker()) // Reads use no permits.
	})
}
