package hold

import (
	"time"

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
}

// lacksFullTTL reports whether the hold was handed over and has not been renewed since.
func (h *hold) lacksFullTTL() bool {
	return h.grant.expires < h.grant.start+h.spec.FirstTTL().Microseconds()
}

// needsSync reports whether the client and Redis may disagree, so that a request is needed even with renewal off.
func (h *hold) needsSync() bool {
	return h.renewal.mayHaveMissedBreak || h.renewal.syncedSequence != h.grant.info.Sequence || h.notes.needSync()
}

func (h *hold) wantsRenewal() bool {
	if h.table.closing.phase == closed {
		return false
	}
	return h.spec.Renewal || h.lacksFullTTL() || h.needsSync() || h.pollsForBreak()
}

// pollsForBreak reports whether renewals must look for a break, because no message would tell of
// one. The stop time counts from the break, so the holder must learn of it well before that is over.
func (h *hold) pollsForBreak() bool { return h.spec.StopTime > 0 && !h.table.Listening() }

// planRenewal sets the next renewal to a third of the time that is left, or sooner.
func (h *hold) planRenewal() {
	next := h.spec.TTL / 3
	if !h.atMaxHold() {
		next = max(min(next, h.timeLeft()/3), time.Millisecond)
	}
	if h.pollsForBreak() {
		next = min(next, max(h.spec.StopTime/20, pollInterval))
	}
	if h.needsSync() {
		next = min(next, syncDelay)
	}
	if h.lacksFullTTL() {
		next = min(next, claimDelay)
	}
	h.renewal.due = h.now().Add(next)
}

// renewWithin makes the next renewal due after d at the latest.
func (h *hold) renewWithin(d time.Duration) {
	h.renewal.due = earlier(h.renewal.due, h.now().Add(d))
	h.resetTimer()
}

// resetTimer sets the timer of a hold that is held: for its next renewal, or else for its expiry.
func (h *hold) resetTimer() {
	at := h.now().Add(h.timeLeft())
	if h.renewal.background == nil && h.wantsRenewal() {
		at = earlier(at, h.renewal.due)
	}
	h.setTimer(at)
}

func (h *hold) renewIfDue() {
	if h.renewal.background == nil && h.wantsRenewal() && !h.now().Before(h.renewal.due) {
		h.renewal.background = &h.renew(0, wire.RetryAlways, nil).Request
		h.renewal.background.call.Background = true
	}
}

func (h *hold) extend(d time.Duration) *Task {
	return h.renew(d, wire.RetryBriefly, h.table.newTask()).task
}

// A renewRequest is one request of a hold that has been granted.
type renewRequest struct {
	Request
	op   wire.Renew
	hold *hold
	// commitDetach is set in the request of a Detach.
	commitDetach func() error
}

// renew sends the hold's present mode, and asks for an extension. task may be nil.
func (h *hold) renew(extension time.Duration, retry wire.RetryPolicy, task *Task) *renewRequest {
	if h.spec.Renewal {
		// Every success postpones the next renewal, so every request must do the work of one.
		extension = max(extension, h.spec.TTL)
	}
	extension = h.spec.Stored(extension)
	h.renewal.longest = max(h.renewal.longest, extension)

	req := &renewRequest{hold: h}
	req.op = wire.Renew{
		Token:      h.token,
		Grant:      h.grant.info,
		Extension:  extension,
		MaxHold:    h.spec.Stored(h.spec.MaxHold),
		Start:      h.grant.start,
		Office:     h.notes.wanted.office,
		Writes:     h.notes.wanted.writes,
		Detachment: h.renewal.detachment,
		Tombstone:  h.renewal.detachment.Detached() && h.entry.mayExist,
	}
	req.Request = Request{call: h.urgentCall(&req.op, retry), handler: req, task: task}
	h.renewal.inFlight = append(h.renewal.inFlight, &req.Request)
	h.sendAfterReclaim(&req.Request)
	return req
}

// urgentCall returns a call that must be answered while the hold is still valid. It leaves time for four attempts.
func (h *hold) urgentCall(op wire.Op, retry wire.RetryPolicy) wire.Call {
	return wire.Call{
		Key:            h.spec.Key,
		Op:             op,
		Replicas:       h.spec.Replicas,
		Priority:       wire.PriorityRenew,
		Retry:          retry,
		AttemptTimeout: max(h.timeLeft()/4, time.Millisecond),
		Expires:        h.now().Add(h.timeLeft()),
	}
}

func (req *renewRequest) onResult(r *wire.Result) {
	h := req.hold
	if h.state == recording {
		h.onRenewReplyWhileRecording(&req.op, r)
		return
	}
	if !h.checkValid() { // A late reply does not bring a lease back.
		return
	}
	if !r.Final {
		h.lastErr = r.Err
		return
	}
	missing := r.Err == nil && h.isMissing(&req.op, r)
	if h.delayForReclaim(&req.Request, req, r, missing) {
		return
	}
	if missing {
		h.loseMissing(r)
		return
	}

	err := r.Err
	if err == nil && !r.Replicated {
		err = h.spec.errNotReplicated()
	}
	if err == nil {
		h.onRenewed(&req.op, r)
	}
	req.finish(r, err)
	if h.state.isHeld() {
		h.resetTimer()
	}
}

// finish passes the outcome of a renew request to whatever it was sent for.
func (req *renewRequest) finish(r *wire.Result, err error) {
	h := req.hold
	h.renewal.inFlight = without(h.renewal.inFlight, &req.Request)
	if h.renewal.background == &req.Request {
		h.renewal.background = nil
		h.lastErr = err
		h.planRenewal()
	}
	if h.state == upgrading && req.op.Sequence == h.grant.info.Sequence {
		h.onUpgradeReply(&req.Request, r)
	}
	if req.commitDetach != nil {
		err = h.finishDetach(err, req.commitDetach)
	}
	if req.task != nil {
		req.task.left = r.Until(h.spec.expiry(&r.Reply, h.grant.start))
		req.task.finish(err)
	}
}

// isMissing reports whether the reply to a renewal shows that Redis does not have the hold.
//
// That includes a writer whom Redis has as a reader again, after a failover to a replica that lacked the upgrade.
func (h *hold) isMissing(op *wire.Renew, r *wire.Result) bool {
	sentAsWriter := h.heldMode() == wire.Exclusive && op.Grant == h.grant.info
	if sentAsWriter {
		return r.Status != wire.Held || r.Fence != op.Fence
	}
	return !r.Holds()
}

// onRenewed applies a successful reply. Replies may come in any order, so no deadline moves back.
func (h *hold) onRenewed(op *wire.Renew, r *wire.Result) {
	g := &h.grant
	expires := h.spec.expiry(&r.Reply, g.start)
	if until := validUntil(r, expires); h.table.timeUntil(until) > h.timeLeft() {
		g.validUntil = until
	}
	if expires > g.expires {
		g.expires = expires
		h.user.onExtended()
	}
	h.lastErr = nil
	h.seenIn(r.Epoch)
	h.notes.onSynced(op)
	h.renewal.syncedSequence = max(h.renewal.syncedSequence, op.Sequence)
	if !h.table.subscription.beganAfter(r.Sent) {
		h.renewal.mayHaveMissedBreak = false
	}
	h.planRenewal()
}

// stopRenewing withdraws every renew request of a hold that is ending, and fails the callers that wait for one.
func (h *hold) stopRenewing(cause error) {
	for _, req := range h.renewal.inFlight {
		h.table.withdraw(req)
		req.task.finish(cause)
	}
	if h.upgrade != nil {
		h.upgrade.task.finish(cause)
	}
	h.stopPoll()
}
