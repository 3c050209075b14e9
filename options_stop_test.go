package interlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

const stopTime = 5 * time.Second

var withStopTime = interlock.WithStopTime(stopTime)

func TestRivalWaitsForTheStopTime(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]struct {
		option interlock.Option
		cause  func(w *locktest.World, holder, rival *locktest.Node)
	}{
		"renewals fail": {interlock.WithRenewal(true), func(_ *locktest.World, holder, _ *locktest.Node) { holder.Proxy.BlackHole(true) }},
		"maximum hold":  {interlock.WithMaxHold(7 * time.Second), func(*locktest.World, *locktest.Node, *locktest.Node) {}},
		"renewal off":   {interlock.WithRenewal(false), func(*locktest.World, *locktest.Node, *locktest.Node) {}},
		"break": {interlock.WithRenewal(true), func(w *locktest.World, _, rival *locktest.Node) {
			rival.Proxy.Trap(locktest.Break, redistest.LoseReply) // The repeat is no second break.
			_, err := rival.BreakAll(background, "job")
			w.OK(err)
		}},
	} {
		t.Run(name, func(t *testing.T) {
			locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
				holder := w.Ready()
				rival := w.Ready()
				first := w.Lock(kind(rival, "job"))
				handedOver := holder.Enqueue(kind(holder, "job", interlock.WithTTL(4*time.Second), withStopTime, end.option))
				call := rival.Enqueue(kind(rival, "job"))
				w.Unlock(first)
				lease := handedOver.Granted()
				w.Assert(time.Until(lease.Deadline()) > 3800*ms, "the stop time was taken from the lease")
				w.Assert(time.Until(lease.Deadline()) < 4*time.Second, "the stop time was added to the lease")

				ended := make(chan time.Time, 1)
				context.AfterFunc(lease.Context(), func() { ended <- time.Now() })
				end.cause(w, holder, rival)
				call.Granted()
				w.Took(<-ended, stopTime, stopTime+time.Second)
			})
		})
	}
}

func TestUnlockOrASecondBreakEndsTheStopTime(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		holder := w.Ready(longTTL, interlock.WithStopTime(time.Hour))
		operator := w.Ready(longTTL)
		breakHold := func(lease *interlock.Lease) {
			w.Helper()
			broken, err := holder.Break(background, "job", lease.Fence())
			w.OK(err)
			w.Assert(broken, "the hold was not broken")
		}
		w.Unlock(w.Lock(kind(holder, "job")))

		lease := w.Lock(kind(holder, "job"))
		breakHold(lease)
		w.Lost(lease)
		w.Taken(kind(operator, "job"))
		next := operator.Enqueue(kind(operator, "job"))
		w.Is(lease.Unlock(background), interlock.ErrLeaseLost)
		w.Unlock(next.Granted())

		lease = w.Lock(kind(holder, "job"))
		breakHold(lease)
		breakHold(lease)
		w.Free(kind(operator, "job"))
	})
}

func TestHolderWithoutMessagesLearnsOfABreakEarlyInItsStopTime(t *testing.T) {
	t.Parallel()
	w := locktest.ShardedWorld(t)
	lease := w.Lock(w.Ready().Mutex("job", longTTL, withStopTime))
	operator := w.Ready()
	_, err := operator.BreakAll(background, "job")
	w.OK(err)
	w.Lost(lease)
	w.Taken(operator.Mutex("job"))
}

func TestStopTimeOfOtherKindsOfLease(t *testing.T) {
	t.Parallel()
	for name, hold := range map[string]func(*locktest.World, *locktest.Node) context.Context{
		"Once": func(w *locktest.World, n *locktest.Node) context.Context {
			return w.Runner(n.Once("job", time.Hour)).Work
		},
		"Election": func(w *locktest.World, n *locktest.Node) (work context.Context) {
			leads := make(chan struct{})
			w.Do(func(ctx context.Context) error {
				return n.Election("job").Run(ctx, "", func(inner context.Context) error {
					work = inner
					close(leads)
					<-ctx.Done()
					return nil
				})
			})
			w.Wait(leads, "the term to begin")
			return work
		},
		"All": func(w *locktest.World, n *locktest.Node) context.Context {
			return w.Lock(interlock.All(n.Mutex("job"), n.Queue("other"))).Context()
		},
		"Majority": func(w *locktest.World, n *locktest.Node) context.Context {
			return w.Lock(interlock.Majority(n.Mutex("job"))).Context()
		},
		"turn": func(w *locktest.World, n *locktest.Node) context.Context {
			return w.Lock(n.Mutex("job", interlock.WithTurn(time.Second))).Context()
		},
		"resumed": func(w *locktest.World, n *locktest.Node) context.Context {
			metadata := interlock.WithMetadata(map[string]string{"step": "2"})
			lease := w.Must(n.Resume(background, w.Detach(w.Lock(w.Node().Mutex("job", metadata)))))
			w.Assert(n.State("job").Holders[0].Metadata["step"] == "2", "the metadata was lost")
			return lease.Context()
		},
	} {
		t.Run(name, func(t *testing.T) {
			locktest.RunVirtual(t, func(w *locktest.World) {
				holder := w.Ready(withStopTime, interlock.WithTTL(3*time.Second))
				work := hold(w, holder)
				rival := w.Ready()
				call := rival.Enqueue(rival.Mutex("job"))
				holder.Proxy.BlackHole(true)
				w.Wait(work.Done(), "the lease to end")
				ended := time.Now()
				call.Granted()
				w.Took(ended, stopTime, stopTime+time.Second)
			})
		})
	}
}

func TestCloseLeavesALeaseWithAStopTimeToItsUnlock(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		holder := w.Ready(longTTL, withStopTime)
		rival := w.Ready()
		lease := w.Lock(holder.Mutex("job"))
		w.OK(holder.Close())
		w.Is(context.Cause(lease.Context()), interlock.ErrClosed)
		w.Taken(rival.Mutex("job"))
		w.Unlock(lease)
		w.Free(rival.Mutex("job"))
	})
}

func TestStopTimeOutOfRange(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		for _, d := range []time.Duration{-1, 24*time.Hour + 1} {
			w.Invalid(errorOf(w.Node().Mutex("job", interlock.WithStopTime(d)).Lock(background)), "stop time", "24h")
		}
	})
}
