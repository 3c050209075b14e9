package interlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
)

// behindDeadReaders runs a test on a lock with more dead readers than one call
// clears, and one live one. The last to die was upgrading.
func behindDeadReaders(t *testing.T, test func(w *world, n *node, read *interlock.Lease)) {
	t.Parallel()
	virtually(t, func(w *world) {
		n, dead := w.ready(never), w.ready(interlock.WithRenewal(false))
		read := w.lock(n.RWMutex("doc").RLocker())
		for range 200 {
			w.lock(dead.RWMutex("doc").RLocker())
		}
		dead.upgrading(w.lock(dead.RWMutex("doc").RLocker()))
		dead.die()
		time.Sleep(time.Minute)
		test(w, n, read)
	})
}

func TestUpgradeBehindDeadReaders(t *testing.T) {
	behindDeadReaders(t, func(w *world, n *node, read *interlock.Lease) {
		w.ok(n.RWMutex("doc").Upgrade(background, read))
	})
}

func TestUpgradeWithoutWaitingBehindDeadReaders(t *testing.T) {
	behindDeadReaders(t, func(w *world, n *node, read *interlock.Lease) {
		w.ok(n.RWMutex("doc", interlock.WithMaxWait(0)).Upgrade(background, read))
	})
}

func TestUpgradeThatTimesOutBehindDeadReaders(t *testing.T) {
	behindDeadReaders(t, func(w *world, n *node, read *interlock.Lease) {
		n.proxy.Delay(10 * ms)
		w.is(n.RWMutex("doc").Upgrade(w.timeout(30*ms), read), interlock.ErrLocked, context.DeadlineExceeded)
	})
}

func TestDeadReadersDoNotHideALiveOne(t *testing.T) {
	behindDeadReaders(t, func(w *world, n *node, _ *interlock.Lease) { w.taken(n.RWMutex("doc")) })
}

func TestDeadReadersDoNotFailATry(t *testing.T) {
	behindDeadReaders(t, func(w *world, n *node, _ *interlock.Lease) { w.free(n.RWMutex("doc").RLocker()) })
}
