package faulttest

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestFaultADemotedPrimaryIsBackOnlyWhenItTakesWrites(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	other := redistest.Start(t)
	log := make(outageLog, 100)
	n := w.Node(log.option())
	w.Server.Do("replicaof", "127.0.0.1", other.Port)
	candidate := w.Do(func(ctx context.Context) error { return n.Election("x").Run(ctx, "", noWork) })
	defer candidate.Cancel()
	log.expect(w, "not answering", "READONLY")

	n.State("x") // A replica answers a script that only reads.
	n.State("x")
	w.Assert(len(log) == 0, "a read ended the outage")

	w.Server.Do("replicaof", "no", "one")
	log.expect(w, "answering again")
}

func TestFaultAnOutageUnderSentinelIsLoggedWithTheAddress(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	s := redistest.StartSentinel(t)
	w := locktest.WorldOn(t, s.Primary)
	log := make(outageLog, 100)
	n := w.NodeOn(redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.Name, SentinelAddrs: []string{s.Sentinel.Addr}}), log.option())
	s.Primary.Do("config", "set", "min-replicas-to-write", 2)
	candidate := w.Do(func(ctx context.Context) error { return n.Election("x").Run(ctx, "", noWork) })
	defer candidate.Cancel()
	log.expect(w, "not answering", "server="+s.Primary.Addr)

	s.Primary.Kill()
	log.expect(w, "answering again", "server="+s.Replica.Addr)
}
