package interlock_test

import (
	"context"
	"sync"
	"testing"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestSyncLocker(t *testing.T) {
	locktest.DirectContract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		other := w.Ready(longTTL)
		problems := make(chan error, 100)
		locker := interlock.SyncLocker(kind(n, "job"), func(err error) { problems <- err })
		count := 0
		w.Together(10, func(int) error {
			locker.Lock()
			defer locker.Unlock()
			count++
			return nil
		})
		w.Assert(count == 10, "counted %d", count)
		w.Assert(len(problems) == 0, "got %d problems", len(problems))
		locker.Unlock()
		w.Is(<-problems, interlock.ErrNotHeld)

		n.Proxy.Refuse(true)
		call := w.Do(func(context.Context) error {
			locker.Lock()
			return nil
		})
		w.IsNot(<-problems, interlock.ErrLocked)
		n.Proxy.Refuse(false)
		w.OK(call.Result())
		for len(problems) > 0 {
			w.IsNot(<-problems, interlock.ErrLocked)
		}
		_, err := other.BreakAll(background, "job")
		w.OK(err)
		w.Is(<-problems, interlock.ErrLeaseLost)
		locker.Unlock()
		w.Assert(len(problems) == 0, "the loss was reported twice")

		w.OK(n.Close())
		w.Is(lockPanic(locker), interlock.ErrClosed)
		w.Is(lockPanic(locker), interlock.ErrClosed)
		w.Is(lockPanic(interlock.SyncLocker(nil, nil)), interlock.ErrInvalid)
	})
}

func lockPanic(l sync.Locker) (err error) {
	defer func() { err, _ = recover().(error) }()
	l.Lock()
	defer l.Unlock()
	return nil
}

func TestSyncLockerOfASharedLock(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		readers := interlock.SyncLocker(n.RWMutex("doc").RLocker(), nil)
		readers.Lock()
		readers.Lock()
		w.Assert(len(n.State("doc").Holders) == 2, "got %v", n.State("doc"))
		readers.Unlock()
		w.Taken(n.RWMutex("doc"))
		readers.Unlock()
		w.Empty()
	})
}
