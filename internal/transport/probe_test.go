package transport_test

import (
	"errors"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

var connected = setup{kind: connectedClient, roundTrip: ms, poolSize: 100}

// openIdle leaves count idle connections in the pool that serves pipelines.
func (f *fixture) openIdle(count int) {
	var all sync.WaitGroup
	for range count {
		all.Go(func() {
			pipe := f.client.Pipeline()
			pipe.Do(f.Context(), "ping")
			if _, err := pipe.Exec(f.Context()); err != nil {
				f.Error(err)
			}
		})
	}
	all.Wait()
	f.reset()
}

// breakConnections gives r to every request on the connections that exist now.
func (f *fixture) breakConnections(r reply) {
	var last int
	f.locked(func() { last = f.dialled })
	f.answerWith(func(each request) reply {
		if each.conn <= last {
			return r
		}
		return reply{}
	})
}

func (f *fixture) probes() []request { return f.requests("zrem") }

func at(millisecond int64, count int) []int64 { return slices.Repeat([]int64{millisecond}, count) }

func TestReadOnlyHasAllIdleConnectionsProbedInRounds(t *testing.T) {
	connected.run(t, func(f *fixture) {
		f.openIdle(60)
		f.breakConnections(reply{err: readOnly})
		f.succeed(f.send(acquire))
		expect(f, "attempts", len(f.attempts()), 2)
		expectList(f, "times of the probes", times(f.probes()), slices.Concat(at(1, 24), at(2, 24), at(3, 11))...)
		expectList(f, "probe", f.probes()[0].args, "zrem", "acquire", "#interlock probe")
	})
}

func TestATimeoutHasTheIdleConnectionsProbedBeforeTheNextAttempt(t *testing.T) {
	for _, c := range []struct {
		roundTrip          time.Duration
		measured           bool
		probes, secondSent int64
	}{
		{ms, true, 500, 700}, // Two rounds of 100 ms.
		{100 * ms, true, 500, 1100},
		{ms, false, 1000, 3000},
	} {
		s := connected
		s.roundTrip = c.roundTrip
		s.run(t, func(f *fixture) {
			f.openIdle(31)
			if c.measured {
				f.warmUp()
			}
			f.breakConnections(reply{delay: hang})
			f.succeed(f.send(acquire))
			expectList(f, "times of the attempts", times(f.attempts()), 0, c.secondSent)
			expectList(f, "times of the probes", times(f.probes()), slices.Concat(at(c.probes, 24), at((c.probes+c.secondSent)/2, 6))...)
		})
	}
}

// Two calls time out together, and cause one round between them.
func TestProbingStopsAfterARoundWithoutBadConnections(t *testing.T) {
	for _, err := range []error{nil, errorReply("WRONGTYPE Operation against a key holding the wrong kind of value")} {
		connected.run(t, func(f *fixture) {
			f.openIdle(60)
			f.warmUp()
			f.answerAll(reply{delay: hang})
			first, second := f.start(acquire), f.start(acquire)
			f.answerWith(func(r request) reply {
				if r.isScript() {
					return reply{}
				}
				return reply{err: err}
			})
			f.succeed(first, second)
			expectList(f, "times of the probes", times(f.probes()), at(500, 24)...)
		})
	}
}

func TestProbingStartsAtMostEvery100Milliseconds(t *testing.T) {
	connected.run(t, func(f *fixture) {
		f.openIdle(20)
		f.answerNext(slices.Repeat([]reply{{err: readOnly}}, 8)...)
		f.succeed(f.send(acquire))
		rounds := slices.Compact(times(f.probes()))
		expectBetween(f, "rounds", len(rounds), 2, 5)
		for i := 1; i < len(rounds); i++ {
			expectBetween(f, "milliseconds between rounds", rounds[i]-rounds[i-1], 100, 500)
		}
	})
}

func TestWhichErrorsAndClientsCauseProbes(t *testing.T) {
	for _, c := range []struct {
		name   string
		kind   clientKind
		err    error
		probes int
	}{
		{"a cluster node", clusterClient, readOnly, 3},
		{"another error reply", clusterClient, loading, 0},
		{"an error that is not from Redis", clusterClient, errors.New(string(readOnly)), 0},
		{"a client of unknown kind", unknownClient, readOnly, 0},
	} {
		setup{kind: c.kind, roundTrip: ms}.run(t, func(f *fixture) {
			f.warmUp()
			f.openIdle(3)
			f.answerNext(reply{err: c.err})
			f.succeed(f.send(acquire))
			expect(f, c.name+": probes", len(f.probes()), c.probes)
		})
	}
}

func TestASeparatePoolForPipelinesIsProbedToo(t *testing.T) {
	s := connected
	s.options = func(o *redis.Options) { o.PipelineReadBufferSize, o.PipelinePoolSize = 1<<16, 10 }
	s.run(t, func(f *fixture) {
		f.openIdle(5)
		f.answerNext(reply{err: readOnly})
		f.succeed(f.send(acquire))
		expectList(f, "times of the probes", times(f.probes()), at(1, 5)...)
	})
}
