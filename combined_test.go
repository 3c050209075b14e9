package interlock_test

import (
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestCombinedLeaseHasTheDeadlineOfThePartsThatItNeeds(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		lock := func(ttl time.Duration) interlock.Locker {
			return locktest.VirtualWorld(w.T).Node().Mutex(ttl.String(), interlock.WithTTL(ttl))
		}
		all := w.Lock(interlock.All(lock(time.Hour), lock(time.Second), lock(time.Minute)))
		left := time.Until(all.Deadline())
		w.Assert(left > 0, "All has expired")
		w.Assert(left < time.Second, "All is valid for %v, longer than its shortest part", left)

		majority := w.Lock(interlock.Majority(lock(time.Hour), lock(time.Second), lock(time.Minute)))
		w.Until("every vote has joined", func() bool { return len(majority.Parts()) == 3 })
		left = time.Until(majority.Deadline())
		w.Assert(left > time.Second, "Majority is valid for only %v", left)
		w.Assert(left < time.Minute, "Majority is valid for %v, longer than two of its parts", left)
	})
}

func TestCombinedCallsGiveUpOnAnOutage(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		v := newVoter([]*locktest.World{w, locktest.VirtualWorld(w.T), locktest.VirtualWorld(w.T)}, interlock.WithMaxHold(3*time.Second))
		v[1:].hang()
		for _, l := range []interlock.Locker{v.majority(), interlock.All(v[0].Mutex("a"), v[1].Mutex("b"))} {
			w.IsNot(w.Begin(l.Lock).Result(), interlock.ErrLocked)
		}
	})
}
