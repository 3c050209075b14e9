package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// onCluster first takes a lock on every node, so that no trial has to wait for the grace period of a new server.
func onCluster(cluster *redistest.Cluster, length time.Duration) trial {
	connect := func() *redis.ClusterClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	}
	rdb := connect()
	locks := interlock.New(rdb)
	takeAll(256, func(i int) interlock.Locker { return locks.Mutex(ownName(i)) })
	check(locks.Close())
	check(rdb.Close())
	return trial{length: length, connect: func() client { return connectInterlock(connect(), mutex) }}
}

// cluster compares a Cluster of three primaries with one server.
func (b *bench) cluster() result {
	server := redistest.Start(b)
	three := redistest.StartCluster(b, false)
	interlockOnServer := trial{length: b.length, connect: func() client { return onServer(mutex)(server.Addr) }}
	interlockOnCluster := onCluster(three, b.length)
	rueidisAt := func(addr string) trial { // It finds out by itself whether addr is a node of a Cluster.
		return trial{length: b.length, connect: func() client { return connectRueidislock(addr) }}
	}
	contended := func(t trial) float64 { return t.lockInLoop(4, 1, oneName)[0] }
	apart := func(t trial) float64 { return t.lockInLoop(1, 64, ownName)[0] }
	workloads := []struct {
		name                string
		run                 func(trial) float64
		onServer, onCluster trial
	}{
		{name: "4 clients on one name: sections/s", run: contended, onServer: interlockOnServer, onCluster: interlockOnCluster},
		{name: "64 goroutines, own names: pairs/s", run: apart, onServer: interlockOnServer, onCluster: interlockOnCluster},
		{name: "The same with rueidislock", run: apart, onServer: rueidisAt(server.Addr), onCluster: rueidisAt(three.Addrs()[0])},
	}
	alone := make([][]float64, len(workloads))
	clustered := make([][]float64, len(workloads))
	for range b.rounds {
		for i, w := range workloads {
			// The calls that the last trial cancelled have left tombstones, which make their locks slower for 10 s.
			for _, node := range append(three.Nodes(), server) {
				node.Do("flushall")
			}
			alone[i] = append(alone[i], w.run(w.onServer))
			clustered[i] = append(clustered[i], w.run(w.onCluster))
		}
	}
	table := "| Workload | One server | Three primaries |\n|---|--:|--:|\n"
	for i, w := range workloads {
		table += fmt.Sprintf("| %s | %s | %s |\n", w.name, summary(alone[i]), summary(clustered[i]))
	}
	b.cleanUp()
	bytes := b.busBytes(redistest.StartClusterOf(b, 12, false))
	table += fmt.Sprintf("\nWith 12 primaries, a hand-over puts %s bytes on the cluster bus, gossip included.\n", number(bytes))
	return result{sampling: b.medians(), markdown: table}
}

// busBytes returns the bytes that the nodes write to each other for a section of a hot lock, including their gossip. Redis
// does not count those, so this takes all that the kernel has seen them write, less what they wrote to clients. It needs Linux.
func (b *bench) busBytes(cluster *redistest.Cluster) float64 {
	written := func() (total float64) {
		for _, node := range cluster.Nodes() {
			total -= node.Stat("total_net_output_bytes:")
			total += bytesWritten(node.Process().Pid)
		}
		return total
	}
	t := onCluster(cluster, 2*b.length)
	clients, closeAll := t.clients(4)
	defer closeAll()
	before := written()
	sections := t.loop(clients, 1, oneName)[0] * t.length.Seconds()
	return (written() - before) / sections
}

func bytesWritten(pid int) float64 {
	counters, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", pid))
	check(err)
	n, err := strconv.ParseFloat(string(regexp.MustCompile(`wchar: (\d+)`).FindSubmatch(counters)[1]), 64)
	check(err)
	return n
}
