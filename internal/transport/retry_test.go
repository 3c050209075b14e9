package transport_test

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

var late = reply{text: "late"}

func TestTheRetryPolicyDecidesWhichErrorsAreRetried(t *testing.T) {
	const outage = time.Minute
	for _, c := range []struct {
		name        string
		policy      wire.RetryPolicy
		err, want   error
		least, most time.Duration
	}{
		{"for one second", wire.RetryBriefly, loading, loading, time.Second, 1300 * ms},
		{"for one second, but not a permanent error", wire.RetryBriefly, badLogin, badLogin, ms, ms},
		{"temporary errors", wire.RetryTransient, loading, nil, outage, outage + 2100*ms},
		{"temporary errors, but not a permanent one", wire.RetryTransient, badLogin, badLogin, ms, ms},
		{"all errors", wire.RetryAlways, badLogin, nil, outage, outage + 2100*ms},
		{"all errors, but not a closed client", wire.RetryAlways, redis.ErrClosed, redis.ErrClosed, ms, ms},
	} {
		t.Run(c.name, func(t *testing.T) {
			setup{roundTrip: ms}.run(t, func(f *fixture) {
				f.answerWith(func(r request) reply {
					if r.at < outage {
						return reply{err: c.err}
					}
					return reply{}
				})
				start := time.Now()
				sent := f.send(wire.Call{Key: "job", Retry: c.policy})
				expect(f, "error", sent.final().Err, c.want)
				expectBetween(f, "time", time.Since(start), c.least, c.most)
				expect(f, "results, one for each attempt", len(sent.reported()), len(f.attempts()))
			})
		})
	}
}

func TestTheBackOffDoublesUpToALimit(t *testing.T) {
	for _, c := range []struct {
		resend time.Duration
		limit  func(outage time.Duration) time.Duration
	}{
		{0, func(outage time.Duration) time.Duration { return min(max(250*ms, outage/8), 2*time.Second) }},
		{40 * ms, func(time.Duration) time.Duration { return 40 * ms }},
		{ms, func(time.Duration) time.Duration { return 5 * ms }},
	} {
		setup{}.run(t, func(f *fixture) {
			f.answerNext(slices.Repeat([]reply{{err: loading}}, 100)...)
			spec := acquire
			spec.AttemptTimeout = c.resend
			f.succeed(f.send(spec))
			attempts := f.attempts()
			for i, previous := range attempts[:100] {
				most := min(5*ms<<min(i, 20), c.limit(previous.at))
				expectBetween(f, "back-off", attempts[i+1].at-previous.at, most/2, most)
			}
		})
	}
}

func TestJitterSpreadsOverTheUpperHalf(t *testing.T) {
	seen := map[time.Duration]bool{}
	for range 1000 {
		d := transport.Jitter(8)
		expectBetween(t, "Jitter(8)", d, 4, 8)
		seen[d] = true
	}
	expect(t, "different values", len(seen), 5)
	expect(t, "Jitter(0)", transport.Jitter(0), 0)
}

func TestNoScriptIsFollowedAtOnceByTheSource(t *testing.T) {
	setup{roundTrip: ms}.run(t, func(f *fixture) {
		f.warmUp()
		f.answerNext(reply{err: noScript})
		c := f.send(acquire)
		expect(f, "time", f.succeed(c), 2*ms)
		expectOutcome(f, c.reported()[0], outcome{final: true})
		expectList(f, "commands", names(f.attempts()), "evalsha", "eval")
	})
}

func TestNoScriptInReplyToTheSourceIsAnOrdinaryError(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.answerNext(reply{err: noScript})
		c := f.send(acquire)
		expectBetween(f, "back-off", f.succeed(c), 2*ms, 5*ms)
		expect[error](f, "first error", c.reported()[0].Err, noScript)
	})
}

func TestTwoLateRepliesAreRetriedAtOnceAndTheThirdIsAnError(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.answerNext(late, late, late)
		c := f.send(acquire)
		expectBetween(f, "back-off", f.succeed(c), 10*ms, 20*ms)
		expectList(f, "times of the attempts", times(f.attempts())[:3], 0, 0, 0)
		expect(f, "results", len(c.reported()), 2)
		expectOutcome(f, c.reported()[0], outcome{failed: true})
	})
}

// The first attempt times out after 500 ms, and is answered while the second is in flight.
func TestOnlyTheLatestAttemptCausesAnother(t *testing.T) {
	for _, c := range []struct {
		first   reply
		results int
	}{{late, 1}, {reply{err: noScript}, 1}, {reply{err: loading}, 2}} {
		setup{}.run(t, func(f *fixture) {
			f.warmUp()
			c.first.delay = 600 * ms
			f.answerNext(c.first, reply{delay: 400 * ms})
			sent := f.send(acquire)
			expect(f, "time", f.succeed(sent), 900*ms)
			expectOutcome(f, sent.final(), outcome{final: true})
			expect(f, "results", len(sent.reported()), c.results)
			expect(f, "attempts", len(f.attempts()), 2)
		})
	}
}

func TestALateReplyToAnOlderAttemptIsNeverAnError(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.warmUp()
		f.answerNext(late, late, reply{text: "late", delay: 600 * ms}, reply{delay: 400 * ms})
		c := f.send(acquire)
		f.succeed(c)
		expect(f, "results", len(c.reported()), 1)
	})
}

func TestTheFirstSuccessEndsACall(t *testing.T) {
	for _, second := range []reply{{text: "gone", delay: 400 * ms}, {err: io.EOF, delay: 400 * ms}, {err: io.EOF, delay: 99 * ms}} {
		setup{}.run(t, func(f *fixture) {
			f.warmUp()
			f.answerNext(reply{delay: 600 * ms}, second)
			start := time.Now()
			c := f.send(acquire)
			expect(f, "time", f.succeed(c), 600*ms)
			time.Sleep(time.Minute)
			expectOutcome(f, c.final(), outcome{final: true, mayHaveRun: true})
			expect(f, "status", c.final().Status, wire.Done)
			expect(f, "time of the answered attempt", c.final().Sent.Sub(start), 0)
			expect(f, "attempts", len(f.attempts()), 2)
		})
	}
}

// Earlier acquires fill the batches, and each batch fails after 900 ms. So the calls behind them are not sent.
func TestWaitingCallsFailWhenTheServerIsUnreachable(t *testing.T) {
	for _, c := range []struct {
		err   error
		fails bool
	}{{io.EOF, true}, {loading, false}} {
		setup{poolSize: oneBatch}.run(t, func(f *fixture) {
			f.answerAll(reply{err: c.err, delay: 900 * ms})
			f.start(acquire)
			f.sendMany(100, acquire)
			unlimited := f.send(acquire)
			limited := f.sendMany(2, wire.Call{Key: "limited", Priority: wire.PriorityAcquire, Retry: wire.RetryBriefly})
			time.Sleep(1800 * ms)
			expect(f, "results of a call that is retried without limit", len(unlimited.reported()), 0)
			for _, each := range limited {
				expect(f, "has a result", len(each.reported()) > 0, c.fails)
				if c.fails {
					expectOutcome(f, each.final(), outcome{failed: true, final: true})
					expect(f, "error", each.final().Err, c.err)
				}
			}
			f.answerAll(reply{})
			f.succeed(unlimited)
			expect(f, "sent in the end", slices.Contains(keys(f.attempts()), "limited"), !c.fails)
		})
	}
}

func TestAWaitingCallThatFailsSaysThatAnEarlierAttemptMayHaveRun(t *testing.T) {
	for _, first := range []reply{{err: io.EOF, delay: ms}, {delay: hang}} {
		setup{poolSize: oneBatch}.run(t, func(f *fixture) {
			f.answerAll(first)
			c := f.start(wire.Call{Key: "limited", Priority: wire.PriorityAcquire, Retry: wire.RetryBriefly})
			f.answerAll(reply{err: io.EOF, delay: 900 * ms})
			f.sendMany(100, acquire)
			expectOutcome(f, c.final(), outcome{failed: true, final: true, mayHaveRun: true})
			expect(f, "sent again", slices.Contains(keys(f.attempts())[1:], "limited"), false)
		})
	}
}
