package hold

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// maxLapses is how many grants may run out on their way to a caller before it gives up.
const maxLapses = 5

// wait is what a hold needs until it is granted.
type wait struct {
	waits bool
	note  string
	// refusal is the latest word from Redis that others have the lock.
	refusal  error
	position int
	ticket   int64 // its rank, which it brings along if it has to join again
	// first and seen are when Redis first and last showed it in the queue.
	first, seen int64
	// asking is a keep that finds out what became of the token.
	asking *Request
	// news is a message that arrived while an acquire was under way.
	news *wire.Reply
	line *line
	seat int // in line.holds
}

// patience lets a call that has been told to wait ride out outages.
func (h *hold) patience() wire.RetryPolicy {
	if h.refusal != nil {
		return wire.RetryTransient
	}
	return wire.RetryBriefly
}

// join sends an acquire. It changes nothing if the token has an entry, so it also serves to ask.
func (t *Table) join(h *hold) {
	req, op := withOp(wire.Acquire{
		Token: h.token, Params: h.Request + h.note, TTL: h.FirstTTL(),
		Ticket: h.ticket, HeadStart: h.HeadStart, Once: h.Keep > 0, Since: h.first,
		AsSet: t.lines.items[h.Key] != nil || t.busy.has(h.Key, t.now),
	})
	call := wire.Call{Key: h.Key, Op: op, Priority: wire.PriorityAcquire, Retry: h.patience()}
	switch {
	case h.first > 0:
		op.Limit, call.Priority = math.MaxInt32, wire.PriorityRelease // It has had a place, and the lock may be waiting for it.
	case h.waits:
		op.Limit, op.Echo = h.MaxWaiters, t.wantsEcho()
	}
	if h.refusal == nil {
		call.Deadline = h.callers[0].Deadline
	}
	t.stopAsking(h)
	*req = Request{Call: call, then: (*Table).joined, hold: h}
	h.entering = t.send(req)
}

// rejoin starts over with the same token and rank, after a pause if there is one.
func (t *Table) rejoin(h *hold, pause time.Duration) {
	t.become(h, asking)
	if h.terms.Stamp = 0; pause > 0 {
		t.setAlarm(&h.alarm, h, t.now.Add(pause))
	} else {
		t.join(h)
	}
}

// noteEntry takes from any result of an acquire or a transfer what it may have
// left in Redis. It reports whether the hold is still wanted and has its answer.
func (t *Table) noteEntry(h *hold, r *wire.Result) (answered bool) {
	if r.Final {
		h.entering, h.doubt = nil, h.doubt || r.MayHaveRun
		h.entered = r.Status != wire.Recorded && (h.entered || r.Holds() || r.Status == wire.Queued)
	}
	if h.state == releasing {
		t.cleanUp(h)
		return false
	}
	h.failure = r.Err
	return r.Final && h.state != done
}

func (t *Table) joined(req *Request, r *wire.Result) {
	h := req.hold
	if !t.noteEntry(h, r) {
		return
	}
	news := h.news
	h.news = nil
	switch {
	case r.Err != nil:
		t.fail(h, r.Err)
	case r.Status == wire.Held && news != nil && news.Status == wire.Gone:
		t.confirm(h)
	case r.Status == wire.Held:
		t.granted(h, r)
	case r.Status == wire.Queued:
		t.enqueued(h, r, req.Op.(*wire.Acquire).Echo)
		if news != nil && h.state == queued {
			t.heardWaiting(h, news)
		}
	case r.Status == wire.Recorded:
		t.shareRecord(h, r.Text)
		t.release(h, nil)
	case r.Status == wire.Gone: // Its turn was broken, and keeps the lock until released. The callers go on to another hold.
		t.release(h, nil)
	case r.More: // The dead that stood in the way are not all cleared yet.
		t.join(h)
	default:
		t.refused(h, r)
	}
}

func (t *Table) enqueued(h *hold, r *wire.Result, echo bool) {
	t.become(h, queued)
	// A Once asks by acquiring, so its callers hear only of a real change.
	moved := h.Keep == 0 || h.first == 0
	h.ticket, h.seen, h.position = r.Ticket, r.Now, int(r.Position)
	if h.first == 0 {
		h.first = r.Now
	}
	t.joinLine(h, r, echo)
	if moved {
		t.makeWait(h, refusal{r.Status, r.Text, r.HasRecord})
	}
}

// refused handles a reply that gave the token neither the lock nor a place.
func (t *Table) refused(h *hold, r *wire.Result) {
	switch {
	case r.Status == wire.DuplicateServer:
		t.fail(h, ErrTwin)
	case r.Status == wire.Wrong:
		t.fail(h, WrongKey(h.Key, r.Text))
	case !h.waits:
		// Calls that do wait may have joined this one. They go on with a hold of their own.
		for _, l := range slices.Clone(h.callers) {
			if !l.Waits {
				t.refuse(l, refusal{r.Status, r.Text, r.HasRecord})
			}
		}
		t.release(h, nil)
	case r.Status == wire.Foreign:
		// Its holder will publish nothing, and there is no queue to join.
		t.rejoin(h, min(pollInterval, max(r.Until(r.NextChange), 0)+time.Millisecond))
		t.makeWait(h, refusal{status: wire.Foreign})
	default:
		t.fail(h, fmt.Errorf("%w: the limit is %d waiters", ErrQueueFull, h.MaxWaiters))
	}
}

// makeWait tells the callers that others have the lock. Those that do not wait leave.
func (t *Table) makeWait(h *hold, why error) {
	h.refusal = why
	for _, l := range slices.Clone(h.callers) {
		if !l.Waits {
			t.refuse(l, why)
		} else if h.state == queued {
			t.reportQueued(l, h.position)
		}
	}
}

// fail ends every call that waits for a hold.
func (t *Table) fail(h *hold, err error) {
	for len(h.callers) > 0 {
		t.refuse(h.callers[0], err)
	}
}

// heardWaiting takes a message for a hold that is queued.
func (t *Table) heardWaiting(h *hold, m *wire.Reply) {
	switch {
	case h.entering != nil:
		h.news = m // The acquire may make another grant. Only its reply can tell which is the later.
	case m.Status == wire.Queued:
		t.look(h.line, m)
	case m.Status == wire.Held && m.Now >= h.seen && h.Keep == 0:
		t.granted(h, h.line.date(t.now, m))
	default:
		t.ask(h)
	}
}

// ask finds out what became of a queued token, and claims the lock if it was handed over.
func (t *Table) ask(h *hold) {
	if h.Keep > 0 {
		t.join(h) // Only an acquire finds a record, which comes before the lock.
	} else {
		t.askByKeep(h, wire.Replicas{}, h.patience())
	}
}

// confirm renews a grant before a caller gets it. Only a keep waits for replicas: WAIT
// covers its own connection's writes, and a hand-over was written by the releaser's.
func (t *Table) confirm(h *hold) {
	t.become(h, confirming)
	t.askByKeep(h, h.Replicas, wire.RetryBriefly)
}

func (t *Table) askByKeep(h *hold, replicas wire.Replicas, patience wire.RetryPolicy) {
	t.stopAsking(h)
	op := &wire.Renew{Token: h.token, Grant: h.terms, Extension: h.TTL, MaxHold: h.MaxHold}
	call := wire.Call{Key: h.Key, Op: op, Replicas: replicas, Priority: wire.PriorityRenew, Retry: patience}
	h.asking = t.send(&Request{Call: call, then: (*Table).asked, hold: h})
}

func (t *Table) stopAsking(h *hold) {
	t.withdraw(h.asking)
	h.asking = nil
}

func (t *Table) asked(req *Request, r *wire.Result) {
	h := req.hold
	if h.failure = r.Err; !r.Final {
		return
	}
	h.asking = nil
	switch {
	case r.Err != nil && (r.Permanent || h.refusal == nil):
		t.fail(h, r.Err)
	case r.Err != nil:
		t.lapse(h, 0, r.Err)
	case h.origin != "" && (r.Status != wire.Held || r.Fence != h.terms.Fence):
		t.fail(h, errHandleLapsed)
	case r.Status == wire.Queued && h.state == queued:
		h.seen = r.Now
	case r.Status != wire.Held && h.state == queued:
		t.rejoin(h, 0)
	case r.Status != wire.Held:
		t.lapse(h, 0, h.tooShort())
	case !r.Replicated:
		t.fail(h, h.notReplicated())
	default:
		t.granted(h, r)
	}
}

// granted takes a grant, from a reply or a message, and gives it to a caller if it is fit for that.
func (t *Table) granted(h *hold, r *wire.Result) {
	expires, trusted := h.trust(r)
	partial := expires < r.Stamp+h.FirstTTL().Microseconds()
	if h.state != confirming && (h.Replicas.Count > 0 || trusted.Sub(t.now) < h.Workable() || h.FullTTL && partial) {
		t.confirm(h)
		return
	}
	if !trusted.After(t.now) {
		t.lapse(h, min(r.Until(expires), pollInterval), h.tooShort())
		return
	}
	t.stopAsking(h)
	t.become(h, held)
	h.terms.Stamp, h.terms.Fence, h.confirmed = r.Stamp, r.Fence, h.terms.Sequence
	h.expires, h.trusted, h.thin, h.failure = expires, trusted, r.Thin, nil
	h.unsure = t.hearing.beganSince(r.Sent)
	t.planRenewal(h)
	t.beginTurn(h)
}

// lapse starts over after a grant that no caller could have, unless that keeps happening.
func (t *Table) lapse(h *hold, pause time.Duration, cause error) {
	first := h.callers[0]
	switch first.lapses++; {
	case h.origin != "":
		t.fail(h, errHandleLapsed)
	case first.lapses >= maxLapses:
		t.fail(h, cause)
	default:
		t.rejoin(h, pause)
	}
}

func (s *Spec) tooShort() error {
	return fmt.Errorf("%w: a lease of %v expires before Redis's reply arrives", ErrTooShort, s.FirstTTL())
}
