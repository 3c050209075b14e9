package hold

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// turn is how a granted hold serves its queue. With a Spec.Turn it serves one call after another
// for that long, or all at once if they read. Any other hold serves one call.
type turn struct {
	phase  turnPhase
	began  time.Time
	served int64
}

type turnPhase uint8

const (
	turnPending turnPhase = iota // the hold has not been granted yet
	turnOpen                     // further leases may start
	turnOver
)

// startTurn serves the first call from a new grant.
func (t *Table) startTurn(h *hold) {
	q := h.queue
	h.turn.phase, h.turn.began, h.wait.position = turnOver, t.Now, 0
	q.refusal, q.expiredGrants = nil, 0
	if h.spec.Turn > 0 {
		h.turn.phase, t.turns[*h.spec] = turnOpen, h
	}
	t.offerLease(h)
	t.serve(q)
}

// serveFromHold gives a granted hold to the calls that may have it now, and tells the others to wait.
func (t *Table) serveFromHold(q *localQueue, h *hold) {
	if h.state.isHeld() && !t.checkValid(h) {
		return // The queue has gone on to another hold.
	}
	turn := &h.turn
	// A Once keeps its queue until the run has ended, so that the other calls get its result without asking Redis.
	if !h.spec.Once && (!h.isOpen(t.Now) || h.grant.validUntil.Sub(t.Now) < h.spec.MinUsableTTL()/2) {
		t.endTurn(h)
		return
	}
	for turn.phase == turnOpen && len(q.calls) > 0 && (h.spec.Mode == wire.Read || len(h.leases) == 0 && !t.Now.Before(turn.nextFenceAt())) {
		t.offerLease(h)
	}
	for _, l := range slices.Clone(q.pruneUnqueued()) {
		// In an idle turn, the first call waits only for the next fence, which is microseconds away.
		if isNext := turn.phase == turnOpen && len(h.leases) == 0 && l == q.calls[0]; !isNext {
			t.tellToWait(q, l, lockerr.ErrLocked)
		}
	}
	if h.state.isHeld() {
		t.resetTimer(h)
	}
}

func (h *hold) isOpen(now time.Time) bool {
	return h.turn.phase == turnOpen && now.Sub(h.turn.began) < h.spec.Turn
}

// nextFenceAt is when the turn may use its next fence. Its fences count up from the grant's, and must stay
// behind the server's clock in microseconds, because Redis takes its next fence from that. 2% is for drift.
func (turn *turn) nextFenceAt() time.Time {
	d := time.Duration(turn.served) * time.Microsecond
	return turn.began.Add(d + d/50)
}

// lastFence is the largest fence that the hold has given out.
func (h *hold) lastFence() int64 {
	if h.spec.Mode == wire.Exclusive {
		return h.grant.info.Fence + max(h.turn.served-1, 0)
	}
	return h.grant.info.Fence
}

// offerLease wakes the first call in the queue, which then takes its lease.
func (t *Table) offerLease(h *hold) {
	l := h.queue.calls[0]
	h.queue.remove(l)
	h.turn.served++
	l.state, l.group = Offered, &reentryGroup{holder: l.Holder, fence: h.lastFence()}
	h.addLease(l)
	t.finish(&l.Task, nil)
}

// endTurn lets no further lease start on a hold. An idle hold is released before its queue asks again.
func (t *Table) endTurn(h *hold) {
	if len(h.leases) == 0 {
		t.startRelease(h, &release{})
		return
	}
	t.leaveQueue(h)
	t.resetTimer(h)
}

// ownReleaseWait is how long a TryLock waits for the release of this client's last turn.
const ownReleaseWait = time.Second

// isReleasingTurn reports whether the client is releasing a turn of a lock. Nobody waits for that
// release, so an acquire can overtake it, and be refused because of a hold that no caller has.
func (t *Table) isReleasingTurn(spec *Spec) bool {
	if spec.Turn == 0 {
		return false
	}
	h := t.turns[*spec]
	return h != nil && h.state.isReleasing() && t.Now.Sub(h.release.began) < ownReleaseWait
}
