package loadtest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// shardTags returns a hash tag for each primary.
func shardTags(c *redistest.Cluster) []string {
	tags := make([]string, len(c.Primaries))
	for i, found := 0, 0; found < len(tags); i++ {
		tag := fmt.Sprintf("{%d}", i)
		if _, shard := c.Locate(tag); tags[shard] == "" {
			tags[shard] = tag
			found++
		}
	}
	return tags
}

func TestAHungShardDoesNotAffectTheOthers(t *testing.T) {
	locktest.OnlyIfLong(t)
	for _, p := range []pool{defaultPool, {2, true}} {
		t.Run(p.String(), func(t *testing.T) {
			w, cluster := &locktest.World{T: t}, redistest.StartCluster(t, false)
			for _, node := range cluster.Primaries {
				node.Do("config", "set", "cluster-node-timeout", 60_000) // Otherwise the other nodes would declare the cluster down.
			}
			var sized redis.Options
			p.tune(&sized)
			n := w.NodeOn(redis.NewClusterClient(&redis.ClusterOptions{
				Addrs: cluster.Addrs(), PoolSize: sized.PoolSize, PipelinePoolSize: sized.PipelinePoolSize,
			})).Warm()
			tags := shardTags(cluster)
			leases := append(shortLeases(w, n.Client, tags[1]+"held:", 8), shortLeases(w, n.Client, tags[2]+"held:", 8)...)

			var shards []func() loadtest.Calls
			for _, tag := range tags {
				burst := steady(33_400, 10*ms)
				shards = append(shards, offer(ownNames(n.Client, tag), steady(300, 3*time.Second), burst, steady(300, 3*time.Second)))
			}
			time.Sleep(time.Second)
			w.OK(loadtest.Freeze(cluster.Primaries[0].Process(), 6*time.Second))

			w.Assert(len(shards[0]().Failed()) > 0, "no call on the frozen shard failed, so nothing was tested")
			failAtMost(w, "calls on the healthy shards", append(shards[1](), shards[2]()...), 0)
			noneLost(w, leases)
		})
	}
}

func TestAStalledReplicaDoesNotAffectPlainLocks(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	for _, p := range []pool{{4, false}, {4, true}, {2, true}} {
		t.Run(p.String(), func(t *testing.T) {
			onRedis(t, func(w *locktest.World) {
				link := w.Server.Proxy()
				redistest.StartReplica(w, w.Server, link.Port)
				w.Tune = p.tune
				n := w.Ready()
				leases := shortLeases(w, n.Client, "held:", 8)
				link.BlackHole(true)

				const length = 4 * time.Second
				replicated := offer(ownNames(n.Client, "replicated:", interlock.WithReplicas(1, 2*time.Second)), steady(100, length))
				plain, commands := offer(ownNames(n.Client, "plain:"), steady(20, length)), offer(pings(n.Redis), steady(10, length))

				calls := replicated()
				w.Assert(len(calls.Failed()) == len(calls), "%d locks were granted without the replica", len(calls)-len(calls.Failed()))
				failAtMost(w, "plain calls", plain(), 0)
				failAtMost(w, "commands of the application", commands(), 0)
				noneLost(w, leases)
				noHoldsLeft(w, "replicated:*")
			})
		})
	}
}
