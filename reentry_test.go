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

func TestReentryRules(t *testing.T) {
	const shares, fresh, deadlock = "shares", "is granted", "deadlocks"
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		locker := func(mode interlock.Mode, opts ...interlock.Option) interlock.Locker {
			return map[interlock.Mode]interlock.Locker{
				interlock.ModeExclusive: n.Queue("job", opts...),
				interlock.ModeRead:      n.RWMutex("job", opts...).RLocker(),
				interlock.ModePermits:   n.Semaphore("job", 2, opts...),
			}[mode]
		}
		const write, read, permit = interlock.ModeExclusive, interlock.ModeRead, interlock.ModePermits
		for _, rule := range []struct {
			outer, inner    interlock.Mode
			onFail, onShare string
		}{
			{write, write, deadlock, shares}, {write, read, deadlock, shares}, {write, permit, deadlock, deadlock},
			{read, write, deadlock, deadlock}, {read, read, shares, shares}, {read, permit, fresh, fresh},
			{permit, write, deadlock, deadlock}, {permit, read, fresh, fresh}, {permit, permit, fresh, fresh},
		} {
			for reentry, want := range map[interlock.Reentry]string{
				interlock.ReentryFail: rule.onFail, interlock.ReentryShare: rule.onShare, interlock.ReentryExtend: rule.onShare,
			} {
				outer := w.Lock(locker(rule.outer))
				between := w.Must(n.Mutex("unrelated").Lock(outer.Context()))
				inner, err := locker(rule.inner, interlock.WithReentry(reentry)).Lock(between.Context())
				got := fmt.Sprint(err)
				if errors.Is(err, interlock.ErrDeadlock) {
					got = deadlock
				} else if err == nil {
					got = map[bool]string{true: shares, false: fresh}[inner.Fence() == outer.Fence()]
					w.Unlock(inner)
				}
				w.Assert(got == want, "%s inside %s with strategy %d %s, and should be one that %s", rule.inner, rule.outer, reentry, got, want)
				if rule.outer == read && rule.inner == write {
					w.ErrorContains(err, "Upgrade")
				}
				w.HeldInRedis(n, outer)
				w.Unlock(between, outer)
			}
		}
		w.Empty()
	})
}

func TestSharedHoldGoesWithItsLastLease(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL, interlock.WithReentry(interlock.ReentryShare))
		m := n.Mutex("job")
		outer := w.Lock(m)
		sent := n.Commands.Load()
		middle := w.Must(m.Lock(outer.Context()))
		inner := w.Must(m.TryLock(middle.Context()))
		w.Unlock(outer, middle)
		w.Is(middle.Unlock(background), interlock.ErrNotHeld)
		w.Assert(n.Commands.Load() == sent, "sharing took a round trip")
		w.OK(inner.Context().Err())
		w.HeldInRedis(n, inner)
		w.Is(errorOf(m.TryLock(context.WithoutCancel(outer.Context()))), interlock.ErrLocked)
		w.Unlock(inner)
		w.Empty()

		outer = w.Lock(m)
		inner = w.Must(m.Lock(outer.Context()))
		w.Is(errorOf(w.Node().Mutex("job").TryLock(outer.Context())), interlock.ErrLocked)
		_, err := n.BreakAll(background, "job")
		w.OK(err)
		w.Lost(outer)
		w.Lost(inner)
	})
}

func TestReentryExtendRenews(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready()
		outer := w.Lock(n.Mutex("job", interlock.WithTTL(time.Minute)))
		w.Must(n.Mutex("job", longTTL, interlock.WithReentry(interlock.ReentryExtend)).Lock(outer.Context()))
		w.Assert(time.Until(outer.Deadline()) > 50*time.Minute, "the hold was not extended")
		w.HeldInRedis(n, outer)
	})
}

func TestReentryWaitQueuesLikeAnyOtherCaller(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL, interlock.WithReentry(interlock.ReentryWait))
		outer := w.Lock(kind(n, "job"))
		inner := n.EnqueueCall(func(context.Context) (*interlock.Lease, error) {
			return kind(n, "job").Lock(context.WithoutCancel(outer.Context()))
		})
		w.Unlock(outer)
		w.Assert(inner.Granted().Fence() > outer.Fence(), "it shared")
	})
}

func TestNestedRequestsNeverQueue(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		pool := n.Semaphore("pool", 3)
		doc := n.RWMutex("doc")
		permit := w.Lock(pool)
		read := w.Lock(doc.RLocker())
		w.Is(errorOf(pool.Acquire(permit.Context(), 3)), interlock.ErrDeadlock)
		n.EnqueuePermits(pool, 3)
		w.Is(errorOf(pool.Lock(permit.Context())), interlock.ErrDeadlock)
		n.Enqueue(doc)
		w.OK(doc.WithRLock(read.Context(), noWork))

		w.Is(interlock.All(n.Mutex("a"), n.Mutex("b")).WithLock(background, func(ctx context.Context) error {
			return n.Mutex("b").WithLock(ctx, noWork)
		}), interlock.ErrDeadlock)
	})
}
