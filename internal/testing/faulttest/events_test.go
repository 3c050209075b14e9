package faulttest

import (
	"context"
	"slices"
	"sync"
	"testing"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestFaultReleaseIsReportedBeforeTheNextGrant(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		for _, fault := range []redistest.Fault{redistest.LoseReply, redistest.SwallowReply} {
			var mu sync.Mutex
			var seen []interlock.EventKind
			n := w.Ready(longTTL, interlock.WithObserver(func(_ context.Context, e interlock.Event) {
				mu.Lock()
				defer mu.Unlock()
				if e.Name == "job" && e.Kind != interlock.EventQueued && e.Kind != interlock.EventExtended {
					seen = append(seen, e.Kind)
				}
			}))
			lease := w.Lock(kind(n, "job"))
			waiter := n.Enqueue(kind(n, "job"))
			n.Proxy.Trap(locktest.Release, fault)
			w.Unlock(lease)
			w.Unlock(waiter.Granted())
			w.Until("the observer has four events", func() bool {
				mu.Lock()
				defer mu.Unlock()
				return len(seen) == 4
			})
			want := []interlock.EventKind{interlock.EventAcquired, interlock.EventReleased, interlock.EventAcquired, interlock.EventReleased}
			w.Assert(slices.Equal(seen, want), "the observer saw %v", seen)
		}
	})
}
