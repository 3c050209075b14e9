package interlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// behindDeadReaders returns the only live reader of a lock that has more dead readers than one script
// call removes. The last one to die was upgrading.
func behindDeadReaders(w *locktest.World) (*locktest.Node, *interlock.Lease) {
	const ttl = 2 * time.Second
	n := w.Ready(longTTL)
	dead := w.Ready(interlock.WithTTL(ttl), interlock.WithRenewal(false))
	read := w.Lock(n.RWMutex("doc").RLocker())
	for range 200 {
		w.Lock(dead.RWMutex("doc").RLocker())
	}
	dead.Upgrading(w.Lock(dead.RWMutex("doc").RLocker()))
	dead.Crash()
	time.Sleep(ttl + ms)
	return n, read
}

func TestUpgradeBehindDeadReaders(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		n, read := behindDeadReaders(w)
		w.OK(n.RWMutex("doc").Upgrade(background, read))
	})
}

func TestUpgradeWithoutWaitingBehindDeadReaders(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		n, read := behindDeadReaders(w)
		w.OK(n.RWMutex("doc", interlock.WithMaxWait(0)).Upgrade(background, read))
	})
}

// The deadline must fall between two replies, which takes virtual time.
func TestUpgradeThatTimesOutBehindDeadReaders(t *testing.T) {
	locktest.RunVirtual(t, func(w *locktest.World) {
		n, read := behindDeadReaders(w)
		n.Proxy.Delay(10 * ms)
		w.Is(n.RWMutex("doc").Upgrade(w.Timeout(30*ms), read), interlock.ErrLocked, context.DeadlineExceeded)
	})
}

func TestDeadReadersDoNotHideALiveOne(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		n, _ := behindDeadReaders(w)
		w.Taken(n.RWMutex("doc"))
	})
}

func TestDeadReadersDoNotFailATry(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		n, _ := behindDeadReaders(w)
		w.Free(n.RWMutex("doc").RLocker())
	})
}
