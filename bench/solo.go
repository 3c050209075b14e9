package main

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func (b *bench) leases() result {
	server := redistest.Start(b)
	hold := time.Minute
	if b.brief {
		hold = b.length
	}
	var table strings.Builder
	fmt.Fprintf(&table, "| Leases held for %v | Lost | Heap a lease, bytes | Goroutines |\n|--:|--:|--:|--:|\n", hold)
	for _, n := range []int{b.scaled(10_000), b.scaled(100_000)} {
		before := loadtest.LiveHeap()
		p := newProcess(server)
		leases := takeAll(n, func(i int) interlock.Locker { return p.Mutex(ownName(i)) })
		time.Sleep(hold)
		heap, goroutines := float64(loadtest.LiveHeap()-before)/float64(n), runtime.NumGoroutine()
		lost := max(loadtest.Lost(leases), n-int(server.Admin.DBSize(context.Background()).Val()))
		fmt.Fprintf(&table, "| %s | %d | %s | %d |\n", number(float64(n)), lost, number(heap), goroutines)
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
