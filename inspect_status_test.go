package interlock_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestStatusTellsLiveHoldersFromTheRest(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		// Users' metadata must not be mistaken for the library's own notes.
		metadata := map[string]string{"!done": "", "x": "&!done=&!detachment=1"}
		n := w.Ready(longTTL, interlock.WithMetadata(metadata))
		w.Lock(n.Mutex("holding"))
		w.Unlock(w.Lock(n.Mutex("released", interlock.WithMinHold(time.Hour))))
		handle := w.Detach(w.Lock(n.Mutex("detached")))
		w.Once(n.Once("done", time.Hour), returning("result")).Made("result")
		listed := 0
		for s, err := range n.List(background, "*") {
			w.OK(err)
			listed++
			holder := s.Holders[0]
			w.Assert(string(holder.Status) == s.Name, "%s has the status %q", s.Name, holder.Status)
			w.Assert(len(holder.Metadata) == 2, "got the metadata %v", holder.Metadata)
			w.Assert(holder.Metadata["x"] == metadata["x"], "got the value %q", holder.Metadata["x"])
			if s.Name != "holding" {
				w.Assert(strings.Contains(s.String(), ", "+s.Name+","), "got %v", s)
			}
			n.Enqueue(n.Queue(s.Name))
			s = n.State(s.Name)
			w.Assert(string(s.Holders[0].Status) == s.Name, "got the holder %+v", s.Holders[0])
			w.Assert(s.Waiters[0].Status == interlock.StatusWaiting, "got the waiter %+v", s.Waiters[0])
		}
		w.Assert(listed == 4, "listed %d", listed)

		w.Must(w.Node().Resume(background, handle))
		w.Assert(n.State("detached").Holders[0].Status == interlock.StatusHolding, "got %v", n.State("detached"))
	})
}

func TestStatusAfterADetachOrAResumeThatFailed(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready()
		b := w.Ready()
		becomes := func(status interlock.Status) {
			w.Helper()
			w.Until("the hold is "+string(status), func() bool { return b.State("job").Holders[0].Status == status })
		}
		lease := w.Lock(a.Mutex("job"))
		a.Proxy.Trap(locktest.Renew, redistest.SwallowReply)
		_, err := lease.Detach(w.Timeout(ms))
		w.IsNot(err, interlock.ErrLeaseLost)
		becomes(interlock.StatusHolding)

		handle := w.Detach(lease)
		b.Proxy.Trap(locktest.Transfer, redistest.SwallowReply)
		w.IsNot(errorOf(b.Resume(w.Timeout(ms), handle)), interlock.ErrLeaseLost)
		becomes(interlock.StatusDetached)
	})
}

func TestLateAttemptsDoNotChangeWhetherAHoldIsDetached(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		lease := w.Lock(a.Mutex("job"))
		stall := func(call func() error) *redistest.Trap {
			trap := a.Proxy.Trap(locktest.Renew, redistest.StallRequest)
			w.Is(call(), context.DeadlineExceeded)
			return trap
		}
		arrives := func(trap *redistest.Trap, status interlock.Status) {
			w.Helper()
			w.ReleaseTrap(trap, redistest.StallRequest)
			w.Assert(b.State("job").Holders[0].Status == status, "got %v", b.State("job"))
		}
		detach := stall(func() error { _, err := lease.Detach(w.Timeout(ms)); return err })
		w.OK(lease.Extend(background, time.Minute))
		arrives(detach, interlock.StatusHolding)

		extend := func() error { return lease.Extend(w.Timeout(ms), time.Minute) }
		first := stall(extend)
		second := stall(extend)
		handle := w.Detach(lease)
		arrives(first, interlock.StatusDetached)

		b.Proxy.Trap(locktest.Transfer, redistest.SwallowReply)
		w.IsNot(errorOf(b.Resume(w.Timeout(ms), handle)), interlock.ErrLeaseLost)
		w.Until("the hold is given back", func() bool { return b.State("job").Holders[0].Status == interlock.StatusDetached })
		arrives(second, interlock.StatusDetached)
	})
}
