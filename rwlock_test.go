package interlock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestConsecutiveReadersEnterTogether(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		rw := n.RWMutex("doc")
		first := w.Must(rw.RLock(background))
		second := w.Must(rw.TryRLock(background))
		w.Assert(first.Fence() < second.Fence(), "fences %d and %d", first.Fence(), second.Fence())
		writer := n.Enqueue(rw)
		w.Taken(rw.RLocker())
		third := n.Enqueue(rw.RLocker())
		fourth := n.Enqueue(rw.RLocker())
		lastWriter := n.Enqueue(rw)
		lastReader := n.Enqueue(rw.RLocker())
		w.Unlock(first)
		writer.StillWaiting()
		w.Unlock(second)
		w.Unlock(writer.Granted())
		w.Unlock(third.Granted(), fourth.Granted())
		lastReader.StillWaiting()
		w.Unlock(lastWriter.Granted())
		w.OK(rw.WithRLock(background, noWork))
		w.Unlock(lastReader.Granted())
		w.Empty()
	})
}

func TestMoreReadersThanOneCallAdmits(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		rw := n.RWMutex("doc")
		lease := w.Lock(rw)
		readers := make([]*locktest.Call, 200)
		for i := range readers {
			readers[i] = w.Begin(rw.RLock)
		}
		n.Await(interlock.EventQueued, len(readers))
		w.Assert(len(n.State("doc").Waiters) == len(readers), "Inspect missed a page")
		start := time.Now()
		w.Unlock(lease)
		for _, reader := range readers {
			reader.Granted()
		}
		w.Took(start, 0, 0)
		broken, err := n.BreakAll(background, "doc")
		w.Assert(broken == len(readers), "broke %d: %v", broken, err)
	})
}

func TestEveryReaderHasItsOwnLease(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		long := w.Ready()
		short := w.Ready()
		writer := w.Ready()
		start := time.Now()
		w.Lock(long.RWMutex("doc", interlock.WithTTL(5*time.Second), interlock.WithRenewal(false)).RLocker())
		w.Lock(short.RWMutex("doc", interlock.WithTTL(1500*ms)).RLocker())
		short.Await(interlock.EventExtended, 1)
		short.Crash()
		w.Lock(writer.RWMutex("doc"))
		w.Took(start, 5*time.Second, 5010*ms)
	})
}

func TestReadersEnterWhenTheWriterAheadGivesUp(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		rw := n.RWMutex("doc")
		w.Lock(rw.RLocker())
		writer := n.Enqueue(rw)
		first := n.Enqueue(rw.RLocker())
		second := n.Enqueue(rw.RLocker())
		start := time.Now()
		writer.Cancel()
		first.Granted()
		second.Granted()
		w.Took(start, 0, 0)
	})
}

func TestUpgradeGoesAheadOfTheQueue(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		mine := w.Lock(a.RWMutex("doc").RLocker())
		other := w.Lock(b.RWMutex("doc").RLocker())
		writer := b.Enqueue(b.RWMutex("doc"))
		upgrade := a.Upgrading(mine)
		upgrade.StillWaiting()
		start := time.Now()
		w.Unlock(other)
		w.OK(upgrade.Result())
		w.Took(start, 0, 0)
		w.HeldInRedis(b, mine)
		w.Assert(b.ModeOf("doc") == interlock.ModeExclusive, "got %v", b.State("doc"))
		w.Assert(mine.Fence() > other.Fence(), "the upgrade has no new fence")
		writer.StillWaiting()
		w.Unlock(mine)
		w.Assert(writer.Granted().Fence() > mine.Fence(), "the next fence is not larger")
	})
}

func TestUpgradeWaitsOutADeadReader(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(interlock.WithTTL(400*ms), interlock.WithRenewal(false))
		start := time.Now()
		mine := w.Lock(a.RWMutex("doc").RLocker())
		w.Lock(b.RWMutex("doc").RLocker())
		b.Crash()
		w.OK(a.RWMutex("doc").Upgrade(background, mine))
		w.Took(start, 400*ms, 410*ms)
	})
}

func TestUpgradeThatTimesOutStillReads(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		rw := a.RWMutex("doc")
		mine := w.Lock(rw.RLocker())
		other := w.Lock(b.RWMutex("doc").RLocker())
		fence := mine.Fence()
		start := time.Now()
		err := rw.Upgrade(w.Timeout(100*ms), mine)
		w.Is(err, context.DeadlineExceeded)
		w.Took(start, 100*ms, 100*ms)
		w.Is(a.RWMutex("doc", interlock.WithMaxWait(time.Second)).Upgrade(background, mine), interlock.ErrLocked, context.DeadlineExceeded)
		w.Is(a.RWMutex("doc", interlock.WithMaxWait(0)).Upgrade(background, mine), interlock.ErrLocked)
		w.Unlock(w.Lock(rw.RLocker()), other)
		w.HeldInRedis(b, mine)
		w.Assert(b.ModeOf("doc") == interlock.ModeRead, "got %v", b.State("doc"))
		w.Assert(mine.Fence() == fence, "the fence changed")
	})
}

func TestUpgradeGrantedAsItIsCancelled(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Ready(longTTL, interlock.WithRenewal(false))
		b := w.Ready(longTTL)
		mine := w.Lock(a.RWMutex("doc").RLocker())
		a.Proxy.Delay(100 * ms)
		upgrade := a.Upgrading(mine)
		a.Proxy.Refuse(true)
		upgrade.Cancel()
		w.Is(upgrade.Result(), context.Canceled)
		reader := b.Enqueue(b.RWMutex("doc").RLocker())
		time.Sleep(2 * time.Second) // Only a renewal is left to tell Redis.
		a.Proxy.Refuse(false)
		w.Unlock(reader.Granted())
		w.HeldInRedis(b, mine)
	})
}

func TestSecondUpgraderIsRefused(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		first := w.Lock(a.RWMutex("doc").RLocker())
		second := w.Lock(b.RWMutex("doc").RLocker())
		upgrade := a.Upgrading(first)
		w.Is(a.RWMutex("doc").Upgrade(background, first), interlock.ErrDeadlock)
		w.Is(b.RWMutex("doc").Upgrade(background, second), interlock.ErrDeadlock)
		w.Taken(b.RWMutex("doc").RLocker())
		w.Unlock(second)
		w.OK(upgrade.Result())
	})
}

func TestUpgradeEndsWithItsLease(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		w.Lock(b.RWMutex("doc").RLocker())
		for want, end := range map[error]func(*interlock.Lease){
			interlock.ErrNotHeld: func(l *interlock.Lease) { w.Unlock(l) },
			interlock.ErrLeaseLost: func(l *interlock.Lease) {
				_, err := b.Break(background, "doc", l.Fence())
				w.OK(err)
			},
		} {
			mine := w.Lock(a.RWMutex("doc").RLocker())
			upgrade := a.Upgrading(mine)
			end(mine)
			w.Is(upgrade.Result(), want)
			w.Free(b.RWMutex("doc").RLocker())
		}
		upgrade := a.Upgrading(w.Lock(a.RWMutex("doc").RLocker()))
		w.Do(a.Shutdown)
		w.Is(upgrade.Result(), interlock.ErrClosed)
	})
}

func TestDowngradeAdmitsTheReadersAtTheHead(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		rw := n.RWMutex("doc")
		lease := w.Lock(rw)
		reader := n.Enqueue(rw.RLocker())
		writer := n.Enqueue(rw)
		late := n.Enqueue(rw.RLocker())
		w.OK(rw.Downgrade(background, lease))
		w.Unlock(reader.Granted())
		w.HeldInRedis(n, lease)
		writer.StillWaiting()
		late.StillWaiting()
		w.Unlock(lease)
		writer.Granted()
	})
}

func TestOtherRequestsDoNotCrowdOutRenewal(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		n := w.Ready(interlock.WithTTL(time.Second))
		rw := n.RWMutex("doc")
		lease := w.Lock(rw)
		for range 30 {
			time.Sleep(100 * ms)
			w.OK(errors.Join(rw.Downgrade(background, lease), rw.Upgrade(background, lease), lease.Extend(background, 10*ms)))
			w.Assert(time.Until(lease.Deadline()) > 500*ms, "the lease is running down")
		}
	})
}

func TestUpgradeAndReentry(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		rw := n.RWMutex("doc")
		permit := w.Lock(n.Semaphore("doc", 1))
		mine := w.Lock(rw.RLocker())
		w.Is(rw.Upgrade(permit.Context(), mine), interlock.ErrDeadlock)

		upgrade := n.Upgrading(mine)
		w.Must(rw.RLock(mine.Context()))
		w.Unlock(permit)
		w.Is(upgrade.Result(), interlock.ErrInvalid)
		w.Unlock(w.Lock(rw.RLocker()))
	})
}

func TestLateDowngradeChangesNothing(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		rw := n.RWMutex("doc")
		lease := w.Lock(rw)
		firstAttempt := n.Proxy.Trap(locktest.Renew, redistest.StallRequest)
		w.OK(rw.Downgrade(background, lease))
		w.OK(rw.Upgrade(background, lease))
		reader := n.Enqueue(rw.RLocker())
		firstAttempt.Release()
		w.Wait(firstAttempt.Answered, "the late attempt to reach Redis")
		w.HeldInRedis(n, lease)
		w.Assert(n.ModeOf("doc") == interlock.ModeExclusive, "the late attempt undid the upgrade")
		reader.StillWaiting()
	})
}

// A failover may go back to before an upgrade, and admit readers beside the writer.
func TestForgottenUpgradeIsALoss(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		lease := w.Lock(n.RWMutex("doc").RLocker())
		other := w.Lock(n.RWMutex("doc").RLocker())
		before := w.Admin.ZRangeWithScores(background, "interlock:doc", 0, -1).Val()
		w.Unlock(other)
		w.OK(n.RWMutex("doc").Upgrade(background, lease))
		_, err := w.Admin.TxPipelined(background, func(pipe redis.Pipeliner) error {
			pipe.Del(background, "interlock:doc")
			return pipe.ZAdd(background, "interlock:doc", before...).Err()
		})
		w.OK(err)
		w.Is(lease.Extend(background, time.Minute), interlock.ErrLeaseLost)
	})
}

func TestMisuseLeavesEveryHoldAsItWas(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		rw := a.RWMutex("doc")
		read := w.Lock(rw.RLocker())
		write := w.Lock(a.RWMutex("own"))
		foreign := w.Lock(b.RWMutex("doc").RLocker())
		shared := w.Lock(a.RWMutex("shared").RLocker())
		nested := w.Must(a.RWMutex("shared").RLock(shared.Context()))
		whole := w.Lock(interlock.All(a.RWMutex("part").RLocker()))
		detach := func(l *interlock.Lease) error {
			_, err := l.Detach(background)
			return err
		}
		sent := a.Commands.Load()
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
			"All of nothing":           errorOf(interlock.All().Lock(background)),
			"All of nil":               errorOf(interlock.All(rw, nil).TryLock(background)),
			"All of a nil pointer":     errorOf(interlock.All((*interlock.Mutex)(nil)).Lock(background)),
			"Majority of nothing":      errorOf(interlock.Majority().Lock(background)),
			"Majority of nil":          errorOf(interlock.Majority(nil, rw).Lock(background)),
		} {
			w.Assert(errors.Is(err, interlock.ErrInvalid), "%s: got %v", name, err)
		}
		w.Assert(a.Commands.Load() == sent, "misuse reached Redis")
		w.Unlock(read, write, foreign, shared, nested, whole)
		w.Empty()
	})
}
