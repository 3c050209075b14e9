package main

import (
	"context"
	"fmt"
	"net"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// lock uses a different name for each call. The TTL is long, so that a leaked hold remains and can be counted.
func (p process) lock(ctx context.Context, i int) (func() error, error) {
	lease, err := p.Mutex(ownName(i), interlock.WithTTL(time.Hour)).Lock(ctx)
	return func() error { return lease.Unlock(ctx) }, err
}

// holdsLeft counts the holds of process.lock that remain once releases have had five seconds.
func holdsLeft(server *redistest.Server) int {
	inspector := newProcess(server)
	defer inspector.crash()
	for end := time.Now().Add(5 * time.Second); ; time.Sleep(100 * time.Millisecond) {
		holds, err := loadtest.Holds(inspector.Client, "own:*")
		check(err)
		if holds == 0 || time.Now().After(end) {
			return holds
		}
	}
}

// slowed starts a server that runs 2,000 script calls a second, and a process that holds 100 short leases on it.
func (b *bench) slowed() (*redistest.Server, process, []*interlock.Lease) {
	server := redistest.Start(b)
	proxy := redistest.NewProxy(b, loadtest.Slow(func() (net.Conn, error) { return net.Dial("tcp", server.Addr) }, 500*time.Microsecond))
	p := processOn(redis.NewClient(&redis.Options{
		Addr:   server.Addr,
		Dialer: func(context.Context, string, string) (net.Conn, error) { return proxy.Connect() },
	}))
	b.Cleanup(p.crash)
	return server, p, takeAll(100, func(i int) interlock.Locker {
		return p.Mutex(fmt.Sprint("held:", i), interlock.WithTTL(2*time.Second))
	})
}

// peak is the locks a second of a closed loop, which keeps the server busy and cannot overload it.
func (b *bench) peak() float64 {
	defer b.cleanUp()
	_, p, _ := b.slowed()
	c := client{lock: func(ctx context.Context, name string) (func() error, error) {
		lease, err := p.Mutex(name).Lock(ctx)
		return func() error { return lease.Unlock(ctx) }, err
	}}
	return trial{length: b.length}.loop([]client{c}, 64, ownName)[0]
}

// overload offers a multiple of the peak for 6 s, of which the last 4 count, and then half the peak. A proxy limits the server,
// so that it runs out before the client's CPU does. Service is normal after the last call that fails or waits unusually long.
func (b *bench) overload() result {
	const usualWait = 100 * time.Millisecond
	peak, second := b.peak(), b.shortened(time.Second)
	length, calm := 6*second, 5*second
	table := "| Offered, calls/s | Granted, locks/s | Of the peak | Leases lost | Normal after, s | Holds left |\n" +
		"|--:|--:|--:|--:|--:|--:|\n"
	for _, times := range []float64{2, 5} {
		b.progress("  %g times the peak", times)
		server, p, leases := b.slowed()
		calls := loadtest.Offer(p.lock, loadtest.Step{Rate: int(times * peak), Length: length}, loadtest.Step{Rate: int(peak / 2), Length: calm})
		granted, lost, recovery := calls.Rate(2*second, length), loadtest.Lost(leases), calls.Recovery(length, usualWait)
		normal := fmt.Sprintf("%.1f", recovery.Seconds())
		if recovery > calm-second {
			normal = fmt.Sprintf("over %g", (calm - second).Seconds())
		}
		table += fmt.Sprintf("| %s (%g × the peak) | %s | %.0f%% | %d of %d | %s | %d |\n",
			number(times*peak), times, number(granted), 100*granted/peak, lost, len(leases), normal, holdsLeft(server))
		b.cleanUp()
	}
	return result{sampling: fmt.Sprintf("%s The peak is %s locks a second.", oneRun, number(peak)), markdown: table}
}

// hang freezes the server under load, and watches the client at each tenth of that time.
func (b *bench) hang() result {
	const rate, mebibyte = 2000, 1 << 20
	second := b.shortened(time.Second)
	before, length, after := second, 30*second, 4*second
	server := redistest.Start(b)
	p := newProcess(server)
	defer p.crash()

	offered, thawed := make(chan loadtest.Calls), make(chan error)
	go func() { offered <- loadtest.Offer(p.lock, loadtest.Step{Rate: rate, Length: before + length + after}) }()
	time.Sleep(before)
	frozen := time.Now()
	go func() { thawed <- loadtest.Freeze(server.Process(), length) }()
	goroutines, heaps := 0, []float64{}
	for i := range time.Duration(10) {
		time.Sleep(time.Until(frozen.Add((i+1)*length/10 - second)))
		goroutines = max(goroutines, loadtest.LibraryGoroutines())
		heaps = append(heaps, float64(loadtest.LiveHeap())/mebibyte)
	}
	check(<-thawed)
	late := (<-offered).DueFrom(before + length + 3*second)
	early, last, holds := heaps[1], heaps[9], holdsLeft(server)

	table := fmt.Sprintf("| Frozen for %v at %s calls/s | Figure |\n|---|--:|\n", length, number(rate))
	table += fmt.Sprintf("| The library's goroutines, at most | %d |\n", goroutines)
	table += fmt.Sprintf("| Heap after 5 s and after 29 s, MiB | %.1f, %.1f |\n", early, last)
	table += fmt.Sprintf("| Holds left without an owner | %d |\n", holds)
	table += fmt.Sprintf("| Calls that fail, from 3 s after | %d of %s |\n", len(late.Failed()), number(float64(len(late))))
	return result{sampling: oneRun, markdown: table}
}
