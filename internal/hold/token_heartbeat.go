package hold

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	heartbeatInterval = wire.HeartbeatInterval
	// pollInterval is the time between the heartbeats of a waiter that gets no messages.
	pollInterval = 100 * time.Millisecond
	// minHeartbeatGap lets one heartbeat cover many holders that expire at nearly the same time.
	minHeartbeatGap = 2 * time.Millisecond
)

// waiters are all of a client's holds that wait for one lock. They share a heartbeat, which keeps their
// session alive, makes Redis remove the holders that have expired, and finds grants whose messages were lost.
type waiters struct {
	table *Table
	key   string
	holds []*hold
	// interval is short enough to find a grant before the shortest TTL among the holds runs out.
	interval time.Duration
	// publishFailed means that Redis could not publish to the client about this lock.
	publishFailed bool

	timer     timer
	heartbeat *Request // in flight
	overdue   bool     // the timer fired while a heartbeat was in flight

	// The server's clock showed clock at some moment after clockRead.
	clock     int64
	clockRead time.Time
	// epoch is that of the same reply.
	epoch wire.Epoch
}

// startHeartbeats is called after a reply that showed the hold waiting. echo is true if the request asked for a test message.
func (h *hold) startHeartbeats(r *wire.Result, echo bool) {
	t := h.table
	w := t.waiters[h.spec.Key]
	if w == nil {
		w = &waiters{table: t, key: h.spec.Key, interval: heartbeatInterval}
		t.waiters[w.key] = w
	}
	if h.wait.waiters == nil {
		h.wait.waiters = w
		h.wait.index = len(w.holds)
		w.holds = append(w.holds, h)
	}
	w.interval = min(w.interval, h.spec.FirstTTL()/3)
	w.onSessionRenewed(r, echo)
	if t.subscription.beganAfter(r.Sent) {
		w.scheduleHeartbeat(t.now) // The grant may have been published before the subscription began.
	}
}

func (h *hold) stopHeartbeats() {
	w := h.wait.waiters
	if w == nil {
		return
	}
	// The last hold moves into the gap, so that removal takes constant time.
	last := len(w.holds) - 1
	moved := w.holds[last]
	w.holds[h.wait.index] = moved
	moved.wait.index = h.wait.index
	w.holds = slices.Delete(w.holds, last, last+1)
	h.wait.waiters = nil
	if len(w.holds) == 0 {
		w.table.stopTimer(&w.timer)
		w.table.withdraw(w.heartbeat)
		delete(w.table.waiters, w.key)
	}
}

// onSessionRenewed plans the next heartbeat after a reply that renewed the session.
func (w *waiters) onSessionRenewed(r *wire.Result, echo bool) {
	if !r.Sent.Before(w.clockRead) {
		w.clock = r.Now
		w.clockRead = r.Sent
		w.epoch = r.Epoch
	}
	switch {
	case r.PublishFailed:
		w.publishFailed = true
		w.table.subscription.onFailure(errPublishFailed)
	case echo:
		w.publishFailed = false
		w.table.ExpectMessage(r.Sent, echoTimeout)
	}
	w.scheduleHeartbeat(r.Sent.Add(w.period()))
	if r.NextChange > 0 {
		w.heartbeatAtNextChange(&r.Reply)
	}
}

func (w *waiters) getsMessages() bool {
	return w.table.subscription.state == verified && !w.publishFailed
}

// period is the time between two heartbeats.
func (w *waiters) period() time.Duration {
	// Nothing happens in Redis when a grace period ends. The next heartbeat then serves the queue.
	if w.getsMessages() && !w.epoch.InGrace {
		return w.interval
	}
	return min(w.interval, pollInterval)
}

// heartbeatAtNextChange sends a heartbeat just after the next holder, session or capacity
// setting expires, because Redis notices that only when a script runs.
func (w *waiters) heartbeatAtNextChange(r *wire.Reply) {
	w.scheduleHeartbeat(w.table.now.Add(max(r.Until(r.NextChange), 0) + minHeartbeatGap))
}

// scheduleHeartbeat makes the next heartbeat due no later than at.
func (w *waiters) scheduleHeartbeat(at time.Time) {
	if !w.timer.isSet() || at.Before(w.timer.at) {
		w.table.setTimer(&w.timer, w, at)
	}
}

func (w *waiters) onTimer() {
	w.overdue = w.heartbeat != nil
	if w.overdue {
		return
	}
	t := w.table
	op := &wire.Heartbeat{Client: t.config.ClientID, Prefix: t.config.PrefixLength, Echo: w.publishFailed || t.subscription.takeEcho()}
	call := wire.Call{Key: w.key, Op: op, Priority: wire.PriorityPoll, Retry: wire.RetryTransient, AttemptTimeout: heartbeatInterval}
	w.heartbeat = t.send(call, nil, func(r *wire.Result) { w.onHeartbeatReply(op, r) })
}

func (w *waiters) onHeartbeatReply(op *wire.Heartbeat, r *wire.Result) {
	if !r.Final {
		return
	}
	now := w.table.now
	w.heartbeat = nil
	w.interval = heartbeatInterval
	for _, h := range w.holds {
		w.interval = min(w.interval, h.spec.FirstTTL()/3)
	}
	if r.Status == wire.Alive {
		w.onSessionRenewed(r, op.Echo)
	} else {
		w.scheduleHeartbeat(now.Add(w.period()))
	}
	if w.overdue {
		w.scheduleHeartbeat(now)
	}
	for _, h := range w.holds {
		h.onHeartbeatReply(r)
	}
}

// onHeartbeatReply makes a hold ask for itself if it may have left the queue. A heartbeat
// costs the same for any number of waiters, so it cannot say what became of each.
func (h *hold) onHeartbeatReply(r *wire.Result) {
	if h.entry.request != nil || h.wait.poll != nil {
		return // It is asking already.
	}
	seen := h.wait.lastSeen
	if r.Sent.After(h.wait.lastSeenAt) {
		seen = min(seen, r.Now) // This reply is the later one, even if the server's clock has stepped back.
	}
	mayHaveLeft := r.Status != wire.Alive || r.MayHaveLeft(h.token, h.wait.ticket, seen)
	switch {
	case h.state == upgrading:
		h.pollUpgrade()
	case mayHaveLeft && r.SessionExpired:
		h.acquire() // It has probably been removed, so this saves a round trip.
	case mayHaveLeft, r.HasRecord && h.spec.Once:
		h.poll()
	}
}

// asResult makes a grant message look like the reply to a request, so that its validity can be computed.
//
// A message may arrive any time after it was published, so the time left cannot be counted from its
// arrival. It is counted from the latest reading of the server's clock instead. That only works if both come
// from the same clock, which a failover can change. If the reading would give the grant more time than it had
// when it was made, the clocks differ: the result then has no time left, and the grant is confirmed by a request.
func (w *waiters) asResult(m *wire.Reply) *wire.Result {
	r := &wire.Result{Reply: *m, Sent: w.clockRead, Epoch: w.epoch}
	r.Now = w.clock
	if validUntil(r, r.Deadline).Sub(w.table.now) > m.Until(m.Deadline) {
		r.Now = r.Deadline
	}
	return r
}
