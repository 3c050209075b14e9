package faulttest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// shardedByHand returns a node whose Cluster client spreads the slots over standalone servers.
func shardedByHand(w *locktest.World, servers ...*redistest.Server) *locktest.Node {
	var slots []redis.ClusterSlot
	size := 16384 / len(servers)
	for i, server := range servers {
		slots = append(slots, redis.ClusterSlot{Start: i * size, End: (i+1)*size - 1, Nodes: []redis.ClusterNode{{Addr: server.Addr}}})
	}
	options := &redis.ClusterOptions{ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return slots, nil }}
	return w.NodeOn(redis.NewClusterClient(options), longTTL).Warm()
}

func TestGuardedWriteOnStandaloneShards(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	shards := []*redistest.Server{w.Server, redistest.Start(t)}
	checkShards(w, shardedByHand(w, shards...), shards, []string{"{account:7}:balance", "{account:7}:history", "a", "b", "c", "d"})

	// Keys of several slots may be used together if one server has them.
	lease := w.Lock(shardedByHand(w, w.Server).Mutex("x"))
	w.OK(lease.Eval(background, "return redis.call('mset', KEYS[1], 1, KEYS[2], 2)", []string{"a", "b"}).Err())
}

func TestGuardedScriptRunsOnceWhateverItsErrorSays(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartClusterOf(t, 1, false)
	w := locktest.WorldOn(t, cluster.Primaries[0])
	lease := w.Lock(locktest.ClusterNode(w, cluster, longTTL).Mutex("{x}"))
	texts := []string{
		"LOADING the truck", "MOVED 1 " + w.Server.Addr, "ASK 1 " + w.Server.Addr, "CROSSSLOT of mine", "READONLY account",
		"TRYAGAIN later", "CLUSTERDOWN of mine", "ERR quoted -READONLY You can't write against a read only replica",
	}
	for _, text := range texts {
		for _, ending := range []string{"return redis.error_reply(ARGV[1])", "error({err = ARGV[1]})", "error(ARGV[1], 0)"} {
			err := lease.Eval(background, "redis.call('incr', KEYS[1]) "+ending, []string{"{x}:runs"}, text).Err()
			w.ErrorContains(err, text)
			w.IsNot(err, interlock.ErrInvalid)
			runs := w.Admin.GetDel(background, "{x}:runs").Val()
			w.Assert(runs == "1", "%s with %q ran %s times", ending, text, runs)
		}
	}

	// On Valkey 9.1.0, such a command in a script breaks all later scripts.
	w.Invalid(lease.Do(background, "mget", "{x}:a", "b").Err(), "Eval")
	w.Unlock(lease)
}

func TestGuardedWriteFollowsAClusterFailover(t *testing.T) {
	t.Parallel()
	for _, how := range []string{"crash", "planned"} {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			cluster := redistest.StartClusterOf(t, 2, true)
			w := locktest.WorldOn(t, cluster.Primaries[0])
			n := locktest.ClusterNode(w, cluster, longTTL).Warm()
			// The lock goes on the shard without the subscription, whose loss would also make the client look for a new primary.
			shard := slices.IndexFunc(cluster.Primaries, func(s *redistest.Server) bool { return !s.ReplyContains("interlock", "pubsub", "channels") })
			primary := cluster.Primaries[shard]
			replica := cluster.Replicas[shard]
			name := []string{"{b}", "{a}"}[shard]
			lease := w.Lock(n.Mutex(name, oneReplica))
			write := func() error { return lease.Do(background, "incr", name+":runs").Err() }
			if how == "crash" {
				primary.Kill()
				replica.Do("cluster", "failover", "takeover")
				w.Until("a write succeeds", func() bool { return write() == nil })
			} else {
				replica.Do("cluster", "failover")
				w.Until("the primary is demoted", func() bool { return primary.ReplyContains("role:slave", "info", "replication") })
				w.OK(write())
			}
			runs := replica.Admin.Get(background, name+":runs").Val()
			w.Assert(runs == "1", "the write ran %q times", runs)
		})
	}
}

func TestGuardedWritesLeaveAConnectionForRenewals(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	proxy := w.Server.Proxy()
	const poolSize, writes = 4, 40
	n := w.NodeOn(redis.NewClient(&redis.Options{Addr: proxy.Addr, PoolSize: poolSize, ReadTimeout: time.Minute, PoolTimeout: time.Minute}), longTTL)
	var leases []*interlock.Lease
	var traps []*redistest.Trap
	for i := range writes {
		leases = append(leases, w.Lock(n.Mutex(strconv.Itoa(i))))
	}
	for range poolSize {
		traps = append(traps, proxy.Trap("page views", redistest.StallRequest))
	}
	var calls []*locktest.Call
	for _, lease := range leases {
		calls = append(calls, w.Do(func(ctx context.Context) error { return lease.Do(ctx, "incr", "page views").Err() }))
	}
	w.Wait(traps[0].Caught, "the first write")
	w.Wait(traps[1].Caught, "the second write")
	for _, lease := range leases {
		w.OK(lease.Extend(w.Timeout(5*time.Second), time.Hour))
	}
	for _, trap := range traps {
		trap.Release()
	}
	for _, call := range calls {
		w.OK(call.Result())
	}
	runs := w.Admin.Get(background, "page views").Val()
	w.Assert(runs == fmt.Sprint(writes), "%s writes ran", runs)
}
