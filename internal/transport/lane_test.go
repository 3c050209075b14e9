package transport_test

import (
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
)

func TestACallIsOneRequestOnAHealthyNetwork(t *testing.T) {
	for _, roundTrip := range []time.Duration{0, ms, 20 * ms, 200 * ms, 600 * ms} {
		setup{roundTrip: roundTrip}.run(t, func(f *fixture) {
			for range 20 {
				expect(f, "time of a call", f.succeed(f.send(acquire)), roundTrip)
			}
			f.succeed(f.sendMany(5000, acquire)...)
			expect(f, "attempts", len(f.attempts()), 5020)
			if roundTrip > 0 {
				expectBetween(f, "batches", len(f.batches()), 21, 5000/8)
			}
		})
	}
}

func TestRenewalsGoFirstAndThenReleases(t *testing.T) {
	setup{roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.start(withKey(acquire, "first"))
		f.succeed(f.send(acquire), f.send(release), f.send(renewal))
		expectList(f, "keys", keys(f.attempts()), "first", "renewal", "release", "acquire")
	})
}

func TestInABacklogAcquiresThatHaveUsedHalfTheirTimeGoLast(t *testing.T) {
	for _, c := range []struct {
		name     string
		spec     wire.Call
		deadline time.Duration // The call waits in the lane for 20 ms.
		others   int
		position int
	}{
		{"more than half used", acquire, 39 * ms, 40, 41},
		{"less than half used", acquire, 41 * ms, 40, 1},
		{"no deadline", acquire, 0, 40, 1},
		{"no backlog", acquire, 39 * ms, 10, 1},
		{"a release", release, 39 * ms, 40, 1},
	} {
		setup{roundTrip: 20 * ms, poolSize: oneBatch}.run(t, func(f *fixture) {
			f.start(acquire)
			spec, other := withKey(c.spec, "watched"), acquire
			other.Deadline = time.Now().Add(time.Hour)
			if c.deadline > 0 {
				spec.Deadline = time.Now().Add(c.deadline)
			}
			f.succeed(append([]*call{f.send(spec)}, f.sendMany(c.others, other)...)...)
			expect(f, c.name+": position", slices.Index(keys(f.attempts()), "watched"), c.position)
		})
	}
}

func TestAnAcquireThatIsPromotedNoLongerGoesLast(t *testing.T) {
	setup{roundTrip: 20 * ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.start(acquire)
		spec := withKey(acquire, "watched")
		spec.Deadline = time.Now().Add(30 * ms)
		watched, before := f.send(spec), f.sendMany(100, acquire)
		time.Sleep(21 * ms) // It has been put last by now.
		watched.Promote()
		f.succeed(slices.Concat(before, f.sendMany(100, acquire), []*call{watched})...)
		expect(f, "position", slices.Index(keys(f.attempts()), "watched"), 101)
	})
}

// Batches start when the window has room. Slow batches leave the window, up to six or half the pool.
// After that, one batch starts for each timeout.
func TestWhenBatchesStartWhileTheServerHangs(t *testing.T) {
	limited := func(o *redis.Options) { o.MaxActiveConns = 6 }
	for _, c := range []struct {
		name  string
		setup setup // If it has a round trip, that is measured first.
		spec  wire.Call
		want  []int64
	}{
		{"unmeasured", setup{}, acquire, []int64{0, 0, 50, 50, 100, 100, 1100, 2100}},
		{"short round trip", setup{roundTrip: ms}, acquire, []int64{0, 0, 5, 5, 10, 10, 510, 1010}},
		{"long round trip", setup{roundTrip: 20 * ms}, acquire, []int64{0, 0, 5, 10, 60, 65, 565, 1065}},
		{"pool of 1", setup{poolSize: 1}, acquire, []int64{0, 1000, 2000}},
		{"pool of 4", setup{poolSize: 4}, acquire, []int64{0, 0, 1000, 2000}},
		{"MaxActiveConns", setup{options: limited}, acquire, []int64{0, 0, 50, 1050}},
		{"unknown pool", setup{kind: unknownClient}, acquire, []int64{0, 0, 50, 50, 100, 1100}},
		{"pool of a cluster node", setup{kind: clusterClient, poolSize: 4, roundTrip: ms}, acquire, []int64{0, 0, 1000}},
		{"replicas", setup{}, replicated, []int64{0, 0, 2000, 4000}},
		{"replicas and a pool of 4", setup{poolSize: 4}, replicated, []int64{0, 2000, 4000}},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.setup.run(t, func(f *fixture) {
				if c.setup.roundTrip > 0 {
					f.warmUp()
				}
				f.answerAll(reply{delay: hang})
				f.sendMany(500, c.spec)
				time.Sleep(time.Minute)
				starts := times(collect(f.batches(), func(b batch) request { return b.requests[0] }))
				expect(f, "batches in flight", len(starts), 12)
				expectList(f, "start times", starts[:len(c.want)], c.want...)
			})
		})
	}
}

func TestAHangMultipliesNeitherRequestsNorConnections(t *testing.T) {
	setup{roundTrip: 60 * ms}.run(t, func(f *fixture) {
		f.warmUp()
		f.locked(func() { f.busyUntil = time.Now().Add(30 * time.Second) })
		var all []*call
		for range 3000 {
			all = append(all, f.sendMany(2, acquire)...)
			time.Sleep(10 * ms)
		}
		expectBetween(f, "time after the hang", f.succeed(all...), 0, 3*time.Second)
		expectBetween(f, "repeated attempts", len(f.attempts())-len(all), 0, len(all)/8)
		f.locked(func() { expectBetween(f, "batches in flight", f.maxInFlight, 1, 12) })
	})
}
