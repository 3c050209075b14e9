package transport_test

import (
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

// measure has one call answered after each of the round trips.
func (f *fixture) measure(roundTrips []time.Duration) {
	for _, roundTrip := range roundTrips {
		f.answerNext(reply{delay: roundTrip})
		c := f.start(acquire)
		c.Withdraw() // It gets no second attempt, which would be measured too.
		f.succeed(c)
	}
	f.reset()
}

func TestTheTimeoutFollowsTheMeasuredRoundTrips(t *testing.T) {
	type trips = []time.Duration
	for _, c := range []struct {
		name         string
		measured     trips
		resend, want time.Duration
	}{
		{"unmeasured", nil, 0, time.Second},
		{"lower limit", trips{20 * ms}, 0, 500 * ms},
		{"upper limit", trips{2 * time.Second}, 0, 4 * time.Second},
		{"one sample", trips{300 * ms}, 0, 900 * ms},
		{"two samples", trips{300 * ms, 380 * ms}, 0, 925 * ms},
		{"a stall counts as one timeout", trips{300 * ms, time.Minute}, 0, 1575 * ms},
		{"AttemptTimeout", trips{20 * ms}, 100 * ms, 100 * ms},
		{"AttemptTimeout above the timeout", trips{20 * ms}, time.Minute, 500 * ms},
		{"AttemptTimeout while unmeasured", nil, 100 * ms, time.Second},
		{"AttemptTimeout below its lower limit", trips{ms}, ms, 20 * ms},
		{"AttemptTimeout below two round trips", trips{100 * ms}, ms, 200 * ms},
		{"AttemptTimeout after the network became faster", trips{300 * ms, 20 * ms}, ms, 40 * ms},
	} {
		t.Run(c.name, func(t *testing.T) {
			setup{}.run(t, func(f *fixture) {
				f.measure(c.measured)
				f.answerNext(reply{delay: hang})
				spec := acquire
				spec.AttemptTimeout = c.resend
				start := time.Now()
				result := f.send(spec).final()
				expectOutcome(f, result, outcome{final: true, mayHaveRun: true})
				expect(f, "time of the answered attempt", result.Sent.Sub(start), c.want)
			})
		})
	}
}

func TestTheTimeoutDoublesWhileNoAttemptIsAnswered(t *testing.T) {
	setup{roundTrip: ms}.run(t, func(f *fixture) {
		f.warmUp()
		f.answerAll(reply{delay: hang})
		f.send(acquire)
		time.Sleep(13 * time.Second)
		expectList(f, "times of the attempts", times(f.attempts()), 0, 500, 1000, 2000, 4000, 8000, 12000)
	})
}

func TestTheTimeoutAllowsForOpeningAConnection(t *testing.T) {
	for connecting, want := range map[time.Duration]time.Duration{
		300 * ms:  1300 * ms, // The timeout of 1 s runs from the write.
		2500 * ms: 3500 * ms,
		hang:      5 * time.Second,
	} {
		var connected atomic.Bool
		connect := func([]redis.Cmder) error {
			if !connected.Swap(true) {
				time.Sleep(connecting)
			}
			return nil
		}
		setup{userHook: connect}.run(t, func(f *fixture) {
			if connecting != hang {
				f.answerNext(reply{delay: hang})
			}
			expect(f, "time until the second attempt", f.succeed(f.send(acquire)), want)
		})
	}
}

// Timeouts may cause 64 attempts, 20 more each second, and one more for every ten replies.
func TestABudgetLimitsTheAttemptsAfterTimeouts(t *testing.T) {
	const calls = 98
	for _, c := range []struct{ replies, least, most int }{{1, 64, 75}, {1000, calls, calls}} {
		setup{roundTrip: ms}.run(t, func(f *fixture) {
			for range c.replies {
				f.warmUp()
			}
			f.answerAll(reply{delay: hang})
			// These fill five batches, so the lane has room for one more.
			all := append([]*call{f.start(acquire), f.start(acquire)}, f.sendMany(calls-2, acquire)...)
			time.Sleep(100 * ms)
			f.answerAll(reply{})
			time.Sleep(600 * ms)
			expectBetween(f, "second attempts", len(f.attempts())-calls, c.least, c.most)
			expectBetween(f, "time for the rest", f.succeed(all...), 0, 2*time.Second)
		})
	}
}

// When the renewal times out, the acquire's first attempt is overdue, but its second is not.
func TestOnlyTheLatestAttemptCanTimeOut(t *testing.T) {
	setup{roundTrip: ms}.run(t, func(f *fixture) {
		f.warmUp()
		f.answerAll(reply{delay: hang})
		f.send(acquire)
		time.Sleep(200 * ms)
		f.send(renewal)
		time.Sleep(900 * ms)
		expectList(f, "times of the attempts", times(f.attempts()), 0, 200, 500, 700, 1000)
	})
}
