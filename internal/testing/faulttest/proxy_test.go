package faulttest

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func throughTwemproxy(t *testing.T, test func(*locktest.World)) {
	t.Parallel()
	test(locktest.ShardedWorld(t))
}

func TestProxyGrantsNoHeldLockAgain(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, throughTwemproxy, func(w *locktest.World, kind locktest.Kind) {
		const names = 32
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		for i := range names {
			w.Lock(kind(a, fmt.Sprint(i)))
		}
		for _, shard := range w.Shards {
			w.Assert(shard.ReplyContains("interlock:", "keys", "interlock:[0-9]*"), "a shard has none of the locks")
		}
		b.Proxy.Delay(ms) // The delay makes calls accumulate into batches.
		var granted atomic.Int32
		w.Together(names, func(i int) error {
			err := errorOf(kind(b, fmt.Sprint(i)).TryLock(background))
			if err == nil {
				granted.Add(1)
			} else if errors.Is(err, interlock.ErrLocked) {
				return nil
			}
			return err
		})
		w.Assert(granted.Load() == 0, "%d of %d held locks were granted again", granted.Load(), names)
	})
}

func TestProxyKeepsContendersApartOnManyNames(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, throughTwemproxy, func(w *locktest.World, kind locktest.Kind) {
		const names, rounds = 16, 3
		nodes := []*locktest.Node{w.Ready(longTTL), w.Ready(longTTL), w.Ready(longTTL)}
		for _, n := range nodes {
			n.Proxy.Delay(ms)
		}
		var inside, fences [names]atomic.Int64
		ctx := w.Timeout(redistest.WaitLimit)
		w.Together(names*len(nodes), func(i int) (err error) {
			n, name := nodes[i/names], i%names
			for range rounds {
				err = errors.Join(err, kind(n, fmt.Sprint(name)).WithLock(ctx, func(ctx context.Context) error {
					defer inside[name].Add(-1)
					if inside[name].Add(1) > 1 {
						return errors.New("two holders")
					}
					lease := interlock.FromContext(ctx)
					if fences[name].Swap(lease.Fence()) >= lease.Fence() {
						return errors.New("the fence went back")
					}
					return lease.Extend(ctx, 2*time.Hour)
				}))
			}
			return err
		})
		w.Empty()
	})
}

func TestProxyCountsReadersAndPermits(t *testing.T) {
	throughTwemproxy(t, func(w *locktest.World) {
		const names = 16
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		for i := range names {
			w.Lock(a.RWMutex(fmt.Sprint("doc", i)).RLocker())
			w.Lock(a.Semaphore(fmt.Sprint("pool", i), 2))
		}
		b.Proxy.Delay(ms)
		w.Together(names, func(i int) error {
			doc, pool := b.RWMutex(fmt.Sprint("doc", i)), b.Semaphore(fmt.Sprint("pool", i), 2)
			for _, err := range []error{errorOf(doc.TryLock(background)), errorOf(pool.TryAcquire(background, 2))} {
				if !errors.Is(err, interlock.ErrLocked) {
					return errors.Join(errors.New("a call that does not fit was not refused"), err)
				}
			}
			return errors.Join(errorOf(doc.TryRLock(background)), errorOf(pool.TryLock(background)))
		})
	})
}

func TestProxyListsEverythingOrFails(t *testing.T) {
	throughTwemproxy(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		listsAllOrFails(w, n.Client, lockMany(w, n))
	})
}

func TestFaultAcquireRunsAndTheProxyReportsAnError(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		trap := n.Proxy.Trap(locktest.Acquire, redistest.ReplaceReply)
		lease, err := kind(n, "job").TryLock(background)
		w.Wait(trap.Answered, "the fault")
		w.Assert(err == nil, "got %v, and Redis has %v", err, n.State("job"))
		w.HeldInRedis(n, lease)
		w.Unlock(lease)

		// If that happens to every attempt, the call fails, and must undo what the attempts did.
		for range 100 {
			n.Proxy.Trap(locktest.Acquire, redistest.ReplaceReply)
		}
		w.IsNot(errorOf(kind(n, "job").TryLock(w.Timeout(300*ms))), interlock.ErrLocked)
		w.Empty()
	})
}

func TestFaultReleaseRunsAndTheProxyReportsAnError(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		lease := w.Lock(kind(a, "job"))
		successor := b.Enqueue(kind(b, "job"))
		trap := a.Proxy.Trap(locktest.Release, redistest.ReplaceReply)
		w.Unlock(lease)
		w.Wait(trap.Answered, "the fault")
		w.HeldInRedis(b, successor.Granted())
	})
}
