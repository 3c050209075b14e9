package interlock_test

import (
	"context"
	"errors"
	"log"
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

var (
	runTimeout = interlock.WithRunTimeout(time.Hour)
	retryAfter = interlock.WithRetryAfter(time.Hour)
)

type requestKey struct{}

func TestRunGoesOnWhenItsCallerLeaves(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL, runTimeout), w.Ready(longTTL)
		runner := w.Runner(a.Once("job", time.Hour))
		runner.Cancel()
		w.Is(runner.Result(), context.Canceled)
		w.Assert(runner.Ran && !interlock.NeverRan(runner.Err) && runner.Work.Err() == nil, "the run ended with its caller")
		retry := b.EnqueueOnce(b.Once("job", time.Hour), "twice")
		runner.Return("paid", nil)
		retry.Got("paid")

		result, ran, err := a.Once("values", time.Hour).Do(context.WithValue(background, requestKey{}, "a value"), func(ctx context.Context) ([]byte, error) {
			return []byte(ctx.Value(requestKey{}).(string)), interlock.FromContext(ctx).Err()
		})
		w.Assert(string(result) == "a value" && ran && err == nil, "got %q, %t and %v", result, ran, err)
	})
}

func TestRunEndsAtItsTimeoutItsLossOrClose(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL, interlock.WithRunTimeout(time.Second))
		start, slow := time.Now(), w.Runner(n.Once("slow", time.Hour))
		w.Wait(slow.Work.Done(), "the timeout")
		w.Took(start, time.Second, time.Second)
		w.Is(slow.Work.Err(), context.DeadlineExceeded)
		slow.Return("late", nil).Made("late")

		broken := w.Runner(n.Once("broken", time.Hour))
		_, err := n.BreakAll(background, "broken")
		w.OK(err)
		w.Is(context.Cause(broken.Work), interlock.ErrLeaseLost)

		closed := w.Runner(n.Once("closed", time.Hour))
		w.OK(n.Close())
		w.Is(context.Cause(closed.Work), interlock.ErrClosed)
		w.Taken(w.Node().Mutex("closed")) // The run may still be stopping.
	})
}

func TestShutdownLetsARunFinish(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(runTimeout)
		runner := w.Runner(n.Once("job", time.Hour))
		runner.Cancel()
		shutdown := w.Do(n.Shutdown)
		time.Sleep(time.Minute)
		shutdown.StillWaiting()
		w.OK(runner.Work.Err())
		runner.Return("result", nil)
		w.OK(shutdown.Result())
		w.Once(w.Node().Once("job", time.Hour), returning("again")).Got("result")

		n = w.Ready(runTimeout)
		runner = w.Runner(n.Once("endless", time.Hour))
		w.Is(n.Shutdown(w.Timeout(time.Second)), context.DeadlineExceeded)
		w.Is(context.Cause(runner.Work), interlock.ErrClosed)
	})
}

// panicOf returns the value with which Do panics.
func panicOf(once *interlock.Once, value error) (got error) {
	defer func() { got, _ = recover().(error) }()
	_, _, _ = once.Do(background, func(context.Context) ([]byte, error) { panic(value) })
	return nil
}

func TestPanicOfARunReachesItsCallerOrTheLog(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		logged := make(chan string, 10)
		n := w.Ready(longTTL, runTimeout, interlock.WithLogger(slog.New(slog.NewTextHandler(locktest.WriterFunc(func(line []byte) { logged <- string(line) }), nil))))
		once := n.Once("job", time.Hour)
		ctx, cancel := context.WithCancel(background)
		left := make(chan struct{})
		_, ran, err := once.Do(ctx, func(context.Context) ([]byte, error) {
			cancel()
			<-left
			panic("the card reader is on fire")
		})
		w.Assert(ran && errors.Is(err, context.Canceled), "got %t and %v", ran, err)
		close(left)
		for line := <-logged; !strings.Contains(line, "panicked") || !strings.Contains(line, "on fire") || !strings.Contains(line, "once_options_test.go"); {
			line = <-logged
		}
		w.Is(panicOf(once, errWork), errWork)
		w.Once(once, returning("next")).Made("next")
	})
}

// It replaces the default logger, so it does not run in parallel.
func TestPanicsGoToTheDefaultLoggerWithTheirStacks(t *testing.T) {
	logged := make(chan string, 10)
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(locktest.WriterFunc(func(line []byte) { logged <- string(line) }), nil)))
	defer log.SetOutput(os.Stderr) // slog.SetDefault has redirected it.

	w := locktest.RealWorld(t)
	expect := func(parts ...string) {
		t.Helper()
		w.Until("a line is logged", func() bool { return len(logged) > 0 })
		w.ErrorContains(errors.New(<-logged), parts...)
	}
	w.Is(panicOf(w.Node(runTimeout).Once("job", time.Hour), errWork), errWork)
	expect(errWork.Error(), "panicOf")

	observed := w.Node(interlock.WithObserver(func(_ context.Context, e interlock.Event) {
		if e.Kind == interlock.EventAcquired {
			panic("a careless observer")
		}
	}))
	w.Free(observed.Mutex("job"))
	expect("a careless observer", "once_options_test.go")
}

func TestOnlyTheFunctionsOwnFailureIsShared(t *testing.T) {
	// underPermit returns a function that waits for the end of another lease, and fails with its cause.
	underPermit := func(n *locktest.Node, began chan<- struct{}) func(context.Context) ([]byte, error) {
		return func(ctx context.Context) ([]byte, error) {
			return nil, n.Semaphore("pool", 1).WithLock(ctx, func(work context.Context) error {
				close(began)
				<-work.Done()
				return errors.New(context.Cause(work).Error())
			})
		}
	}
	for name, stop := range map[string]func(*locktest.Node) error{
		"shutdown": func(n *locktest.Node) error { return n.Shutdown(background) },
		"break": func(n *locktest.Node) error {
			_, err := n.BreakAll(background, "pool")
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			locktest.OnBothServers(t, func(w *locktest.World) {
				n := w.Ready(longTTL, runTimeout, retryAfter)
				began := make(chan struct{})
				run := w.Once(n.Once("job", time.Hour), underPermit(n, began))
				w.Wait(began, "the run to have its permit")
				w.OK(stop(n))
				w.Assert(run.Result() != nil, "the run succeeded")
				w.Once(w.Node().Once("job", time.Hour), returning("next")).Made("next")
			})
		})
	}
}

func TestFailureIsSharedUntilItsTimeOrForget(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL, retryAfter), w.Ready(longTTL)
		failure := errors.New("declined \x1b[2J&!done=" + strings.Repeat("x", 2000))
		runner := w.Runner(a.Once("job", time.Hour))
		others := []*locktest.OnceCall{a.EnqueueOnce(a.Once("job", time.Hour), ""), b.EnqueueOnce(b.Once("job", time.Hour), "")}
		err := runner.Return("", failure).Result()
		w.Assert(err == failure, "the runner got %v", err) //nolint:errorlint // It must not be wrapped.
		for _, call := range append(others, w.Once(b.Once("job", time.Hour, interlock.WithMaxWait(0)), returning(""))) {
			w.Is(call.Result(), interlock.ErrRunFailed)
			text := call.Err.Error()
			w.Assert(interlock.NeverRan(call.Err) && !call.Ran && strings.Contains(text, "declined") && !strings.Contains(text, "\x1b"), "got %q", text)
			w.Assert(strings.Count(text, "x") > 1000 && len(text) < 1100, "the text has %d bytes", len(text))
		}
		w.Assert(b.State("job").Holders[0].Status == interlock.StatusReleased, "got %v", b.State("job"))
		w.Taken(b.Mutex("job"))
		w.OK(b.Once("job", time.Hour).Forget(background))
		w.Empty()

		w.Is(panicOf(a.Once("panic", time.Hour), errWork), errWork)
		w.ErrorContains(w.Once(b.Once("panic", time.Hour), returning("")).Result(), "run failed", "panic", errWork.Error())

		brief := a.Once("brief", time.Hour, interlock.WithRetryAfter(10*ms))
		w.Is(w.Runner(brief).Return("", errWork).Result(), errWork)
		w.Until("the failure has expired", func() bool { return len(b.State("brief").Holders) == 0 })
		w.Once(brief, returning("second")).Made("second")
	})
}

func TestRunThatWasStoppedIsNoFailureToShare(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		b := w.Ready(longTTL)
		for name, stop := range map[string]func(*locktest.Node, *locktest.Runner){
			"canceled":  func(_ *locktest.Node, r *locktest.Runner) { r.Cancel() },
			"closed":    func(n *locktest.Node, _ *locktest.Runner) { w.OK(n.Close()) },
			"lost":      func(n *locktest.Node, _ *locktest.Runner) { _, _ = n.BreakAll(background, "lost") },
			"forgotten": func(*locktest.Node, *locktest.Runner) { w.OK(b.Once("forgotten", time.Hour).Forget(background)) },
		} {
			n := w.Ready(longTTL, retryAfter)
			runner := w.Runner(n.Once(name, time.Hour))
			stop(n, runner)
			w.Is(runner.Return("", errWork).Result(), errWork)
			w.Once(b.Once(name, time.Hour), returning("next")).Made("next")
		}

		// The run's own timeout is a failure of the work.
		runner := w.Runner(b.Once("slow", time.Hour, retryAfter, interlock.WithRunTimeout(time.Second)))
		w.Wait(runner.Work.Done(), "the timeout")
		w.Is(runner.Return("", runner.Work.Err()).Result(), context.DeadlineExceeded)
		w.Is(w.Once(b.Once("slow", time.Hour), returning("")).Result(), interlock.ErrRunFailed)
	})
}

func TestEventsTellAFailedRunFromASuccessfulOne(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		w.Is(w.Runner(n.Once("plain", time.Hour)).Return("", errWork).Result(), errWork)
		w.Is(w.Runner(n.Once("shared", time.Hour, retryAfter)).Return("", errWork).Result(), errWork)
		w.Is(panicOf(n.Once("panic", time.Hour), errWork), errWork)
		w.Once(n.Once("success", time.Hour), returning("")).Made("")
		w.Is(n.Await(interlock.EventReleased, 1).Err, interlock.ErrRunFailed, errWork)
		w.Is(n.Await(interlock.EventReleased, 2).Err, interlock.ErrRunFailed, errWork)
		w.Is(n.Await(interlock.EventReleased, 3).Err, interlock.ErrRunFailed)
		w.OK(n.Await(interlock.EventReleased, 4).Err)
	})
}

func TestOptionsOfAOnceAreCheckedAndIgnoredByOtherKinds(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node(longTTL, interlock.WithRunTimeout(10*ms), retryAfter)
		for _, option := range []func(time.Duration) interlock.Option{interlock.WithRunTimeout, interlock.WithRetryAfter} {
			for _, d := range []time.Duration{-1, 9 * ms, 721 * time.Hour} {
				w.Invalid(w.Once(n.Once("job", time.Hour, option(d)), returning("")).Result(), d.String(), "10ms to 30 days")
			}
		}
		w.Assert(n.Commands.Load() == 0, "bad input reached Redis")

		w.Is(n.Mutex("job").WithLock(background, func(context.Context) error { return errWork }), errWork)
		work, _ := w.Running(n.Mutex("job"))
		time.Sleep(time.Second)
		w.OK(work.Err())
		w.Do(n.Shutdown)
		w.Wait(work.Done(), "Shutdown to stop the work")
	})
}

// A lateContext has passed its deadline, but its timer has not fired yet.
type lateContext struct{ context.Context }

func (lateContext) Deadline() (time.Time, bool) { return time.Now(), true }

func TestFailureAtTheCallersDeadlineIsNotShared(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		once := w.Ready().Once("job", time.Hour, interlock.WithRetryAfter(time.Hour))
		_, _, err := once.Do(lateContext{background}, func(context.Context) ([]byte, error) { return nil, os.ErrDeadlineExceeded })
		w.Is(err, os.ErrDeadlineExceeded)
		w.Once(once, returning("result")).Made("result")
	})
}
