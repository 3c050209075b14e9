package faulttest

import (
	"context"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// alwaysFinds checks several times, each with a new client, because a fault in routing shows only on some keys or connections.
func alwaysFinds(w *locktest.World, connect func() redis.UniversalClient, parts ...string) {
	w.Helper()
	for range 8 {
		checked(w, w.NodeOn(connect())).has(1, parts...).has(0, lockWorks)
	}
}

type dialer = func(ctx context.Context, network, addr string) (net.Conn, error)

// inTurn returns a dialer that acts as a balancer: it takes the addresses one after another.
func inTurn(addrs ...string) dialer {
	var dials atomic.Int64
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, addrs[int(dials.Add(1))%len(addrs)])
	}
}

func atRandom(addrs ...string) dialer {
	return func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, addrs[rand.N(len(addrs))])
	}
}

func TestCheckBehindABalancer(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t, "--rename-command", "INFO", "")
	first := w.Server.Addr
	second := redistest.Start(t, "--rename-command", "INFO", "")
	through := func(dial dialer, poolSize int) func() redis.UniversalClient {
		return func() redis.UniversalClient {
			return redis.NewClient(&redis.Options{Addr: first, Dialer: dial, PoolSize: poolSize})
		}
	}
	for _, poolSize := range []int{0, 1} {
		alwaysFinds(w, through(inTurn(first, second.Addr), poolSize), "ERROR server", "different servers")
		alwaysFinds(w, through(atRandom(first, second.Addr), poolSize), "ERROR server", "different servers")
	}
	w.Assert(w.Server.Do("dbsize") == "0", "it left a key on the first server")
	w.Assert(second.Do("dbsize") == "0", "it left a key on the second server")

	twoWays := through(inTurn(first, w.Server.Proxy().Addr), 0)
	checked(w, w.NodeOn(twoWays())).has(0, "ERROR").has(1, lockWorks)

	second.Do("replicaof", "127.0.0.1", w.Server.Port)
	alwaysFinds(w, through(inTurn(first, second.Addr), 0), "ERROR", "takes no writes")
}

func TestCheckOfAServerWithFewConnections(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t, "--maxclients", "12")
	checked(w, w.Node()).has(0, "ERROR").has(1, lockWorks)
}

func TestCheckOfUnassignedSlots(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	w := locktest.WorldOn(t, cluster.Primaries[0])
	plain := func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: w.Server.Addr}) }
	alwaysFinds(w, plain, "ERROR", "NewClusterClient")

	for _, node := range cluster.Nodes() {
		node.Do("config", "set", "cluster-require-full-coverage", "no")
	}
	cluster.Primaries[0].Do("cluster", "delslots", 7)
	for _, node := range cluster.Primaries[1:] {
		node.Do("cluster", "delslots", 7)
	}
	alwaysFinds(w, clusterAt(cluster.Addrs()...), "ERROR server", "has 1 of the 16,384 slots")
}

func clusterAt(addrs ...string) func() redis.UniversalClient {
	return func() redis.UniversalClient { return redis.NewClusterClient(&redis.ClusterOptions{Addrs: addrs}) }
}

func TestCheckOfAClusterOfOneNode(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t, "--cluster-enabled", "yes", "--cluster-require-full-coverage", "no")
	alwaysFinds(w, clusterAt(w.Server.Addr), "ERROR server", "has 16384 of the 16,384 slots")

	addSlots := []any{"cluster", "addslots"}
	for slot := range 16383 {
		addSlots = append(addSlots, slot)
	}
	w.Server.Do(addSlots...)
	w.Until("the node is up", func() bool { return w.Server.ReplyContains("cluster_state:ok", "cluster", "info") })
	plain := func() redis.UniversalClient { return redis.NewClient(&redis.Options{Addr: w.Server.Addr}) }
	alwaysFinds(w, plain, "ERROR server", "has 1 of the 16,384 slots")

	w.Server.Do("cluster", "addslots", 16383)
	checked(w, w.NodeOn(plain())).has(0, "ERROR").has(1, lockWorks)
}

func TestCheckOfAddressesFromTwoClusters(t *testing.T) {
	t.Parallel()
	first := redistest.StartCluster(t, false).Primaries[0]
	second := redistest.StartCluster(t, false).Primaries[0]
	alwaysFinds(locktest.WorldOn(t, first), clusterAt(first.Addr, second.Addr), "ERROR server", "different Clusters")
}

func TestCheckOfSlotsThatTheClientAssigns(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	other := redistest.Start(t)
	secondFrom := func(start int) func() redis.UniversalClient {
		slots := []redis.ClusterSlot{
			{Start: 0, End: 8191, Nodes: []redis.ClusterNode{{Addr: w.Server.Addr}}},
			{Start: start, End: 16383, Nodes: []redis.ClusterNode{{Addr: other.Addr}}},
		}
		return func() redis.UniversalClient {
			return redis.NewClusterClient(&redis.ClusterOptions{
				ClusterSlots: func(context.Context) ([]redis.ClusterSlot, error) { return slots, nil },
			})
		}
	}
	checked(w, w.NodeOn(secondFrom(8192)())).has(0, "ERROR").has(2, lockWorks)
	alwaysFinds(w, secondFrom(8194), "ERROR server", "has 2 of the 16,384 slots")
}

func TestCheckOfAProxyWithOneBadShard(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w := locktest.ShardedWorld(t)
	connect := func() redis.UniversalClient { return redistest.TwemproxyClient(&redis.Options{Addr: w.Server.Addr}) }
	w.Shards[1].Do("config", "set", "maxmemory", "1")
	alwaysFinds(w, connect, "ERROR commands")
	w.Shards[1].Kill()
	alwaysFinds(w, connect, "ERROR commands")
}

// WAIT counts a replica that can never be promoted, so its acknowledgement could stand in for that of the one that is.
func TestCheckCountsAReplicaThatCannotBePromoted(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t, "--repl-diskless-sync-delay", "0")
	redistest.StartReplica(t, w.Server, w.Server.Port)
	redistest.StartReplica(t, w.Server, w.Server.Port).Do("config", "set", "replica-priority", "0")
	checked(w, w.Node(interlock.WithReplicas(1, redistest.WaitLimit))).has(1, "WARN replicas", "WithReplicas(2,")
}
