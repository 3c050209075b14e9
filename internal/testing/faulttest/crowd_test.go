package faulttest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// A crowd is ten clients whose callers wait for one Once, which an eleventh runs.
type crowd struct {
	runner  *locktest.Runner
	host    *locktest.Node
	nodes   []*locktest.Node
	callers []*locktest.OnceCall
}

// newCrowd returns when all callers are waiting. Distinct callers cannot share a place in the queue.
func newCrowd(w *locktest.World, size int, distinct bool) *crowd {
	c := &crowd{host: w.Ready(longTTL)}
	c.runner = w.Runner(c.host.Once("job", time.Hour))
	for range 10 {
		n := w.Ready(longTTL)
		c.nodes = append(c.nodes, n)
		for i := range size / 10 {
			var metadata map[string]string
			if distinct {
				metadata = map[string]string{"caller": fmt.Sprint(i)}
			}
			c.callers = append(c.callers, w.Once(n.Once("job", time.Hour, interlock.WithMetadata(metadata)), returning("a second run")))
		}
		n.Await(interlock.EventQueued, size/10)
	}
	return c
}

// answer ends the run, and returns how long it took until all had the result.
func (c *crowd) answer(result string) time.Duration {
	start := time.Now()
	c.runner.Return(result, nil).Made(result)
	for _, caller := range c.callers {
		caller.Got(result)
	}
	return time.Since(start)
}

func TestOnceAnswersAThousandCallersWithinTenRoundTrips(t *testing.T) {
	virtualOrLong(t, func(w *locktest.World) {
		const roundTrip = 10 * ms
		c := newCrowd(w, 1000, false)
		for _, n := range append(c.nodes, c.host) {
			n.Proxy.Delay(roundTrip / 2)
		}
		start := time.Now()
		w.Logf("all were answered in %.1f round trips", float64(c.answer("result"))/float64(roundTrip))
		w.Took(start, roundTrip, 10*roundTrip)
	})
}

func TestOnceResultIsFetchedOnceForEachClient(t *testing.T) {
	virtualOrLong(t, func(w *locktest.World) {
		const size = 256 << 10
		c := newCrowd(w, 200, false)
		c.answer(strings.Repeat("r", size))
		var fetches int64
		for _, n := range c.nodes {
			fetches += n.Received.Load() / size
		}
		// On a real server that is busy, a slow reply may be asked for again.
		w.Logf("%d callers in %d clients made %d fetches", len(c.callers), len(c.nodes), fetches)
		w.Assert(fetches == 10 || w.Mem == nil && fetches > 10 && fetches < 40, "want one fetch for each client")

		n := w.Ready(longTTL)
		w.Assert(n.State("job").Holders[0].Status == interlock.StatusDone && len(n.Names("*")) == 1, "got %v", n.State("job"))
		w.Taken(n.Mutex("job"))
		w.OK(n.Once("job", time.Hour).Forget(background))
		w.Assert(n.Received.Load() < 4096, "callers that only inspect were sent %d bytes", n.Received.Load())
	})
}

// A busy machine suspends the server in the middle of some calls, which SLOWLOG counts. So the one call
// that records is judged by the commands that it runs, and the many others by the share that are slow.
func TestOnceWithTwentyThousandWaitingBlocksNoServer(t *testing.T) {
	locktest.OnlyIfLong(t)
	for _, distinct := range []bool{false, true} {
		t.Run(fmt.Sprint("distinct=", distinct), func(t *testing.T) {
			const size, limit = 20_000, 10 * ms
			w := locktest.RealWorld(t, "--slowlog-log-slower-than", "100", "--slowlog-max-len", "1000000")
			c := newCrowd(w, size, distinct)
			for _, n := range c.nodes {
				n.Proxy.Stall(true)
			}
			before := w.Server.Stat("total_commands_processed:")
			c.runner.Return("result", nil).Made("result")
			recording := w.Server.Stat("total_commands_processed:") - before
			for _, n := range c.nodes {
				n.Proxy.Stall(false)
			}
			for _, caller := range c.callers {
				caller.Got("result")
			}

			entries, err := w.Admin.SlowLogGet(background, -1).Result()
			w.OK(err)
			longest, slow := map[string]time.Duration{}, 0
			for _, e := range entries {
				if strings.HasPrefix(e.Args[0], "eval") {
					script := strings.Join(e.Args[4:min(5, len(e.Args))], "") // A marker has no name.
					longest[script] = max(longest[script], e.Duration)
					if e.Duration > limit {
						slow++
					}
				}
			}
			w.Logf("recording ran %v commands; the longest calls: %v; %d took over %v", recording, longest, slow, limit)
			w.Assert(recording <= 1000 && slow <= size/100, "the server was blocked")
		})
	}
}
