package formattest_test

import (
	"context"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// recordFormat2 runs the scenario of testdata/format2.json, which uses everything that format 2 adds.
func recordFormat2(w *locktest.World) recording {
	n := w.Ready(interlock.WithOwner("old release"), interlock.WithTTL(time.Minute), interlock.WithMetadata(map[string]string{"job": "a b"}))
	time.Sleep(time.Until(time.Now().Truncate(time.Second).Add(time.Second))) // Getting ready takes a varying time.

	n.Proxy.Trap(locktest.Acquire, redistest.SwallowRequest)
	w.Is(errorOf(n.Mutex("marked").Lock(w.Timeout(ms))), context.DeadlineExceeded)
	outer := w.Lock(n.Mutex("thin"))
	_, _, err := n.Once("record", time.Hour).Do(background, func(context.Context) ([]byte, error) { return []byte("a result"), nil })
	w.OK(err)
	w.OK(n.SetCapacity(background, "paused", 0, time.Hour))
	n.Enqueue(n.Semaphore("paused", 3))
	time.Sleep(ms)
	n.EnqueuePermits(n.Semaphore("paused", 3, interlock.WithPriority(time.Second)), 2)
	handle := w.Detach(w.Lock(n.Mutex("detached")))
	w.Do(func(context.Context) error { return n.Mutex("detached").WithLock(outer.Context(), noWork) })
	w.Do(func(ctx context.Context) error {
		return n.Election("election").Run(ctx, "node 1", func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		})
	})
	time.Sleep(ms)
	w.Lock(n.Mutex("turn", interlock.WithTurn(time.Second)))
	return snapshot(w, handle)
}

func TestWritesFormat2(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		got := recordFormat2(w)
		// The format 2 release did not write this note, and ignores it.
		got.Thin["election"] = strings.TrimSuffix(got.Thin["election"], "&!office=1")
		text, err := json.MarshalIndent(got, "", "  ")
		w.OK(err)
		w.Assert(slices.Equal(got.withoutRandomIDs(), recorded(w, 2).withoutRandomIDs()), "got\n%s", text)
	})
}

func TestContinuesFromFormat2(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		r, n := recorded(w, 2), w.Ready(longTTL)
		load(w, r, time.Now().UnixMicro()-r.Now)

		paused := n.State("paused")
		w.Assert(paused.Capacity != nil && *paused.Capacity == 0 && len(paused.Waiters) == 2 && paused.Waiters[0].Permits == 2, "got %+v", paused)
		w.OK(n.ResetCapacity(background, "paused"))
		w.Assert(len(n.State("paused").Holders) == 2, "the waiters were not admitted")

		for _, name := range []string{"thin", "turn"} {
			held := n.State(name).Holders[0]
			w.Assert(held.Owner == "old release" && maps.Equal(held.Metadata, map[string]string{"job": "a b"}), "got %+v", held)
			next := n.Enqueue(n.Mutex(name))
			broken, err := n.Break(background, name, held.Fence)
			w.Assert(broken && next.Granted().Fence() > held.Fence, "%s: %v", name, err)
		}
		result, ran, err := n.Once("record", time.Hour).Do(background, func(context.Context) ([]byte, error) { return nil, nil })
		w.Assert(string(result) == "a result" && !ran, "got %q, %v", result, err)
		leader, err := n.Election("election").Leader(background)
		w.Assert(leader.Value == "node 1", "got %+v, %v", leader, err)
		w.Assert(n.State("detached").Holders[0].Status == interlock.StatusDetached, "got %+v", n.State("detached"))
		w.Free(n.Mutex("marked"))
	})
}
