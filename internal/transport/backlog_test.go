package transport_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

var poll = wire.Call{Key: "poll", Priority: wire.PriorityPoll, Retry: wire.RetryTransient}

func count(all []request, key string) (n int) {
	for _, r := range all {
		if r.key() == key {
			n++
		}
	}
	return n
}

func TestEachClassGetsAnEqualShare(t *testing.T) {
	setup{roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.start(acquire)
		f.succeed(slices.Concat(f.sendMany(100, poll), f.sendMany(100, acquire), f.sendMany(100, release), f.sendMany(100, renewal))...)
		want := slices.Concat(slices.Repeat([]string{"renewal"}, 8), slices.Repeat([]string{"release"}, 8),
			slices.Repeat([]string{"acquire"}, 8), slices.Repeat([]string{"poll"}, 8))
		expectList(f, "second batch", keys(f.batches()[1].requests), want...)
	})
}

// background returns a renewal that no caller waits for, of a hold that has some time left.
func background(key string, left time.Duration) wire.Call {
	spec := withKey(renewal, key)
	spec.Background = true
	spec.Expires = time.Now().Add(left)
	return spec
}

func TestRenewalsThatHaveUsedHalfTheirTimeLeaveOnePlaceInSixteen(t *testing.T) {
	for left, want := range map[time.Duration]int{41 * ms: 16, 39 * ms: 30} { // They wait in the lane for 20 ms.
		setup{roundTrip: 20 * ms, poolSize: oneBatch}.run(t, func(f *fixture) {
			f.start(acquire)
			f.succeed(slices.Concat(f.sendMany(100, acquire), f.sendMany(100, background("renewal", left)))...)
			expect(f, "renewals among 32 calls", count(f.batches()[1].requests, "renewal"), want)
		})
	}
}

func TestARenewalOvertakesOthersIfItExpiresSoonerOrACallerWaits(t *testing.T) {
	setup{roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.start(acquire)
		calls := f.sendMany(100, background("long", time.Minute))
		extend := background("extend", time.Hour)
		extend.Background = false
		withdrawn := f.send(background("withdrawn", time.Second))
		calls = append(calls, f.send(background("short", 2*time.Second)), f.send(extend))
		withdrawn.Withdraw()
		f.succeed(calls...)
		expectList(f, "keys", keys(f.batches()[1].requests)[:3], "extend", "short", "long")
		expect(f, "attempts", len(f.attempts()), 103)
	})
}

func TestAnExtensionBecomesUrgentToo(t *testing.T) {
	setup{roundTrip: 20 * ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.start(acquire)
		extend := background("extend", 39*ms)
		extend.Background = false
		f.succeed(append(f.sendMany(100, renewal), f.send(extend))...)
		expect(f, "position", slices.Index(keys(f.attempts()), "extend"), 1)
	})
}

func TestPollsHaveABudgetThatOtherCallsDoNotWaitFor(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.warmUp()
		time.Sleep(time.Hour) // An idle time saves up only a little.
		polls := f.sendMany(5250, poll)
		time.Sleep(time.Second)
		expectBetween(f, "polls in a second", count(f.attempts(), "poll"), 2700, 2750)
		expectBetween(f, "batches", len(f.batches()), 100, 120)
		expect(f, "time of an acquire", f.succeed(f.send(acquire)), 0)
		polls[5000].Promote()
		expect(f, "time of a promoted poll", f.succeed(polls[5000]), 0)
		expectBetween(f, "time of the rest", f.succeed(polls...), 990*ms, 1020*ms)
	})
}

func TestABatchIsLimitedByBytes(t *testing.T) {
	for _, c := range []struct {
		name string
		spec wire.Call
		most int
	}{
		{"metadata", wire.Call{Op: &wire.Acquire{Params: strings.Repeat("x", 8<<10)}}, 31},
		{"replies of unknown size", wire.Call{Op: &wire.Page{}}, 256},
		{"replies of known size", wire.Call{Op: &wire.Page{}, ReplySize: 64 << 10}, 4},
		{"results", wire.Call{Op: &wire.Record{Text: strings.Repeat("x", 100<<10)}}, 2},
		{"results larger than a batch", wire.Call{Op: &wire.Record{Text: strings.Repeat("x", 256<<10)}}, 1},
	} {
		setup{roundTrip: 100 * ms}.run(t, func(f *fixture) {
			var calls []*call
			for i := range 20 * c.most { // On keys of their own, so that they share no command.
				calls = append(calls, f.send(withKey(c.spec, fmt.Sprint(i))))
			}
			f.succeed(calls...)
			expect(f, c.name, slices.Max(collect(f.batches(), func(b batch) int { return len(b.requests) })), c.most)
		})
	}
}

func TestLargeCallsDelayNoRenewalAndGetTimeForTheirSize(t *testing.T) {
	const size = 256 << 10
	for name, op := range map[string]wire.Op{"request": &wire.Record{Text: strings.Repeat("x", size)}, "reply": &wire.Page{}} {
		setup{roundTrip: ms}.run(t, func(f *fixture) {
			f.answerWith(func(r request) reply {
				switch {
				case r.key() != "large":
					return reply{}
				case name == "reply" && r.args[len(r.args)-1] != "0":
					return reply{text: fmt.Sprint("large - 1 ", size)}
				}
				return reply{delay: 1400 * ms}
			})
			large := f.sendMany(10, wire.Call{Key: "large", Op: op, Priority: wire.PriorityRenew})
			time.Sleep(10 * ms)
			f.reset()
			expect(f, name+": time of a renewal", f.succeed(f.send(renewal)), ms)
			f.succeed(large...)
			expect(f, name+": further attempts", count(f.attempts(), "large"), 8)
			expect(f, name+": results", len(large[0].reported()), 1)
		})
	}
}

func TestALostScriptIsSentOnceForABatchAndTheCallsKeepTheirOrder(t *testing.T) {
	setup{roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.warmUp()
		f.start(acquire)
		var loaded bool
		var ran, want []string
		f.answerWith(func(r request) reply {
			if loaded = loaded || r.name() == "eval"; !loaded {
				return reply{err: noScript}
			}
			ran = append(ran, r.key())
			return reply{}
		})
		var calls []*call
		for i := range 100 {
			want, calls = append(want, fmt.Sprint(i)), append(calls, f.send(withKey(acquire, fmt.Sprint(i))))
		}
		f.succeed(calls...)
		expect(f, "sources", len(f.requests("eval")), 1)
		expectList(f, "order", ran, want...)
	})
}

func TestAfterARefusedConnectionOneBatchIsInFlightForASecond(t *testing.T) {
	setup{roundTrip: ms}.run(t, func(f *fixture) {
		f.warmUp()
		f.answerNext(reply{err: errorReply("ERR max number of clients reached")})
		refused := f.send(acquire)
		f.succeed(refused)
		expect(f, "may have run", refused.final().MayHaveRun, false)
		for _, want := range []int{1, 2} {
			f.succeed(f.sendMany(200, acquire)...)
			f.locked(func() { expect(f, "batches in flight", f.maxInFlight, want) })
			time.Sleep(time.Second)
		}
	})
}
