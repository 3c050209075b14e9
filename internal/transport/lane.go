package transport

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

const (
	// With two batches in flight, Redis works on one while the other is read. A long link has more.
	shortWindow, longWindow = 2, 4
	longLink                = 2 * time.Millisecond
	// Slow batches leave the window, up to maxSlow in flight. Beyond that one goes out for
	// each timeout, so that a lane whose connections are all dead still finds a live one.
	maxSlow, maxFlying = 6, 12

	// stale is the queue of acquires that have used up half their time in a backlog. Serving
	// those first would have every call expire in flight, and an overloaded client finish none.
	stale = wire.PriorityAcquire + 1
)

// A lane has the calls for one destination. All of it is under transport.mu.
type lane struct {
	destination
	transport *Transport
	// share is how many of the pool's connections the lane may use while it gets answers.
	share int

	queues   [stale + 1]queue
	flying   []*batch
	hired    int  // senders that will look at the queues
	sweeping bool // the pool's idle connections are being tested
	timer    *time.Timer
	due      time.Time // of the timer; zero while it is not set

	trip        roundTrip
	sizer       sizer
	budget      budget
	server      wire.ServerInfo
	loaded      []*scripts.Script
	launched    time.Time // the latest batch
	swept       time.Time
	silentSince time.Time // zero after an answer
}

func newLane(t *Transport, to destination, now time.Time) *lane {
	share := t.poolSize(to.node) / 2
	if to.replicas.Count > 0 {
		share = min(share/2, shortWindow)
	}
	return &lane{destination: to, transport: t, share: max(share, 1), launched: now, budget: budget{firstCopies, now}}
}

func (ln *lane) waiting() (n int) {
	for i := range ln.queues {
		n += ln.queues[i].length
	}
	return n
}

func (ln *lane) unused(now time.Time) bool {
	return len(ln.flying)+ln.waiting() == 0 && now.Sub(ln.launched) > laneLife
}

func (ln *lane) silence(now time.Time) time.Duration {
	if ln.silentSince.IsZero() {
		return 0
	}
	return now.Sub(ln.silentSince)
}

// opensAt returns when another batch may start, if no batch lands before. That may be never.
func (ln *lane) opensAt(now time.Time) (at time.Time, ever bool) {
	window, flying := shortWindow, len(ln.flying)
	if ln.sizer.doubtsLink(now) {
		window = 1
	} else if ln.trip.mean > longLink {
		window = longWindow
	}
	switch {
	case ln.sweeping || flying >= maxFlying:
		return time.Time{}, false
	case flying >= min(maxSlow, ln.share):
		return ln.launched.Add(ln.trip.timeout() + ln.flying[flying-1].wait), true
	case flying >= window:
		oldest := ln.flying[flying-window]
		return oldest.started.Add(ln.trip.usual() + oldest.wait), true
	}
	return time.Time{}, true
}

// mayLaunch reports whether a batch may start now. If it may later, it sets the timer.
func (ln *lane) mayLaunch(now time.Time) bool {
	if ln.waiting() == 0 {
		return false
	}
	at, ever := ln.opensAt(now)
	if ever && at.After(now) {
		ln.wakeBy(at, now)
		return false
	}
	return ever
}

// dispatch makes sure that someone will take the waiting calls.
func (ln *lane) dispatch(now time.Time) {
	if ln.hired == 0 && ln.mayLaunch(now) {
		ln.hired++
		ln.transport.hire(ln)
	}
}

// take fills a hired sender's batch, or reports that the lane has no use for the sender.
func (ln *lane) take(b *batch, now time.Time) bool {
	if ln.hired--; !ln.mayLaunch(now) {
		return false
	}
	size := ln.sizer.size(ln.trip.mean, now)
	backlog := ln.waiting() > size
	b.begin(ln, now, min(size, ln.waiting()))
	timeout := maxTimeout
	for i := range ln.queues {
		for q := &ln.queues[i]; q.length > 0 && len(b.commands) < size; {
			c := q.first
			q.remove(c)
			if backlog && i == int(wire.PriorityAcquire) && !c.Deadline.IsZero() && now.Sub(c.started) > c.Deadline.Sub(now) {
				ln.queues[stale].push(c)
				continue
			}
			c.state, c.latest = sent, b
			c.flying++
			b.add(c, now)
			timeout = min(timeout, ln.trip.timeoutFor(c))
		}
	}
	b.alone, b.full = len(ln.flying) == 0, backlog
	ln.flying, ln.launched = append(ln.flying, b), now
	if ln.silentSince.IsZero() {
		ln.silentSince = now
	}
	ln.wakeBy(now.Add(timeout+b.wait), now)
	ln.dispatch(now)
	return true
}

// land takes the outcome of a batch, whose sender will then look at the queues again.
func (ln *lane) land(b *batch, now time.Time) {
	ln.flying = slices.DeleteFunc(ln.flying, func(other *batch) bool { return other == b })
	ln.hired++
	var unreachable error
	answers := 0
	for i := range b.commands {
		cmd := &b.commands[i]
		r := ln.read(cmd, now)
		if r.Err == nil {
			answers++
		} else if !isReply(r.Err) {
			unreachable = r.Err
		}
		ln.conclude(b, cmd, r, now)
	}
	if answers > 0 {
		ln.budget.earn(copiesAnAnswer * float64(answers))
		ln.trip.add(now.Sub(b.sent()))
		ln.sizer.learn(b, now.Sub(b.sent()), now)
	}
	if answers < len(b.commands) {
		ln.transport.Rediscover()
		ln.server.Forget()
	}
	if unreachable == nil || answers > 0 {
		ln.silentSince = time.Time{}
	} else if ln.silence(now) >= briefly {
		ln.failWaiting(b, unreachable, now)
	}
}

// wakeBy sets the timer no later than at. It is not set back, since ringing early costs less than resetting.
func (ln *lane) wakeBy(at, now time.Time) {
	switch {
	case ln.timer == nil:
		ln.due, ln.timer = at, time.AfterFunc(at.Sub(now), ln.ring)
	case ln.due.IsZero() || at.Before(ln.due):
		ln.due = at
		ln.timer.Reset(at.Sub(now))
	}
}

// ring sends copies of the calls that have had no answer, and opens the window past slow batches.
func (ln *lane) ring() {
	ln.transport.mu.Lock()
	defer ln.transport.mu.Unlock()
	now := time.Now()
	ln.due = time.Time{}
	for _, b := range ln.flying {
		for _, c := range b.calls {
			if c.state == sent && c.latest == b {
				ln.copyIfOverdue(b, c, now)
			}
		}
	}
	ln.dispatch(now)
}

func (ln *lane) copyIfOverdue(b *batch, c *Call, now time.Time) {
	timeout := ln.trip.timeoutFor(c)
	due := b.sent().Add(timeout + b.wait)
	if b.written.Load() == 0 {
		due = b.started.Add(connecting*timeout + b.wait)
	}
	switch {
	case due.After(now):
		ln.wakeBy(earlier(due, now.Add(timeout+b.wait)), now)
	case ln.budget.spend(now):
		ln.sweep(c.Key, now)
		c.silences++
		ln.transport.enqueue(c, now)
	default:
		ln.wakeBy(now.Add(timeout), now)
	}
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
