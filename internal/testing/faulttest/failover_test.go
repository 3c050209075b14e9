package faulttest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func sentinelSite(t *testing.T) (*site, *redistest.Sentinel) {
	t.Parallel()
	locktest.OnlyIfLong(t)
	sentinel := redistest.StartSentinel(t)
	return &site{World: &locktest.World{T: t}, connect: func() redis.UniversalClient {
		return redis.NewFailoverClient(&redis.FailoverOptions{MasterName: sentinel.Name, SentinelAddrs: []string{sentinel.Sentinel.Addr}})
	}}, sentinel
}

func awaitPromotion(s *site, sentinel *redistest.Sentinel, server *redistest.Server) {
	s.Helper()
	s.Until("the replica is promoted", func() bool {
		return sentinel.Sentinel.ReplyContains(server.Port, "sentinel", "get-master-addr-by-name", sentinel.Name)
	})
}

func failOver(s *site, sentinel *redistest.Sentinel, to *redistest.Server) {
	s.Helper()
	s.Until("the sentinel begins a failover", func() bool { return sentinel.Sentinel.ReplyContains("OK", "sentinel", "failover", sentinel.Name) })
	awaitPromotion(s, sentinel, to)
}

// freeze stops a server for longer than a failover and a grace period take.
func freeze(s *site, server *redistest.Server) *locktest.Call {
	frozen := s.Do(func(context.Context) error { return loadtest.Freeze(server.Process(), 9*time.Second) })
	s.Cleanup(func() { s.OK(frozen.Result()) })
	return frozen
}

// laggingContest has jobs of an idle and of a busy client. The replica knows only of the first few.
func laggingContest(s *site, primary, replica *redistest.Server) *contest {
	idle := s.knownClient()
	busy := s.knownClient()
	s.keepBusy(busy)
	jobs := s.startJobs(idle, "replicated ")
	s.Free(idle.Mutex("{slot}barrier", oneReplica))
	stopReplicating(primary, replica)
	jobs = append(jobs, s.startJobs(idle, "idle ")...)
	for i := range 8 { // Each client finds the new primary in its own way.
		jobs = append(jobs, mutexJob(s.Lock(s.client().Mutex(fmt.Sprint("{slot}", i)))))
	}
	return s.contest(append(jobs, s.startJobs(busy, "busy ")...)...)
}

func TestFailoverOfAKilledPrimary(t *testing.T) {
	s, sentinel := sentinelSite(t)
	c := laggingContest(s, sentinel.Primary, sentinel.Replica)
	sentinel.Primary.Kill()
	awaitPromotion(s, sentinel, sentinel.Replica)
	c.finish()
}

func TestFailoverOfAFrozenPrimary(t *testing.T) {
	s, sentinel := sentinelSite(t)
	c := laggingContest(s, sentinel.Primary, sentinel.Replica)
	frozen := freeze(s, sentinel.Primary)
	awaitPromotion(s, sentinel, sentinel.Replica)
	c.expectSurvival()
	s.OK(frozen.Result())
	c.finish()
}

// The former primary still has its scripts and its markers when it takes over again.
func TestFailoverThatIsPlannedAndBack(t *testing.T) {
	s, sentinel := sentinelSite(t)
	first := sentinel.Primary
	second := sentinel.Replica
	c := laggingContest(s, first, second)
	failOver(s, sentinel, second)
	c.finish()
	if first.IsRedis6() {
		return // Its full synchronization copies the scripts, so a later failover is not covered.
	}

	first.Do("replicaof", "127.0.0.1", second.Port) // The sentinel would take ten seconds to do that.
	s.Until("the sentinel knows the replica", func() bool {
		return sentinel.Sentinel.ReplyContains("master-link-status:ok", "sentinel", "replicas", sentinel.Name)
	})
	c = laggingContest(s, second, first)
	failOver(s, sentinel, first)
	c.finish()
}

// clusterSite also returns the index of the primary that has the jobs.
func clusterSite(t *testing.T, replicas bool) (*site, *redistest.Cluster, int) {
	t.Parallel()
	locktest.OnlyIfLong(t)
	cluster := redistest.StartCluster(t, replicas)
	_, index := cluster.Locate("{slot}")
	return &site{World: &locktest.World{T: t}, connect: func() redis.UniversalClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	}}, cluster, index
}

func TestFailoverInACluster(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(s *site, primary, replica *redistest.Server){
		"killed":     func(_ *site, primary, _ *redistest.Server) { primary.Kill() },
		"frozen":     func(s *site, primary, _ *redistest.Server) { freeze(s, primary) },
		"taken over": func(_ *site, _, replica *redistest.Server) { replica.Do("cluster", "failover", "takeover") },
	} {
		t.Run(name, func(t *testing.T) {
			s, cluster, index := clusterSite(t, true)
			primary := cluster.Primaries[index]
			replica := cluster.Replicas[index]
			c := laggingContest(s, primary, replica)
			fail(s, primary, replica)
			s.Until("the replica is promoted", func() bool { return replica.ReplyContains("role:master", "info", "replication") })
			c.finish()
		})
	}
}

func TestRestartOfAClusterNode(t *testing.T) {
	s, cluster, index := clusterSite(t, false)
	holder := s.knownClient()
	jobs := s.startJobs(holder, "")
	for i := range 10 { // Some of these are on the other nodes.
		jobs = append(jobs, mutexJob(s.Lock(holder.Mutex(fmt.Sprint(i)))))
	}
	c := s.contest(jobs...)
	cluster.Primaries[index].Restart()
	c.finish()
}

// The holder's subscription is on one node at most, and only a new process is a rival. So the node itself must show the sign.
func TestRestartOfAClusterNodeGetsTheFullPeriod(t *testing.T) {
	s, cluster, index := clusterSite(t, false)
	lease := s.Lock(s.knownClient().Mutex("{slot}job"))
	node := cluster.Primaries[index]
	node.Restart()
	s.Until("the node is up", func() bool { return node.ReplyContains("cluster_state:ok", "cluster", "info") })
	s.Is(errorOf(s.client().Mutex("{slot}free").Lock(s.Timeout(40*ms))), context.DeadlineExceeded)
	s.awaitGrants()
	s.Unlock(lease)
}

func TestRestartBehindTwemproxy(t *testing.T) {
	t.Parallel()
	locktest.OnlyIfLong(t)
	w := locktest.ShardedWorld(t)
	s := &site{World: w, connect: func() redis.UniversalClient { return redistest.TwemproxyClient(&redis.Options{Addr: w.Server.Addr}) }}
	holder := s.knownClient()
	jobs := s.startJobs(holder, "")
	for i := range 10 { // Each shard has some of these.
		jobs = append(jobs, mutexJob(s.Lock(holder.Mutex(fmt.Sprint(i)))))
	}
	c := s.contest(jobs...)
	for _, shard := range w.Shards {
		shard.Restart()
		c.expectSurvival()
	}
	c.finish()
}
