package hold

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// parting is what a hold needs while it ends.
type parting struct {
	request *Request
	task    *Task  // of the caller that waits for the end, if any
	event   *Event // of the release, until its outcome is known
	// checked means that the holder believed in the lease, so a reply of "gone" shows that it was lost.
	checked bool
	marks   bool // the latest release was to leave a mark
	began   time.Time
}

// leave takes a lease or a caller off its hold. If it was the last, the hold is released, and
// l.Task waits for that for at most timeout. Otherwise l.Task is done at once.
func (t *Table) leave(l *Lease, timeout time.Duration) {
	h := l.hold
	if h == nil {
		t.finish(&l.Task, nil)
		return
	}
	var ended *use
	if slices.Contains(h.leases, l) {
		h.leases = without(h.leases, l)
		if l.use.leases--; l.use.leases == 0 && !l.use.reported && !l.use.since.IsZero() {
			ended = l.use
		}
	} else {
		h.callers = without(h.callers, l)
	}
	if h.open && t.now.Sub(h.began) >= h.Turn && len(h.leases) == 0 {
		h.open = false
	}
	wanted := len(h.leases) > 0 || h.open || len(h.callers) > 0 && h.served == 0
	if !wanted && h.state < recording {
		p := &parting{task: &l.Task, checked: h.holds() && ended != nil}
		t.deferReport(h, p, ended)
		t.release(h, p)
		t.limitTask(&l.Task, timeout)
		return
	}
	if ended != nil {
		t.report(h, ended, Event{Kind: EventReleased})
	}
	t.finish(&l.Task, nil)
	if t.live(h) {
		t.serve(h)
	}
}

// deferReport prepares the event of a use's end, which is sent when Redis has answered.
func (t *Table) deferReport(h *hold, p *parting, u *use) {
	if u != nil && t.Observed {
		e := t.describe(h, u, Event{})
		p.event = &e
		t.unreported.put(h.Key, append(t.unreported.items[h.Key], h))
	}
}

// release ends a hold, and takes back whatever it may have left in Redis. p may be nil.
func (t *Table) release(h *hold, p *parting) {
	if h.state >= releasing {
		return
	}
	if h.parting = p; p == nil {
		h.parting = &parting{}
	}
	h.parting.began = t.now
	t.noteBusy(h)
	t.stopKeeping(h, ErrNotHeld)
	t.become(h, releasing)
	t.setAlarm(&h.alarm, h, t.horizon(h))
	if h.origin != "" {
		t.returning.put(h.origin, append(t.returning.items[h.origin], h))
	}
	if h.entering != nil {
		t.Effects.Withdraw = append(t.Effects.Withdraw, h.entering) // Its result says whether there is anything to take back.
	} else {
		t.cleanUp(h)
	}
	t.passOn(h)
}

// horizon is when nothing of the token can be in Redis any more, or a closed client stops trying.
func (t *Table) horizon(h *hold) time.Time {
	if t.phase == closed {
		return t.now.Add(CloseTimeout)
	}
	return t.now.Add(h.longest + wire.SessionTTL + wire.TombstoneTTL)
}

// cleanUp sends the release, or drops it once it is known that there is nothing to release.
func (t *Table) cleanUp(h *hold) {
	// A copy that got no answer may land after the release. A mark shuts it out.
	mark := h.doubt || h.entering != nil
	if !mark && !h.entered {
		t.released(h, nil)
		return
	}
	if h.parting.request != nil {
		return
	}
	if h.parting.marks { // This is another try, so the alarm is that of the pause before it.
		t.setAlarm(&h.alarm, h, t.horizon(h))
	}
	h.parting.marks = mark
	req, op := withOp(wire.Release{Token: h.token, Stamp: h.terms.Stamp, Fence: h.lastFence(), Thin: h.thin, Tombstone: mark})
	if h.MinHold > 0 && h.received {
		op.NotBefore = h.terms.Stamp + h.MinHold.Microseconds()
	}
	call := wire.Call{Key: h.Key, Op: op, Priority: wire.PriorityRelease, Retry: wire.RetryAlways}
	if h.origin != "" {
		call.Op = &wire.Transfer{From: []string{h.token}, To: h.origin, Params: h.Request, Back: true, Tombstone: mark}
	}
	*req = Request{Call: call, then: (*Table).releaseAnswered, hold: h, task: h.parting.task}
	h.parting.request = t.send(req)
}

func (t *Table) releaseAnswered(req *Request, r *wire.Result) {
	h := req.hold
	switch {
	case !r.Final:
		h.failure = r.Err
	case r.Err == nil && r.Status != wire.Done && h.parting.checked && !r.MayHaveRun && t.now.Before(h.trusted):
		// No other copy can have released it, and it cannot have expired since.
		t.reportRelease(h, EventLost, errVanished)
		t.finish(h.parting.task, errVanished)
		t.released(h, nil)
	case r.Status == wire.Foreign && h.parting.marks && r.Sent.Sub(h.parting.began) < wire.TombstoneTTL:
		// Another library's lock has no room for the mark, so it is tried again while a copy could still count.
		t.reportRelease(h, EventReleased, nil)
		t.finish(h.parting.task, nil)
		h.parting.request, h.parting.task = nil, nil
		t.setAlarm(&h.alarm, h, t.now.Add(pollInterval))
	default:
		t.released(h, r.Err)
	}
}

// released ends the state releasing. With an error, the entry is left to expire.
func (t *Table) released(h *hold, err error) {
	t.withdraw(h.parting.request)
	t.noteBusy(h)
	t.reportRelease(h, EventReleased, err)
	t.finish(h.parting.task, err)
	if h.origin != "" {
		unlist(&t.returning, h.origin, h)
	}
	t.noteLeftover(err)
	t.forget(h)
}

func (t *Table) forget(h *hold) {
	t.holds.remove(h.token)
	t.become(h, done)
	t.census[done]--
	h.parting = nil
}

// Record ends the lease of a Once by turning its hold into a record, for as long as the lease lives.
func (t *Table) Record(now time.Time, l *Lease, result string) *Task {
	if l.repeat != nil {
		return failed(Both(Because(ErrLeaseLost, "it ended before its result could be recorded"), l.err))
	}
	if t.Err(now, l) != nil {
		return t.Unlock(now, l, Grace)
	}
	h := l.hold
	for _, sharer := range h.leases {
		t.end(sharer, ErrNotHeld)
		t.stop(sharer, ErrNotHeld)
	}
	l.Task, h.leases = Task{}, nil
	h.parting = &parting{task: &l.Task, began: now}
	t.deferReport(h, h.parting, l.use)
	t.stopKeeping(h, ErrNotHeld)
	t.become(h, recording)
	t.setAlarm(&h.alarm, h, h.trusted)
	op := &wire.Record{Token: h.token, Stamp: h.terms.Stamp, TTL: h.Keep, Tombstone: h.doubt, Result: result}
	h.parting.request = t.send(&Request{then: (*Table).recordAnswered, hold: h, Call: wire.Call{
		Key: h.Key, Op: op, Replicas: h.Replicas, Priority: wire.PriorityRenew, Retry: wire.RetryAlways,
		AttemptTimeout: max(h.trusted.Sub(now)/4, time.Millisecond),
	}})
	return &l.Task
}

func (t *Table) recordAnswered(req *Request, r *wire.Result) {
	h := req.hold
	switch {
	case !r.Final:
		h.failure = r.Err
	case r.Err != nil:
		t.recordFailed(h, r.Err)
	case r.Status == wire.Gone && r.MayHaveRun && t.now.Sub(h.parting.began) >= h.Keep && t.now.Before(h.trusted):
		// Unless the hold was broken, another copy made a short record, which has come and gone.
		// That is good enough for the runner, but not for those who would take its result.
		if t.passOn(h); h.Replicas.Count > 0 {
			t.finish(h.parting.task, h.notReplicated())
		}
		t.released(h, nil)
	case r.Status != wire.Done:
		t.recordFailed(h, errVanished)
	case !r.Replicated:
		// The work is done, so the record is not taken back.
		t.finish(h.parting.task, h.notReplicated())
		fallthrough
	default:
		t.shareRecord(h, req.Op.(*wire.Record).Result)
		t.released(h, nil)
	}
}

// recordFailed releases in place of recording. That leaves a record alone, if a copy did make one.
func (t *Table) recordFailed(h *hold, err error) {
	t.withdraw(h.parting.request)
	t.reportRelease(h, EventLost, err)
	t.finish(h.parting.task, err)
	h.received = false
	t.release(h, nil)
}
