package main

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func (b *bench) kinds() result {
	server, cluster := redistest.Start(b), redistest.StartCluster(b, false)
	var turn atomic.Int64
	semaphore := func(c *interlock.Client, name string) interlock.Locker { return c.Semaphore(name, 4) }
	mostlyReads := func(c *interlock.Client, name string) interlock.Locker {
		if turn.Add(1)%10 == 0 {
			return c.RWMutex(name)
		}
		return c.RWMutex(name).RLocker()
	}
	on := func(locker lockerFunc) trial {
		return trial{connect: func() client { return onServer(locker)(server.Addr) }, length: b.length}
	}
	clustered := trial{length: b.length, connect: func() client {
		return connectInterlock(redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()}), mutex)
	}}

	table := "| Workload | sections/s | worst wait, ms |\n|---|--:|--:|\n"
	for _, w := range []struct {
		name string
		run  func() []float64
	}{
		{"Semaphore of 4, 16 contenders", func() []float64 { return contend(on(semaphore)) }},
		{"RWMutex, 16 contenders, one write in ten", func() []float64 { return contend(on(mostlyReads)) }},
		{"Mutex, 64 goroutines, own names, three primaries", func() []float64 { return clustered.lockInLoop(1, 64, ownName) }},
	} {
		var rates, waits []float64
		for range b.rounds {
			// The calls that are cancelled at the end of a round leave tombstones.
			for _, node := range append(cluster.Nodes(), server) {
				node.Do("flushall")
			}
			values := w.run()
			rates, waits = append(rates, values[0]), append(waits, values[1])
		}
		table += fmt.Sprintf("| %s | %s | %s |\n", w.name, summary(rates), summary(waits))
	}
	return result{sampling: b.medians(), markdown: table}
}

func (b *bench) leases() result {
	server := redistest.Start(b)
	hold := time.Minute
	if b.brief {
		hold = b.length
	}
	var table strings.Builder
	fmt.Fprintf(&table, "| Leases held for %v | Lost | Heap a lease, bytes | Goroutines | Bar: none lost, 2 KiB |\n|--:|--:|--:|--:|---|\n", hold)
	for _, n := range []int{b.scaled(10_000), b.scaled(100_000)} {
		before := loadtest.LiveHeap()
		p := newProcess(server)
		leases := takeAll(n, func(i int) interlock.Locker { return p.Mutex(ownName(i)) })
		time.Sleep(hold)
		heap, goroutines := float64(loadtest.LiveHeap()-before)/float64(n), runtime.NumGoroutine()
		lost := max(loadtest.Lost(leases), n-int(server.Admin.DBSize(context.Background()).Val()))
		fmt.Fprintf(&table, "| %s | %d | %s | %d | %s |\n", number(float64(n)), lost, number(heap), goroutines, outcome(lost == 0 && heap <= 2048))
		p.crash()
		server.Do("flushall")
	}
	return result{sampling: oneRun, markdown: table.String()}
}

// A process is an interlock client that can die without releasing.
type process struct {
	*interlock.Client
	rdb *redis.Client
}

func newProcess(server *redistest.Server, opts ...interlock.ClientOption) process {
	return processOn(dial(server.Addr), opts...)
}

func processOn(rdb *redis.Client, opts ...interlock.ClientOption) process {
	return process{interlock.New(rdb, opts...), rdb}
}

func (p process) crash() {
	check(p.rdb.Close())
	_ = p.Close() // Its releases fail, as intended.
}

// takeAll takes n locks that are free.
func takeAll(n int, locker func(i int) interlock.Locker) []*interlock.Lease {
	leases := make([]*interlock.Lease, n)
	var wg sync.WaitGroup
	for first := range 64 {
		wg.Go(func() {
			for i := first; i < n; i += 64 {
				leases[i] = take(locker(i))
			}
		})
	}
	wg.Wait()
	return leases
}

func take(locker interlock.Locker) *interlock.Lease {
	lease, err := locker.Lock(context.Background())
	check(err)
	return lease
}
