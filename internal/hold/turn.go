package hold

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A hold serves one call, unless its Spec has a Turn or is a Once. Then equal calls wait for one
// hold together. In a turn they get it one after another, or at the same time if they read. In a
// Once, the first gets it and the others get its record. When a hold stops serving, the callers
// that are left go on to a new hold, behind whoever has queued in Redis meanwhile. So other
// clients wait at most one turn for each client that is ahead of them.

// turn is how a hold is shared between calls.
type turn struct {
	phase  turnPhase
	began  time.Time
	served int64
	key    *shareKey // in Table.shared, while further calls may join the hold
}

type turnPhase uint8

const (
	turnPending turnPhase = iota // the hold has not been granted yet
	turnOpen                     // further leases may start
	turnOver                     // A hold without a Turn goes straight to this.
)

type shareKey struct {
	spec Spec
	note string
}

// assignHold finds a hold for a call, or makes one.
func (t *Table) assignHold(l *Lease) {
	l.state, l.Task.Done, l.hold = Waiting, false, nil
	if t.closing.phase != running {
		t.failCall(l, ErrClosed)
		return
	}
	if l.Spec.Turn == 0 && !l.Spec.isOnce() {
		t.sendAcquire(t.newHold(l, acquiring))
		return
	}
	key := shareKey{*l.Spec, l.Note}
	h := t.shared[shareKey{spec: *l.Spec}]
	if l.Note != "" && (h == nil || h.turn.phase != turnOpen) {
		h = t.shared[key]
	}
	switch {
	case h == nil:
		h = t.newHold(l, acquiring)
		t.share(h, key)
		t.sendAcquire(h)
	case !l.Waits && h.wait.refusal != nil && h.turn.phase == turnPending:
		t.sendAcquire(t.newHold(l, acquiring)) // That refusal may be old, and a TryLock needs a fresh answer.
	default:
		l.hold, h.callers = h, append(h.callers, l)
		if t.checkValid(h) {
			t.serveCallers(h)
		}
		if l.hold == h && l.state == Waiting {
			t.waitInTurn(h, l)
		}
	}
}

func (t *Table) share(h *hold, key shareKey) {
	t.unshare(h)
	h.turn.key = &key
	t.shared[key] = h
}

func (t *Table) unshare(h *hold) {
	if key := h.turn.key; key != nil && t.shared[*key] == h {
		delete(t.shared, *key)
	}
	h.turn.key = nil
}

// waitInTurn tells a caller that was not served at once that it must wait, if that is known yet.
func (t *Table) waitInTurn(h *hold, l *Lease) {
	taken := len(h.leases) > 0 || h.turn.phase != turnPending && h.callers[0] != l
	switch {
	case taken && !l.Waits:
		t.failCall(l, ErrLocked)
	case (taken || h.state == queued) && !l.Queued:
		t.reportQueued(l, max(h.wait.position, 1))
	}
}

// startTurn serves the first caller of a new grant.
func (t *Table) startTurn(h *hold) {
	h.turn.phase, h.turn.began, h.wait.position = turnOver, t.Now, 0
	if h.spec.Turn > 0 {
		h.turn.phase = turnOpen
		// A hold that waited with a note now serves any call, unless that would overtake calls that wait already.
		if plain := (shareKey{spec: *h.spec}); t.shared[plain] == nil {
			t.share(h, plain)
		}
	}
	t.offerLease(h)
	t.serveCallers(h)
	for _, l := range slices.Clone(h.callers) {
		t.waitInTurn(h, l)
	}
}

// isWanted reports whether a hold has a lease, or may still give one out.
func (h *hold) isWanted(now time.Time) bool {
	return len(h.leases) > 0 || h.turn.phase == turnPending && len(h.callers) > 0 ||
		h.turn.phase == turnOpen && now.Sub(h.turn.began) < h.spec.Turn
}

// serveCallers offers a valid hold to whoever may have it now. It releases the hold if nobody has it or will have it.
func (t *Table) serveCallers(h *hold) {
	turn := &h.turn
	if turn.phase == turnOpen && (t.Now.Sub(turn.began) >= h.spec.Turn || h.grant.validUntil.Sub(t.Now) < h.spec.MinUsableTTL()/2) {
		t.endTurn(h)
	}
	for turn.phase == turnOpen && len(h.callers) > 0 && (h.spec.Mode == wire.Read || len(h.leases) == 0 && !t.Now.Before(turn.nextFenceAt())) {
		t.offerLease(h)
	}
	if h.state.isHeld() {
		t.resetTimer(h)
	}
}

// nextFenceAt is when the turn may use its next fence. Its fences count up from the grant's, and must stay
// behind the server's clock in microseconds, because Redis takes its next fence from that. 2% is for drift.
func (turn *turn) nextFenceAt() time.Time {
	d := time.Duration(turn.served) * time.Microsecond
	return turn.began.Add(d + d/50)
}

// lastFence is the largest fence that the hold has given out.
func (h *hold) lastFence() int64 {
	if h.spec.Mode == wire.Exclusive && h.turn.served > 1 {
		return h.grant.info.Fence + h.turn.served - 1
	}
	return h.grant.info.Fence
}

// offerLease wakes the first caller, which then takes its lease.
func (t *Table) offerLease(h *hold) {
	l := h.callers[0]
	h.callers, h.leases = without(h.callers, l), append(h.leases, l)
	h.turn.served++
	l.state, l.group = Offered, &reentryGroup{holder: l.Holder, fence: h.lastFence(), leases: 1}
	t.finish(&l.Task, nil)
}

// endTurn lets no further lease start on a hold. An idle hold is released before its callers ask again.
func (t *Table) endTurn(h *hold) {
	if len(h.leases) == 0 {
		t.startRelease(h, &release{})
	} else {
		t.reassignCallers(h)
	}
}

// reassignCallers moves the callers that a hold will not serve to another hold.
func (t *Table) reassignCallers(h *hold) {
	t.unshare(h)
	callers := h.callers
	h.callers, h.turn.phase = nil, turnOver
	for _, l := range callers {
		t.assignHold(l)
	}
}

// deliverRecord gives the result of a Once to all who wait for the hold.
func (t *Table) deliverRecord(h *hold, result string) {
	t.unshare(h)
	for _, l := range h.callers {
		l.state, l.Result = Recorded, result
		t.finish(&l.Task, nil)
	}
	h.callers = nil
}

// OnForgotten is called after Forget. Later calls then join no lookup that may return the record that was dropped.
func (t *Table) OnForgotten(key string) {
	for shared, h := range t.shared {
		if shared.spec.Key == key && !h.state.isHeld() {
			t.unshare(h)
		}
	}
}
