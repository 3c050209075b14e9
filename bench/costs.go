package main

import (
	"context"
	"runtime"
	"strconv"
	"time"

	"github.com/interlock/interlock/internal/testing/redistest"
)

var costWorkloads = []workload{
	{
		name: "A held lock", run: memoryHeld,
		figures: []figure{{name: "Redis's memory, bytes", lowerIsBetter: true}},
	},
	{
		name: "A pair, 1 goroutine", run: func(t trial) []float64 { return t.pairCost(1, ownName) },
		figures: []figure{
			{name: "server CPU, µs", lowerIsBetter: true},
			{name: "allocations", lowerIsBetter: true},
			{name: "bytes allocated", lowerIsBetter: true},
		},
	},
	{
		name: "A pair, 64 goroutines", run: func(t trial) []float64 { return t.pairCost(64, ownName)[:1] },
		figures: []figure{{name: "server CPU, µs", lowerIsBetter: true}},
	},
}

// costs takes short rounds, since its figures are counts and CPU time, which vary little.
func (b *bench) costs() result {
	defer func(length time.Duration) { b.length = length }(b.length)
	b.length /= 4
	server := redistest.Start(b)
	var rows []row
	for _, w := range costWorkloads {
		rows = append(rows, b.compare(server, w, withRoles(ours, peer, baseline))...)
	}
	return b.comparison(rows, withRoles(ours, peer, baseline))
}

// memoryHeld measures the growth of the whole server's memory per lock, so keys, expiries and hash
// tables all count. It takes the locks one by one, or the buffers of more connections would count too.
func memoryHeld(t trial) []float64 {
	clients, closeAll := t.clients(1)
	defer closeAll()
	// A new connection's buffers, and the first call of a command, cost a few hundred KB in all.
	// Measuring only the second half of the locks excludes that.
	half := int(t.length / (50 * time.Microsecond))
	var unlocks []func() error
	usedAfterMore := func() float64 {
		for range half {
			unlock, err := clients[0].lock(context.Background(), ownName(len(unlocks)))
			check(err)
			unlocks = append(unlocks, unlock)
		}
		return info(t.server, "Memory", "used_memory") - info(t.server, "Memory", "mem_clients_normal")
	}
	first, second := usedAfterMore(), usedAfterMore()
	for _, unlock := range unlocks {
		check(unlock())
	}
	return []float64{(second - first) / float64(half)}
}

// pairCost returns the server's CPU time, the allocations and the bytes allocated for a pair.
func (t trial) pairCost(goroutines int, name func(int) string) []float64 {
	clients, closeAll := t.clients(1)
	defer closeAll()
	cpu := func() float64 { return info(t.server, "CPU", "used_cpu_user") + info(t.server, "CPU", "used_cpu_sys") }
	var before, after runtime.MemStats
	started := cpu()
	runtime.ReadMemStats(&before)
	pairs := t.loop(clients, goroutines, name)[0] * t.length.Seconds()
	runtime.ReadMemStats(&after)
	return []float64{
		1e6 * (cpu() - started) / pairs,
		float64(after.Mallocs-before.Mallocs) / pairs,
		float64(after.TotalAlloc-before.TotalAlloc) / pairs,
	}
}

func info(server *redistest.Server, section, field string) float64 {
	reply := server.Admin.InfoMap(context.Background(), section)
	check(reply.Err())
	value, err := strconv.ParseFloat(reply.Item(section, field), 64)
	check(err)
	return value
}
