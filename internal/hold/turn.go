package hold

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A hold serves one call, unless its Spec has a Turn or is a Once. Then equal calls wait for
// one hold between them. In a turn they get it one after another, or together if they read.
// Of a Once, the first gets it and the others get its record. Those that a hold has not
// served when it stops serving go on to another, behind whoever has queued in Redis
// meanwhile. That bounds the unfairness to one turn for each client ahead.

// turn is how a hold is shared between calls.
type turn struct {
	sharing *sharing // its key in Table.shared, while further calls may join it
	began   time.Time
	served  int64
	open    bool // it may serve more callers
}

type sharing struct {
	Spec
	note string
}

// enter finds a hold for a call.
func (t *Table) enter(l *Lease) {
	l.state, l.Task.Done, l.hold = Waiting, false, nil
	if t.phase != open {
		t.refuse(l, ErrClosed)
		return
	}
	if l.Turn == 0 && l.Keep == 0 {
		t.join(t.newHold(l))
		return
	}
	key := sharing{*l.Spec, l.Note}
	h := t.shared.items[sharing{Spec: *l.Spec}]
	if l.Note != "" && (h == nil || !h.open || l.Keep > 0) {
		h = t.shared.items[key]
	}
	switch {
	case h == nil:
		h = t.newHold(l)
		t.share(h, key)
		t.join(h)
	case !l.Waits && h.refusal != nil && h.served == 0:
		t.join(t.newHold(l)) // What that hold last heard may be old.
	default:
		l.hold, h.callers = h, append(h.callers, l)
		if h.holds() && t.live(h) {
			t.serve(h)
		}
		if l.hold == h && l.state == Waiting {
			t.waitBehind(h, l)
		}
	}
}

func (t *Table) share(h *hold, key sharing) {
	t.unshare(h)
	h.sharing = &key
	t.shared.put(key, h)
}

func (t *Table) unshare(h *hold) {
	if h.sharing != nil && t.shared.items[*h.sharing] == h {
		t.shared.remove(*h.sharing)
	}
	h.sharing = nil
}

// waitBehind tells a caller that is not served at once that it must wait, if that is known yet.
func (t *Table) waitBehind(h *hold, l *Lease) {
	taken := len(h.leases) > 0 || h.served > 0 && h.callers[0] != l
	switch {
	case taken && !l.Waits:
		t.refuse(l, ErrLocked)
	case (taken || h.state == queued) && !l.Queued:
		t.reportQueued(l, max(h.position, 1))
	}
}

// beginTurn serves the first caller of a new grant.
func (t *Table) beginTurn(h *hold) {
	h.began, h.open, h.position = t.now, h.Turn > 0, 0
	// A hold that waited with a note serves any call now, unless that would overtake some who wait.
	if plain := (sharing{Spec: *h.Spec}); h.open && t.shared.items[plain] == nil {
		t.share(h, plain)
	}
	t.offer(h)
	t.serve(h)
	if len(h.callers) > 0 {
		for _, l := range slices.Clone(h.callers) {
			t.waitBehind(h, l)
		}
	}
}

// serve offers a live hold to whoever may have it now, and releases it if nobody has or will.
func (t *Table) serve(h *hold) {
	if h.open && (t.now.Sub(h.began) >= h.Turn || h.trusted.Sub(t.now) < h.Workable()/2) {
		t.endTurn(h)
	}
	for h.open && len(h.callers) > 0 && (h.Mode == wire.Read || len(h.leases) == 0 && !t.now.Before(h.nextFenceAt())) {
		t.offer(h)
	}
	if h.holds() && len(h.leases) == 0 && !h.open {
		t.release(h, nil)
	} else if h.holds() {
		t.schedule(h)
	}
}

// nextFenceAt is when the turn may use its next fence. Its fences count up from the grant's,
// and stay behind the server's clock in microseconds, where Redis's next fence starts.
func (h *hold) nextFenceAt() time.Time {
	d := time.Duration(h.served) * time.Microsecond
	return h.began.Add(d + d/50)
}

// lastFence is the largest fence that the hold has given out.
func (h *hold) lastFence() int64 {
	if h.Turn > 0 && h.Mode == wire.Exclusive && h.served > 0 {
		return h.terms.Fence + h.served - 1
	}
	return h.terms.Fence
}

func (t *Table) offer(h *hold) {
	l := h.callers[0]
	h.callers, h.leases = without(h.callers, l), append(h.leases, l)
	h.served++
	l.state, l.use, l.own = Offered, &l.own, use{holder: l.Holder, fence: h.lastFence(), leases: 1}
	t.finish(&l.Task, nil)
}

// endTurn lets no further lease start on a hold. An idle one is released before the rest ask again.
func (t *Table) endTurn(h *hold) {
	if h.open = false; len(h.leases) == 0 {
		t.release(h, nil)
	} else {
		t.passOn(h)
	}
}

// passOn sends the callers that a hold will not serve to another.
func (t *Table) passOn(h *hold) {
	t.unshare(h)
	callers := h.callers
	h.callers, h.open = nil, false
	for _, l := range callers {
		t.enter(l)
	}
}

// shareRecord gives the result of a Once to all who wait for the hold.
func (t *Table) shareRecord(h *hold, result string) {
	t.unshare(h)
	for _, l := range h.callers {
		l.state, l.Record = Recorded, result
		t.finish(&l.Task, nil)
	}
	h.callers = nil
}

// Forgotten keeps later calls of a Once from joining those that may get the record just dropped.
func (t *Table) Forgotten(key string) {
	for sharing, h := range t.shared.items {
		if sharing.Key == key && !h.holds() {
			t.unshare(h)
		}
	}
}
