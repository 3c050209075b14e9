package interlocktest_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlocktest"
)

func inRealAndVirtualTime(t *testing.T, test func(*testing.T)) {
	t.Parallel()
	t.Run("real", test)
	t.Run("virtual", func(t *testing.T) { synctest.Test(t, test) })
}

func lock(t *testing.T, l interlock.Locker) *interlock.Lease {
	t.Helper()
	lease, err := l.Lock(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return lease
}

func TestPeersShareOneServer(t *testing.T) {
	inRealAndVirtualTime(t, func(t *testing.T) {
		locks := interlocktest.New(t)
		first := interlocktest.Peer(t, locks)
		for owner, peer := range map[string]*interlock.Client{
			"peer-1": first,
			"peer-2": interlocktest.Peer(t, first),
			"web":    interlocktest.Peer(t, locks, interlock.WithOwner("web")),
		} {
			lease := lock(t, peer.Mutex("job"))
			if _, err := locks.Mutex("job").TryLock(t.Context()); !errors.Is(err, interlock.ErrLocked) || !strings.Contains(err.Error(), owner) {
				t.Fatalf("got %v, while %s holds", err, owner)
			}
			lock(t, interlocktest.New(t).Mutex("job")) // A client of another server does not see these locks.
			if err := lease.Unlock(t.Context()); err != nil {
				t.Fatal(err)
			}
		}
		if err := locks.Close(); err != nil {
			t.Fatal(err)
		}
		lock(t, first.Mutex("job"))
	})
}

func TestHolderInAnOutageStopsBeforeItsPeerStarts(t *testing.T) {
	inRealAndVirtualTime(t, func(t *testing.T) {
		locks := interlocktest.New(t)
		lease := lock(t, locks.Mutex("job", interlock.WithTTL(time.Second)))
		restore := interlocktest.Outage(t, locks)
		lock(t, interlocktest.Peer(t, locks).Mutex("job"))
		if err := lease.Err(); !errors.Is(err, interlock.ErrLeaseLost) {
			t.Fatalf("the lease has the error %v", err)
		}
		restore()
		lock(t, locks.Mutex("another"))
	})
}

func TestLeaseSurvivesAShortOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := interlocktest.New(t)
		lease := lock(t, locks.Mutex("job"))
		restore := interlocktest.Outage(t, locks)
		time.Sleep(9 * time.Second)
		restore()
		time.Sleep(time.Minute)
		if err := lease.Unlock(t.Context()); err != nil {
			t.Fatal(err)
		}
	})
}

func TestWaiterReceivesNothingInAnOutage(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := interlocktest.New(t)
		held := lock(t, interlocktest.Peer(t, locks).Mutex("job"))
		served := make(chan error, 1)
		go func() {
			served <- locks.Mutex("job").WithLock(t.Context(), func(context.Context) error { return nil })
		}()
		synctest.Wait()
		restore := interlocktest.Outage(t, locks)
		if err := held.Unlock(t.Context()); err != nil {
			t.Fatal(err)
		}
		select {
		case err := <-served:
			t.Fatalf("the call ended in the outage, with %v", err)
		case <-time.After(10 * time.Minute):
		}
		restore()
		if err := <-served; err != nil {
			t.Fatal(err)
		}
	})
}

func TestOverlappingOutagesEndWithTheLast(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := interlocktest.New(t)
		first, second := interlocktest.Outage(t, locks), interlocktest.Outage(t, locks)
		first()
		first()
		_, err := locks.Mutex("job").TryLock(t.Context())
		if err == nil || errors.Is(err, interlock.ErrLocked) || !strings.Contains(err.Error(), "outage") {
			t.Fatalf("got %v", err)
		}
		second()
		lock(t, locks.Mutex("job"))
	})
}

// A goroutine that outlived the clean-up would make synctest panic.
func TestEndingInAnOutageIsClean(t *testing.T) {
	for _, length := range []time.Duration{0, 6 * time.Second, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			locks := interlocktest.New(t)
			lock(t, locks.Mutex("held"))
			unlocked := lock(t, locks.Mutex("unlocked", interlock.WithTTL(time.Hour)))
			go func() { _, _ = locks.Mutex("held").Lock(context.Background()) }()
			synctest.Wait()
			interlocktest.Outage(t, locks)
			_ = unlocked.Unlock(t.Context())
			time.Sleep(length)
		})
	}
}

func TestCandidatesAndObserversMayOutliveTheTest(t *testing.T) {
	for _, ctx := range []func(*testing.T) context.Context{(*testing.T).Context, func(*testing.T) context.Context { return context.Background() }} {
		for _, cutOff := range []bool{false, true} {
			synctest.Test(t, func(t *testing.T) {
				locks := interlocktest.New(t)
				for _, c := range []*interlock.Client{locks, interlocktest.Peer(t, locks)} {
					go c.Election("scheduler").Run(ctx(t), "", func(ctx context.Context) error { //nolint:errcheck // The test has ended by then.
						<-ctx.Done()
						return nil
					})
					go c.Election("scheduler").Observe(ctx(t))(func(interlock.Leader, error) bool { return true })
					synctest.Wait()
				}
				if leader, err := locks.Election("scheduler").Leader(t.Context()); err != nil || leader.Term == 0 {
					t.Fatalf("got %v and %v", leader, err)
				}
				if cutOff {
					interlocktest.Outage(t, locks)
					time.Sleep(6 * time.Second)
				}
			})
		}
	}
}
