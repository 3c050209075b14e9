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

func TestNeverRanWhenTheLockWasNotAcquired(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
		n, closed, cutOff := w.Ready(longTTL), w.Node(), w.Node()
		w.Lock(n.Mutex("taken"))
		w.OK(closed.Close())
		cutOff.Proxy.Refuse(true)
		try := interlock.WithMaxWait(0)
		for what, l := range map[string]interlock.Locker{
			"locked":     kind(n, "taken", try),
			"timed out":  kind(n, "taken", interlock.WithMaxWait(time.Second)),
			"queue full": kind(n, "taken", interlock.WithMaxWaiters(0)),
			"invalid":    kind(n, ""),
			"closed":     kind(closed, "job"),
			"cut off":    kind(cutOff, "job"),
			"All":        interlock.All(kind(n, "job"), kind(n, "taken", try)),
			"Majority":   interlock.Majority(n.Mutex("taken", try)),
		} {
			err := l.WithLock(background, noWork)
			w.Assert(interlock.NeverRan(err), "%s: NeverRan is false for %v", what, err)
			w.Assert(interlock.NeverRan(fmt.Errorf("the job: %w", err)), "%s: NeverRan is false once the caller wraps it", what)
		}
		w.Assert(interlock.NeverRan(n.RWMutex("taken", try).WithRLock(background, noWork)), "NeverRan is false for WithRLock")
		w.Assert(interlock.NeverRan(n.Semaphore("pool", 2).WithPermits(background, 3, noWork)), "NeverRan is false for WithPermits")
		w.Assert(!interlock.NeverRan(nil) && !interlock.NeverRan(interlock.ErrLocked), "NeverRan is true for an error that no call returned")
	})
}

func TestNeverRanIsFalseForWhateverTheWorkReturns(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL, interlock.WithMaxWait(0))
		w.Lock(kind(n, "inner"))
		inner := func(ctx context.Context) error { return kind(n, "inner").WithLock(ctx, noWork) }
		works := map[string]func(context.Context) error{
			"an inner WithLock": inner,
			"an inner TryLock":  func(ctx context.Context) error { return errorOf(kind(n, "inner").TryLock(ctx)) },
			"a wrapped error":   func(ctx context.Context) error { return fmt.Errorf("step 2: %w", inner(ctx)) },
			"a joined error":    func(ctx context.Context) error { return errors.Join(errors.New("step 1"), inner(ctx)) },
			"the same name":     func(context.Context) error { return n.Queue("outer").WithLock(background, noWork) },
		}
		for _, outer := range []func(context.Context, func(context.Context) error) error{
			kind(n, "outer").WithLock,
			n.RWMutex("outer").WithRLock,
			interlock.All(kind(n, "outer"), kind(n, "other")).WithLock,
		} {
			for what, work := range works {
				err := outer(background, work)
				w.Is(err, interlock.ErrLocked)
				w.Assert(!interlock.NeverRan(err), "%s: NeverRan is true for %v", what, err)
			}
		}

		err := kind(n, "outer").WithLock(background, func(ctx context.Context) error {
			w.OK(w.Admin.Del(ctx, "interlock:outer").Err())
			return inner(ctx)
		})
		w.Is(err, interlock.ErrLocked, interlock.ErrLeaseLost)
		w.Assert(!interlock.NeverRan(err), "NeverRan is true for %v", err)
	})
}

func TestNilAndZeroLeasesAreNotHeld(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		rw := w.Node().RWMutex("doc")
		for _, lease := range []*interlock.Lease{nil, {}} {
			w.Assert(lease.Fence() == 0 && lease.Name() == "" && lease.Parts() == nil, "it has a fence, a name or parts")
			w.Assert(!lease.Deadline().After(time.Now()), "it has a deadline ahead")
			w.Wait(lease.Context().Done(), "its context to end")
			w.Is(lease.Err(), interlock.ErrNotHeld)
			w.Is(lease.Unlock(background), interlock.ErrNotHeld)
			w.Is(lease.Extend(background, time.Minute), interlock.ErrNotHeld)
			_, err := lease.Detach(background)
			w.Is(err, interlock.ErrNotHeld)
			w.Assert(rw.Upgrade(background, lease) != nil && rw.Downgrade(background, lease) != nil, "its mode was changed")
		}
	})
}

func TestZeroClientIsInvalid(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		c := new(interlock.Client)
		for _, l := range []interlock.Locker{
			c.Mutex("job"), c.Queue("job"), c.Semaphore("job", 1), c.RWMutex("job"), c.RWMutex("job").RLocker(),
			interlock.All(c.Mutex("job")), interlock.Majority(c.Mutex("job")),
		} {
			w.Is(errorOf(l.Lock(background)), interlock.ErrInvalid)
			w.Is(errorOf(l.TryLock(background)), interlock.ErrInvalid)
			w.Is(l.WithLock(background, noWork), interlock.ErrInvalid)
		}
		_, err := c.Inspect(background, "job")
		w.Is(err, interlock.ErrInvalid)
		_, err = c.Break(background, "job", 1)
		w.Is(err, interlock.ErrInvalid)
		_, err = c.BreakAll(background, "job")
		w.Is(err, interlock.ErrInvalid)
		w.Is(errorOf(c.Resume(background, w.Detach(w.Lock(w.Node().Mutex("job"))))), interlock.ErrInvalid)
		var errs []error
		for _, err := range c.List(background, "*") {
			errs = append(errs, err)
		}
		w.Is(errors.Join(errs...), interlock.ErrInvalid)
		for _, err := range []error{c.Shutdown(background), c.Close()} {
			w.Assert(err == nil || errors.Is(err, interlock.ErrInvalid), "closing gave %v", err)
		}
	})
}
