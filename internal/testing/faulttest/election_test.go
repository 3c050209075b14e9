//go:build unix

package faulttest

import (
	"context"
	"io"
	"log"
	"math/rand/v2"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func init() { roles["candidate"] = candidate }

// lastLeader is the value with which the test itself leads, once the faults are over.
const lastLeader = "last"

// takePart runs for election and leads for short terms until ctx ends. It observes the election until
// it sees the last leader.
func takePart(ctx context.Context, e *interlock.Election, seed uint64) {
	var wg sync.WaitGroup
	wg.Go(func() {
		d := &jobRunner{random: rand.New(rand.NewPCG(seed, seed))}
		for ctx.Err() == nil {
			err := e.Run(ctx, "worker", func(term context.Context) error {
				return d.work(interlock.FromContext(term), interlock.ModeExclusive, 0)
			})
			if ctx.Err() == nil {
				fatal(err) // No fault may end a Run.
			}
		}
	})
	var term int64
	for leader, err := range e.Observe(background) {
		fatal(err)
		if leader.Term != 0 && leader.Term <= term {
			log.Fatalf("%+v came after the term %d", leader, term)
		}
		term = max(term, leader.Term)
		if leader.Value == lastLeader {
			break
		}
	}
	wg.Wait()
}

// finishElection is finish for workers that take part in an election. They end only once their observers show its true leader.
func finishElection(w *locktest.World, e *interlock.Election, workers []child) {
	w.Helper()
	last := w.RunForElection(e, lastLeader)
	last.Elected()
	finish(w, workers...)
	w.OK(last.Resign(nil))
}

// candidate takes part in an election until its input ends. Its arguments
// are the name of a Sentinel's primary, empty for a Cluster, and addresses.
func candidate(args []string) {
	var rdb redis.UniversalClient = redis.NewClusterClient(&redis.ClusterOptions{Addrs: args[1:]})
	if args[0] != "" {
		rdb = redis.NewFailoverClient(&redis.FailoverOptions{MasterName: args[0], SentinelAddrs: args[1:]})
	}
	// Unless a replica acknowledges the grant, a failover may lose the leader.
	locks := interlock.New(rdb, interlock.WithTTL(2*chaosTTL), interlock.WithReplicas(1, chaosTTL))
	ctx, stop := context.WithCancel(background)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	takePart(ctx, locks.Election("election"), rand.Uint64())
	fatal(locks.Close())
}

// electThrough makes five processes pass the leadership around before, during and after a failover.
func electThrough(w *locktest.World, failOver func(), connect func() *locktest.Node, args ...string) {
	var terms atomic.Int64
	var latest string
	out, history := collectLines(w, func(line string) {
		if fence := strings.Fields(line)[4]; fence > latest {
			latest = fence
			terms.Add(1)
		}
	})
	twentyMoreTerms := func() {
		want := terms.Load() + 20
		w.Until("twenty more terms have begun", func() bool { return terms.Load() >= want })
	}
	var candidates []child
	for range 5 {
		candidates = append(candidates, spawn(w, "candidate", out, args...))
	}
	twentyMoreTerms()
	failOver()
	twentyMoreTerms()
	finishElection(w, connect().Election("election", oneReplica), candidates)
	summary, err := checkHistory(history(), "election")
	w.OK(err)
	w.Log(summary)
}

func TestElectionThroughASentinelFailover(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w, s := &locktest.World{T: t}, redistest.StartSentinel(t)
	electThrough(w, func() {
		s.Primary.Kill()
		w.Until("the replica is promoted", func() bool {
			return s.Sentinel.ReplyContains(s.Replica.Port, "sentinel", "get-master-addr-by-name", s.Name)
		})
		redistest.StartReplica(w, s.Replica, s.Replica.Port)
	}, func() *locktest.Node {
		return w.NodeOn(redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.Name, SentinelAddrs: []string{s.Sentinel.Addr}}))
	}, s.Name, s.Sentinel.Addr)
}

func TestElectionThroughAClusterFailover(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w, c := &locktest.World{T: t}, redistest.StartCluster(t, true)
	_, index := c.Locate("interlock:election")
	electThrough(w, func() {
		c.Primaries[index].Kill()
		w.Until("the replica is promoted", func() bool { return c.Replicas[index].ReplyContains("role:master", "info", "replication") })
		c.Primaries[index].Restart() // It comes back as a replica.
	}, func() *locktest.Node { return locktest.ClusterNode(w, c) }, append([]string{""}, c.Addrs()...)...)
}
