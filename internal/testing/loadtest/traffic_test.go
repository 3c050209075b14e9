package loadtest_test

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// anyKind cycles through the kinds of lock.
func anyKind(c *interlock.Client, i int, name string, opts ...interlock.Option) interlock.Locker {
	return locktest.Kinds[i%len(locktest.Kinds)].Make(&locktest.Node{Client: c}, name, opts...)
}

// ownNames gives each call its own lock. The TTL is long, so that a leaked hold remains and can be found.
func ownNames(c *interlock.Client, prefix string, opts ...interlock.Option) loadtest.LockFunc {
	opts = append([]interlock.Option{locktest.LongTTL}, opts...)
	return func(ctx context.Context, i int) (func() error, error) {
		lease, err := anyKind(c, i, fmt.Sprint(prefix, i), opts...).Lock(ctx)
		return func() error { return lease.Unlock(ctx) }, err
	}
}

// pings are the application's own commands, on the client that it shares with the locks.
func pings(rdb redis.UniversalClient) loadtest.LockFunc {
	return func(ctx context.Context, _ int) (func() error, error) {
		return func() error { return nil }, rdb.Ping(ctx).Err()
	}
}

// offer starts a load in the background, and returns a function that waits for its outcome.
func offer(lock loadtest.LockFunc, steps ...loadtest.Step) func() loadtest.Calls {
	done := make(chan loadtest.Calls, 1)
	go func() { done <- loadtest.Offer(lock, steps...) }()
	return func() loadtest.Calls { return <-done }
}

func steady(rate int, length time.Duration) loadtest.Step {
	return loadtest.Step{Rate: rate, Length: length}
}

// shortLeases takes leases that live only as long as their renewals get through.
func shortLeases(w *locktest.World, c *interlock.Client, prefix string, count int) (leases []*interlock.Lease) {
	w.Helper()
	for i := range count {
		leases = append(leases, w.Lock(anyKind(c, i, fmt.Sprint(prefix, i), interlock.WithTTL(2*time.Second))))
	}
	return leases
}

// These checks let the test go on, so that one run shows all that a load has broken.

func failAtMost(w *locktest.World, what string, calls loadtest.Calls, allowed int) {
	w.Helper()
	w.Assert(len(calls) > 0, "there were no %s", what)
	if failed := calls.Failed(); len(failed) > allowed {
		w.Errorf("%d of %d %s failed, the first at %v with: %v", len(failed), len(calls), what, failed[0].Due, failed[0].Err)
	}
}

func underOnePercentFail(w *locktest.World, what string, calls loadtest.Calls) {
	w.Helper()
	failAtMost(w, what, calls, (len(calls)-1)/100)
}

func noneLost(w *locktest.World, leases []*interlock.Lease) {
	w.Helper()
	if lost := loadtest.Lost(leases); lost > 0 {
		w.Errorf("%d of %d held leases were lost", lost, len(leases))
	}
}

// noHoldsLeft does not wait for releases after a failure, when they may never get through.
func noHoldsLeft(w *locktest.World, pattern string) {
	w.Helper()
	if w.Failed() {
		return
	}
	inspector := w.Node()
	w.Until("no hold is left", func() bool {
		holds, err := loadtest.Holds(inspector.Client, pattern)
		w.OK(err)
		return holds == 0
	})
}
