package main

import (
	"context"
	"fmt"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A crowd is many goroutines of one process that wait for one lock.
type crowd struct {
	process
	leave  context.CancelFunc
	done   sync.WaitGroup
	served chan *interlock.Lease
}

func writer(c *interlock.Client) interlock.Locker { return c.RWMutex("one") }
func reader(c *interlock.Client) interlock.Locker { return c.RWMutex("one").RLocker() }

// gather starts n goroutines at once, and returns when all are queued.
func gather(server *redistest.Server, n int, locker func(*interlock.Client) interlock.Locker) *crowd {
	queued := make(chan struct{}, n)
	c := &crowd{served: make(chan *interlock.Lease, n)}
	c.process = newProcess(server, interlock.WithObserver(func(_ context.Context, e interlock.Event) {
		if e.Kind == interlock.EventQueued {
			select {
			case queued <- struct{}{}:
			default:
			}
		}
	}))
	var ctx context.Context
	ctx, c.leave = context.WithCancel(context.Background())
	for range n {
		c.done.Go(func() {
			if lease, err := locker(c.Client).Lock(ctx); err == nil {
				c.served <- lease
			}
		})
	}
	for range n {
		<-queued
	}
	return c
}

func (c *crowd) next() *interlock.Lease {
	select {
	case lease := <-c.served:
		return lease
	case <-time.After(redistest.WaitLimit):
		panic("a waiter was not served")
	}
}

func release(lease *interlock.Lease) { check(lease.Unlock(context.Background())) }

// growth measures how the time of a script call grows with the queue. It uses the server's own statistics.
func (b *bench) growth() result {
	server := redistest.Start(b)
	sizes := []int{b.scaled(100), b.scaled(1000), b.scaled(10_000)}
	perCall := func(work func()) float64 {
		var times []float64
		for range b.rounds {
			server.Do("config", "resetstat")
			for range b.scaled(100) {
				work()
			}
			stats := regexp.MustCompile(`cmdstat_evalsha:.*usec_per_call=([\d.]+)`).FindStringSubmatch(server.Do("info", "commandstats"))
			micros, err := strconv.ParseFloat(stats[1], 64)
			check(err)
			times = append(times, micros)
		}
		return median(times)
	}

	waiters := func(n int) float64 {
		p := newProcess(server)
		defer p.crash()
		held := take(writer(p.Client))
		c := gather(server, n, writer)
		defer c.crash()
		// Each hand-over is followed by an arrival, so the queue keeps its length.
		return perCall(func() {
			release(held)
			held = c.next()
			go func() {
				if lease, err := writer(c.Client).Lock(context.Background()); err == nil {
					c.served <- lease
				}
			}()
			time.Sleep(200 * time.Microsecond)
		})
	}
	readers := func(n int) float64 {
		p := newProcess(server, interlock.WithTTL(time.Hour))
		defer p.crash()
		takeAll(n, func(int) interlock.Locker { return reader(p.Client) })
		return perCall(func() {
			lease := take(reader(p.Client))
			check(lease.Extend(context.Background(), 2*time.Hour))
			release(lease)
			time.Sleep(200 * time.Microsecond)
		})
	}

	table := fmt.Sprintf("| Server time a call, µs | %d | %d | %d | Last to first |\n|---|--:|--:|--:|--:|\n", sizes[0], sizes[1], sizes[2])
	for _, w := range []struct {
		name string
		run  func(int) float64
	}{{"Waiters: join, hand over", waiters}, {"Readers: acquire, extend, release", readers}} {
		var times []float64
		for _, n := range sizes {
			server.Do("flushall")
			times = append(times, w.run(n))
		}
		table += fmt.Sprintf("| %s | %.0f | %.0f | %.0f | %s |\n", w.name, times[0], times[1], times[2], ratio(times[2], times[0]))
	}
	return result{sampling: fmt.Sprintf("Medians of %d rounds.", b.rounds), markdown: table}
}

// crowds reads SLOWLOG for the longest that any one script call blocked the server.
func (b *bench) crowds() result {
	server := redistest.Start(b, "--slowlog-log-slower-than", "1000", "--slowlog-max-len", "100000")
	// SLOWLOG counts wall time, so the load must leave the server a core.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(max(1, runtime.NumCPU()-1)))
	n, ctx := b.scaled(20_000), context.Background()
	table := fmt.Sprintf("| %s on one lock | Took, s | Longest call, ms |\n|---|--:|--:|\n", number(float64(n)))
	measure := func(name string, work func()) {
		b.progress("  %s", name)
		server.Do("slowlog", "reset")
		started := time.Now()
		work()
		took := time.Since(started)
		entries, err := server.Admin.SlowLogGet(ctx, 100_000).Result()
		check(err)
		var longest time.Duration
		for _, entry := range entries {
			longest = max(longest, entry.Duration)
		}
		shown := "under 1"
		if longest > 0 {
			shown = fmt.Sprintf("%.1f", milliseconds(longest))
		}
		table += fmt.Sprintf("| %s | %.1f | %s |\n", name, took.Seconds(), shown)
	}

	p := newProcess(server)
	defer p.crash()
	held := take(writer(p.Client))
	var c *crowd
	measure("Waiters arrive", func() { c = gather(server, n, writer) })
	measure("Inspect", func() {
		state, err := p.Inspect(ctx, "one")
		if err == nil && len(state.Waiters) != n {
			err = fmt.Errorf("found %d waiters of %d", len(state.Waiters), n)
		}
		check(err)
	})
	measure("Waiters are served in turn", func() {
		for range n {
			release(held)
			held = c.next()
		}
	})
	leaving := gather(server, n, writer)
	measure("Waiters leave", func() {
		leaving.leave()
		leaving.done.Wait()
		redistest.Until(b, "the queue is empty", func() bool {
			return server.Admin.ZLexCount(ctx, "interlock:one", "[q", "(r").Val() == 0
		})
	})
	leaving.crash()
	gather(server, n, writer).crash()
	measure("Waiters are dead; the next is served", func() {
		release(held)
		held = take(writer(p.Client))
	})
	c.crash()

	readers := make([]*interlock.Lease, n)
	admit := func() {
		release(held)
		for i := range readers {
			readers[i] = c.next()
		}
	}
	c = gather(server, n, reader)
	measure("Readers are admitted", admit)
	measure("Readers leave", func() {
		var wg sync.WaitGroup
		for _, lease := range readers {
			wg.Go(func() { release(lease) })
		}
		wg.Wait()
		held = take(writer(p.Client))
	})
	c.crash()
	c = gather(server, n, reader)
	admit()
	c.crash()
	measure("Readers are dead; a writer is served", func() { release(take(writer(p.Client))) })
	return result{sampling: oneRun, markdown: table}
}
