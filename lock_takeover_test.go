package interlock_test

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// takenOver returns the leases of a Mutex's holder, which has unlocked, and of the call that has taken the lock over.
func takenOver(w *locktest.World, n *locktest.Node, opts ...interlock.Option) (first, second *interlock.Lease) {
	w.Helper()
	blocker := w.Lock(n.Mutex("job", opts...))
	calls := []*locktest.Call{n.Enqueue(n.Mutex("job", opts...)), n.Enqueue(n.Mutex("job", opts...))}
	w.Unlock(blocker)
	first = calls[0].Granted()
	time.Sleep(100 * time.Microsecond)
	w.Unlock(first)
	second = calls[1].Granted()
	w.Assert(second.Fence() == first.Fence()+1, "the fence %d follows %d, so Redis has granted it", second.Fence(), first.Fence())
	return first, second
}

func TestLeaseThatWasTakenOverIsLikeAnyOther(t *testing.T) {
	t.Parallel()
	for name, use := range map[string]func(w *locktest.World, n *locktest.Node, lease *interlock.Lease){
		"Break": func(w *locktest.World, _ *locktest.Node, lease *interlock.Lease) {
			broken, err := w.Ready().Break(background, "job", lease.Fence())
			w.OK(err)
			w.Assert(broken, "Break does not know the fence")
			w.Lost(lease)
		},
		"Inspect": func(w *locktest.World, n *locktest.Node, lease *interlock.Lease) {
			time.Sleep(20 * ms)
			w.HeldInRedis(n, lease)
			broken, err := n.Break(background, "job", lease.Fence()-1)
			w.OK(err)
			w.Assert(!broken, "the fence of the former holder broke the hold")
		},
		"Do": func(w *locktest.World, _ *locktest.Node, lease *interlock.Lease) {
			w.OK(lease.Do(background, "set", "data", "written").Err())
			hasValue(w, "data", "written")
		},
		"Eval": func(w *locktest.World, _ *locktest.Node, lease *interlock.Lease) {
			w.OK(lease.Eval(background, "return redis.call('SET', KEYS[1], 'written')", []string{"data"}).Err())
			hasValue(w, "data", "written")
		},
		"Extend": func(w *locktest.World, n *locktest.Node, lease *interlock.Lease) {
			w.OK(lease.Extend(background, 2*time.Hour))
			w.HeldInRedis(n, lease)
		},
		"Detach": func(w *locktest.World, _ *locktest.Node, lease *interlock.Lease) {
			resumed := w.Must(w.Ready().Resume(background, w.Detach(lease)))
			w.Assert(resumed.Fence() == lease.Fence(), "the fence has changed")
			w.OK(resumed.Do(background, "set", "data", "written").Err())
		},
		"Unlock": func(w *locktest.World, n *locktest.Node, lease *interlock.Lease) {
			w.Unlock(lease)
			w.Assert(w.Lock(n.Queue("job")).Fence() > lease.Fence(), "the next fence is not higher")
		},
	} {
		t.Run(name, func(t *testing.T) {
			locktest.RunVirtual(t, func(w *locktest.World) {
				n := w.Ready(longTTL)
				_, lease := takenOver(w, n)
				use(w, n, lease)
			})
		})
	}
}

func TestQueueAndSlowHolderAreNotTakenOver(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		other := w.Ready(longTTL)
		for held, l := range map[time.Duration]interlock.Locker{100 * time.Microsecond: n.Queue("job"), 2 * ms: n.Mutex("job")} {
			blocker := w.Lock(l)
			first := n.Enqueue(l)
			rival := other.Enqueue(other.Queue("job"))
			last := n.Enqueue(l)
			w.Unlock(blocker)
			lease := first.Granted()
			time.Sleep(held)
			w.Unlock(lease)
			w.Unlock(rival.Granted())
			w.Unlock(last.Granted())
		}
	})
}

func TestHotMutexExcludesAndItsFencesRise(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	nodes := []*locktest.Node{w.Ready(), w.Ready(), w.Ready()}
	var inside atomic.Bool
	var lastFence atomic.Int64
	w.Together(9, func(i int) error {
		for range 300 {
			err := nodes[i%3].Mutex("job").WithLock(background, func(ctx context.Context) error {
				fence := interlock.FromContext(ctx).Fence()
				if inside.Swap(true) {
					t.Error("there are two holders")
				}
				if last := lastFence.Swap(fence); fence <= last {
					t.Errorf("the fence %d follows %d", fence, last)
				}
				inside.Store(false)
				return nil
			})
			if err != nil {
				return err
			}
		}
		return nil
	})
	w.Empty()
}
