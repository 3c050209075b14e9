package transport

import (
	"io"
	"slices"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

func TestACallIsOneRequestOnAHealthyLink(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, ms, 20 * ms, 200 * ms, 600 * ms} {
		virtually(t, roundTrip, func(r *rig) {
			for range 20 {
				if took := r.succeed(r.send(take)); took != roundTrip {
					r.Errorf("a call took %v over %v", took, roundTrip)
				}
			}
			r.succeed(r.sendMany(5000, take)...)
			if n := len(r.sent()); n != 5020 || r.batches > 5000/8 && roundTrip > 0 {
				r.Errorf("5,020 calls over %v were %d requests in %d batches", roundTrip, n, r.batches)
			}
		})
	}
}

func TestRenewalsGoFirstAndThenReleases(t *testing.T) {
	virtually(t, 20*ms, func(r *rig) {
		r.fillWindow()
		before := len(r.sent())
		r.succeed(r.send(take), r.send(wire.Call{Key: "free", Priority: wire.PriorityRelease}), r.send(wire.Call{Key: "keep", Priority: wire.PriorityRenew}))
		if order := r.sent()[before:]; !slices.Equal(order, []string{"keep", "free", "take"}) {
			r.Errorf("the order was %v", order)
		}
	})
}

func TestACallThatIsWithdrawnInTheLaneIsNeverSent(t *testing.T) {
	virtually(t, 20*ms, func(r *rig) {
		r.fillWindow()
		result := r.send(wire.Call{Key: "withdrawn"}).Withdraw()
		time.Sleep(time.Minute)
		if !result.Final || result.MayHaveRun || slices.Contains(r.sent(), "withdrawn") {
			r.Errorf("the result is %+v, and the requests were %v", result, r.sent())
		}
	})
}

func TestACallThatIsWithdrawnInFlightGetsItsAnswerAndNoCopy(t *testing.T) {
	virtually(t, 10*time.Second, func(r *rig) {
		p := r.send(take)
		r.sent()
		if p.Withdraw().Final {
			r.Error("a call in flight is over")
		}
		if r.succeed(p); len(r.sent()) != 1 {
			r.Errorf("the requests were %v", r.sent())
		}
	})
}

func TestAHangMultipliesNeitherRequestsNorConnections(t *testing.T) {
	virtually(t, 60*ms, func(r *rig) {
		r.succeed(r.send(take))
		r.set(func() { r.idle = time.Now().Add(30 * time.Second) })
		var all []*pending
		for range 3000 {
			all = append(all, r.sendMany(2, take)...)
			time.Sleep(10 * ms)
		}
		took := r.succeed(all...)
		if copies := len(r.sent()) - len(all); copies > len(all)/8 || r.mostFlying > maxFlying || took > 3*time.Second {
			r.Errorf("%d calls had %d copies and %d batches in flight, and ended %v after the hang", len(all), copies, r.mostFlying, took)
		}
	})
}

func TestSilenceIsMetWithACopy(t *testing.T) {
	virtually(t, 20*ms, func(r *rig) {
		r.succeed(r.send(take))
		for resend, want := range map[time.Duration]time.Duration{0: minTimeout, 100 * ms: 100 * ms} {
			r.set(func() { r.roundTrip = time.Minute })
			start, p := time.Now(), r.send(wire.Call{Key: "job", AttemptTimeout: resend})
			r.sent()
			r.set(func() { r.roundTrip = 20 * ms })
			if result := <-p.final; result.Err != nil || !result.MayHaveRun || result.Sent.Sub(start) != want {
				r.Errorf("the copy that went after %v, and not %v, got %+v", result.Sent.Sub(start), want, result)
			}
		}
	})
}

func TestOnlyRedissOwnRefusalsProveThatNothingRan(t *testing.T) {
	for err, doubt := range map[error]bool{
		refusal("LOADING Redis is loading the dataset in memory"): false,
		refusal("BUSY Redis is busy running a script"):            false,
		refusal("CLUSTERDOWN The cluster is down"):                false,
		refusal("ERR Connection timed out"):                       true,
		refusal("upstream failure"):                               true,
		io.EOF:                                                    true,
	} {
		virtually(t, ms, func(r *rig) {
			r.answer = func(copies int) error { return map[bool]error{true: err}[copies == 1] }
			if result := <-r.send(take).final; result.Err != nil || result.MayHaveRun != doubt || len(r.sent()) != 2 {
				r.Errorf("after %q: %+v, in %d requests", err, result, len(r.sent()))
			}
		})
	}
}

func TestPatienceDecidesWhichErrorsAreRiddenOut(t *testing.T) {
	const outage, loading, password = time.Minute, refusal("LOADING"), refusal("WRONGPASS invalid username-password pair")
	for _, c := range []struct {
		patience     wire.RetryPolicy
		err          error
		least, most  time.Duration
		mostRequests int
	}{
		{wire.RetryBriefly, loading, briefly, 2 * briefly, 20},
		{wire.RetryTransient, loading, outage, outage + 2*outageBackoff, 100},
		{wire.RetryTransient, password, 0, ms, 1},
		{wire.RetryAlways, password, outage, outage + 2*outageBackoff, 100},
	} {
		virtually(t, ms, func(r *rig) {
			start := time.Now()
			r.answer = func(int) error { return map[bool]error{true: c.err}[time.Since(start) < outage] }
			result := <-r.send(wire.Call{Key: "job", Retry: c.patience}).final
			if took := time.Since(start); took < c.least || took > c.most || (result.Err == nil) != (c.least == outage) || len(r.sent()) > c.mostRequests {
				r.Errorf("%+v: %v after %v and %d requests", c, result.Err, took, len(r.sent()))
			}
		})
	}
}

func TestCallsThatWaitForReplicasHoldUpNoOthers(t *testing.T) {
	virtually(t, ms, func(r *rig) {
		replicated := r.sendMany(1000, wire.Call{Key: "job", Replicas: wire.Replicas{Count: 1, Timeout: 3 * time.Second}})
		time.Sleep(100 * ms)
		if took := r.succeed(r.send(take)); took != ms {
			r.Errorf("a plain call took %v", took)
		}
		for _, p := range replicated {
			if result := <-p.final; result.Replicated {
				r.Fatal("a call counts as replicated")
			}
		}
	})
}

func TestABacklogStaysOutOfASlowServer(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, 20 * ms, 100 * ms} {
		virtually(t, roundTrip, func(r *rig) {
			r.cost = ms / 2
			start, backlog := time.Now(), r.sendMany(40_000, take)
			for range 10 {
				time.Sleep(time.Second)
				if took := r.succeed(r.send(wire.Call{Key: "keep"})); took > 4*roundTrip+200*ms {
					r.Errorf("over %v, a renewal took %v", roundTrip, took)
				}
			}
			if r.succeed(backlog...); time.Since(start) > 22*time.Second {
				r.Errorf("over %v, 20 s of the server's work took %v", roundTrip, time.Since(start))
			}
		})
	}
}

func TestBatchesGrowAgainWhenItWasTheLinkThatSlowed(t *testing.T) {
	virtually(t, ms, func(r *rig) {
		backlog := r.sendMany(100_000, take)
		time.Sleep(10 * ms)
		r.set(func() { r.roundTrip = 100 * ms })
		// In the smallest batches they would take 77 s.
		if took := r.succeed(backlog...); took > 8*time.Second {
			r.Errorf("the backlog took %v", took)
		}
	})
}
