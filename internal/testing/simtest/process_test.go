package simtest

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// maxJitter is the most that a goroutine or a timer runs late by, except in a pause.
const maxJitter = 50 * us

var errCut = errors.New("the subscription was cut")

// A process has a clock, and a client for each server.
type process struct {
	w       *world
	name    string
	clients []*client
	// Its clock shows epoch + offset + rate × the true time.
	offset time.Duration
	rate   float64

	pausedUntil time.Duration
	dead        bool
}

func newProcess(w *world) *process {
	p := &process{w: w, name: string(rune('A' + len(w.processes))), rate: pick(w, 0.9905, 1, 1.0095)}
	p.offset = pick(w, 0, 0, 2*time.Second, -time.Minute)
	for _, s := range w.servers {
		c := &client{process: p, name: p.name + s.number, server: s}
		c.table = hold.NewTable(hold.Config{ClientID: c.name, NewToken: c.newToken, Observed: true})
		if w.grace.Period > 0 {
			c.epochs = grace.NewTracker(w.grace)
		}
		c.subscribe(pick(w, 0, w.within(w.faultsEnd)))
		p.clients, s.clients = append(p.clients, c), append(s.clients, c)
	}
	return p
}

func (p *process) clock() time.Time {
	return epoch.Add(p.offset + time.Duration(float64(p.w.now)*p.rate))
}

// isRunning reports whether the process has had time to notice whatever is due.
func (p *process) isRunning() bool { return p.w.now > p.pausedUntil+2*maxJitter }

// after makes the process do something, and then carry out the effects.
func (p *process) after(d time.Duration, do func()) {
	w := p.w
	w.after(d, func() {
		switch {
		case p.dead:
		case w.now < p.pausedUntil:
			p.after(p.pausedUntil-w.now+w.within(w.jitter), do)
		default:
			for _, c := range p.clients {
				c.table.SetTime(p.clock())
			}
			do()
			p.carryOut()
			if w.faults.outages && w.faultChance(0.005) {
				p.pause(w.span(ms, 5*time.Second)) // This separates two steps that are otherwise close together.
			}
		}
	})
}

// at is after for a time on the process's own clock.
func (p *process) at(t time.Time, do func()) {
	p.after(time.Duration(float64(t.Sub(p.clock()))/p.rate)+2+p.w.within(p.w.jitter), do)
}

// carryOut repeats, because a lease that stops may cause effects in the process's other clients.
func (p *process) carryOut() {
	for again := true; again; {
		again = false
		for _, c := range p.clients {
			again = c.carryOut() || again
		}
	}
}

func (p *process) pause(d time.Duration) {
	p.w.note(p.name, "pauses")
	p.pausedUntil = max(p.pausedUntil, p.w.now+d)
}

func (p *process) crash(time.Duration) {
	p.w.note(p.name, "crashes")
	p.dead = true
}

// A goroutine waits for a task. It continues once: when the task is done, or when its context ends.
type goroutine struct {
	p      *process
	task   *hold.Task
	then   func()
	onWake func()
}

// await calls then when a task is done or, unless deadline is 0, at that true time.
func (p *process) await(task *hold.Task, deadline time.Duration, then func()) *goroutine {
	g := &goroutine{p: p, task: task, then: then}
	if task.Done() {
		g.resume()
		return g
	}
	task.WakeWhenDone(g)
	if deadline > 0 {
		p.after(deadline-p.w.now, g.resume)
	}
	return g
}

// Wake implements [hold.Waker].
func (g *goroutine) Wake() {
	if g.onWake != nil && g.then != nil {
		g.onWake()
		g.task.WakeWhenDone(g) // An offer may expire, and another may come, before the goroutine runs.
	}
	g.p.after(g.p.w.within(g.p.w.jitter), g.resume)
}

func (g *goroutine) resume() {
	if then := g.then; then != nil {
		g.then = nil
		then()
	}
}

// A client drives one table, as package interlock does.
type client struct {
	*process
	name    string
	server  *server
	table   *hold.Table
	info    wire.ServerInfo
	epochs  *grace.Tracker // nil without a grace period
	batch   batch
	delayed []delayedCall
	// isReturning means that it has lost its connection while it had holds.
	isReturning bool
	timerDue    time.Time
	watch       *watch // if it observes the election

	subscribed       bool
	cutOffUntil      time.Duration
	draining, closed bool
}

// newToken ends each token with its index, because a Majority replaces the start.
func (c *client) newToken() string {
	w := c.w
	w.tokens = append(w.tokens, &token{owner: c, created: w.now})
	return strings.ReplaceAll(fmt.Sprintf("%-16s%06d", fmt.Sprint(c.name, "-", len(w.tokens)), len(w.tokens)-1), " ", ".")
}

// carryOut reports whether a lease was stopped.
func (c *client) carryOut() (stopped bool) {
	effects := c.table.Flush(c.send)
	effects.Wake = slices.Clone(effects.Wake) // A holder that is stopped may give the table another input.
	for _, warning := range effects.Warnings {
		if errors.Is(warning.Err, hold.ErrIllegalTransition) {
			c.w.fail("%s: %v", c.name, warning.Err)
		}
	}
	for _, event := range effects.Events {
		event.Holder.Report(event)
	}
	for _, stop := range effects.Stop {
		stop.Holder.Stop(stop.Cause)
	}
	for _, waker := range effects.Wake {
		waker.Wake()
	}
	if effects.Resubscribe {
		c.w.note(c.name, "finds that it gets no messages")
		c.subscribe(0)
	}
	if at, ok := c.table.NextTick(); ok && (c.timerDue.IsZero() || at.Before(c.timerDue)) {
		c.timerDue = at
		c.at(at, func() {
			if c.timerDue.Equal(at) {
				c.timerDue = time.Time{}
				c.table.Tick()
			}
		})
	}
	return len(effects.Stop) > 0
}

// complete waits for a task, and sometimes abandons it.
func (c *client) complete(task *hold.Task, then func(error)) {
	c.await(task, c.w.someDeadline(), func() {
		task.Abandon(errCanceled)
		then(task.Err())
	})
}

func (c *client) subscribe(d time.Duration) {
	c.subscribed = false
	c.w.after(d+c.w.latency, func() {
		c.subscribed = true
		c.after(c.w.latency, func() {
			c.table.OnSubscribed()
			c.watch.readNow()
		})
	})
}

func (c *client) loseSubscription(d time.Duration) {
	c.subscribed = false
	if c.w.chance(0.3) {
		c.w.note(c.name, "gets no more messages, and no error")
		return
	}
	c.w.note(c.name, "loses its subscription")
	c.after(0, func() {
		c.isReturning = c.isReturning || c.table.WatchesEpochs()
		c.table.OnUnsubscribed(errCut)
	})
	c.subscribe(d)
}

func (c *client) partition(d time.Duration) {
	c.w.note(c.name, "is cut off")
	c.cutOffUntil = max(c.cutOffUntil, c.w.now+d)
}

// close is Shutdown with some time limit. With the shortest, it is Close.
func (c *client) close() {
	if c.draining {
		return
	}
	c.w.note(c.name, "shuts down")
	c.draining = true
	drained := c.table.Drain()
	c.process.carryOut()
	c.await(drained, c.w.now+pick(c.w, 1, c.w.span(ms, 5*time.Second)), func() {
		c.w.note(c.name, "closes")
		c.closed = true
		closed := c.table.Close()
		c.await(closed, 0, func() { c.w.checkHealthy(c.name, "Close", closed.Err()) })
	})
}
