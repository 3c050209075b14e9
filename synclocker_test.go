package interlock_test

import (
	"context"
	"sync"
	"testing"

	"github.com/interlock/interlock"
)

func TestSyncLocker(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n, other := w.ready(never), w.ready(never)
		problems := make(chan error, 100)
		locker := interlock.SyncLocker(kind(n, "job"), func(err error) { problems <- err })
		count := 0
		w.together(10, func(int) error {
			locker.Lock()
			defer locker.Unlock()
			count++
			return nil
		})
		w.assert(count == 10 && len(problems) == 0, "counted %d, with %d problems", count, len(problems))
		locker.Unlock()
		w.is(<-problems, interlock.ErrNotHeld)

		n.proxy.Refuse(true)
		call := w.do(func(context.Context) error {
			locker.Lock()
			return nil
		})
		w.isNot(<-problems, interlock.ErrLocked)
		n.proxy.Refuse(false)
		w.ok(call.result())
		for len(problems) > 0 {
			w.isNot(<-problems, interlock.ErrLocked)
		}
		_, err := other.BreakAll(background, "job")
		w.ok(err)
		w.is(<-problems, interlock.ErrLeaseLost)
		locker.Unlock()
		w.assert(len(problems) == 0, "the loss was reported twice")

		w.ok(n.Close())
		w.is(lockPanic(locker), interlock.ErrClosed)
		w.is(lockPanic(locker), interlock.ErrClosed)
		w.is(lockPanic(interlock.SyncLocker(nil, nil)), interlock.ErrInvalid)
	})
}

func lockPanic(l sync.Locker) (err error) {
	defer func() { err, _ = recover().(error) }()
	l.Lock()
	defer l.Unlock()
	return nil
}

func TestSyncLockerOfASharedLock(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		readers := interlock.SyncLocker(n.RWMutex("doc").RLocker(), nil)
		readers.Lock()
		readers.Lock()
		w.assert(len(n.state("doc").Holders) == 2, "got %v", n.state("doc"))
		readers.Unlock()
		w.taken(n.RWMutex("doc"))
		readers.Unlock()
		w.empty()
	})
}
