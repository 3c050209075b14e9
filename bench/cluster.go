package main

import (
	"fmt"
	"os"
	"regexp"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/redistest"
)

func onCluster(cluster *redistest.Cluster, length time.Duration) trial {
	return trial{length: length, connect: func() client {
		return connectInterlock(redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()}), mutex)
	}}
}

// cluster compares a Cluster with one server.
func (b *bench) cluster() result {
	server, three := redistest.Start(b), redistest.StartCluster(b, false)
	single := trial{length: b.length, connect: func() client { return onServer(mutex)(server.Addr) }}
	table := "| Workload | One server | Cluster | Ratio | Bar |\n|---|--:|--:|--:|---|\n"
	for _, w := range []struct {
		name string
		run  func(trial) float64
		bar  float64
	}{
		{"4 clients on one name, three primaries: sections/s", func(t trial) float64 { return t.lockInLoop(4, 1, oneName)[0] }, 0.75},
		{"64 goroutines on their own names, three primaries: pairs/s", func(t trial) float64 { return t.lockInLoop(1, 64, ownName)[0] }, 0},
	} {
		var alone, clustered []float64
		for range b.rounds {
			alone, clustered = append(alone, w.run(single)), append(clustered, w.run(onCluster(three, b.length)))
		}
		ratio, bar := median(clustered)/median(alone), ""
		if w.bar > 0 {
			bar = fmt.Sprintf("≥ %g, %s", w.bar, outcome(ratio >= w.bar))
		}
		table += fmt.Sprintf("| %s | %s | %s | %.2f | %s |\n", w.name, summary(alone), summary(clustered), ratio, bar)
	}
	b.cleanUp()
	bytes := b.busBytes(redistest.StartClusterOf(b, 12, false))
	table += fmt.Sprintf("| Bytes on the cluster bus for a hand-over, 12 primaries | | %s | | under 500, %s |\n", number(bytes), outcome(bytes < 500))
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
