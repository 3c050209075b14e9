package interlock_test

import (
	"maps"
	"reflect"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A lone exclusive hold is stored as a string, and its first rival turns it into a set.

// inBothForms runs a test whose take returns a lease on a string, and again with one on a set.
func inBothForms(t *testing.T, test func(w *locktest.World, take func(interlock.Locker) *interlock.Lease)) {
	t.Parallel()
	for _, form := range []string{"string", "set"} {
		t.Run(form, func(t *testing.T) {
			locktest.OnBothServers(t, func(w *locktest.World) {
				test(w, func(l interlock.Locker) *interlock.Lease {
					w.Helper()
					time.Sleep(2 * ms) // A set outlasts its last fence by up to a millisecond.
					lease := w.Lock(l)
					w.Assert(w.Thin(l.Name()), "Redis has %s", w.Stored(l.Name()))
					if form == "set" {
						w.MakeSet(l.Name())
					}
					return lease
				})
			})
		})
	}
}

func TestBothFormsShowTheirHolder(t *testing.T) {
	inBothForms(t, func(w *locktest.World, take func(interlock.Locker) *interlock.Lease) {
		metadata := map[string]string{"a b": "c\n&!turn=1", "": "\xff"}
		a := w.Ready(longTTL, interlock.WithOwner("alice smith"), interlock.WithMetadata(metadata))
		b := w.Ready(longTTL)
		lease := take(a.Mutex("job"))
		before := w.Stored("job")
		w.HeldInRedis(b, lease)
		state := b.State("job")
		e := state.Holders[0]
		w.Assert(e.Owner == "alice smith", "got the owner %q", e.Owner)
		w.Assert(e.Mode == interlock.ModeExclusive, "got the mode %q", e.Mode)
		w.Assert(e.Status == interlock.StatusHolding, "got the status %q", e.Status)
		w.Assert(maps.Equal(e.Metadata, metadata), "got the metadata %v", e.Metadata)
		w.Assert(e.Expires.Sub(e.Since) == time.Hour, "the hold lasts %v", e.Expires.Sub(e.Since))
		var listed []interlock.State
		for s, err := range b.List(background, "j*") {
			w.OK(err)
			listed = append(listed, s)
		}
		w.Assert(reflect.DeepEqual(listed, []interlock.State{state}), "listed %+v", listed)
		w.ErrorContains(errorOf(b.Semaphore("job", 2).TryLock(background)), "alice smith")
		w.Assert(w.Stored("job") == before, "%s became %s", before, w.Stored("job"))
	})
}

func TestBothFormsAreExtendedAndNeverShortened(t *testing.T) {
	inBothForms(t, func(w *locktest.World, take func(interlock.Locker) *interlock.Lease) {
		n := w.Ready(longTTL)
		for name, limit := range map[string]time.Duration{"free": interlock.Forever, "limited": 2 * time.Hour} {
			lease := take(n.Mutex(name, interlock.WithMaxHold(limit)))
			thin := w.Thin(name)
			want := min(limit, 100*time.Hour)
			err := lease.Extend(background, 100*time.Hour)
			w.Assert((err == nil) == (limit == interlock.Forever), "got %v", err)
			w.OK(lease.Extend(background, time.Second))
			w.HeldInRedis(n, lease)
			for _, left := range []time.Duration{time.Until(n.State(name).Holders[0].Expires), w.Admin.PTTL(background, "interlock:"+name).Val()} {
				w.Assert(left > want-time.Minute, "only %v is left, want %v", left, want)
				w.Assert(left < want+want/20, "%v is left, want only %v", left, want)
			}
			w.Assert(w.Thin(name) == thin, "an extension changed the form")
			w.Unlock(lease)
		}
		w.Empty()
	})
}

func TestBothFormsAreBrokenByTheirFence(t *testing.T) {
	inBothForms(t, func(w *locktest.World, take func(interlock.Locker) *interlock.Lease) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		lease := take(a.Mutex("job"))
		for _, fence := range []int64{lease.Fence() - 1, lease.Fence() + 1, lease.Fence()} {
			w.HeldInRedis(b, lease)
			broken, err := b.Break(background, "job", fence)
			w.OK(err)
			w.Assert(broken == (fence == lease.Fence()), "Break of %d gave %v", fence, broken)
		}
		w.Lost(lease)
		next := w.Must(b.Mutex("job").TryLock(background))
		w.Is(lease.Unlock(background), interlock.ErrLeaseLost)
		w.Assert(next.Fence() > lease.Fence(), "the fence went back")
		w.HeldInRedis(b, next)
	})
}

func TestBothFormsAreTransferredAndChangeModes(t *testing.T) {
	inBothForms(t, func(w *locktest.World, take func(interlock.Locker) *interlock.Lease) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		lease := take(a.Mutex("job"))
		resumed := w.Must(b.Resume(background, w.Detach(lease)))
		w.Assert(resumed.Fence() == lease.Fence(), "Resume changed the fence")
		w.HeldInRedis(a, resumed)

		write := take(a.RWMutex("doc"))
		w.OK(a.RWMutex("doc").Downgrade(background, write))
		w.Free(b.RWMutex("doc").RLocker())
		w.Taken(b.RWMutex("doc"))

		capped := take(a.Mutex("pool"))
		w.OK(b.SetCapacity(background, "pool", 0, time.Hour))
		w.HeldInRedis(b, capped)
		w.Unlock(resumed, write, capped)
		w.Taken(b.Semaphore("pool", 1))
	})
}

func TestFirstRivalChangesTheFormInOneRequest(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL, interlock.WithMetadata(map[string]string{"k": "v"}))
		b := w.Ready(longTTL)
		lease := w.Lock(a.Mutex("job"))
		before := a.State("job").Holders
		sent := b.Commands.Load()
		rival := b.Enqueue(b.Mutex("job"))
		w.Assert(!w.Thin("job"), "the lock is still thin")
		w.Assert(b.Commands.Load() == sent+1, "joining took %d commands", b.Commands.Load()-sent)
		w.Assert(reflect.DeepEqual(a.State("job").Holders, before), "%+v became %+v", before, a.State("job").Holders)

		sent = a.Commands.Load() // The holder still believes that the lock is a string.
		serveInOrder(w, lease, rival)
		w.Assert(a.Commands.Load() == sent+1, "the release took %d commands", a.Commands.Load()-sent)
	})
}

// Virtual time stands still here, as a coarse clock would.
func TestFencesRiseThroughChangesOfForm(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		var last int64
		for i := range 30 {
			lease := w.Lock(n.Mutex("job"))
			w.Assert(lease.Fence() > last, "the fence %d came after %d", lease.Fence(), last)
			last = lease.Fence()
			if i%3 == 0 {
				rival := n.Enqueue(n.Mutex("job"))
				serveInOrder(w, lease, rival)
				last = rival.Lease.Fence()
			} else {
				w.Unlock(lease)
			}
			time.Sleep(time.Duration(i%4) * 400 * time.Microsecond)
		}
	})
}

func TestThinHoldIsRenewedAndExpires(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready()
		b := w.Ready()
		lease := w.Lock(a.Mutex("job"))
		time.Sleep(time.Minute)
		w.HeldInRedis(b, lease)
		w.Assert(w.Thin("job"), "renewal changed the form")
		a.Crash()
		time.Sleep(time.Until(b.State("job").Holders[0].Expires) - ms)
		w.Taken(b.Mutex("job"))
		time.Sleep(2 * ms)
		w.Assert(w.Admin.DBSize(background).Val() == 0, "the dead holder left a key")
	})
}

func TestBothFormsReachReplicas(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	link := w.Server.Proxy()
	replica := redistest.StartReplica(w, w.Server, link.Port)
	n := w.Ready(longTTL)
	copied := &locktest.World{T: t, Admin: replica.Admin}
	link.Delay(20 * ms) // A call that did not wait would find the replica behind.
	same := func(name string) bool { return copied.Stored(name) == w.Stored(name) }
	thin := w.Lock(n.Mutex("thin"))
	w.OK(thin.Extend(background, 2*time.Hour))
	lease := w.Lock(n.Mutex("job", interlock.WithReplicas(1, redistest.WaitLimit)))
	w.Assert(same("job"), "the replica lacks the grant that waited for it")
	w.Assert(same("thin"), "the replica lacks the thin lock")
	w.Assert(copied.Thin("thin"), "the replica has a set")
	w.MakeSet("thin")
	w.OK(lease.Extend(background, 2*time.Hour))
	w.Assert(same("job"), "the replica lacks the extension")
	w.Assert(same("thin"), "the replica lacks the change of form")
	w.Assert(!copied.Thin("thin"), "the replica still has a thin lock")
}
