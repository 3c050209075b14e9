package interlock_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestUnlockRacesWithRenewal(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(interlock.WithTTL(1500 * ms))
		renewal := n.Proxy.Trap(locktest.Renew, redistest.StallRequest)
		lease := w.Lock(kind(n, "job"))
		w.Wait(renewal.Caught, "a renewal")
		w.Unlock(lease)
		renewal.Release()
		w.Wait(renewal.Answered, "the renewal to reach Redis")
		w.Assert(len(n.State("job").Holders) == 0, "the renewal revived the hold")

		for range w.Rounds(100) {
			lease := w.Lock(kind(n, "job", longTTL))
			extension := w.Do(func(ctx context.Context) error { return lease.Extend(ctx, time.Hour) })
			w.Unlock(lease)
			if err := extension.Result(); err != nil {
				w.Is(err, interlock.ErrNotHeld)
			}
		}
		w.Empty()
		w.OK(n.Close())
		losses, _ := n.Seen(interlock.EventLost)
		w.Assert(len(losses) == 0, "false reports of loss: %v", losses)
	})
}

func TestUnlockOutlivesItsContext(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Node(longTTL)
		cancelled, cancel := context.WithCancel(background)
		cancel()
		for _, ctx := range []context.Context{cancelled, w.Timeout(-time.Second)} {
			w.OK(w.Lock(kind(n, "job")).Unlock(ctx))
			w.Assert(len(n.State("job").Holders) == 0, "Unlock returned before the release")
		}
	})
}

func TestRenewalAndExtension(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(interlock.WithTTL(1500 * ms))
		lease := w.Lock(kind(n, "job"))
		n.Await(interlock.EventExtended, 4) // That is more than a TTL.
		w.HeldInRedis(n, lease)

		start := time.Now()
		w.OK(lease.Extend(background, time.Hour))
		w.OK(lease.Extend(background, time.Second))
		sent := n.Commands.Load()
		w.Until("two more renewals", func() bool { return n.Commands.Load() >= sent+2 })
		w.Assert(lease.Deadline().Sub(start) >= time.Hour, "the deadline is %v ahead", lease.Deadline().Sub(start))
		w.HeldInRedis(n, lease)
		w.Assert(w.Admin.PTTL(background, "interlock:job").Val() > 59*time.Minute, "the key expires before the lease")
		w.Unlock(lease)
		w.Empty()
	})
}

func TestHandedOverLeaseWithoutRenewalLastsOneTTL(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready()
		lease := w.Lock(kind(n, "job"))
		waiter := n.Enqueue(kind(n, "job", interlock.WithRenewal(false)))
		time.Sleep(20 * time.Second)
		w.Unlock(lease)
		start := time.Now()
		w.Lost(waiter.Granted())
		w.Took(start, 14700*ms, 15*time.Second)
		w.Lock(kind(n, "job"))
		w.Took(start, 15*time.Second, 15010*ms)
	})
}

func TestMaxHold(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		start := time.Now()
		hung := w.Lock(kind(n, "job", interlock.WithTTL(time.Second), interlock.WithMaxHold(1500*ms)))
		err := hung.Extend(background, time.Hour)
		w.Is(err, interlock.ErrInvalid)
		w.ErrorContains(err, "maximum hold of 1.5s")
		w.Lock(kind(n, "job"))
		w.Took(start, 1500*ms, 1510*ms)
		w.Lost(hung)
		w.ErrorContains(hung.Err(), "maximum hold")
	})
}

func TestMinHold(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		a := w.Ready(longTTL, interlock.WithMinHold(500*ms))
		b := w.Ready(longTTL)
		start := time.Now()
		lease := w.Lock(kind(a, "job"))
		waiter := b.Enqueue(kind(b, "job"))
		w.Unlock(lease)
		w.Took(start, 0, 0)
		w.Unlock(waiter.Granted())
		w.Took(start, 500*ms, 510*ms)

		w.Lock(kind(a, "job", interlock.WithMinHold(time.Hour), interlock.WithTTL(time.Minute)))
		w.OK(a.Close())
		w.Assert(time.Until(b.State("job").Holders[0].Expires) > 59*time.Minute, "Close ignored the minimum hold")
	})
}

func TestOneRunPerTick(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
		replicas := []*locktest.Node{w.Ready(), w.Ready(), w.Ready()}
		var runs [5]atomic.Int32
		start := time.Now()
		w.Together(3, func(i int) error {
			for tick := range runs {
				time.Sleep(time.Until(start.Add(time.Duration(tick)*time.Second + time.Duration(i)*80*ms)))
				lease, err := kind(replicas[i], "cron", interlock.WithMinHold(500*ms)).TryLock(background)
				if err == nil {
					runs[tick].Add(1)
					time.Sleep(20 * ms)
					err = lease.Unlock(background)
				}
				if err != nil && !errors.Is(err, interlock.ErrLocked) {
					return err
				}
			}
			return nil
		})
		for tick := range runs {
			w.Assert(runs[tick].Load() == 1, "tick %d ran %d times", tick, runs[tick].Load())
		}
	})
}
