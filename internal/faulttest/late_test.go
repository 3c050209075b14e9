package faulttest

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/locktest"
	"github.com/interlock/interlock/internal/redistest"
)

// land lets a stalled acquire reach Redis, and checks that it took nothing.
func land(w *locktest.World, acquire *redistest.Trap) {
	w.Helper()
	acquire.Release()
	w.Wait(acquire.Answered, "the late copy to land")
	state := w.Node().State("job")
	w.Assert(len(state.Holders)+len(state.Waiters) == 0, "the late copy left %v", state)
}

func TestFaultAcquireLandsAfterTheUnlockAndTheExit(t *testing.T) {
	locktest.Faulty(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(never)
		firstCopy := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		w.Unlock(w.Lock(kind(n, "job")))
		n.Die()
		land(w, firstCopy)
		w.Empty()
	})
}

func TestFaultAcquireLandsAfterTheCleanUpAndTheExit(t *testing.T) {
	locktest.Faulty(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(never)
		request := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		cleanUp := n.Proxy.Trap(locktest.Release, redistest.StallRequest)
		cleanUp.Release()
		call := w.Begin(kind(n, "job").Lock)
		w.Wait(request.Caught, "the request")
		call.Cancel()
		w.Is(call.Result(), context.Canceled)
		w.Wait(cleanUp.Answered, "the clean-up to overtake the request")
		n.Die()
		land(w, request)
		w.Empty()
	})
}

// Redis sees no clean-up here, so only the request's age can stop it.
func TestFaultAcquireLandsOverTenSecondsLate(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, slowly, func(w *locktest.World, kind locktest.Kind) {
		var requests []*redistest.Trap
		for _, n := range []*locktest.Node{w.Ready(never), w.Node(never)} { // The second has never heard from Redis.
			request := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
			w.Begin(kind(n, "job").Lock)
			w.Wait(request.Caught, "the request")
			n.Die()
			requests = append(requests, request)
		}
		time.Sleep(10*time.Second + 100*ms)
		for _, request := range requests {
			land(w, request)
		}
		w.Assert(w.Admin.DBSize(background).Val() == 0, "a late request left a key")
	})
}

func TestFaultUnansweredAcquireLeavesNoKeyAfterFifteenSeconds(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, slowly, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(never)
		firstCopy := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		w.Unlock(w.Lock(kind(n, "job")))
		unlocked := time.Now()
		n.Die()
		w.Free(kind(w.Node(never), "job")) // Whatever stays is in nobody's way, and does not take on this TTL.
		time.Sleep(time.Until(unlocked.Add(15 * time.Second)))
		keys, err := w.Admin.Keys(background, "*").Result()
		w.Assert(err == nil && len(keys) == 0, "Redis has %v: %v", keys, err)
		land(w, firstCopy)
	})
}

// Another library's lock has no room for a mark, so a release that meets one has shut nothing out.
func TestFaultAcquireLandsAfterItsReleaseMetAnotherLibrarysLock(t *testing.T) {
	locktest.Quickly(t, func(w *locktest.World) {
		n := w.Ready(never, interlock.WithTTL(time.Hour))
		w.OK(w.Admin.Set(background, "interlock:job", "theirs", time.Hour).Err())
		acquire, release := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest), n.Proxy.Trap(locktest.Release, redistest.StallReply)
		w.Is(failure(n.Mutex("job").Lock(w.Timeout(ms))), context.DeadlineExceeded)
		w.Wait(release.Answered, "the release to run")
		w.OK(w.Admin.Del(background, "interlock:job").Err())
		w.Land(acquire, redistest.StallRequest)
		time.Sleep(ms) // In virtual time, that has the acquire answered first.
		release.Release()
		w.Until("the lock is free", func() bool { return len(n.State("job").Holders) == 0 })
	})
}
