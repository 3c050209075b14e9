package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A fleet is workers with a client each, whose work does nothing until it is stopped.
type fleet struct {
	server     *redistest.Server
	partitions int
	workers    []*fleetWorker

	mu     sync.Mutex // guards starts, and the workers' shares
	starts int
}

type fleetWorker struct {
	share  int
	cancel context.CancelFunc
	done   chan struct{}
}

func (f *fleet) locked(fn func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fn()
}

func (f *fleet) join() {
	ctx, cancel := context.WithCancel(context.Background())
	w := &fleetWorker{cancel: cancel, done: make(chan struct{})}
	f.workers = append(f.workers, w)
	p := newProcess(f.server)
	go func() {
		defer close(w.done)
		defer p.crash()
		err := p.Partitions("shard", f.partitions).Run(ctx, func(ctx context.Context, _ int) error {
			f.locked(func() {
				w.share++
				f.starts++
			})
			<-ctx.Done()
			f.locked(func() { w.share-- })
			return nil
		})
		if !errors.Is(err, context.Canceled) {
			check(err)
		}
	}()
}

// leave stops the oldest workers.
func (f *fleet) leave(count int) {
	for _, w := range f.workers[:count] {
		w.cancel()
	}
	for _, w := range f.workers[:count] {
		<-w.done
	}
	f.workers = f.workers[count:]
}

func (f *fleet) isEven() bool {
	var shares []int
	total := 0
	f.locked(func() {
		for _, w := range f.workers {
			shares = append(shares, w.share)
			total += w.share
		}
	})
	return total == f.partitions && slices.Max(shares)-slices.Min(shares) <= 1
}

// change returns the seconds from the start of a change until the shares are even, and how often work was started for it.
func (f *fleet) change(b *bench, start func()) (seconds float64, moved int) {
	f.locked(func() { f.starts = 0 })
	started := time.Now()
	start()
	redistest.Until(b, "the shares are even", f.isEven)
	seconds = time.Since(started).Seconds()
	time.Sleep(b.shortened(2 * time.Second)) // Late moves count too.
	f.locked(func() { moved = f.starts })
	return seconds, moved
}

// partitions measures how long a fleet takes to settle, and what it costs while nothing changes.
func (b *bench) partitions() result {
	table := "| Partitions | Workers | All start, s | A join, s | Moved | A leave, s | Moved | Redis's CPU when idle, % of a core " +
		"| Redis's memory, KiB | Heap a worker, KiB |\n|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n"
	for _, size := range []struct{ partitions, workers int }{{partitions: 1024, workers: 50}, {partitions: 4096, workers: 100}} {
		server := redistest.Start(b)
		f := &fleet{server: server, partitions: b.scaled(size.partitions)}
		workers := b.scaled(size.workers)
		heapBefore := loadtest.LiveHeap()
		memoryBefore := server.Stat("used_memory:")
		startTime, _ := f.change(b, func() {
			for range workers {
				f.join()
			}
		})

		idle := b.shortened(30 * time.Second) // This covers several renewals and listings.
		cpuBefore := server.CPU()
		time.Sleep(idle)
		cpu := 100 * float64(server.CPU()-cpuBefore) / float64(idle)
		memory := (server.Stat("used_memory:") - memoryBefore) / 1024
		heap := float64(loadtest.LiveHeap()-heapBefore) / float64(workers) / 1024

		joinTime, joinMoved := f.change(b, f.join)
		leaveTime, leaveMoved := f.change(b, func() { f.leave(1) })
		table += fmt.Sprintf("| %d | %d | %.1f | %.1f | %d | %.1f | %d | %.1f | %s | %s |\n",
			f.partitions, workers, startTime, joinTime, joinMoved, leaveTime, leaveMoved, cpu, number(memory), number(heap))
		f.leave(len(f.workers))
	}
	return result{sampling: oneRun + " Redis's memory includes the connections. The heap excludes the goroutines' stacks.", markdown: table}
}
