package interlock_test

import (
	"context"
	"testing"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestLateWriteNeverFollowsALaterOneOfItsHold(t *testing.T) {
	locktest.DirectContract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL, interlock.WithReentry(interlock.ReentryShare))
		outer := w.Lock(kind(n, "job"))
		// Permits are never shared, so there both writes are made under the one lease.
		nest := func() (*interlock.Lease, func()) {
			if n.ModeOf("job") == interlock.ModePermits {
				return outer, func() {}
			}
			nested := w.Must(kind(n, "job").Lock(outer.Context()))
			return nested, func() { w.Unlock(nested) }
		}

		first, unlock := nest()
		late := n.Proxy.Trap("first value", redistest.StallRequest)
		write := w.Do(func(ctx context.Context) error { return first.Do(ctx, "SET", "data", "first value").Err() })
		w.Wait(late.Caught, "the first write to be on its way")
		write.Cancel()
		w.Is(write.Result(), context.Canceled)
		unlock()

		second, _ := nest()
		w.OK(second.Do(background, "SET", "data", "second value").Err())
		w.ReleaseTrap(late, redistest.StallRequest)
		value := w.Admin.Get(background, "data").Val()
		w.Assert(value == "second value", "the key has the %s", value)
		w.OK(outer.Err())
	})
}

func TestWriteThatIsRefusedWithALateOneIsSentAgain(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		lease := w.Lock(n.Mutex("job"))
		stalled := func(key string) (*locktest.Call, *redistest.Trap) {
			trap := n.Proxy.Trap(key, redistest.StallRequest)
			call := w.Do(func(ctx context.Context) error { return lease.Do(ctx, "INCR", key).Err() })
			w.Wait(trap.Caught, "a write to be on its way")
			return call, trap
		}
		abandoned, _ := stalled("abandoned")
		awaited, trap := stalled("awaited")
		abandoned.Cancel()
		w.Is(abandoned.Result(), context.Canceled)
		w.OK(lease.Do(background, "INCR", "later").Err())

		trap.Release()
		w.OK(awaited.Result())
		count := w.Admin.Get(background, "awaited").Val()
		w.Assert(count == "1", "the write ran %q times", count)
	})
}
