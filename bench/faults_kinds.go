package main

import (
	"strings"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// A deployment is what a client needs to connect.
type deployment struct {
	addrs []string
	// primaryName is empty unless the addresses are those of Sentinels.
	primaryName string
}

// A fault is a deployment that will forget the locks that are taken from now on.
type fault struct {
	deployment deployment
	// cause makes it forget them. It returns when the locks have a primary again.
	cause func()
}

type faultKind struct {
	name  string
	setUp func(*bench) fault
}

var faultKinds = []faultKind{
	{name: "An empty restart", setUp: emptyRestart},
	{name: "A restart from an older snapshot", setUp: olderSnapshot},
	{name: "A Sentinel failover", setUp: sentinelFailover},
	{name: "A Cluster failover", setUp: clusterFailover},
	{name: "Eviction", setUp: eviction},
}

func emptyRestart(b *bench) fault {
	server := redistest.Start(b)
	return fault{deployment: deployment{addrs: []string{server.Addr}}, cause: server.Restart}
}

func olderSnapshot(b *bench) fault {
	server := redistest.Start(b)
	server.Do("set", "data", "older than the locks")
	server.Do("save")
	return fault{deployment: deployment{addrs: []string{server.Addr}}, cause: server.Restart}
}

func sentinelFailover(b *bench) fault {
	s := redistest.StartSentinel(b)
	stopReplication(s.Replica)
	return fault{
		deployment: deployment{addrs: []string{s.Sentinel.Addr}, primaryName: s.Name},
		cause:      func() { failOver(b, s.Primary, s.Replica) },
	}
}

func clusterFailover(b *bench) fault {
	cluster := redistest.StartCluster(b, true)
	_, shard := cluster.Locate(hashTag)
	stopReplication(cluster.Replicas[shard])
	return fault{
		deployment: deployment{addrs: cluster.Addrs()},
		cause:      func() { failOver(b, cluster.Primaries[shard], cluster.Replicas[shard]) },
	}
}

// stopReplication makes a replica lag: it loses its link, and its primary refuses a new one. It can still be promoted.
func stopReplication(replica *redistest.Server) {
	replica.Do("config", "set", "masteruser", "nobody")
	replica.Do("config", "set", "masterauth", "wrong")
	replica.Do("client", "kill", "type", "master")
}

func failOver(b *bench, primary, replica *redistest.Server) {
	primary.Kill()
	redistest.Until(b, "the replica is promoted", func() bool { return replica.ReplyContains("role:master", "info", "replication") })
}

// eviction shares the server with a cache that has filled it. The fault is a burst of writes to that cache.
func eviction(b *bench) fault {
	const (
		maxMemory = 4 << 20
		valueSize = 16 << 10
	)
	server := redistest.Start(b, "--maxmemory-policy", "volatile-lru")
	server.Do("config", "set", "maxmemory", maxMemory)
	value := strings.Repeat("x", valueSize)
	var key int
	writeToCache := func(bytes int) {
		for range bytes / valueSize {
			key++
			server.Do("set", key, value, "ex", 3600)
		}
	}
	writeToCache(maxMemory)
	return fault{deployment: deployment{addrs: []string{server.Addr}}, cause: func() { writeToCache(5 * maxMemory) }}
}
