package interlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
)

// behindDeadReaders returns the one live reader of a lock with more dead ones
// than a call clears. The last to die was upgrading.
func (w *world) behindDeadReaders() (*node, *interlock.Lease) {
	const ttl = 2 * time.Second
	n, dead := w.ready(never), w.ready(interlock.WithTTL(ttl), interlock.WithRenewal(false))
	read := w.lock(n.RWMutex("doc").RLocker())
	for range 200 {
		w.lock(dead.RWMutex("doc").RLocker())
	}
	dead.upgrading(w.lock(dead.RWMutex("doc").RLocker()))
	dead.die()
	time.Sleep(ttl + ms)
	return n, read
}

func TestUpgradeBehindDeadReaders(t *testing.T) {
	busily(t, func(w *world) {
		n, read := w.behindDeadReaders()
		w.ok(n.RWMutex("doc").Upgrade(background, read))
	})
}

func TestUpgradeWithoutWaitingBehindDeadReaders(t *testing.T) {
	busily(t, func(w *world) {
		n, read := w.behindDeadReaders()
		w.ok(n.RWMutex("doc", interlock.WithMaxWait(0)).Upgrade(background, read))
	})
}

// The deadline must fall between two replies, which takes virtual time.
func TestUpgradeThatTimesOutBehindDeadReaders(t *testing.T) {
	virtually(t, func(w *world) {
		n, read := w.behindDeadReaders()
		n.proxy.Delay(10 * ms)
		w.is(n.RWMutex("doc").Upgrade(w.timeout(30*ms), read), interlock.ErrLocked, context.DeadlineExceeded)
	})
}

func TestDeadReadersDoNotHideALiveOne(t *testing.T) {
	busily(t, func(w *world) {
		n, _ := w.behindDeadReaders()
		w.taken(n.RWMutex("doc"))
	})
}

func TestDeadReadersDoNotFailATry(t *testing.T) {
	busily(t, func(w *world) {
		n, _ := w.behindDeadReaders()
		w.free(n.RWMutex("doc").RLocker())
	})
}
