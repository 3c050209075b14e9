package faulttest

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/locktest"
)

// A pausingContext delays whoever is about to wait on it, as a busy scheduler may.
// The caller then finds its grant and its cancellation both ready.
type pausingContext struct{ context.Context }

func (c pausingContext) Done() <-chan struct{} {
	time.Sleep(20 * ms)
	return c.Context.Done()
}

func TestCallsCancelledBeforeTheUnlockGetNoLease(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	locktest.OnRealServers(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		var ran atomic.Int32
		work := func(ctx context.Context) error {
			ran.Add(1)
			return ctx.Err()
		}
		// Each round cancels the calls at a later step.
		for round := range 16 {
			lease := w.Lock(kind(n, "job"))
			ctx, cancel := context.WithCancel(background)
			w.Together(26, func(i int) error {
				if i == 0 {
					time.Sleep(time.Duration(round) * 5 * ms)
					cancel()
					return lease.Unlock(background)
				}
				if err := kind(n, "job").WithLock(pausingContext{ctx}, work); !errors.Is(err, context.Canceled) {
					return err
				}
				return nil
			})
			cancel()
			w.Assert(ran.Load() == 0, "%d cancelled calls ran in round %d", ran.Load(), round)
		}
		w.Empty()
	})
}
