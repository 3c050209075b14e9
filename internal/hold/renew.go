package hold

import (
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

const (
	// claimDelay is how long a hold that was handed over waits before it asks for its full TTL.
	// A hold that is released sooner saves that request.
	claimDelay = 10 * time.Millisecond
	// syncDelay does the same for a request that only brings the client and Redis up to date.
	syncDelay = 100 * time.Millisecond
)

// renewal is what a hold needs to stay alive. The renew operation also serves Extend, Detach and changes of mode.
type renewal struct {
	due        time.Time
	inFlight   []*Request // all renew requests
	background *Request   // the one among them that no caller asked for
	// longest is the longest extension that Redis may have seen.
	longest time.Duration

	// syncedSequence is the latest change of mode that Redis is known to have.
	syncedSequence int64
	// mayHaveMissedBreak means that the client was not subscribed for a part of the time since Redis last showed the grant.
	mayHaveMissedBreak bool

	detachment wire.Detachment
	detachTask *Task // in the state detaching
}

// checkValid reports whether a hold is held, after losing it if its time has run out. Everything
// that acts on a hold calls this first, because after a pause of the process the timer may not have fired yet.
func (t *Table) checkValid(h *hold) bool {
	if h.state.isHeld() && !t.Now.Before(h.grant.validUntil) {
		t.lose(h, t.expiryCause(h))
	}
	return h.state.isHeld()
}

func (t *Table) expiryCause(h *hold) error {
	switch {
	case h.atMaxHold():
		return fmt.Errorf("%w: it reached its maximum hold of %v", lockerr.ErrLeaseLost, h.spec.MaxHold)
	case h.lastErr != nil:
		return fmt.Errorf("%w: it could not be renewed: %w", lockerr.ErrLeaseLost, h.lastErr)
	case t.wantsRenewal(h):
		return lockerr.WithReason(lockerr.ErrLeaseLost, "it could not be renewed in time")
	}
	return lockerr.WithReason(lockerr.ErrLeaseLost, "it expired")
}

// atMaxHold reports whether no renewal can move the deadline any more.
func (h *hold) atMaxHold() bool { return h.grant.expires >= h.spec.latestDeadline(h.grant.start) }

// lacksFullTTL reports whether the hold was handed over and has not been renewed since.
func (h *hold) lacksFullTTL() bool {
	return h.grant.expires < h.grant.start+h.spec.FirstTTL().Microseconds()
}

// needsSync reports whether the client and Redis may disagree, so that a request is needed even with renewal off.
func (h *hold) needsSync() bool {
	return h.renewal.mayHaveMissedBreak || h.renewal.syncedSequence != h.grant.info.Sequence || h.office.synced != h.office.notes
}

func (t *Table) wantsRenewal(h *hold) bool {
	return t.closing.phase != closed && (h.spec.Renewal || h.lacksFullTTL() || h.needsSync())
}

// planRenewal sets the next renewal to a third of the time that is left, or sooner.
func (t *Table) planRenewal(h *hold) {
	next := h.spec.TTL / 3
	if !h.atMaxHold() {
		next = max(min(next, h.grant.validUntil.Sub(t.Now)/3), time.Millisecond)
	}
	if h.needsSync() {
		next = min(next, syncDelay)
	}
	if h.lacksFullTTL() {
		next = min(next, claimDelay)
	}
	h.renewal.due = t.Now.Add(next)
}

// renewWithin makes the next renewal due after d at the latest.
func (t *Table) renewWithin(h *hold, d time.Duration) {
	h.renewal.due = earlier(h.renewal.due, t.Now.Add(d))
	t.resetTimer(h)
}

// resetTimer sets the timer of a hold that is held: for its expiry, its renewal, or the next step of its turn.
func (t *Table) resetTimer(h *hold) {
	at := h.grant.validUntil
	if h.renewal.background == nil && t.wantsRenewal(h) {
		at = earlier(at, h.renewal.due)
	}
	if h.turn.phase == turnOpen {
		at = earlier(at, h.turn.began.Add(h.spec.Turn))
		if len(h.queue.calls) > 0 && len(h.leases) == 0 {
			at = earlier(at, h.turn.nextFenceAt())
		}
	}
	t.setTimer(&h.timer, h, at)
}

func (t *Table) renewIfDue(h *hold) {
	if h.renewal.background == nil && t.wantsRenewal(h) && !t.Now.Before(h.renewal.due) {
		h.renewal.background = t.renew(h, 0, wire.RetryAlways, nil)
	}
}

// renew sends the hold's present mode, and asks for an extension. task may be nil.
func (t *Table) renew(h *hold, extension time.Duration, retry wire.RetryPolicy, task *Task) *Request {
	if h.spec.Renewal {
		// Every success postpones the next renewal, so every request must do the work of one.
		extension = max(extension, h.spec.TTL)
	}
	h.renewal.longest = max(h.renewal.longest, extension)
	op := &wire.Renew{
		Token: h.token, Grant: h.grant.info, Extension: extension, MaxHold: h.spec.MaxHold, Start: h.grant.start, Office: h.office.notes,
		Detachment: h.renewal.detachment, Tombstone: h.renewal.detachment.Detached() && h.entry.mayExist,
	}
	req := t.send(t.urgentCall(h, op, retry), task, func(req *Request, r *wire.Result) { t.onRenewReply(h, req, op, r) })
	h.renewal.inFlight = append(h.renewal.inFlight, req)
	return req
}

// urgentCall returns a call that must be answered while the hold is still valid. It leaves time for four attempts.
func (t *Table) urgentCall(h *hold, op wire.Op, retry wire.RetryPolicy) wire.Call {
	return wire.Call{
		Key: h.spec.Key, Op: op, Replicas: h.spec.Replicas, Priority: wire.PriorityRenew, Retry: retry,
		AttemptTimeout: max(h.grant.validUntil.Sub(t.Now)/4, time.Millisecond),
	}
}

func (t *Table) onRenewReply(h *hold, req *Request, op *wire.Renew, r *wire.Result) {
	if h.state == recording {
		t.onRenewReplyWhileRecording(h, op, r)
		return
	}
	if !t.checkValid(h) { // A late reply does not bring a lease back.
		return
	}
	if !r.Final {
		h.lastErr = r.Err
		return
	}
	err := r.Err
	switch {
	case err != nil:
	case !r.Holds() || h.lostItsUpgrade(op, r):
		t.lose(h, errNotInRedis)
		return
	case !r.Replicated:
		err = h.spec.errNotReplicated()
	default:
		t.onRenewed(h, op, r)
	}
	h.renewal.inFlight = without(h.renewal.inFlight, req)
	if req == h.renewal.background {
		h.renewal.background, h.lastErr = nil, err
		t.planRenewal(h)
	}
	if h.state == upgrading && op.Sequence == h.grant.info.Sequence {
		t.onUpgradeReply(h, req, r)
	}
	if req.task != nil {
		req.task.Left = r.Until(min(r.Deadline, h.spec.latestDeadline(h.grant.start)))
		if req.task == h.renewal.detachTask {
			err = t.finishDetach(h, err)
		}
		t.finish(req.task, err)
	}
	if h.state.isHeld() {
		t.resetTimer(h)
	}
}

// lostItsUpgrade reports whether a writer finds that Redis has it as a reader again. That
// happens after a failover to a replica that lacked the upgrade.
func (h *hold) lostItsUpgrade(op *wire.Renew, r *wire.Result) bool {
	sentAsWriter := h.heldMode() == wire.Exclusive && op.Grant == h.grant.info
	return sentAsWriter && (r.Status != wire.Held || r.Fence != op.Fence)
}

// onRenewed applies a successful reply. Replies may come in any order, so no deadline moves back.
func (t *Table) onRenewed(h *hold, op *wire.Renew, r *wire.Result) {
	g := &h.grant
	expires, validUntil := h.spec.validity(r, g.start)
	if validUntil.After(g.validUntil) {
		g.validUntil = validUntil
	}
	if expires > g.expires {
		g.expires = expires
		t.reportToAll(h, Event{Kind: EventExtended})
	}
	h.lastErr, h.office.synced = nil, op.Office
	h.renewal.syncedSequence = max(h.renewal.syncedSequence, op.Sequence)
	h.renewal.mayHaveMissedBreak = h.renewal.mayHaveMissedBreak && t.subscription.beganAfter(r.Sent)
	t.planRenewal(h)
}

// stopRenewing withdraws every renew request of a hold that is ending, and fails the callers that wait for one.
func (t *Table) stopRenewing(h *hold, cause error) {
	for _, req := range h.renewal.inFlight {
		t.withdraw(req)
		t.finish(req.task, cause)
	}
	if h.upgrade != nil {
		t.finish(&h.upgrade.task, cause)
	}
	t.stopPoll(h)
}

// checkUsable returns why a lease cannot be extended or changed, or nil.
func (t *Table) checkUsable(l *Lease) error {
	if err := t.Err(l); err != nil || t.closing.phase != closed {
		return err
	}
	return lockerr.ErrClosed
}

// Extend asks for a lease to last d from now, as far as its maximum hold allows.
func (t *Table) Extend(l *Lease, d time.Duration) *Task {
	if err := t.checkUsable(l); err != nil {
		return finished(err)
	}
	if l.hold.turn.phase == turnOpen {
		t.endTurn(l.hold) // The next caller must not inherit the extension.
	}
	return t.renew(l.hold, d, wire.RetryBriefly, &Task{}).task
}

// lose makes a hold invalid, and tells its holders to stop. The hold is not released until they
// have unlocked their leases: its remaining TTL keeps others out while they stop.
func (t *Table) lose(h *hold, cause error) {
	if h.state.isHeld() {
		t.reportToAll(h, Event{Kind: EventLost, Err: cause})
		t.stopRenewing(h, cause)
		t.setState(h, lost)
		t.setTimer(&h.timer, h, t.giveUpAt(h))
	}
	if h.state != lost {
		return
	}
	var offered []*Lease
	for _, l := range h.leases {
		if l.state == Offered {
			offered = append(offered, l)
			continue
		}
		if l.state == Live {
			l.state, l.err, l.group.endReported = Lost, cause, true
		}
		t.stop(l, l.err)
	}
	// A caller that has not taken its lease yet never sees it. It waits for another hold, at the same rank.
	var again []*Lease
	for _, l := range offered {
		if err := h.countExpiredGrant(&l.expiredGrants); err != nil {
			t.failCall(l, err)
		} else {
			h.removeLease(l)
			l.Ticket, again = h.wait.ticket, append(again, l)
		}
	}
	if len(h.leases) == 0 {
		t.startRelease(h, &release{})
	}
	t.leaveQueue(h)
	for _, l := range again {
		t.enqueue(l)
	}
}
