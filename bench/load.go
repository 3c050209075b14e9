package main

import (
	"context"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// offer puts an open-loop load on a new client, with a name of its own for each call. Each call starts when it is due,
// whether or not earlier ones have returned. A failure counts as a wait of the whole deadline, so refusing calls cannot improve a figure.
func offer(c contender, addr string, ready func(), steps ...loadtest.Step) loadtest.Calls {
	clients, _ := trial{connect: func() client { return c.connect(addr) }}.clients(1)
	defer func() { _ = clients[0].close() }() // An overloaded client may not finish its releases.
	ready()
	return loadtest.Offer(func(ctx context.Context, i int) (func() error, error) {
		return clients[0].lock(ctx, ownName(i))
	}, steps...)
}

// steadyLoad returns the 99th-percentile wait on a long link. The first half of the time is for opening connections.
func steadyLoad(t trial) []float64 {
	calls := offer(t.contender, withLatency(t.server, 20*time.Millisecond), runtime.GC, loadtest.Step{Rate: 1000, Length: t.length})
	return []float64{milliseconds(calls.DueFrom(t.length / 2).Wait(99))}
}

// curves has the locks a second and the 99th-percentile wait, by contender and then by point.
type curves struct {
	rates, waits [][]float64
}

// add takes a contender's points from the calls that ended in the last window of each interval.
func (c *curves) add(calls loadtest.Calls, points int, interval, window time.Duration) {
	var rates, waits []float64
	for i := range points {
		end := time.Duration(i+1) * interval
		rates = append(rates, calls.Rate(end-window, end))
		waits = append(waits, milliseconds(calls.EndedIn(end-window, end).Wait(99)))
	}
	c.rates, c.waits = append(c.rates, rates), append(c.waits, waits)
}

func (c *curves) cells(point int) (text string) {
	for i := range c.rates {
		wait := number(c.waits[i][point])
		switch c.waits[i][point] {
		case 0:
			wait = "no call ended"
		case milliseconds(loadtest.Deadline):
			wait = "deadline"
		}
		text += fmt.Sprintf(" %s (%s) |", number(c.rates[i][point]), wait)
	}
	return text + "\n"
}

func curvesHeader(field []contender, first ...string) string {
	for _, c := range field {
		first = append(first, c.name)
	}
	return "| " + strings.Join(first, " | ") + " |\n|" + strings.Repeat("--:|", len(first)) + "\n"
}

const curvesSampling = oneRun + " Each cell has the locks granted a second, and in brackets the 99th-percentile wait in ms."

// load raises the offered rate in steps. Only the second half of a step counts: by then
// a queue has had as long to build up as a call may wait.
func (b *bench) load() result {
	field, length := withRoles(ours, peer), b.shortened(2*loadtest.Deadline)
	offered := []float64{50, 200, 1000, 5000, 20_000}
	if b.brief {
		offered = offered[:2]
	}
	var steps []loadtest.Step
	for _, rate := range offered {
		steps = append(steps, loadtest.Step{Rate: int(rate), Length: length})
	}

	table := curvesHeader(field, "Round trip, ms", "Offered, calls/s")
	for _, roundTrip := range []time.Duration{0, 20 * time.Millisecond, 100 * time.Millisecond} {
		var measured curves
		for _, c := range field {
			b.progress("  %v, %s", roundTrip, c.name)
			calls := offer(c, withLatency(redistest.Start(b), roundTrip), runtime.GC, steps...)
			measured.add(calls, len(steps), length, length/2)
			b.cleanUp()
		}
		for i, rate := range offered {
			table += fmt.Sprintf("| %d | %s |%s", roundTrip.Milliseconds(), number(rate), measured.cells(i))
		}
	}
	return result{sampling: curvesSampling, markdown: table}
}

// stall freezes the server once under a light load. The load is so light that the contenders can run
// at the same time, each on its own server.
func (b *bench) stall() result {
	const rate, roundTrip, seconds = 120, 60 * time.Millisecond, 10
	field, second := withRoles(ours, peer), b.shortened(time.Second)
	from, to := 2*second, 3*second+second/2

	calls := make([]loadtest.Calls, len(field))
	var wg sync.WaitGroup
	for i, c := range field {
		server := redistest.Start(b)
		addr := withLatency(server, roundTrip)
		freezeLater := func() {
			wg.Go(func() {
				time.Sleep(from)
				check(loadtest.Freeze(server.Process(), to-from))
			})
		}
		wg.Go(func() { calls[i] = offer(c, addr, freezeLater, loadtest.Step{Rate: rate, Length: seconds * second}) })
	}
	wg.Wait()

	var measured curves
	failures := "| Calls that failed |"
	for _, c := range calls {
		measured.add(c, seconds, second, second)
		failures += fmt.Sprintf(" %d of %s |", len(c.Failed()), number(float64(len(c))))
	}
	table := curvesHeader(field, "Second")
	for i := range seconds {
		table += fmt.Sprintf("| %d to %d |%s", i, i+1, measured.cells(i))
	}
	return result{sampling: curvesSampling, markdown: table + failures + "\n"}
}
