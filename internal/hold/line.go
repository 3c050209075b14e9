package hold

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	beatInterval = time.Second
	// pollInterval paces a waiter whom no message will wake.
	pollInterval = 100 * time.Millisecond
	// minBeatGap keeps a crowd of expiring holders from causing a beat each.
	minBeatGap = 2 * time.Millisecond
)

// A line is all of a client's waiters on one lock. Its heartbeat keeps them alive, makes
// Redis notice holders that expired, and finds the grants whose messages were lost.
type line struct {
	key   string
	holds []*hold
	// interval is short enough to find a grant before the shortest TTL runs out.
	interval time.Duration
	unheard  bool // messages about this lock do not reach the client
	due      alarm
	beat     *Request
	overdue  bool // a beat fell due while one was under way
	// The server's clock showed clock at some moment after read.
	read  time.Time
	clock int64
}

// joinLine makes h a waiter, after the reply that showed it waiting.
func (t *Table) joinLine(h *hold, r *wire.Result, echo bool) {
	ln := t.lines.items[h.Key]
	if ln == nil {
		ln = &line{key: h.Key, interval: beatInterval}
		t.lines.put(h.Key, ln)
	}
	if h.line == nil {
		h.line, h.seat, ln.holds = ln, len(ln.holds), append(ln.holds, h)
	}
	ln.interval = min(ln.interval, h.FirstTTL()/3)
	t.learn(ln, r, echo)
	if t.hearing.beganSince(r.Sent) {
		t.beatBy(ln, t.now)
	}
}

func (t *Table) leaveLine(h *hold) {
	ln := h.line
	if ln == nil {
		return
	}
	last := len(ln.holds) - 1
	ln.holds[h.seat], ln.holds[last].seat = ln.holds[last], h.seat
	ln.holds[last], ln.holds, h.line = nil, ln.holds[:last], nil
	if last == 0 {
		t.clearAlarm(&ln.due)
		t.withdraw(ln.beat)
		t.lines.remove(ln.key)
	}
}

// learn takes from a reply that prolonged the session when the next beat is due.
func (t *Table) learn(ln *line, r *wire.Result, echo bool) {
	if !r.Sent.Before(ln.read) {
		ln.read, ln.clock = r.Sent, r.Now
	}
	if ln.unheard = r.PublishFailed || ln.unheard && !echo; r.PublishFailed {
		t.warnOfPolling(errUnheard)
	} else if echo {
		t.expectEcho(r.Sent)
	}
	t.beatBy(ln, r.Sent.Add(t.pace(ln)))
	if r.NextChange > 0 {
		t.look(ln, &r.Reply)
	}
}

func (t *Table) pace(ln *line) time.Duration {
	if t.hearing.state == tested && !ln.unheard {
		return ln.interval
	}
	return min(ln.interval, pollInterval)
}

// look has a beat sent when the time that Redis named has passed.
func (t *Table) look(ln *line, r *wire.Reply) {
	t.beatBy(ln, t.now.Add(max(r.Until(r.NextChange), 0)+minBeatGap))
}

func (t *Table) beatBy(ln *line, at time.Time) {
	if ln.due.place == 0 || at.Before(ln.due.at) {
		t.setAlarm(&ln.due, ln, at)
	}
}

func (ln *line) ring(t *Table) {
	if ln.overdue = ln.beat != nil; ln.overdue {
		return
	}
	op := &wire.Heartbeat{Client: t.Client, Prefix: t.Prefix, Echo: t.wantsEcho()}
	call := wire.Call{Key: ln.key, Op: op, Priority: wire.PriorityRelease, Retry: wire.RetryTransient, AttemptTimeout: beatInterval}
	ln.beat = t.send(&Request{Call: call, then: (*Table).beaten, line: ln})
}

func (t *Table) beaten(req *Request, r *wire.Result) {
	ln := req.line
	if !r.Final {
		return
	}
	ln.beat, ln.interval = nil, beatInterval
	for _, h := range ln.holds {
		ln.interval = min(ln.interval, h.FirstTTL()/3)
	}
	if r.Status == wire.Alive {
		t.learn(ln, r, req.Op.(*wire.Heartbeat).Echo)
	} else {
		t.beatBy(ln, t.now.Add(t.pace(ln)))
	}
	if ln.overdue {
		t.beatBy(ln, t.now)
	}
	// Whoever may have left the queue asks for itself, and learns why.
	for _, h := range slices.Clone(ln.holds) {
		switch {
		case h.entering != nil || h.asking != nil:
		case h.state == upgrading:
			t.askToUpgrade(h)
		case r.SessionExpired:
			t.join(h)
		case r.Status != wire.Alive || r.HasRecord && h.Keep > 0 || r.MayHaveLeft(h.token, h.ticket, h.seen):
			t.ask(h)
		}
	}
}

// date ties a message to the line's reading of the server's clock, since the message may be
// arbitrarily late. If the two disagree, as after a failover, the message earns no trust.
func (ln *line) date(now time.Time, m *wire.Reply) *wire.Result {
	r := &wire.Result{Reply: *m, Sent: ln.read}
	r.Now = ln.clock
	if left := r.Until(r.Deadline); r.Sent.Add(left-Margin(left)).Sub(now) > m.Until(m.Deadline) {
		r.Now = r.Deadline
	}
	return r
}
