package faulttest

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// deliverAcquire lets a stalled acquire reach Redis, and checks that it took nothing.
func deliverAcquire(w *locktest.World, acquire *redistest.Trap) {
	w.Helper()
	acquire.Release()
	w.Wait(acquire.Answered, "the late attempt to reach Redis")
	state := w.Node().State("job")
	w.Assert(len(state.Holders)+len(state.Waiters) == 0, "the late attempt left %v", state)
}

func TestFaultAcquireArrivesAfterTheUnlockAndTheExit(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		firstAttempt := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		w.Unlock(w.Lock(kind(n, "job")))
		n.Crash()
		deliverAcquire(w, firstAttempt)
		w.Empty()
	})
}

func TestFaultAcquireArrivesAfterTheCleanUpAndTheExit(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		request := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		cleanUp := n.Proxy.Trap(locktest.Release, redistest.StallRequest)
		cleanUp.Release()
		call := w.Begin(kind(n, "job").Lock)
		w.Wait(request.Caught, "the request")
		call.Cancel()
		w.Is(call.Result(), context.Canceled)
		w.Wait(cleanUp.Answered, "the clean-up to overtake the request")
		n.Crash()
		deliverAcquire(w, request)
		w.Empty()
	})
}

// Redis sees no clean-up here, so only the request's age can stop it.
func TestFaultAcquireArrivesOverTenSecondsLate(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, virtualOrLong, func(w *locktest.World, kind locktest.Kind) {
		var requests []*redistest.Trap
		for _, n := range []*locktest.Node{w.Ready(longTTL), w.Node(longTTL)} { // The second client has never received a reply from Redis.
			request := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
			w.Begin(kind(n, "job").Lock)
			w.Wait(request.Caught, "the request")
			n.Crash()
			requests = append(requests, request)
		}
		time.Sleep(10*time.Second + 100*ms)
		for _, request := range requests {
			deliverAcquire(w, request)
		}
		w.Assert(w.Admin.DBSize(background).Val() == 0, "a late request left a key")
	})
}

func TestFaultUnansweredAcquireLeavesNoKeyAfterFifteenSeconds(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, virtualOrLong, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		firstAttempt := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		w.Unlock(w.Lock(kind(n, "job")))
		unlocked := time.Now()
		n.Crash()
		w.Free(kind(w.Node(longTTL), "job")) // Whatever remains in the key blocks nobody, and does not inherit this TTL.
		time.Sleep(time.Until(unlocked.Add(15 * time.Second)))
		keys, err := w.Admin.Keys(background, "*").Result()
		w.Assert(err == nil && len(keys) == 0, "Redis has %v: %v", keys, err)
		deliverAcquire(w, firstAttempt)
	})
}

// A tombstone cannot be stored in another library's lock, so a release that finds such a lock does not
// stop a late acquire.
func TestFaultAcquireArrivesAfterItsReleaseFoundAnotherLibrarysLock(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL, interlock.WithTTL(time.Hour))
		w.OK(w.Admin.Set(background, "interlock:job", "theirs", time.Hour).Err())
		acquire, release := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest), n.Proxy.Trap(locktest.Release, redistest.StallReply)
		w.Is(errorOf(n.Mutex("job").Lock(w.Timeout(ms))), context.DeadlineExceeded)
		w.Wait(release.Answered, "the release to run")
		w.OK(w.Admin.Del(background, "interlock:job").Err())
		w.ReleaseTrap(acquire, redistest.StallRequest)
		time.Sleep(ms) // In virtual time, this makes the acquire get its reply first.
		release.Release()
		w.Until("the lock is free", func() bool { return len(n.State("job").Holders) == 0 })
	})
}
