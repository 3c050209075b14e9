package transport_test

import (
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// haveReplicas makes WAIT behave as on a server with count replicas. Scripts get the reply text.
func (f *fixture) haveReplicas(count int64, text string) {
	f.answerWith(func(r request) reply {
		if r.isScript() {
			return reply{text: text}
		}
		wanted, _ := strconv.ParseInt(r.args[1], 10, 64)
		timeout, _ := time.ParseDuration(r.args[2] + "ms")
		if count >= wanted {
			return reply{number: count}
		}
		return reply{number: count, delay: timeout}
	})
}

// waitTimeouts returns the timeout argument of each WAIT.
func (f *fixture) waitTimeouts() []string {
	return collect(f.requests("wait"), func(r request) string { return r.args[2] })
}

func TestOneWaitEndsEachBatchThatNeedsReplicas(t *testing.T) {
	setup{roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.haveReplicas(2, "done")
		spec := withReplicas(acquire, 2, 300*ms)
		for _, c := range []*call{f.start(spec), f.send(spec), f.send(spec)} {
			expectOutcome(f, c.final(), outcome{final: true})
			expect(f, "replicated", c.final().Replicated, true)
		}
		expectList(f, "batches", f.routes(), "hook eval wait", "hook evalsha evalsha wait")
		expectList(f, "WAIT", f.requests("wait")[0].args, "wait", "2", "300")
	})
}

func TestWaitIsSentInGrowingSlicesUntilTheTimeout(t *testing.T) {
	for _, c := range []struct {
		status  string
		timeout time.Duration
		slices  []string
	}{
		{"done", 10 * time.Second, []string{"1000", "1000", "2000", "4000", "2000"}},
		{"held", 1500 * ms, []string{"1000", "500"}},
		{"held", 1500 * time.Microsecond, []string{"2"}},
		{"held", time.Microsecond, []string{"1"}},      // With 0, WAIT would have no limit.
		{"locked", 10 * time.Second, []string{"1000"}}, // A refusal wrote nothing that replicas need.
	} {
		setup{}.run(t, func(f *fixture) {
			f.haveReplicas(1, c.status)
			sent := f.send(withReplicas(acquire, 2, c.timeout))
			expectOutcome(f, sent.final(), outcome{final: true, mayHaveRun: len(c.slices) > 1})
			expect(f, "replicated", sent.final().Replicated, false)
			expect(f, "results", len(sent.reported()), 1)
			expectList(f, "timeouts of WAIT", f.waitTimeouts(), c.slices...)
		})
	}
}

func TestASlowReplicaCountsWhenItCatchesUp(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.haveReplicas(0, "held")
		c := f.start(withReplicas(acquire, 1, time.Minute))
		f.haveReplicas(1, "held")
		expect(f, "time", f.succeed(c), time.Second)
		expect(f, "replicated", c.final().Replicated, true)
	})
}

func TestABatchWaitsForTheShortestSliceOfItsCalls(t *testing.T) {
	setup{poolSize: oneBatch}.run(t, func(f *fixture) {
		f.haveReplicas(0, "done")
		spec := withReplicas(acquire, 1, 1300*ms)
		f.succeed(f.start(spec), f.send(spec))
		expectList(f, "timeouts of WAIT", f.waitTimeouts(), "1000", "300", "1000")
	})
}

func TestAWithdrawnCallGetsNoFurtherSliceOfWait(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.haveReplicas(0, "held")
		c := f.start(withReplicas(acquire, 1, time.Minute))
		c.Withdraw()
		expect(f, "time", f.succeed(c), time.Second)
	})
}

func TestAFailedWaitSaysThatTheScriptMayHaveRun(t *testing.T) {
	const denied = errorReply("NOPERM this user has no permissions to run the 'wait' command")
	for _, c := range []struct{ script, wait, want error }{
		{nil, denied, denied},
		{nil, readOnly, readOnly},
		{loading, denied, loading}, // The script's own error comes first.
	} {
		setup{roundTrip: ms}.run(t, func(f *fixture) {
			f.answerWith(func(r request) reply {
				if r.isScript() {
					return reply{err: c.script}
				}
				return reply{err: c.wait}
			})
			sent := f.send(replicated)
			time.Sleep(ms)
			first := sent.reported()[0]
			if !errors.Is(first.Err, c.want) || first.MayHaveRun != (c.script == nil) {
				f.Errorf("%+v: got %+v", c, first)
			}
		})
	}
}

func TestWaitMayTakeLongerThanTheReadTimeout(t *testing.T) {
	short := func(o *redis.Options) { o.ReadTimeout = 200 * ms }
	setup{kind: connectedClient, options: short}.run(t, func(f *fixture) {
		f.answerWith(func(r request) reply {
			if r.isScript() {
				return reply{}
			}
			return reply{number: 1, delay: 900 * ms}
		})
		c := f.send(replicated)
		expect(f, "time", f.succeed(c), 900*ms)
		expect(f, "connection of the WAIT", f.requests("wait")[0].conn, f.attempts()[0].conn)
		expect(f, "replicated", c.final().Replicated, true)
		expect(f, "the user's read timeout", f.client.Options().ReadTimeout, 200*ms)
	})
}

// On another connection, WAIT would report success for a write that no replica has.
func TestALongWaitFailsIfItsConnectionBreaks(t *testing.T) {
	short := func(o *redis.Options) { o.ReadTimeout = 200 * ms }
	setup{kind: connectedClient, options: short}.run(t, func(f *fixture) {
		f.answerWith(func(r request) reply {
			if r.isScript() || r.conn > 1 {
				return reply{number: 1}
			}
			return reply{err: readOnly} // go-redis closes the connection, and tries again.
		})
		f.succeed(f.send(replicated))
		waits, attempts := f.requests("wait"), f.attempts()
		expect(f, "connection of the last WAIT", waits[len(waits)-1].conn, attempts[len(attempts)-1].conn)
	})
}

func TestWaitGoesThroughTheHooksIfTheReadTimeoutAllows(t *testing.T) {
	const none = -1
	for _, timeout := range []time.Duration{none, 2 * time.Second} {
		setup{options: func(o *redis.Options) { o.ReadTimeout = timeout }}.run(t, func(f *fixture) {
			f.haveReplicas(1, "done")
			f.succeed(f.send(replicated))
			expectList(f, "batches", f.routes(), "hook eval wait")
		})
	}
}

func TestCallsThatWaitForReplicasDelayNoOthers(t *testing.T) {
	setup{roundTrip: ms}.run(t, func(f *fixture) {
		f.haveReplicas(0, "done")
		waiting := f.sendMany(1000, withReplicas(acquire, 1, 3*time.Second))
		time.Sleep(100 * ms)
		expect(f, "time of a call without replicas", f.succeed(f.send(acquire)), ms)
		for _, c := range waiting {
			if c.final().Replicated {
				f.Fatal("a call counts as replicated")
			}
		}
	})
}
