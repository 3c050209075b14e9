package interlock

import (
	"sync"
	"time"

	"github.com/interlock/interlock/internal/transport"
)

const (
	// sessionTTL is how long Redis keeps a client's waiters after a heartbeat.
	// It is SESSION_TTL in scripts/format.lua.
	sessionTTL   = 3 * time.Second
	beatInterval = time.Second
	// minBeatGap keeps a crowd of expiring holders from causing a beat each.
	minBeatGap = 2 * time.Millisecond
)

// heartbeats has a heartbeat for each lock that the client is waiting on.
type heartbeats struct {
	mu    sync.Mutex // guards every heartbeat too
	byKey registry[heartbeat]
}

// A heartbeat keeps all of a client's waiters on one lock alive, makes Redis notice
// holders that expired, and finds the grants whose messages were lost.
type heartbeat struct {
	client  *Client
	key     string
	tickets map[*hold]int64 // 0 for an upgrader, which has no place in the queue
	// interval is short enough to find a grant before the shortest TTL runs out.
	interval time.Duration
	timer    *time.Timer
	due      time.Time
	latest   *transport.Call
	reading  clockReading
}

// add makes h a waiter, after the reply that queued it.
func (hs *heartbeats) add(h *hold, queued reply) *heartbeat {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	b := hs.byKey.items[h.key]
	if b == nil {
		b = &heartbeat{client: h.client, key: h.key, tickets: map[*hold]int64{}, interval: beatInterval}
		hs.byKey.put(h.key, b)
	}
	b.tickets[h] = queued.stamp
	b.interval = min(b.interval, h.firstTTL()/3)
	b.note(queued)
	// The session has been running since the request was sent.
	b.beatWithin(b.pace() - time.Since(queued.sent))
	if h.announced.Load() || h.client.inbox.SubscribedSince(queued.sent) {
		b.beatWithin(0)
	}
	return b
}

func (hs *heartbeats) remove(b *heartbeat, h *hold) {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	delete(b.tickets, h)
	if len(b.tickets) == 0 {
		b.timer.Stop()
		hs.byKey.remove(b.key)
	}
}

// clock returns the latest reading of the server's clock.
func (hs *heartbeats) clock(b *heartbeat) clockReading {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	return b.reading
}

// expect schedules a beat for when the hold that h waits for will have expired.
func (hs *heartbeats) expect(h *hold, left time.Duration) {
	h.announced.Store(true) // The message may have overtaken the reply that queued h.
	hs.mu.Lock()
	defer hs.mu.Unlock()
	if b := hs.byKey.items[h.key]; b != nil {
		b.beatWithin(left + minBeatGap)
	}
}

func (hs *heartbeats) beatAll() {
	hs.mu.Lock()
	defer hs.mu.Unlock()
	for _, b := range hs.byKey.items {
		b.beatWithin(0)
	}
}

func (b *heartbeat) pace() time.Duration {
	if b.client.inbox.Listening() {
		return b.interval
	}
	return min(b.interval, pollInterval)
}

// note takes from a reply the server's time, and when a holder expires.
func (b *heartbeat) note(r reply) {
	if r.sent.After(b.reading.sent) {
		b.reading = clockReading{r.sent, r.now}
	}
	if r.deadline > 0 {
		b.beatWithin(max(r.left(), 0) + minBeatGap)
	}
}

func (b *heartbeat) beatWithin(d time.Duration) {
	due := time.Now().Add(d)
	switch {
	case b.timer == nil:
		b.due, b.timer = due, time.AfterFunc(d, b.beat)
	case b.due.IsZero() || due.Before(b.due):
		b.due = due
		b.timer.Reset(d)
	}
}

// beat does not wait for the answer to the last one, whose connection may be dead.
func (b *heartbeat) beat() {
	c := b.client
	c.waiting.mu.Lock()
	defer c.waiting.mu.Unlock()
	if len(b.tickets) == 0 {
		return
	}
	b.due = time.Time{}
	b.beatWithin(b.pace())
	if b.latest.Queued() {
		return
	}
	echo := c.inbox.Probe()
	b.latest = c.post(request{key: b.key, line: beatLine(c, echo), urgent: true, then: func(r reply) {
		if echo && r.status == statusBeat {
			c.inbox.Expect(r.sent)
		}
		b.answered(r)
	}})
}

func (b *heartbeat) answered(r reply) {
	b.client.waiting.mu.Lock()
	defer b.client.waiting.mu.Unlock()
	if len(b.tickets) == 0 {
		return
	}
	if r.err != nil && !transport.Permanent(r.err) {
		b.beatWithin(maxBackoff)
		return
	}
	if r.status == statusBeat {
		b.note(r)
	}
	// Whoever is no longer in the queue asks for itself, and learns why.
	b.interval = beatInterval
	for h, ticket := range b.tickets {
		b.interval = min(b.interval, h.firstTTL()/3)
		if r.stamp == 0 || ticket < r.stamp {
			h.tell(nil)
		}
	}
}
