package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/interlock/interlock"
)

func TestReentryRules(t *testing.T) {
	const shares, fresh, deadlock = "shares", "is granted", "deadlocks"
	everywhere(t, func(w *world) {
		n := w.ready(never)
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
				outer := w.lock(locker(rule.outer))
				between := w.must(n.Mutex("unrelated").Lock(outer.Context()))
				inner, err := locker(rule.inner, interlock.WithReentry(reentry)).Lock(between.Context())
				got := fmt.Sprint(err)
				if errors.Is(err, interlock.ErrDeadlock) {
					got = deadlock
				} else if err == nil {
					got = map[bool]string{true: shares, false: fresh}[inner.Fence() == outer.Fence()]
					w.unlock(inner)
				}
				w.assert(got == want, "%s inside %s with strategy %d %s, and should be one that %s", rule.inner, rule.outer, reentry, got, want)
				if rule.outer == read && rule.inner == write {
					w.says(err, "Upgrade")
				}
				w.agrees(n, outer)
				w.unlock(between, outer)
			}
		}
		w.empty()
	})
}

func TestSharedHoldGoesWithItsLastLease(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never, interlock.WithReentry(interlock.ReentryShare))
		m := n.Mutex("job")
		outer := w.lock(m)
		sent := n.commands.Load()
		middle := w.must(m.Lock(outer.Context()))
		inner := w.must(m.TryLock(middle.Context()))
		w.unlock(outer, middle)
		w.is(middle.Unlock(background), interlock.ErrNotHeld)
		w.assert(n.commands.Load() == sent, "sharing took a round trip")
		w.ok(inner.Context().Err())
		w.agrees(n, inner)
		w.is(failure(m.TryLock(context.WithoutCancel(outer.Context()))), interlock.ErrLocked)
		w.unlock(inner)
		w.empty()

		outer = w.lock(m)
		inner = w.must(m.Lock(outer.Context()))
		w.is(failure(w.node().Mutex("job").TryLock(outer.Context())), interlock.ErrLocked)
		_, err := n.BreakAll(background, "job")
		w.ok(err)
		w.lost(outer)
		w.lost(inner)
	})
}

func TestReentryExtendRenews(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready()
		outer := w.lock(n.Mutex("job", interlock.WithTTL(time.Minute)))
		w.must(n.Mutex("job", never, interlock.WithReentry(interlock.ReentryExtend)).Lock(outer.Context()))
		w.assert(time.Until(outer.Deadline()) > 50*time.Minute, "the hold was not extended")
		w.agrees(n, outer)
	})
}

func TestReentryWaitQueuesLikeAStranger(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.ready(never, interlock.WithReentry(interlock.ReentryWait))
		outer := w.lock(kind(n, "job"))
		inner := n.queueCall(func(context.Context) (*interlock.Lease, error) {
			return kind(n, "job").Lock(context.WithoutCancel(outer.Context()))
		})
		w.unlock(outer)
		w.assert(inner.granted().Fence() > outer.Fence(), "it shared")
	})
}

func TestNestedRequestsNeverQueue(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		pool, doc := n.Semaphore("pool", 3), n.RWMutex("doc")
		permit, read := w.lock(pool), w.lock(doc.RLocker())
		w.is(failure(pool.Acquire(permit.Context(), 3)), interlock.ErrDeadlock)
		n.queuePermits(pool, 3)
		w.is(failure(pool.Lock(permit.Context())), interlock.ErrDeadlock)
		n.queue(doc)
		w.ok(doc.WithRLock(read.Context(), nothing))

		w.is(interlock.All(n.Mutex("a"), n.Mutex("b")).WithLock(background, func(ctx context.Context) error {
			return n.Mutex("b").WithLock(ctx, nothing)
		}), interlock.ErrDeadlock)
	})
}
