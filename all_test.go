package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestAllTakesEveryLockOrNone(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		all := interlock.All(a.Semaphore("c", 1), interlock.All(b.Queue("b"), a.Mutex("a")), a.RWMutex("d").RLocker(), a.Queue("a"))
		lease := w.Lock(all)
		var names []string
		for _, part := range lease.Parts() {
			names = append(names, part.Name())
			w.HeldInRedis(a, part)
		}
		w.Assert(fmt.Sprint(names) == "[a b c d]", "got the parts %v", names)
		w.Assert(lease.Fence() == 0, "got the fence %d", lease.Fence())
		w.Assert(lease.Name() == all.Name(), "got the name %q", lease.Name())
		w.OK(lease.Extend(background, 2*time.Hour))
		w.Assert(time.Until(lease.Deadline()) > 119*time.Minute, "the whole was not extended")
		w.Unlock(lease)
		w.Is(lease.Unlock(background), interlock.ErrNotHeld)
		w.Empty()

		// The caller never received a part that is rolled back, so the minimum hold does not apply.
		blocker := w.Lock(b.Mutex("z"))
		all = interlock.All(a.Mutex("a", interlock.WithMinHold(time.Hour)), a.Mutex("z"))
		w.Taken(all)
		w.Is(errorOf(all.Lock(w.Timeout(time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		w.Unlock(blocker)
		w.Empty()
	})
}

func TestAllRefusesConflicts(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		a := w.Node()
		b := w.Node()
		var many []interlock.Locker
		for i := range 1001 {
			many = append(many, a.Mutex(fmt.Sprint(i)))
		}
		for _, lockers := range [][]interlock.Locker{
			{a.Mutex("job"), b.Mutex("job")}, {a.RWMutex("job"), a.RWMutex("job").RLocker()},
			{a.Mutex("a"), a.Mutex("b", interlock.WithTTL(30))}, many,
		} {
			w.Is(errorOf(interlock.All(lockers...).Lock(background)), interlock.ErrInvalid)
		}
		w.Assert(a.Commands.Load() == 0, "bad input reached Redis")
	})
}

func TestAllInOppositeOrders(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		nodes := []*locktest.Node{w.Node(longTTL), w.Node(longTTL)}
		ctx := w.Timeout(time.Minute)
		w.Together(2, func(i int) (err error) {
			both := []interlock.Locker{nodes[i].Mutex("a"), nodes[i].Queue("b")}
			for range w.Rounds(200) {
				err = errors.Join(err, interlock.All(both[i], both[1-i]).WithLock(ctx, noWork))
			}
			return err
		})
		w.Empty()
	})
}

func TestAllAndALostPart(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		breakA := func() {
			broken, err := b.BreakAll(background, "a")
			w.Assert(broken == 1, "broke %d: %v", broken, err)
		}
		blocker := w.Lock(b.Mutex("b"))
		call := a.Enqueue(interlock.All(a.Mutex("a"), a.Mutex("b")))
		breakA()
		a.Await(interlock.EventQueued, 2)
		w.Unlock(blocker)
		lease := call.Granted()
		w.HeldInRedis(b, lease.Parts()[0])

		breakA()
		w.Lost(lease)
		w.Lost(lease.Parts()[1]) // This keeps it from being renewed forever.
		w.Taken(b.Mutex("b"))    // The work may still be stopping.
		w.Is(lease.Unlock(background), interlock.ErrLeaseLost)
		w.Empty()
	})
}

func TestAllAfterALongWait(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		n := w.Ready()
		for _, opt := range []interlock.Option{interlock.WithRenewal(false), interlock.WithMaxHold(15 * time.Second)} {
			blocker := w.Lock(n.Mutex("b"))
			call := n.Enqueue(interlock.All(n.Mutex("a", opt), n.Mutex("b")))
			time.Sleep(14700 * ms)
			w.Unlock(blocker)
			w.Assert(time.Until(call.Granted().Deadline()) > time.Second, "the lease has no time to work with")
			w.Unlock(call.Lease)
		}

		w.Lock(n.Mutex("b"))
		start := time.Now()
		restarting := interlock.All(n.Mutex("a", interlock.WithMaxHold(time.Second)), n.Mutex("b", interlock.WithMaxWait(2500*ms)))
		w.Is(errorOf(restarting.Lock(w.Timeout(time.Minute))), interlock.ErrLocked, context.DeadlineExceeded)
		w.Took(start, 2500*ms, 2500*ms)
	})
}

func TestCloseDuringAllAppliesNoMinimumHold(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL, interlock.WithMinHold(time.Hour))
		other := w.Ready(longTTL)
		w.Lock(other.Mutex("b"))
		call := n.Enqueue(interlock.All(n.Mutex("a"), n.Mutex("b")))
		w.OK(n.Close())
		w.Is(call.Result(), interlock.ErrClosed)
		w.Free(other.Mutex("a"))
	})
}

func TestLostAllKeepsAHoldThatItShares(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL, interlock.WithReentry(interlock.ReentryShare))
		outer := w.Lock(n.Mutex("a"))
		whole := w.Must(interlock.All(n.Mutex("a"), n.Mutex("b")).Lock(outer.Context()))
		_, err := n.BreakAll(background, "b")
		w.OK(err)
		w.Lost(whole)
		w.Is(whole.Unlock(background), interlock.ErrLeaseLost)
		w.HeldInRedis(n, outer)
		w.Unlock(outer)
		w.Empty()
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
	locktest.RunVirtual(t, func(w *locktest.World) {
		calls := 0
		w.OK(interlock.All(countingLocker{w.Node().Mutex("job"), &calls}).WithLock(background, noWork))
		w.Assert(calls == 1, "the wrapper was called %d times", calls)
	})
}
