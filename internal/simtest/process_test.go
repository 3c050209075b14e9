package simtest

import (
	"errors"
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// lateness is the most that a goroutine or a timer runs late by, short of a pause.
const lateness = 50 * us

var errCut = errors.New("the subscription was cut")

// A process drives one table, as package interlock does.
type process struct {
	w      *world
	name   string
	table  *hold.Table
	server wire.ServerInfo
	// Its clock shows epoch + offset + rate × the true time.
	offset time.Duration
	rate   float64
	due    time.Time // of its timer

	subscribed     bool
	paused, cutOff time.Duration // until when
	dead           bool
	draining       bool
	closed         bool
}

func newProcess(w *world) *process {
	p := &process{w: w, name: string(rune('A' + len(w.processes))), rate: pick(w, 0.9905, 1, 1.0095)}
	p.offset = pick(w, 0, 0, 2*time.Second, -time.Minute)
	p.table = hold.NewTable(hold.Config{ClientID: p.name, NewToken: p.newToken, Observed: true})
	p.subscribe(pick(w, 0, w.within(w.calm)))
	return p
}

func (p *process) newToken() string {
	name := fmt.Sprintf("%s%d", p.name, len(p.w.tokens))
	name += "......................"[len(name):]
	p.w.tokens[name] = &token{owner: p}
	return name
}

func (p *process) clock() time.Time {
	return epoch.Add(p.offset + time.Duration(float64(p.w.now)*p.rate))
}

// running reports whether the process has had the time to notice what is due.
func (p *process) running() bool { return p.w.now > p.paused+2*lateness }

// after has the process do something, and then carry out the effects.
func (p *process) after(d time.Duration, do func()) {
	w := p.w
	w.after(d, func() {
		switch {
		case p.dead:
		case w.now < p.paused:
			p.after(p.paused-w.now+w.within(w.jitter), do)
		default:
			p.table.Now = p.clock()
			do()
			p.carryOut()
			if w.faults.outages && w.befalls(0.005) {
				p.pause(w.span(ms, 5*time.Second)) // Between two steps that are otherwise close.
			}
		}
	})
}

func (p *process) carryOut() {
	effects := p.table.Flush(p.send)
	for _, warning := range effects.Warnings {
		if errors.Is(warning.Err, hold.ErrIllegalTransition) {
			p.w.fail("%s: %v", p.name, warning.Err)
		}
	}
	for _, event := range effects.Events {
		event.Holder.Report(event)
	}
	for _, stop := range effects.Stop {
		stop.Holder.Stop(stop.Cause)
	}
	for _, wake := range effects.Wake {
		wake()
	}
	if effects.Resubscribe {
		p.w.note(p.name, "finds that it is deaf")
		p.subscribe(0)
	}
	if at, ok := p.table.NextTick(); ok && (p.due.IsZero() || at.Before(p.due)) {
		p.due = at
		p.after(time.Duration(float64(at.Sub(p.clock()))/p.rate)+2+p.w.within(p.w.jitter), func() {
			if p.due.Equal(at) {
				p.due = time.Time{}
				p.table.Tick()
			}
		})
	}
}

// A waker continues a caller once: when its task is done, or when it loses patience.
type waker struct {
	p    *process
	task *hold.Task
	then func()
	woke *time.Duration
}

func (k *waker) Wake() {
	if k.woke != nil && k.then != nil {
		*k.woke, k.task.OnDone = k.p.w.now, k.Wake // An offer may lapse, and another come, before the caller runs.
	}
	k.p.after(k.p.w.within(k.p.w.jitter), k.resume)
}

func (k *waker) resume() {
	if then := k.then; then != nil {
		k.then = nil
		then()
	}
}

// await calls then when a task is done or, unless it is 0, at the true time deadline.
func (p *process) await(task *hold.Task, deadline time.Duration, then func()) *waker {
	k := &waker{p: p, task: task, then: then}
	if task.Done {
		k.resume()
		return k
	}
	task.OnDone = k.Wake
	if deadline > 0 {
		p.after(deadline-p.w.now, k.resume)
	}
	return k
}

// finish waits for a task, and now and then abandons it.
func (p *process) finish(task *hold.Task, then func(error)) {
	p.await(task, p.w.someDeadline(), func() {
		p.table.Abandon(task, errCancelled)
		then(task.Err)
	})
}

func (w *world) someDeadline() time.Duration {
	if w.chance(0.7) {
		return 0
	}
	return w.now + w.span(w.latency/4, 5*time.Second)
}

func (p *process) subscribe(d time.Duration) {
	p.subscribed = false
	p.w.after(d+p.w.latency, func() {
		p.subscribed = true
		p.after(p.w.latency, func() { p.table.OnSubscribed() })
	})
}

func (p *process) loseSubscription(d time.Duration) {
	if p.subscribed = false; p.w.chance(0.3) {
		p.w.note(p.name, "goes deaf")
		return
	}
	p.w.note(p.name, "loses its subscription")
	p.after(0, func() { p.table.OnUnsubscribed(errCut) })
	p.subscribe(d)
}

func (p *process) pause(d time.Duration) {
	p.w.note(p.name, "pauses")
	p.paused = max(p.paused, p.w.now+d)
}

func (p *process) partition(d time.Duration) {
	p.w.note(p.name, "is cut off")
	p.cutOff = max(p.cutOff, p.w.now+d)
}

func (p *process) die(time.Duration) {
	p.w.note(p.name, "dies")
	p.dead = true
}

// close is Shutdown with some patience, or with none, Close.
func (p *process) close() {
	if p.draining {
		return
	}
	p.w.note(p.name, "shuts down")
	p.draining = true
	drained := p.table.Drain()
	p.carryOut()
	p.await(drained, p.w.now+pick(p.w, 1, p.w.span(ms, 5*time.Second)), func() {
		p.w.note(p.name, "closes")
		p.closed = true
		closed := p.table.Close()
		p.await(closed, 0, func() { p.w.checkHealthy(p.name, "Close", closed.Err) })
	})
}
