package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// These tests are about callers that share a hold. None may get a result or an error because of another's options or timing.

func TestNoCallAfterForgetGetsTheForgottenResult(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		a.Proxy.Delay(ms)
		var version atomic.Int64
		read := func(context.Context) ([]byte, error) { return fmt.Appendf(nil, "%06d", version.Load()), nil } //nolint:unparam // Do needs this signature.
		once := a.Once("job", time.Hour)
		for range 4 {
			w.Do(func(ctx context.Context) (err error) {
				for err == nil {
					_, _, err = once.Do(ctx, read)
				}
				return nil
			})
		}
		for round := range 40 {
			time.Sleep(time.Duration(round) * 100 * time.Microsecond) // Forget meets the lookups at different points.
			want := fmt.Sprintf("%06d", version.Add(1))
			w.OK(b.Once("job", time.Hour).Forget(background))
			got, _, err := once.Do(background, read)
			w.Assert(string(got) == want, "after Forget, got %s and %v, want %s", got, err, want)
		}
	})
}

func TestExpiredRecordIsNotGivenToALaterCall(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		runner := w.Runner(b.Once("job", 50*ms))
		// The mutex comes next, so the key and the old result in it stay.
		mutex, early := b.Enqueue(b.Mutex("job")), a.EnqueueOnce(a.Once("job", 50*ms), "early")
		a.Proxy.LoseMessages(true)
		runner.Return("old", nil).Made("old")
		time.Sleep(5 * time.Second)
		late := a.EnqueueOnce(a.Once("job", 50*ms), "new")
		w.Unlock(mutex.Granted())
		early.Got("old")
		late.Made("new")
	})
}

func TestForgetCoversARunInProgress(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		for name, waiting := range map[string]*locktest.Node{"nobody waits": nil, "a local waiter": a, "a remote waiter": b} {
			runner := w.Runner(a.Once(name, time.Hour))
			var waiter *locktest.OnceCall
			if waiting != nil {
				waiter = waiting.EnqueueOnce(waiting.Once(name, time.Hour), "new")
			}
			w.OK(b.Once(name, time.Hour).Forget(background))
			w.HeldInRedis(b, interlock.FromContext(runner.Work))
			runner.Return("old", nil).Made("old")
			if waiter == nil {
				waiter = w.Once(b.Once(name, time.Hour), returning("new"))
			}
			waiter.Made("new")
			w.Once(a.Once(name, time.Hour), returning("again")).Got("new")
		}
	})
}

func TestOneSlowRunDoesNotJamTheName(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		nodes := []*locktest.Node{w.Ready(), w.Ready()}
		var runs, served atomic.Int32
		fill := func(ctx context.Context) ([]byte, error) { //nolint:unparam // Do needs this signature.
			length := 300 * ms
			if runs.Add(1) == 1 {
				length = time.Hour
			}
			select {
			case <-time.After(length):
				return nil, nil
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		var calls sync.WaitGroup
		for i := range 160 {
			ctx := w.Timeout(time.Second)
			calls.Go(func() {
				if _, _, err := nodes[i%2].Once("cache", time.Hour+time.Duration(i)*ms).Do(ctx, fill); err == nil {
					served.Add(1)
				}
			})
			time.Sleep(50 * ms)
		}
		calls.Wait()
		w.Assert(served.Load() >= 150 && runs.Load() == 2, "%d of 160 calls were served, by %d runs", served.Load(), runs.Load())
	})
}

func TestRunnerThatWasCutOffAndBrokenIsTold(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		runner := w.Runner(a.Once("job", 10*ms))
		a.Proxy.LoseMessages(true)
		first := a.Proxy.Trap(locktest.Record, redistest.SwallowRequest)
		second := a.Proxy.Trap(locktest.Record, redistest.StallRequest)
		runner.Return("first", nil)
		w.Wait(first.Caught, "the record to be lost")
		_, err := b.BreakAll(background, "job")
		w.OK(err)
		w.Once(b.Once("job", 10*ms), returning("second")).Made("second")
		w.ReleaseTrap(second, redistest.StallRequest)
		w.Is(runner.Result(), interlock.ErrLeaseLost)
		w.ErrorContains(runner.Err, "may or may not have been recorded")
	})
}

func TestCallThatDoesNotWaitFailsPromptlyInAnOutage(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready()
		runner, patient := w.Runner(n.Once("job", time.Hour)), n.EnqueueOnce(n.Once("job", time.Hour), "patient")
		n.Proxy.Refuse(true)
		runner.Return("result", nil)
		time.Sleep(ms)
		start := time.Now()
		w.Is(w.Once(n.Once("job", time.Hour, interlock.WithMaxWait(0)), returning("")).Result(), interlock.ErrLocked)
		w.Took(start, 0, 0)

		// The patient caller now waits through the outage. New callers do not inherit that.
		w.Is(runner.Result(), interlock.ErrLeaseLost)
		for _, maxWait := range []time.Duration{0, interlock.Forever} {
			start = time.Now()
			w.IsNot(w.Once(n.Once("job", time.Hour, interlock.WithMaxWait(maxWait)), returning("")).Result(), interlock.ErrLocked)
			w.Took(start, time.Second, 3*time.Second)
		}
		n.Proxy.Refuse(false)
		patient.Made("patient")
	})
}

func TestCallThatStartsInAnOutageDoesNotWaitBecauseAnotherDoes(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n, runner := w.Ready(), w.Runner(w.Ready().Once("job", time.Hour))
		patient := n.EnqueueOnce(n.Once("job", time.Hour), "patient")
		n.Proxy.Refuse(true)
		time.Sleep(time.Minute)
		w.IsNot(w.Once(n.Once("job", time.Hour), returning("")).Result(), interlock.ErrLocked)
		runner.Return("result", nil).Made("result")
		n.Proxy.Refuse(false)
		patient.Got("result")
	})
}

func TestTryLockAsItsOwnTurnEnds(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		mutex := n.Mutex("job", interlock.WithTurn(100*ms))
		release := n.Proxy.Trap(locktest.Release, redistest.StallRequest)
		w.Unlock(w.Lock(mutex))
		w.Wait(release.Caught, "the turn to end")
		refusal := n.Proxy.Trap(locktest.Acquire, redistest.StallReply)
		try := w.Begin(mutex.TryLock)
		w.Wait(refusal.Answered, "the acquire to overtake the release")
		release.Release()
		refusal.Release()
		try.Granted()
	})
}

func TestCallThatWaitedInATurnIsNotRefusedByAFullQueue(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL, longTurn, interlock.WithMaxWaiters(1)), w.Ready(longTTL)
		lease := w.Lock(a.Mutex("job"))
		local, rival := a.Enqueue(a.Mutex("job")), b.Enqueue(b.Mutex("job"))
		time.Sleep(2 * time.Second)
		local.StillWaiting()
		w.Unlock(lease)
		w.Unlock(rival.Granted())
		local.Granted()
	})
}

// Work for each caller at each change of hold would make a crowd take quadratic time. Events show that work.
func TestCrowdIsNotVisitedAgainForEachHold(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		const callers = 100
		n := w.Ready(longTTL)
		w.Lock(n.Mutex("turn", interlock.WithMaxHold(time.Second)))
		w.Runner(n.Once("once", time.Hour, interlock.WithMaxHold(time.Second)))
		n.Proxy.Delay(ms)
		w.Together(2*callers, func(i int) error {
			if i < callers {
				return n.Mutex("turn", interlock.WithTurn(100*time.Microsecond)).WithLock(background, func(context.Context) error {
					time.Sleep(ms)
					return nil
				})
			}
			_, _, err := n.Once("once", time.Hour).Do(background, func(context.Context) ([]byte, error) { return nil, errWork })
			return map[bool]error{false: err}[errors.Is(err, errWork)]
		})
		n.Await(interlock.EventReleased, 2*callers)
		queued, _ := n.Seen(interlock.EventQueued)
		w.Assert(len(queued) == 2*callers, "%d callers were queued %d times", 2*callers, len(queued))
	})
}
