package interlocktest_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlocktest"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestJobStopsWhenTheLockIsLost(t *testing.T) {
	locks := interlocktest.New(t)
	for range 200 {
		err := locks.Mutex("report").WithLock(t.Context(), func(ctx context.Context) error {
			interlocktest.Lose(t, locks, "report")
			return ctx.Err()
		})
		if !errors.Is(err, interlock.ErrLeaseLost) || !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v", err)
		}
	}
}

func TestGuardedData(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := interlocktest.New(t)
		data := interlocktest.Redis(t, interlocktest.Peer(t, locks))
		err := locks.Mutex("report").WithLock(t.Context(), func(ctx context.Context) error {
			lease := interlock.FromContext(ctx)
			if err := lease.Do(ctx, "set", "state", "held").Err(); err != nil {
				return err
			}
			interlocktest.Lose(t, locks, "report")
			return lease.Do(t.Context(), "set", "state", "lost").Err()
		})
		interlocktest.Outage(t, locks)
		if state := data.Get(t.Context(), "state").Val(); state != "held" || !errors.Is(err, interlock.ErrLeaseLost) {
			t.Fatalf("got %q and %v", state, err)
		}
	})
}

func TestInsideSynctest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		locks := interlocktest.New(t, interlock.WithMaxHold(10*time.Minute))
		hung, err := locks.Mutex("report").Lock(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		start := time.Now()
		next, err := locks.Mutex("report").Lock(t.Context())
		if waited := time.Since(start).Round(time.Second); err != nil || waited != 10*time.Minute || hung.Err() == nil {
			t.Fatalf("waited %v: %v, %v", waited, err, hung.Err())
		}
		interlocktest.Lose(t, locks, "report")
		if next.Context().Err() == nil {
			t.Fatal("the holder was not told")
		}
	})
}

type spy struct {
	testing.TB
	failureRecorder string
}

func (s *spy) Errorf(format string, args ...any) { s.failureRecorder = fmt.Sprintf(format, args...) }

func (s *spy) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	runtime.Goexit()
}

func TestForeignClientFailsTheTest(t *testing.T) {
	for _, c := range []*interlock.Client{nil, {}} {
		peer, outage := &spy{TB: t}, &spy{TB: t}
		var calls sync.WaitGroup
		calls.Go(func() { interlocktest.Peer(peer, c) })
		calls.Go(func() { interlocktest.Outage(outage, c) })
		calls.Wait()
		if !strings.Contains(peer.failureRecorder, "New or Peer") || outage.failureRecorder != peer.failureRecorder {
			t.Fatalf("the failure messages are %q and %q", peer.failureRecorder, outage.failureRecorder)
		}
	}
}

func TestLosingAFreeLockFailsTheTest(t *testing.T) {
	s := &spy{TB: t}
	interlocktest.Lose(s, interlocktest.New(t), "misspelt")
	if !strings.Contains(s.failureRecorder, "misspelt") {
		t.Fatalf("the failure message is %q", s.failureRecorder)
	}
}
