package interlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// withSteppingClock runs a test on both servers, with a function that steps the server's clock back.
func withSteppingClock(t *testing.T, test func(w *locktest.World, stepBack func(time.Duration))) {
	t.Parallel()
	t.Run("miniredis", func(t *testing.T) {
		locktest.RunVirtual(t, func(w *locktest.World) {
			test(w, func(d time.Duration) {
				w.Mem.SetTime(time.Now().Add(-d))
				w.Mem.SetTime(time.Now().Add(-d))
				w.Do(func(ctx context.Context) error { // SetTime stops the clock.
					for ; ctx.Err() == nil; time.Sleep(ms) {
						w.Mem.SetTime(time.Now().Add(-d))
					}
					return nil
				})
			})
		})
	})
	t.Run("redis", func(t *testing.T) {
		server, stepBack := redistest.StartWithClock(t)
		test(locktest.WorldOn(t, server), stepBack)
	})
}

func TestObserverSeesTheLeaderAfterTheClockStepsBack(t *testing.T) {
	withSteppingClock(t, func(w *locktest.World, stepBack func(time.Duration)) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		observer := w.Observe(b.Election("boss"))
		observer.AllowLowerTerms()
		first := w.RunForElection(a.Election("boss"), "first")
		term := first.Elected().Fence()
		observer.Sees(term)
		w.OK(first.Resign(nil))
		observer.Sees(0)
		w.Until("the key has expired, and the last stamp with it", func() bool { return w.Admin.DBSize(background).Val() == 0 })
		stepBack(time.Hour)
		next := w.RunForElection(a.Election("boss"), "second").Elected().Fence()
		w.Assert(next < term, "the term %d came after %d", next, term)
		w.Assert(observer.Sees(next).Value == "second", "the observer saw %+v", observer.Shown())
	})
}

func TestTimesCountFromTheClockWhenStampsAreAheadOfIt(t *testing.T) {
	withSteppingClock(t, func(w *locktest.World, stepBack func(time.Duration)) {
		n := w.Ready(longTTL)
		lease := w.Lock(n.Semaphore("job", 10)) // It keeps the key, and so the last stamp.
		stepBack(time.Minute)
		for _, opt := range []interlock.Option{interlock.WithTTL(5 * time.Second), interlock.WithMaxHold(5 * time.Second), interlock.WithMinHold(5 * time.Second)} {
			next := w.Lock(n.Semaphore("job", 10, interlock.WithTTL(2*time.Second), opt))
			w.Assert(next.Fence() > lease.Fence(), "the fence went back")
			w.Assert(time.Until(next.Deadline()) <= 5*time.Second, "the lease lasts %v", time.Until(next.Deadline()))
			w.OK(next.Extend(background, 10*ms))
			w.Assert(time.Until(next.Deadline()) <= 5*time.Second, "after a renewal, the lease lasts %v", time.Until(next.Deadline()))
			w.Unlock(next)
		}
		limited := w.Lock(n.Semaphore("job", 10, interlock.WithMaxHold(5*time.Second)))
		w.Invalid(limited.Extend(background, 30*time.Second), "maximum hold")
		for _, holder := range n.State("job").Holders[1:] {
			w.Assert(time.Until(holder.Expires) <= 5*time.Second-time.Minute, "Redis has %+v", holder)
		}

		// A leader that is handed the lock under such a stamp is shown too.
		blocker := w.Lock(n.Mutex("boss"))
		candidate := n.EnqueueCandidate(n.Election("boss", interlock.WithTTL(5*time.Second)), "a")
		stepBack(2 * time.Minute)
		w.Unlock(blocker)
		w.Observe(n.Election("boss")).Sees(candidate.Elected().Fence())
	})
}
