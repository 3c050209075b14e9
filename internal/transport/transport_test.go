package transport_test

import (
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

func TestWithdrawnCallsLeaveTheLaneAndTheOthersKeepTheirOrder(t *testing.T) {
	setup{roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.start(acquire)
		calls := map[string]*call{}
		for _, key := range strings.Fields("a b c d e f") {
			calls[key] = f.send(withKey(acquire, key))
		}
		for _, key := range strings.Fields("a c d f") {
			expectOutcome(f, calls[key].Withdraw(), outcome{failed: true, final: true})
		}
		f.succeed(f.send(withKey(acquire, "g")))
		expectList(f, "keys", keys(f.attempts()), "acquire", "b", "e", "g")
		expect(f, "results of a withdrawn call", len(calls["a"].reported()), 0)
	})
}

func TestACallWithdrawnInFlightGetsItsReplyAndNoFurtherAttempt(t *testing.T) {
	for _, c := range []struct {
		err  error
		want outcome
	}{
		{nil, outcome{final: true}},
		{loading, outcome{failed: true, final: true}},
		{noScript, outcome{failed: true, final: true}},
		{io.EOF, outcome{failed: true, final: true, mayHaveRun: true}},
	} {
		setup{}.run(t, func(f *fixture) {
			f.warmUp()
			f.answerNext(reply{err: c.err, delay: 10 * time.Second})
			sent := f.start(acquire)
			expectOutcome(f, sent.Withdraw(), outcome{failed: true})
			expectOutcome(f, sent.final(), c.want)
			time.Sleep(time.Minute)
			expect(f, "attempts", len(f.attempts()), 1)
		})
	}
}

func TestAWithdrawnCallEndsWhenItsLastAttemptHasFailed(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.answerNext(reply{err: errorReply("NOPERM no"), delay: 2 * time.Second}, reply{err: loading, delay: 2 * time.Second})
		c := f.send(acquire)
		time.Sleep(1500 * ms)
		c.Withdraw()
		expectOutcome(f, c.final(), outcome{failed: true, final: true})
		expect[error](f, "error", c.final().Err, loading)
		expect(f, "attempts", len(f.attempts()), 2)
	})
}

func TestACallWithdrawnDuringItsBackOffEndsAtOnce(t *testing.T) {
	for err, mayHaveRun := range map[error]bool{loading: false, io.EOF: true} {
		setup{}.run(t, func(f *fixture) {
			f.answerNext(reply{err: err})
			c := f.start(acquire)
			expectOutcome(f, c.Withdraw(), outcome{failed: true, final: true, mayHaveRun: mayHaveRun})
			time.Sleep(time.Minute)
			expect(f, "attempts", len(f.attempts()), 1)
		})
	}
}

func TestWithdrawingAFinishedCallGivesNoSecondFinalResult(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		// A caller may withdraw a call until it has handled the final result.
		handled := make(chan struct{})
		c := f.transport.Send(&wire.Call{Key: "job", Op: &wire.Advance{}}, func(*wire.Result) { <-handled })
		synctest.Wait()
		expectOutcome(f, c.Withdraw(), outcome{failed: true})
		close(handled)
	})
}

func TestSilenceCountsFromTheFirstUnansweredBatch(t *testing.T) {
	setup{roundTrip: 300 * ms}.run(t, func(f *fixture) {
		expect(f, "silence before any call", f.transport.Silence("key"), 0)
		f.send(acquire)
		time.Sleep(100 * ms)
		second := f.send(acquire)
		time.Sleep(100 * ms)
		expect(f, "silence", f.transport.Silence("key"), 200*ms)
		f.succeed(second)
		time.Sleep(time.Second)
		expect(f, "silence after the replies", f.transport.Silence("key"), 0)
	})
}

func TestAnyReplyEndsTheSilenceButANetworkErrorDoesNot(t *testing.T) {
	for _, c := range []struct {
		first, second error
		want          time.Duration
	}{{loading, loading, 0}, {nil, io.EOF, 0}, {io.EOF, io.EOF, ms}} {
		setup{roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
			f.answerNext(reply{}, reply{err: c.first}, reply{err: c.second})
			f.start(acquire)
			f.sendMany(2, acquire)
			time.Sleep(2 * ms)
			synctest.Wait()
			expect(f, "silence", f.transport.Silence("key"), c.want)
		})
	}
}

// goroutines counts the goroutines that run in virtual time.
func goroutines() int {
	synctest.Wait()
	stacks := make([]byte, 1<<20)
	return strings.Count(string(stacks[:runtime.Stack(stacks, true)]), "synctest bubble")
}

func TestAFewGoroutinesAreReusedUntilClose(t *testing.T) {
	setup{roundTrip: 400 * ms}.run(t, func(f *fixture) {
		before := goroutines()
		for range 3 {
			f.warmUp()
		}
		expect(f, "goroutines after single calls", goroutines()-before, 1)
		f.answerAll(reply{delay: 5 * time.Second})
		f.succeed(f.sendMany(300, acquire)...)
		time.Sleep(time.Minute)
		expect(f, "goroutines after many calls", goroutines()-before, 4)

		f.transport.Close()
		expect(f, "goroutines after Close", goroutines()-before, 0)
		f.answerAll(reply{})
		f.succeed(f.send(acquire))
		expect(f, "goroutines after a call that followed Close", goroutines()-before, 0)
	})
}

// The lanes know which scripts their server has. So EVAL in place of EVALSHA shows that they are new.
func TestALaneIsForgottenAfterAMinuteWithoutCalls(t *testing.T) {
	for idle, want := range map[time.Duration]string{59 * time.Second: "evalsha", 61 * time.Second: "eval"} {
		setup{}.run(t, func(f *fixture) {
			f.haveReplicas(1, "done")
			f.warmUp()
			time.Sleep(time.Hour)
			f.warmUp()
			time.Sleep(idle)
			f.succeed(f.send(replicated)) // Old lanes are removed when a lane is added.
			expectList(f, "commands", names(f.attempts()), want)
		})
	}
}

func TestALaneWithABatchInFlightIsNotForgotten(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.answerNext(reply{delay: hang})
		f.start(acquire).Withdraw()
		time.Sleep(2 * time.Minute)
		f.haveReplicas(1, "done")
		f.succeed(f.send(replicated))
		expect(f, "silence", f.transport.Silence("key"), 2*time.Minute)
	})
}
