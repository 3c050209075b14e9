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
}

// addWaiter starts the heartbeats for h, after a reply that showed it waiting.
func (t *Table) addWaiter(h *hold, r *wire.Result, echo bool) {
	w := t.waiters[h.spec.Key]
	if w == nil {
		w = &waiters{key: h.spec.Key, interval: heartbeatInterval}
		t.waiters[w.key] = w
	}
	if h.wait.waiters == nil {
		h.wait.waiters, h.wait.index = w, len(w.holds)
		w.holds = append(w.holds, h)
	}
	w.interval = min(w.interval, h.spec.FirstTTL()/3)
	t.onSessionRenewed(w, r, echo)
	if t.subscription.beganAfter(r.Sent) {
		t.scheduleHeartbeat(w, t.Now) // The grant may have been published before the subscription began.
	}
}

func (t *Table) removeWaiter(h *hold) {
	w := h.wait.waiters
	if w == nil {
		return
	}
	// The last hold moves into the gap, so that removal takes constant time.
	last := len(w.holds) - 1
	moved := w.holds[last]
	w.holds[h.wait.index], moved.wait.index = moved, h.wait.index
	w.holds = slices.Delete(w.holds, last, last+1)
	h.wait.waiters = nil
	if len(w.holds) == 0 {
		t.stopTimer(&w.timer)
		t.withdraw(w.heartbeat)
		delete(t.waiters, w.key)
	}
}

// onSessionRenewed plans the next heartbeat after a reply that renewed the session. echo is true if the request asked for a test message.
func (t *Table) onSessionRenewed(w *waiters, r *wire.Result, echo bool) {
	if !r.Sent.Before(w.clockRead) {
		w.clock, w.clockRead = r.Now, r.Sent
	}
	switch {
	case r.PublishFailed:
		w.publishFailed = true
		t.onMessagesFailed(errPublishFailed)
	case echo:
		w.publishFailed = false
		t.ExpectMessage(r.Sent, echoTimeout)
	}
	t.scheduleHeartbeat(w, r.Sent.Add(t.heartbeatPeriod(w)))
	if r.NextChange > 0 {
		t.heartbeatAtNextChange(w, &r.Reply)
	}
}

func (t *Table) getsMessages(w *waiters) bool {
	return t.subscription.state == verified && !w.publishFailed
}

func (t *Table) heartbeatPeriod(w *waiters) time.Duration {
	if t.getsMessages(w) {
		return w.interval
	}
	return min(w.interval, pollInterval)
}

// heartbeatAtNextChange sends a heartbeat just after the next holder, session or capacity
// setting expires, because Redis notices that only when a script runs.
func (t *Table) heartbeatAtNextChange(w *waiters, r *wire.Reply) {
	t.scheduleHeartbeat(w, t.Now.Add(max(r.Until(r.NextChange), 0)+minHeartbeatGap))
}

// scheduleHeartbeat makes the next heartbeat due no later than at.
func (t *Table) scheduleHeartbeat(w *waiters, at time.Time) {
	if !w.timer.isSet() || at.Before(w.timer.at) {
		t.setTimer(&w.timer, w, at)
	}
}

func (w *waiters) onTimer(t *Table) {
	w.overdue = w.heartbeat != nil
	if w.overdue {
		return
	}
	op := &wire.Heartbeat{Client: t.config.ClientID, Prefix: t.config.PrefixLength, Echo: w.publishFailed || t.takeEcho()}
	call := wire.Call{Key: w.key, Op: op, Priority: wire.PriorityPoll, Retry: wire.RetryTransient, AttemptTimeout: heartbeatInterval}
	w.heartbeat = t.send(call, nil, func(_ *Request, r *wire.Result) { t.onHeartbeatReply(w, op, r) })
}

func (t *Table) onHeartbeatReply(w *waiters, op *wire.Heartbeat, r *wire.Result) {
	if !r.Final {
		return
	}
	w.heartbeat, w.interval = nil, heartbeatInterval
	for _, h := range w.holds {
		w.interval = min(w.interval, h.spec.FirstTTL()/3)
	}
	if r.Status == wire.Alive {
		t.onSessionRenewed(w, r, op.Echo)
	} else {
		t.scheduleHeartbeat(w, t.Now.Add(t.heartbeatPeriod(w)))
	}
	if w.overdue {
		t.scheduleHeartbeat(w, t.Now)
	}
	// A heartbeat costs the same for any number of waiters, so it cannot say what became of each.
	// Those that may have left the queue ask for themselves.
	for _, h := range w.holds {
		seen := h.wait.lastSeen
		if r.Sent.After(h.wait.lastSeenAt) {
			seen = min(seen, r.Now) // This reply is the later one, even if the server's clock has stepped back.
		}
		mayHaveLeft := r.Status != wire.Alive || r.MayHaveLeft(h.token, h.wait.ticket, seen)
		switch {
		case h.entry.request != nil || h.wait.poll != nil: // It is asking already.
		case h.state == upgrading:
			t.pollUpgrade(h)
		case mayHaveLeft && r.SessionExpired:
			t.sendAcquire(h) // It has probably been removed, so this saves a round trip.
		case mayHaveLeft, r.HasRecord && h.spec.Once:
			t.poll(h)
		}
	}
}

// asResult makes a grant message look like the reply to a request, so that its validity can be computed.
//
// A message may arrive any time after it was published, so the time left cannot be counted from its
// arrival. It is counted from the latest reading of the server's clock instead. That only works if both come
// from the same clock, which a failover can change. If the reading would give the grant more time than it had
// when it was made, the clocks differ: the result then has no time left, and the grant is confirmed by a request.
func (w *waiters) asResult(now time.Time, m *wire.Reply) *wire.Result {
	r := &wire.Result{Reply: *m, Sent: w.clockRead}
	r.Now = w.clock
	left := r.Until(r.Deadline)
	if r.Sent.Add(left-SafetyMargin(left)).Sub(now) > m.Until(m.Deadline) {
		r.Now = r.Deadline
	}
	return r
}
