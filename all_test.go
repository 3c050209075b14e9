package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/interlock/interlock"
)

func TestAllTakesEveryLockOrNone(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.ready(never), w.ready(never)
		all := interlock.All(a.Semaphore("c", 1), interlock.All(b.Queue("b"), a.Mutex("a")), a.RWMutex("d").RLocker(), a.Queue("a"))
		lease := w.lock(all)
		var names []string
		for _, part := range lease.Parts() {
			names = append(names, part.Name())
			w.agrees(a, part)
		}
		w.assert(fmt.Sprint(names) == "[a b c d]" && lease.Fence() == 0 && lease.Name() == all.Name(), "parts %v, fence %d", names, lease.Fence())
		w.ok(lease.Extend(background, 2*time.Hour))
		w.assert(time.Until(lease.Deadline()) > 119*time.Minute, "the whole was not extended")
		w.unlock(lease)
		w.is(lease.Unlock(background), interlock.ErrNotHeld)
		w.empty()

		// A rollback is no grant that a caller received, so the minimum hold does not apply.
		blocker := w.lock(b.Mutex("z"))
		all = interlock.All(a.Mutex("a", interlock.WithMinHold(time.Hour)), a.Mutex("z"))
		w.taken(all)
		w.is(failure(all.Lock(w.timeout(time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		w.unlock(blocker)
		w.empty()
	})
}

func TestAllRefusesConflicts(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		a, b := w.node(), w.node()
		var many []interlock.Locker
		for i := range 1001 {
			many = append(many, a.Mutex(fmt.Sprint(i)))
		}
		for _, lockers := range [][]interlock.Locker{
			{a.Mutex("job"), b.Mutex("job")}, {a.RWMutex("job"), a.RWMutex("job").RLocker()},
			{a.Mutex("a"), a.Mutex("b", interlock.WithTTL(30))}, many,
		} {
			w.is(failure(interlock.All(lockers...).Lock(background)), interlock.ErrInvalid)
		}
		w.assert(a.commands.Load() == 0, "bad input reached Redis")
	})
}

func TestAllInOppositeOrders(t *testing.T) {
	busily(t, func(w *world) {
		nodes := []*node{w.node(never), w.node(never)}
		ctx := w.timeout(time.Minute)
		w.together(2, func(i int) (err error) {
			both := []interlock.Locker{nodes[i].Mutex("a"), nodes[i].Queue("b")}
			for range w.rounds(200) {
				err = errors.Join(err, interlock.All(both[i], both[1-i]).WithLock(ctx, nothing))
			}
			return err
		})
		w.empty()
	})
}

func TestAllAndALostPart(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.ready(never), w.ready(never)
		breakA := func() {
			broken, err := b.BreakAll(background, "a")
			w.assert(broken == 1, "broke %d: %v", broken, err)
		}
		blocker := w.lock(b.Mutex("b"))
		call := a.queue(interlock.All(a.Mutex("a"), a.Mutex("b")))
		breakA()
		a.await(interlock.EventQueued, 2)
		w.unlock(blocker)
		lease := call.granted()
		w.agrees(b, lease.Parts()[0])

		breakA()
		w.lost(lease)
		w.lost(lease.Parts()[1]) // So it is not renewed for ever.
		w.taken(b.Mutex("b"))    // The work may still be stopping.
		w.is(lease.Unlock(background), interlock.ErrLeaseLost)
		w.empty()
	})
}

func TestAllAfterALongWait(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		n := w.ready()
		for _, opt := range []interlock.Option{interlock.WithRenewal(false), interlock.WithMaxHold(15 * time.Second)} {
			blocker := w.lock(n.Mutex("b"))
			call := n.queue(interlock.All(n.Mutex("a", opt), n.Mutex("b")))
			time.Sleep(14700 * ms)
			w.unlock(blocker)
			w.assert(time.Until(call.granted().Deadline()) > time.Second, "the lease has no time to work with")
			w.unlock(call.lease)
		}

		w.lock(n.Mutex("b"))
		start := time.Now()
		restarting := interlock.All(n.Mutex("a", interlock.WithMaxHold(time.Second)), n.Mutex("b", interlock.WithMaxWait(2500*ms)))
		w.is(failure(restarting.Lock(w.timeout(time.Minute))), interlock.ErrLocked, context.DeadlineExceeded)
		w.took(start, 2500*ms, 2500*ms)
	})
}

func TestCloseDuringAllAppliesNoMinimumHold(t *testing.T) {
	everywhere(t, func(w *world) {
		n, other := w.ready(never, interlock.WithMinHold(time.Hour)), w.ready(never)
		w.lock(other.Mutex("b"))
		call := n.queue(interlock.All(n.Mutex("a"), n.Mutex("b")))
		w.ok(n.Close())
		w.is(call.result(), interlock.ErrClosed)
		w.free(other.Mutex("a"))
	})
}

func TestLostAllSparesAHoldThatItShares(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never, interlock.WithReentry(interlock.ReentryShare))
		outer := w.lock(n.Mutex("a"))
		whole := w.must(interlock.All(n.Mutex("a"), n.Mutex("b")).Lock(outer.Context()))
		_, err := n.BreakAll(background, "b")
		w.ok(err)
		w.lost(whole)
		w.is(whole.Unlock(background), interlock.ErrLeaseLost)
		w.agrees(n, outer)
		w.unlock(outer)
		w.empty()
	})
}

type countingLocker struct {
	interlock.Locker
	calls *int
}

func (c countingLocker) Lock(ctx context.Context) (*interlock.Lease, error) {
	*c.calls++
	return c.Locker.Lock(ctx)
}

func TestAllGoesThroughWrappers(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		calls := 0
		w.ok(interlock.All(countingLocker{w.node().Mutex("job"), &calls}).WithLock(background, nothing))
		w.assert(calls == 1, "the wrapper was called %d times", calls)
	})
}
