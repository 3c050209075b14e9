package main

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// A figure is one number that a workload yields.
type figure struct {
	name          string
	lowerIsBetter bool
}

type workload struct {
	name    string
	far     bool
	waits   bool // so the baseline cannot run it
	turns   bool // it is also run with turns
	queue   bool // interlock runs it with a Queue, and not with a Mutex
	charted bool // the chart of the peers shows it
	figures []figure
	// quick workloads take more and shorter rounds, which evens out a noisy machine better.
	quick bool
	// minor workloads take half the rounds, because they vary little, or are variants of another.
	minor bool
	run   func(t trial) []float64
}

// A trial is one run of a workload by one contender.
type trial struct {
	connect   func() client
	contender contender // for a workload that chooses the address itself
	server    *redistest.Server
	length    time.Duration
	work      time.Duration // done under each lock
	newNames  bool          // no name is used twice
}

var speedWorkloads = []workload{
	{
		name: "1 goroutine", charted: true, quick: true, turns: true, run: alone,
		figures: []figure{{name: "pairs/s"}},
	},
	{
		name: "1 goroutine, far", far: true, quick: true, minor: true, run: alone,
		figures: []figure{{name: "pairs/s"}},
	},
	{
		name: "64 goroutines, own names", charted: true, quick: true, figures: []figure{{name: "pairs/s"}},
		run: func(t trial) []float64 { return t.lockInLoop(1, 64, ownName)[:1] },
	},
	{
		name: "64 goroutines, new names", quick: true, figures: []figure{{name: "pairs/s"}},
		run: func(t trial) []float64 {
			t.newNames = true
			return t.lockInLoop(1, 64, ownName)[:1]
		},
	},
	{
		name: "16 contenders", charted: true, waits: true, turns: true, run: contend,
		figures: []figure{
			{name: "sections/s"},
			{name: "worst wait, ms", lowerIsBetter: true},
		},
	},
	{
		name: "16 contenders, far", charted: true, far: true, waits: true, turns: true, run: contend,
		figures: []figure{
			{name: "sections/s"},
			{name: "worst wait, ms", lowerIsBetter: true},
		},
	},
	{
		name: "A Queue", charted: true, waits: true, queue: true, run: contend,
		figures: []figure{{name: "sections/s"}, {name: "worst wait, ms", lowerIsBetter: true}},
	},
	variant("100 µs of work", false, contendWorking),
	variant("100 µs of work, far", true, contendWorking),
	variant("A client each", false, contendApart),
	variant("A client each, far", true, contendApart),
	{
		name: "Hand-over, far", far: true, waits: true, run: handOver,
		figures: []figure{{name: "median, ms", lowerIsBetter: true}},
	},
	{
		name: "1,000 calls/s over 20 ms", minor: true, run: steadyLoad,
		figures: []figure{{name: "99th-percentile wait, ms", lowerIsBetter: true}},
	},
	{
		name: "1,000 blocked", waits: true, minor: true, run: blocked,
		figures: []figure{{name: "commands/s", lowerIsBetter: true}},
	},
}

// variant returns a contended workload that shows how much the plain one favours turns and take-overs.
func variant(name string, far bool, run func(trial) []float64) workload {
	return workload{
		name: name, far: far, waits: true, turns: true, minor: true, run: run,
		figures: []figure{{name: "sections/s"}, {name: "worst wait, ms", lowerIsBetter: true}},
	}
}

func ownName(i int) string { return fmt.Sprint("own:", i) }
func oneName(int) string   { return "one" }

func alone(t trial) []float64        { return t.lockInLoop(1, 1, ownName)[:1] }
func contend(t trial) []float64      { return t.lockInLoop(8, 2, oneName) }
func contendApart(t trial) []float64 { return t.lockInLoop(16, 1, oneName) }

func contendWorking(t trial) []float64 {
	t.work = 100 * time.Microsecond
	return contend(t)
}

// spin keeps a core busy, since a sleep this short would last a millisecond.
func spin(d time.Duration) {
	if d == 0 {
		return
	}
	for started := time.Now(); time.Since(started) < d; {
		continue
	}
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// clients returns n clients that have each taken a lock before, and a function that closes them.
func (t trial) clients(n int) ([]client, func()) {
	clients := make([]client, n)
	for i := range clients {
		clients[i] = t.connect()
		unlock, err := clients[i].lock(context.Background(), "warm-up")
		check(err)
		check(unlock())
	}
	return clients, func() {
		for _, c := range clients {
			check(c.close())
		}
	}
}

// lockInLoop locks and unlocks in a loop, and returns the pairs a second and the worst wait.
func (t trial) lockInLoop(clientCount, goroutines int, name func(int) string) []float64 {
	clients, closeAll := t.clients(clientCount)
	defer closeAll()
	return t.loop(clients, goroutines, name)
}

// loop is lockInLoop for clients that are already connected.
func (t trial) loop(clients []client, goroutines int, name func(int) string) []float64 {
	ctx, cancel := context.WithCancel(context.Background())
	defer time.AfterFunc(t.length, cancel).Stop()

	pairs := make([]int, len(clients)*goroutines)
	worst := make([]time.Duration, len(pairs))
	var wg sync.WaitGroup
	for i := range pairs {
		wg.Go(func() {
			c := clients[i/goroutines]
			lockName := name(i)
			for ctx.Err() == nil {
				if t.newNames {
					lockName = name(i + pairs[i]*len(pairs))
				}
				started := time.Now()
				unlock, err := c.lock(ctx, lockName)
				worst[i] = max(worst[i], time.Since(started)) // A wait that is cut off counts too.
				if err == nil {
					spin(t.work)
					err = unlock()
				}
				if ctx.Err() == nil {
					check(err)
					pairs[i]++
				}
			}
		})
	}
	wg.Wait()
	total := 0
	for _, n := range pairs {
		total += n
	}
	return []float64{float64(total) / t.length.Seconds(), milliseconds(slices.Max(worst))}
}

// handOver times from the start of an unlock until another client's lock returns.
func handOver(t trial) []float64 {
	clients, closeAll := t.clients(2)
	defer closeAll()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	unlock, err := clients[0].lock(ctx, "one")
	check(err)

	var times []float64
	for i, end := 1, time.Now().Add(t.length); i == 1 || time.Now().Before(end); i++ {
		var next func() error
		acquired := make(chan time.Time)
		go func() {
			var err error
			next, err = clients[i%2].lock(ctx, "one")
			check(err)
			acquired <- time.Now()
		}()
		// Let the waiter start waiting, and avoid releasing at a fixed point of its polling cycle.
		time.Sleep(20*time.Millisecond + time.Duration(i*3700%13000)*time.Microsecond)
		started := time.Now()
		check(unlock())
		times = append(times, milliseconds((<-acquired).Sub(started)))
		unlock = next
	}
	check(unlock())
	return []float64{median(times)}
}

// blocked counts the commands that clients send while all of their goroutines wait.
func blocked(t trial) []float64 {
	clients, closeAll := t.clients(5)
	defer closeAll()
	unlock, err := clients[4].lock(context.Background(), "one")
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	for i := range 1000 {
		wg.Go(func() {
			// A peer may give up by itself, on a timeout of its own.
			for ctx.Err() == nil {
				_, _ = clients[i%4].lock(ctx, "one")
			}
		})
	}
	time.Sleep(t.length / 2)
	commands := countCommands(t.server.Addr, t.length)
	cancel()
	wg.Wait()
	check(unlock())
	return []float64{float64(commands) / t.length.Seconds()}
}

// countCommands leaves out those that scripts run inside the server.
func countCommands(addr string, d time.Duration) int64 {
	conn, err := net.Dial("tcp", addr)
	check(err)
	defer conn.Close()
	_, err = conn.Write([]byte("MONITOR\r\n"))
	check(err)
	var count atomic.Int64
	go func() {
		lines := bufio.NewScanner(conn)
		lines.Buffer(nil, 1<<20)
		for lines.Scan() {
			if strings.Contains(lines.Text(), " [0 127.") {
				count.Add(1)
			}
		}
	}()
	time.Sleep(d)
	return count.Load()
}

func median(values []float64) float64 {
	sorted := slices.Sorted(slices.Values(values))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}
