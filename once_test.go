package interlock_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

var (
	returning = locktest.Returning
	errWork   = errors.New("the work failed")
)

func TestOnceRunsOneAndAnswersAll(t *testing.T) {
	test := func(w *locktest.World) {
		nodes := []*locktest.Node{w.Ready(longTTL), w.Ready(longTTL), w.Ready(longTTL)}
		runner := w.Runner(nodes[0].Once("job", time.Hour))
		w.HeldInRedis(nodes[1], interlock.FromContext(runner.Work))
		var waiters []*locktest.OnceCall
		for i := range 9 {
			waiters = append(waiters, nodes[i%3].EnqueueOnce(nodes[i%3].Once("job", time.Hour), "theirs"))
		}
		start := time.Now()
		runner.Return("result", nil).Made("result")
		w.Is(context.Cause(runner.Work), interlock.ErrNotHeld)
		for _, waiter := range waiters {
			waiter.Got("result")
			waiter.Output[0] = 'X' // Each caller has its own copy of the result.
		}
		w.Took(start, 0, 0)
		nodes[1].Await(interlock.EventSkipped, 3)
		w.Assert(len(nodes[0].State("job").Waiters) == 0, "waiters remain: %v", nodes[0].State("job"))

		sent := nodes[1].Commands.Load()
		w.Once(nodes[1].Once("job", time.Hour), returning("late")).Got("result")
		w.Assert(w.Mem == nil || nodes[1].Commands.Load() == sent+1, "a later caller sent %d commands", nodes[1].Commands.Load()-sent)
	}
	locktest.OnBothServers(t, test)
	t.Run("twemproxy", func(t *testing.T) { test(locktest.ShardedWorld(t)) })
}

func TestOnceRecordStaysForItsTime(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(interlock.WithMinHold(48*time.Hour)), w.Ready()
		runner := w.Runner(a.Once("job", time.Hour))
		time.Sleep(time.Minute) // The work needs renewals, and its duration does not count towards the record's TTL.
		runner.Return("first", nil).Made("first")
		w.OK(a.Close())
		time.Sleep(time.Hour - ms)
		w.Once(b.Once("job", 10*ms), returning("early")).Got("first")
		time.Sleep(ms)
		w.Once(b.Once("job", 10*ms), returning("second")).Made("second")
		time.Sleep(11 * ms)
		w.Assert(w.Admin.DBSize(background).Val() == 0, "the record left a key")
	})
}

func TestOnceAnswersWaitersNotifiedAfterTheRecordExpired(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b, c := w.Ready(longTTL), w.Ready(longTTL), w.Ready(longTTL)
		runner := w.Runner(a.Once("job", 10*ms))
		first, second := b.EnqueueOnce(b.Once("job", 10*ms), "b"), c.EnqueueOnce(c.Once("job", 10*ms), "c")
		b.Proxy.Delay(50 * ms)
		c.Proxy.LoseMessages(true)
		runner.Return("result", nil).Made("result")
		first.Got("result")
		second.Got("result")
		w.Once(a.Once("job", 10*ms), returning("next")).Made("next")
	})
}

func TestOncePassesFailedWorkOn(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL, interlock.WithMinHold(time.Hour)), w.Ready(longTTL)
		for name, nextHolder := range map[string]*locktest.Node{"same client": a, "other client": b} {
			runner := w.Runner(a.Once(name, time.Hour))
			next, last := nextHolder.EnqueueOnce(nextHolder.Once(name, time.Hour), "next"), nextHolder.EnqueueOnce(nextHolder.Once(name, time.Hour), "last")
			err := runner.Return("half", errWork).Result()
			w.Assert(err == errWork && runner.Ran, "got %v, want fn's own error", err) //nolint:errorlint // It must not be wrapped.
			next.Made("next")
			last.Got("next")
		}
		for _, leave := range []func(){func() { panic(errWork) }, runtime.Goexit} {
			w.OK(w.Do(func(ctx context.Context) error {
				defer func() { _ = recover() }()
				_, _, err := a.Once("job", time.Hour).Do(ctx, func(context.Context) ([]byte, error) {
					leave()
					return nil, nil
				})
				return errors.Join(errors.New("Do returned"), err)
			}).Result())
			w.Free(b.Mutex("job"))
		}
	})
}

func TestOncePassesOnTheWorkOfADeadProcess(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(interlock.WithTTL(5*time.Second)), w.Ready(longTTL)
		start := time.Now()
		w.Runner(a.Once("job", time.Hour))
		nextHolder := b.EnqueueOnce(b.Once("job", time.Hour), "heir")
		a.Crash()
		nextHolder.Made("heir")
		w.Took(start, 5*time.Second, 5010*ms)
	})
}

func TestOnceRunnerThatLostItsLeaseRecordsNothing(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		for name, lose := range map[string]func(name string){
			"told":    func(name string) { _, err := a.BreakAll(background, name); w.OK(err) },
			"unaware": func(name string) { w.OK(w.Admin.Del(background, "interlock:"+name).Err()) },
		} {
			stale := w.Runner(a.Once(name, time.Hour))
			lose(name)
			successor := w.Runner(b.Once(name, time.Hour))
			err := stale.Return("stale", nil).Result()
			w.Is(err, interlock.ErrLeaseLost)
			w.Assert(stale.Ran && !interlock.NeverRan(err), "the stale runner is reported as not having run")
			w.HeldInRedis(b, interlock.FromContext(successor.Work))
			successor.Return("fresh", nil).Made("fresh")
			w.Once(a.Once(name, time.Hour), returning("late")).Got("fresh")
		}

		runner := w.Runner(a.Once("unlocked", time.Hour))
		w.Unlock(interlock.FromContext(runner.Work))
		w.Is(runner.Return("stale", nil).Result(), interlock.ErrLeaseLost)
		w.Free(b.Mutex("unlocked"))
	})
}

func TestOnceRecordsSuccessWhateverEndsMeanwhile(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		for name, end := range map[string]func(*locktest.Node, *locktest.Runner){
			"context":  func(_ *locktest.Node, r *locktest.Runner) { r.Cancel() },
			"Close":    func(n *locktest.Node, _ *locktest.Runner) { w.OK(n.Close()) },
			"Shutdown": func(n *locktest.Node, _ *locktest.Runner) { w.Do(n.Shutdown) },
		} {
			n := w.Ready(longTTL)
			runner := w.Runner(n.Once(name, time.Hour))
			end(n, runner)
			w.Wait(runner.Work.Done(), "fn's context to end")
			runner.Return("result", nil).Made("result")
			w.Once(w.Node().Once(name, time.Hour), returning("again")).Got("result")
		}
	})
}

func TestOnceResultIsAnyBytesUpToItsLimit(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		var everyByte []byte
		for i := range 256 {
			everyByte = append(everyByte, byte(255-i))
		}
		largest := strings.Repeat(string(everyByte), 1024)
		for name, result := range map[string]string{"empty": "", "spaces": "  1 2 \r\n", "notes": "&!done=%d", "largest": largest} {
			w.Once(a.Once(name, time.Hour), returning(result)).Made(result)
			w.Once(b.Once(name, time.Hour), returning("again")).Got(result)
		}
		call := w.Once(a.Once("job", time.Hour), returning(largest+"!"))
		w.Invalid(call.Result(), `"job"`, "262145", "262144")
		w.Assert(call.Ran && !interlock.NeverRan(call.Err), "fn is reported as not having run")

		// The work is done, so it is not repeated.
		for _, n := range []*locktest.Node{a, b} {
			again := w.Once(n.Once("job", time.Hour), returning("again"))
			w.Is(again.Result(), interlock.ErrRunFailed)
			w.ErrorContains(again.Err, "262144")
			w.Assert(!again.Ran, "the function ran again")
		}
	})
}

func TestOnceObeysTheWaitOptions(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		runner := w.Runner(a.Once("job", time.Hour))
		for _, n := range []*locktest.Node{a, b} {
			for _, maxWait := range []time.Duration{0, time.Second} {
				start := time.Now()
				call := w.Once(n.Once("job", time.Hour, interlock.WithMaxWait(maxWait)), returning("impatient"))
				w.Is(call.Result(), interlock.ErrLocked)
				w.Assert(!call.Ran && interlock.NeverRan(call.Err), "fn is reported as having run")
				w.Took(start, maxWait, maxWait)
			}
		}
		w.Is(w.Once(b.Once("job", time.Hour, interlock.WithMaxWaiters(0)), returning("")).Result(), interlock.ErrQueueFull)

		// The two share a place in Redis, which must outlast the one that took it.
		quitter, patient := b.EnqueueOnce(b.Once("job", time.Hour), "quitter"), b.EnqueueOnce(b.Once("job", time.Hour), "patient")
		quitter.Cancel()
		w.Is(quitter.Result(), context.Canceled, interlock.ErrLocked)
		runner.Return("result", nil).Made("result")
		patient.Got("result")
		w.Once(b.Once("job", time.Hour, interlock.WithMaxWait(0)), returning("impatient")).Got("result")
	})
}

func TestOnceInsideItselfIsADeadlock(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		once := w.Ready(longTTL, interlock.WithReentry(interlock.ReentryShare)).Once("job", time.Hour)
		runner := w.Runner(once)
		_, _, inner := once.Do(runner.Work, returning("inner"))
		w.Is(inner, interlock.ErrDeadlock)
		w.Assert(interlock.NeverRan(inner) && !interlock.NeverRan(runner.Return("", inner).Result()), "NeverRan confuses the two calls")
	})
}

func TestOnceLeaseKeepsItsModeAndItsProcess(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		runner := w.Runner(n.Once("job", time.Hour))
		lease := interlock.FromContext(runner.Work)
		w.Invalid(n.RWMutex("job").Downgrade(background, lease), "Once")
		_, err := lease.Detach(background)
		w.Invalid(err, "detached")
		runner.Return("result", nil).Made("result")
		w.Once(n.Once("job", time.Hour), returning("again")).Got("result")
	})
}

func TestOnceRecordIsAnExclusiveHoldToOtherKinds(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		once := a.Once("job", time.Hour)
		lease := w.Lock(b.Mutex("job"))
		call := a.EnqueueOnce(once, "result")
		stranger := b.Enqueue(b.Queue("job"))
		behind := b.EnqueueOnce(b.Once("job", time.Hour), "behind")
		w.Unlock(lease)
		call.Made("result")
		behind.Got("result")
		for _, l := range []interlock.Locker{b.Mutex("job"), b.Semaphore("job", 5), b.RWMutex("job").RLocker()} {
			w.Taken(l)
			w.ErrorContains(errorOf(l.TryLock(background)), "record of a Once")
		}
		stranger.StillWaiting()
		w.OK(once.Forget(background))

		// The record is gone, so a new caller must not get its result.
		again := a.EnqueueOnce(once, "again")
		w.Unlock(stranger.Granted())
		again.Made("again")
	})
}

func TestOnceForgetDropsOnlyARecord(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		mine, theirs := a.Once("job", time.Hour), b.Once("job", time.Hour)
		w.OK(theirs.Forget(background))
		runner := w.Runner(mine)
		w.OK(errors.Join(mine.Forget(background), theirs.Forget(background)))
		w.HeldInRedis(b, interlock.FromContext(runner.Work))
		runner.Return("first", nil).Made("first")
		w.OK(theirs.Forget(background))
		w.Empty()
		w.Once(mine, returning("second")).Made("second")

		w.Unlock(w.Lock(a.Mutex("kept", interlock.WithMinHold(time.Hour))))
		w.OK(a.Once("kept", time.Hour).Forget(background))
		w.Taken(b.Mutex("kept"))
	})
}

func TestOnceRefusesBadInputAndAClosedClient(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		do := func(o *interlock.Once, fn func(context.Context) ([]byte, error)) error {
			call := w.Once(o, fn)
			w.Assert(interlock.NeverRan(call.Result()) && !call.Ran, "got %v, and ran = %v", call.Err, call.Ran)
			return call.Err
		}
		for part, once := range map[string]*interlock.Once{
			"9ms, want 10ms to 30 days": n.Once("job", 9*ms),
			"721h":                      n.Once("job", 721*time.Hour),
			"name":                      n.Once("", time.Hour),
			"TTL":                       n.Once("job", time.Hour, interlock.WithTTL(0)),
			"Client":                    new(interlock.Once),
			"made by New":               new(interlock.Client).Once("job", time.Hour),
		} {
			w.Invalid(do(once, returning("")), part)
			w.Invalid(once.Forget(background), part)
		}
		once := n.Once("job", 30*24*time.Hour)
		w.Invalid(do(once, nil), "function")
		_, _, err := once.Do(nil, returning("")) //nolint:staticcheck // That is the bad input.
		w.Invalid(err, "context")
		w.Invalid(once.Forget(nil), "context") //nolint:staticcheck // That is the bad input.
		w.Assert(n.Commands.Load() == 0, "bad input reached Redis")

		w.Runner(once)
		waiter := n.EnqueueOnce(once, "")
		w.OK(n.Close())
		w.Is(waiter.Result(), interlock.ErrClosed)
		w.Is(do(once, returning("")), interlock.ErrClosed)
		w.Is(once.Forget(background), interlock.ErrClosed)
	})
}
