package interlock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

func TestConsecutiveReadersEnterTogether(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.node(never)
		rw := n.RWMutex("doc")
		first, second := w.must(rw.RLock(background)), w.must(rw.TryRLock(background))
		w.assert(first.Fence() < second.Fence(), "fences %d and %d", first.Fence(), second.Fence())
		writer := n.queue(rw)
		w.taken(rw.RLocker())
		third, fourth, lastWriter, lastReader := n.queue(rw.RLocker()), n.queue(rw.RLocker()), n.queue(rw), n.queue(rw.RLocker())
		w.unlock(first)
		writer.stillWaiting()
		w.unlock(second)
		w.unlock(writer.granted())
		w.unlock(third.granted(), fourth.granted())
		lastReader.stillWaiting()
		w.unlock(lastWriter.granted())
		w.ok(rw.WithRLock(background, nothing))
		w.unlock(lastReader.granted())
		w.empty()
	})
}

func TestMoreReadersThanOneCallAdmits(t *testing.T) {
	busily(t, func(w *world) {
		n := w.ready(never)
		rw := n.RWMutex("doc")
		lease := w.lock(rw)
		readers := make([]*attempt, 200)
		for i := range readers {
			readers[i] = w.begin(rw.RLock)
		}
		n.await(interlock.EventQueued, len(readers))
		w.assert(len(n.state("doc").Waiters) == len(readers), "Inspect missed a page")
		start := time.Now()
		w.unlock(lease)
		for _, reader := range readers {
			reader.granted()
		}
		w.took(start, 0, 0)
		broken, err := n.BreakAll(background, "doc")
		w.assert(broken == len(readers), "broke %d: %v", broken, err)
	})
}

func TestEveryReaderHasItsOwnLease(t *testing.T) {
	everywhere(t, func(w *world) {
		long, short, writer := w.ready(), w.ready(), w.ready()
		start := time.Now()
		w.lock(long.RWMutex("doc", interlock.WithTTL(5*time.Second), interlock.WithRenewal(false)).RLocker())
		w.lock(short.RWMutex("doc", interlock.WithTTL(1500*ms)).RLocker())
		short.await(interlock.EventExtended, 1)
		short.die()
		w.lock(writer.RWMutex("doc"))
		w.took(start, 5*time.Second, 5010*ms)
	})
}

func TestReadersEnterWhenTheWriterAheadGivesUp(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		rw := n.RWMutex("doc")
		w.lock(rw.RLocker())
		writer, first, second := n.queue(rw), n.queue(rw.RLocker()), n.queue(rw.RLocker())
		start := time.Now()
		writer.cancel()
		first.granted()
		second.granted()
		w.took(start, 0, 0)
	})
}

// upgrading returns once Redis has the upgrade, which keeps new readers out.
func (n *node) upgrading(lease *interlock.Lease) *attempt {
	n.w.Helper()
	reply := n.proxy.Trap("keep ", redistest.StallRequest)
	reply.Release()
	a := n.w.do(func(ctx context.Context) error { return n.RWMutex(lease.Name()).Upgrade(ctx, lease) })
	n.w.wait(reply.Answered, "the upgrade to reach Redis")
	return a
}

func (n *node) modeOf(name string) interlock.Mode {
	n.w.Helper()
	return n.state(name).Holders[0].Mode
}

func TestUpgradeGoesAheadOfTheQueue(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.ready(never), w.ready(never)
		mine, other := w.lock(a.RWMutex("doc").RLocker()), w.lock(b.RWMutex("doc").RLocker())
		writer := b.queue(b.RWMutex("doc"))
		upgrade := a.upgrading(mine)
		upgrade.stillWaiting()
		start := time.Now()
		w.unlock(other)
		w.ok(upgrade.result())
		w.took(start, 0, 0)
		w.agrees(b, mine)
		w.assert(b.modeOf("doc") == interlock.ModeExclusive && mine.Fence() > other.Fence(), "got %v", b.state("doc"))
		writer.stillWaiting()
		w.unlock(mine)
		w.assert(writer.granted().Fence() > mine.Fence(), "the next fence is not larger")
	})
}

func TestUpgradeWaitsOutADeadReader(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.ready(never), w.ready(interlock.WithTTL(400*ms), interlock.WithRenewal(false))
		start := time.Now()
		mine := w.lock(a.RWMutex("doc").RLocker())
		w.lock(b.RWMutex("doc").RLocker())
		b.die()
		w.ok(a.RWMutex("doc").Upgrade(background, mine))
		w.took(start, 400*ms, 410*ms)
	})
}

func TestUpgradeThatTimesOutStillReads(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.ready(never), w.ready(never)
		rw := a.RWMutex("doc")
		mine, other := w.lock(rw.RLocker()), w.lock(b.RWMutex("doc").RLocker())
		fence, start := mine.Fence(), time.Now()
		err := rw.Upgrade(w.timeout(100*ms), mine)
		w.is(err, context.DeadlineExceeded)
		w.took(start, 100*ms, 100*ms)
		w.is(a.RWMutex("doc", interlock.WithMaxWait(time.Second)).Upgrade(background, mine), interlock.ErrLocked, context.DeadlineExceeded)
		w.is(a.RWMutex("doc", interlock.WithMaxWait(0)).Upgrade(background, mine), interlock.ErrLocked)
		w.unlock(w.lock(rw.RLocker()), other)
		w.agrees(b, mine)
		w.assert(b.modeOf("doc") == interlock.ModeRead && mine.Fence() == fence, "got %v", b.state("doc"))
	})
}

func TestUpgradeGrantedAsItIsCancelled(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.ready(never, interlock.WithRenewal(false)), w.ready(never)
		mine := w.lock(a.RWMutex("doc").RLocker())
		a.proxy.Delay(100 * ms)
		upgrade := a.upgrading(mine)
		a.proxy.Refuse(true)
		upgrade.cancel()
		w.is(upgrade.result(), context.Canceled)
		reader := b.queue(b.RWMutex("doc").RLocker())
		time.Sleep(2 * time.Second) // Only a renewal is left to tell Redis.
		a.proxy.Refuse(false)
		w.unlock(reader.granted())
		w.agrees(b, mine)
	})
}

func TestSecondUpgraderIsRefused(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.ready(never), w.ready(never)
		first, second := w.lock(a.RWMutex("doc").RLocker()), w.lock(b.RWMutex("doc").RLocker())
		upgrade := a.upgrading(first)
		w.is(a.RWMutex("doc").Upgrade(background, first), interlock.ErrDeadlock)
		w.is(b.RWMutex("doc").Upgrade(background, second), interlock.ErrDeadlock)
		w.taken(b.RWMutex("doc").RLocker())
		w.unlock(second)
		w.ok(upgrade.result())
	})
}

func TestUpgradeEndsWithItsLease(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.ready(never), w.ready(never)
		w.lock(b.RWMutex("doc").RLocker())
		for want, end := range map[error]func(*interlock.Lease){
			interlock.ErrNotHeld: func(l *interlock.Lease) { w.unlock(l) },
			interlock.ErrLeaseLost: func(l *interlock.Lease) {
				_, err := b.Break(background, "doc", l.Fence())
				w.ok(err)
			},
		} {
			mine := w.lock(a.RWMutex("doc").RLocker())
			upgrade := a.upgrading(mine)
			end(mine)
			w.is(upgrade.result(), want)
			w.free(b.RWMutex("doc").RLocker())
		}
		upgrade := a.upgrading(w.lock(a.RWMutex("doc").RLocker()))
		w.do(a.Shutdown)
		w.is(upgrade.result(), interlock.ErrClosed)
	})
}

func TestDowngradeAdmitsTheReadersAtTheHead(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		rw := n.RWMutex("doc")
		lease := w.lock(rw)
		reader, writer, late := n.queue(rw.RLocker()), n.queue(rw), n.queue(rw.RLocker())
		w.ok(rw.Downgrade(background, lease))
		w.unlock(reader.granted())
		w.agrees(n, lease)
		writer.stillWaiting()
		late.stillWaiting()
		w.unlock(lease)
		writer.granted()
	})
}

func TestOtherRequestsDoNotCrowdOutRenewal(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		n := w.ready(interlock.WithTTL(time.Second))
		rw := n.RWMutex("doc")
		lease := w.lock(rw)
		for range 30 {
			time.Sleep(100 * ms)
			w.ok(errors.Join(rw.Downgrade(background, lease), rw.Upgrade(background, lease), lease.Extend(background, 10*ms)))
			w.assert(time.Until(lease.Deadline()) > 500*ms, "the lease is running down")
		}
	})
}

func TestUpgradeAndReentry(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		rw := n.RWMutex("doc")
		permit, mine := w.lock(n.Semaphore("doc", 1)), w.lock(rw.RLocker())
		w.is(rw.Upgrade(permit.Context(), mine), interlock.ErrDeadlock)

		upgrade := n.upgrading(mine)
		w.must(rw.RLock(mine.Context()))
		w.unlock(permit)
		w.is(upgrade.result(), interlock.ErrInvalid)
		w.unlock(w.lock(rw.RLocker()))
	})
}

func TestLateDowngradeChangesNothing(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		rw := n.RWMutex("doc")
		lease := w.lock(rw)
		firstCopy := n.proxy.Trap("keep ", redistest.StallRequest)
		w.ok(rw.Downgrade(background, lease))
		w.ok(rw.Upgrade(background, lease))
		reader := n.queue(rw.RLocker())
		firstCopy.Release()
		w.wait(firstCopy.Answered, "the late copy to land")
		w.agrees(n, lease)
		w.assert(n.modeOf("doc") == interlock.ModeExclusive, "the late copy undid the upgrade")
		reader.stillWaiting()
	})
}

// A failover may go back to before an upgrade, and admit readers beside the writer.
func TestForgottenUpgradeIsALoss(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		lease := w.lock(n.RWMutex("doc").RLocker())
		before := w.admin.ZRangeWithScores(background, "interlock:doc", 0, -1).Val()
		w.ok(n.RWMutex("doc").Upgrade(background, lease))
		w.ok(errors.Join(w.admin.Del(background, "interlock:doc").Err(), w.admin.ZAdd(background, "interlock:doc", before...).Err()))
		w.lock(n.RWMutex("doc").RLocker())
		w.is(lease.Extend(background, time.Minute), interlock.ErrLeaseLost)
	})
}

func TestMisuseLeavesEveryHoldAsItWas(t *testing.T) {
	everywhere(t, func(w *world) {
		a, b := w.ready(never), w.ready(never)
		rw := a.RWMutex("doc")
		read, write, foreign := w.lock(rw.RLocker()), w.lock(a.RWMutex("own")), w.lock(b.RWMutex("doc").RLocker())
		shared := w.lock(a.RWMutex("shared").RLocker())
		nested := w.must(a.RWMutex("shared").RLock(shared.Context()))
		whole := w.lock(interlock.All(a.RWMutex("part").RLocker()))
		detach := func(l *interlock.Lease) error {
			_, err := l.Detach(background)
			return err
		}
		sent := a.commands.Load()
		for name, err := range map[string]error{
			"upgrade another lock's":   a.RWMutex("other").Upgrade(background, read),
			"upgrade another client's": rw.Upgrade(background, foreign),
			"upgrade nil":              rw.Upgrade(background, nil),
			"upgrade a writer":         a.RWMutex("own").Upgrade(background, write),
			"upgrade a shared hold":    a.RWMutex("shared").Upgrade(background, shared),
			"upgrade a whole":          a.RWMutex("part").Upgrade(background, whole),
			"upgrade a part":           a.RWMutex("part").Upgrade(background, whole.Parts()[0]),
			"downgrade a reader":       rw.Downgrade(background, read),
			"downgrade another lock's": rw.Downgrade(background, write),
			"downgrade nil":            rw.Downgrade(background, nil),
			"detach a shared hold":     detach(nested),
			"detach a whole":           detach(whole),
			"detach a part":            detach(whole.Parts()[0]),
			"nil function":             rw.WithLock(background, nil),
			"nil function for All":     interlock.All(rw).WithLock(background, nil),
			"All of nothing":           failure(interlock.All().Lock(background)),
			"All of nil":               failure(interlock.All(rw, nil).TryLock(background)),
			"All of a nil pointer":     failure(interlock.All((*interlock.Mutex)(nil)).Lock(background)),
			"Majority of nothing":      failure(interlock.Majority().Lock(background)),
			"Majority of nil":          failure(interlock.Majority(nil, rw).Lock(background)),
		} {
			w.assert(errors.Is(err, interlock.ErrInvalid), "%s: got %v", name, err)
		}
		w.assert(a.commands.Load() == sent, "misuse reached Redis")
		w.unlock(read, write, foreign, shared, nested, whole)
		w.empty()
	})
}
