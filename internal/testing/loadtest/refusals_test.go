package loadtest_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// An outage is longer than the time between renewals, and leaves a lease half of its TTL.
const scenarioTTL, outage = 6 * time.Second, 3 * time.Second

// A scenario has a lock of each kind with a holder and two waiters, and one more lock that is released
// during the outage.
type scenario struct {
	w                     *locktest.World
	holder, first, second *locktest.Node
	leases                []*interlock.Lease
	firsts, seconds       []*locktest.Call
	released              *interlock.Lease
	nextHolder            *locktest.Call
}

func newScenario(w *locktest.World, connect func() *locktest.Node) *scenario {
	return &scenario{w: w, holder: connect(), first: connect(), second: connect()}
}

func (s *scenario) begin() {
	for _, n := range []*locktest.Node{s.holder, s.first, s.second} {
		n.Warm()
	}
	s.released = s.w.Lock(s.second.Mutex("{scene}released", locktest.LongTTL))
	s.nextHolder = s.first.Enqueue(s.first.Mutex("{scene}released"))
	for _, k := range locktest.Kinds {
		name := "{scene}" + k.Name
		s.leases = append(s.leases, s.w.Lock(k.Make(s.holder, name, interlock.WithTTL(scenarioTTL))))
		s.firsts = append(s.firsts, s.first.Enqueue(k.Make(s.first, name)))
		s.seconds = append(s.seconds, s.second.Enqueue(k.Make(s.second, name)))
	}
}

// during runs for the length of the outage. Unlock may report the error, as long as the release is still retried.
func (s *scenario) during() {
	s.w.Do(s.released.Unlock)
	time.Sleep(outage)
}

func (s *scenario) finish() {
	w := s.w
	w.Helper()
	w.Unlock(s.nextHolder.Granted())
	for i, lease := range s.leases {
		w.Until("the lease is renewed", func() bool {
			w.OK(lease.Err())
			return time.Until(lease.Deadline()) > scenarioTTL-outage
		})
		w.Until("both waiters are queued", func() bool {
			s.firsts[i].StillWaiting()
			s.seconds[i].StillWaiting()
			return len(s.holder.State(lease.Name()).Waiters) == 2
		})
		w.Unlock(lease)
		select {
		case <-s.seconds[i].Done:
			w.Fatalf("the second waiter for %s returned before the first, with %v", lease.Name(), s.seconds[i].Err)
		case <-s.firsts[i].Done:
		case <-time.After(redistest.WaitLimit):
			w.Fatalf("no waiter for %s was served", lease.Name())
		}
		w.Unlock(s.firsts[i].Granted())
		w.Unlock(s.seconds[i].Granted())
	}
}

// surviveOutage runs a scenario through a period in which the server answers with the error code.
// refuse starts that period, and returns a function that ends it.
func surviveOutage(w *locktest.World, connect func() *locktest.Node, code string, refuse func() (end func())) {
	s := newScenario(w, connect)
	var refusals [2]atomic.Int64
	for i, n := range []*locktest.Node{s.holder, s.first} {
		n.Redis.AddHook(scriptHook{after: func(cmd redis.Cmder) {
			if err := cmd.Err(); err != nil && strings.Contains(err.Error(), code) {
				refusals[i].Add(1)
			}
		}})
	}
	s.begin()
	end := refuse()
	s.during()
	end()
	s.finish()
	w.Assert(refusals[0].Load() > 0 && refusals[1].Load() > 0,
		"the holder got %s %d times and a waiter %d times, so not all was tested", code, refusals[0].Load(), refusals[1].Load())
}

func nodesOf(w *locktest.World) func() *locktest.Node {
	return func() *locktest.Node { return w.Node() }
}

func TestKeepsTryingDuringRefusalsInVirtualTime(t *testing.T) {
	for _, code := range []string{"LOADING", "BUSY", "MISCONF", "CLUSTERDOWN", "TRYAGAIN"} {
		t.Run(code, func(t *testing.T) {
			locktest.RunVirtual(t, func(w *locktest.World) {
				surviveOutage(w, nodesOf(w), code, func() func() {
					w.Mem.SetError(code + " not now")
					return func() { w.Mem.SetError("") }
				})
			})
		})
	}
}

func TestKeepsTryingDuringLoading(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	const keys = 100
	w := locktest.RealWorld(t, "--key-load-delay", fmt.Sprint((outage / keys).Microseconds()),
		"--loading-process-events-interval-bytes", "1024", "--rdbcompression", "no")
	for i := range keys {
		w.Server.Do("set", fmt.Sprint("filler:", i), strings.Repeat("x", 1024))
	}
	surviveOutage(w, nodesOf(w), "LOADING", func() func() {
		w.Server.Do("save")
		loaded := w.Do(func(context.Context) error {
			w.Server.Restart()
			return nil
		})
		// Any write that the old process still accepted would be missing from the file.
		w.Until("the server is loading", func() bool { return w.Server.ReplyContains("\nloading:1", "info", "persistence") })
		return func() { w.OK(loaded.Result()) }
	})
}

// The endless script takes a whole core, so this test runs alone.
func TestKeepsTryingDuringBusy(t *testing.T) {
	locktest.OnlyIfLong(t)
	w := locktest.RealWorld(t, "--lua-time-limit", "100")
	hog := redis.NewClient(&redis.Options{Addr: w.Server.Addr, ReadTimeout: redistest.WaitLimit, MaxRetries: -1})
	defer hog.Close()
	surviveOutage(w, nodesOf(w), "BUSY", func() func() {
		script := w.Do(func(ctx context.Context) error { return hog.Eval(ctx, "while true do end", nil).Err() })
		untilRefused(w, "BUSY")
		return func() {
			w.Server.Do("script", "kill")
			w.ErrorContains(script.Result(), "killed")
		}
	})
}

func untilRefused(w *locktest.World, code string) {
	w.Helper()
	w.Until("the server answers "+code, func() bool { return redis.HasErrorPrefix(w.Admin.Del(background, "{scene}").Err(), code) })
}

func TestKeepsTryingDuringMisconf(t *testing.T) {
	locktest.OnlyIfLong(t)
	onRedis(t, func(w *locktest.World) {
		surviveOutage(w, nodesOf(w), "MISCONF", func() func() {
			// A snapshot cannot be renamed onto a directory.
			obstacle := filepath.Join(w.Admin.ConfigGet(background, "dir").Val()["dir"], "dump.rdb")
			w.OK(os.Mkdir(obstacle, 0o700))
			w.Server.Do("config", "set", "save", "3600 1")
			w.Server.Do("bgsave")
			untilRefused(w, "MISCONF")
			return func() { w.Server.Do("config", "set", "stop-writes-on-bgsave-error", "no") }
		})
	})
}

func TestKeepsTryingDuringClusterDown(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	// With one node, no gossip brings the missing slot back.
	w := locktest.RealWorld(t, "--cluster-enabled", "yes", "--cluster-announce-ip", "127.0.0.1")
	w.OK(w.Admin.ClusterAddSlotsRange(background, 0, 16383).Err())
	up := func() {
		w.Until("the cluster is up", func() bool { return w.Server.ReplyContains("cluster_state:ok", "cluster", "info") })
	}
	up()
	cluster := &redistest.Cluster{Primaries: []*redistest.Server{w.Server}}
	surviveOutage(w, func() *locktest.Node { return locktest.ClusterNode(w, cluster) }, "CLUSTERDOWN", func() func() {
		w.Server.Do("cluster", "delslots", 0)
		untilRefused(w, "CLUSTERDOWN")
		return func() {
			w.Server.Do("cluster", "addslots", 0)
			up()
		}
	})
}

// A real server answers TRYAGAIN only to a command on several keys, so a call on one must not even meet it.
func TestKeepsTryingWhileASlotIsHalfMoved(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w, c := &locktest.World{T: t}, redistest.StartCluster(t, false)
	slot, index := c.Locate("{scene}")
	source, target := c.Primaries[index], c.Primaries[(index+1)%3]
	s := newScenario(w, func() *locktest.Node { return locktest.ClusterNode(w, c) })
	s.begin()

	target.Do("cluster", "setslot", slot, "importing", source.ID())
	source.Do("cluster", "setslot", slot, "migrating", target.ID())
	moved, stayed := "interlock:"+s.leases[0].Name(), "interlock:"+s.leases[1].Name()
	source.Do("migrate", "127.0.0.1", target.Port, moved, 0, 5000)
	// A retry would come without ASKING, and be redirected.
	conn := redis.NewClient(&redis.Options{Addr: target.Addr, PoolSize: 1, MaxRetries: -1})
	defer conn.Close()
	w.OK(conn.Do(background, "asking").Err())
	w.ErrorContains(conn.Exists(background, moved, stayed).Err(), "TRYAGAIN")

	s.during()
	s.finish()
}
