package hold

import (
	"github.com/interlock/interlock/internal/wire"
)

// A reclaim puts back a hold that Redis has lost in a restart or a failover. docs/design.md has the argument.
//
// It has two steps: the entry is stored again, and then the hold makes sure that the new epoch has granted nothing
// so far. Until then Redis may show an entry that proves nothing. So the hold's other requests wait, and
// it stays valid only for the time that it had.
type reclaim struct {
	request *Request
	// waiting are sent when the hold is back.
	waiting []*Request
}

// isInNewEpoch reports whether a reply comes from another epoch than the one that last showed the hold.
// If the hold is missing in its own epoch, it has expired, or was broken or deleted.
func (h *hold) isInNewEpoch(r *wire.Result) bool {
	return h.seen.epoch != "" && r.Epoch.ID != "" && r.Epoch.ID != h.seen.epoch
}

// needsReclaim reports whether a reply that has not found the hold must begin a reclaim.
// A hold that has made guarded writes is lost instead, because those may have been lost with it.
func (h *hold) needsReclaim(r *wire.Result) bool { return h.isInNewEpoch(r) && !h.grant.hasWritten }

// delayForReclaim takes the final result of a request of a valid hold. missing means that it did not find the hold.
// It reports whether the result says nothing because of a reclaim, and the request will be sent again.
func (h *hold) delayForReclaim(req *Request, handler handler, r *wire.Result, missing bool) bool {
	switch {
	case r.Err != nil:
		return false
	case h.reclaim != nil: // One is under way.
	case r.Sent.Before(h.reclaimedAt): // One has finished since the request was sent.
	case missing && h.needsReclaim(r):
		h.reclaim = &reclaim{}
		h.sendReclaim()
	default:
		return false
	}
	req.handler = handler
	h.sendAfterReclaim(req)
	return true
}

// sendAfterReclaim sends a request now, unless the hold is being reclaimed.
func (h *hold) sendAfterReclaim(req *Request) {
	if h.reclaim == nil {
		h.table.sendRequest(req)
		return
	}
	if req.task != nil {
		req.task.request = req
	}
	h.reclaim.waiting = append(h.reclaim.waiting, req)
}

func (h *hold) reclaimOp() *wire.Reclaim {
	op := &wire.Reclaim{
		Token:    h.token,
		Params:   h.params,
		Grant:    h.grant.info,
		Deadline: h.grant.expires + h.spec.StopTime.Microseconds(),
		Least:    h.timeLeft() + h.spec.StopTime,
	}
	if h.upgrade != nil { // It is a reader. The next renewal asks for the upgrade again.
		op.Mode = wire.Read
		op.Sequence--
	}
	return op
}

func (h *hold) sendReclaim() {
	// A release must leave a tombstone while an attempt of this request has had no answer.
	// So mayExist is set now, and gets its earlier value back if the reply shows that there is no such attempt.
	mayExist := h.entry.mayExist
	h.entry.mayExist = true
	h.sendReclaimStep(h.reclaimOp(), func(r *wire.Result) {
		h.entry.mayExist = mayExist || r.MayHaveRun
		switch {
		case r.Status == wire.Locked: // It has not finished removing earlier holders.
			h.sendReclaim()
		case r.Status != wire.Held:
			h.failReclaim(errNotInRedis)
		default:
			h.checkNothingGranted(r.Epoch, h.sendReclaimStep, h.finishReclaim)
		}
	})
}

// sendReclaimStep sends one request of a reclaim, and passes its final result on if the hold is still valid by then.
func (h *hold) sendReclaimStep(op wire.Op, then func(*wire.Result)) {
	call := h.urgentCall(op, wire.RetryAlways)
	call.Replicas = wire.Replicas{} // The renewal that follows waits for them.
	h.reclaim.request = h.table.send(call, nil, func(r *wire.Result) {
		h.lastErr = r.Err
		if r.Final && (h.state == recording || h.checkValid()) {
			then(r)
		}
	})
}

// checkNothingGranted finds out whether an epoch had granted no lock when this was called. send takes its requests to Redis.
func (h *hold) checkNothingGranted(epoch wire.Epoch, send func(wire.Op, func(*wire.Result)), then func(epoch wire.Epoch, nothing bool)) {
	ifAbsent := func(marker string, next func()) {
		send(wire.FindMarker(marker), func(r *wire.Result) {
			if r.Status == wire.Gone {
				next()
			} else {
				then(epoch, false)
			}
		})
	}
	// Whoever grants first in an epoch stores its marker before that.
	ifAbsent(wire.OpenMarker(epoch.ID), func() {
		// A server that has the former epoch's marker has kept its scripts. Unchecked ones may then have granted without a marker.
		ifAbsent(wire.OpenMarker(h.seen.epoch), func() {
			// Those two answers count only if the server was still in the epoch.
			send(&wire.Survey{}, func(r *wire.Result) { then(epoch, r.Epoch.ID == epoch.ID) })
		})
	})
}

func (h *hold) finishReclaim(epoch wire.Epoch, nothingGranted bool) {
	if !nothingGranted {
		h.failReclaim(errReclaimedLate)
		return
	}
	waiting := h.reclaim.waiting
	h.reclaim = nil
	h.reclaimedAt = h.now()
	h.seenIn(epoch)
	h.notes.synced = noteValues{}
	for _, req := range waiting {
		if req.handler != nil { // Otherwise it has been withdrawn.
			h.table.sendRequest(req)
		}
	}
}

func (h *hold) failReclaim(cause error) {
	if h.state == recording {
		h.failRecord(cause)
	} else {
		h.lose(cause)
	}
}

// stopReclaiming is called when the hold is no longer valid.
func (h *hold) stopReclaiming() {
	if h.reclaim != nil {
		h.table.withdraw(h.reclaim.request)
		h.reclaim = nil
	}
}

// loseMissing loses a hold that a reply has not found, and that cannot be reclaimed.
func (h *hold) loseMissing(r *wire.Result) {
	if !h.isInNewEpoch(r) {
		h.lose(errNotInRedis)
		return
	}
	h.lose(errForgottenWithWrites)
	h.reclaimStopTime()
}

// reclaimStopTime puts a lost hold back as a broken one, which keeps others out while its work stops.
func (h *hold) reclaimStopTime() {
	left := h.spec.StopTime - h.now().Sub(h.ending.began)
	if h.state != lost || left <= 0 {
		return
	}
	op := h.reclaimOp()
	op.Deadline = 0
	op.Least = left
	op.Broken = true
	h.entry.mayExist = true
	h.table.send(wire.Call{Key: h.spec.Key, Op: op, Priority: wire.PriorityRenew}, nil, nil)
}

// releaseInNewEpoch ends a hold whose release has not shown that it was held all the time.
// If the epoch has granted nothing, nobody else can have had the lock.
func (h *hold) releaseInNewEpoch(epoch wire.Epoch) {
	send := func(op wire.Op, then func(*wire.Result)) {
		call := wire.Call{Key: h.spec.Key, Op: op, Priority: wire.PriorityRelease}
		h.ending.request = h.table.send(call, h.ending.task, func(r *wire.Result) {
			if r.Final {
				then(r)
			}
		})
	}
	h.checkNothingGranted(epoch, send, func(_ wire.Epoch, nothingGranted bool) {
		if !nothingGranted {
			h.reportEnd(EventLost, errNotInRedis)
		}
		h.finishRelease(nil)
	})
}
