package hold

import (
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// grant is what Redis has given to the token.
type grant struct {
	info wire.Grant
	// start is the server's time of the grant. It equals info.Stamp, which identifies the grant,
	// except after the server's clock has been set back: stamps are then ahead of the clock.
	start      int64
	expires    int64     // on the server's clock
	arrived    time.Time // when the client learned of the grant
	validUntil time.Time // until when this process may act on it
	leases     int64     // how many have had a fence from it
	delivered  bool      // a caller has had a lease, so the minimum hold applies
	hasWritten bool      // a lease has used a guarded write
}

// onGrant takes a grant that was made at start, from a reply or from a message. If it is usable, the requester gets it.
func (h *hold) onGrant(r *wire.Result, start int64) {
	expires := h.spec.expiry(&r.Reply, start)
	until := validUntil(r, expires)
	if h.state != confirming && h.needsConfirming(start, expires, until) {
		h.confirm()
		return
	}
	if h.table.timeUntil(until) <= 0 {
		// The pause lets this grant expire in Redis too, or the next acquire would only find it again.
		inRedis := r.Until(expires) + h.spec.StopTime
		h.retryExpiredGrant(min(inRedis, pollInterval))
		return
	}

	h.stopPoll()
	h.setState(held)
	g := &h.grant
	g.info.Stamp = r.Stamp
	g.info.Fence = r.Fence
	g.start = start
	g.expires = expires
	g.arrived = h.now()
	g.validUntil = until
	h.lastErr = nil
	h.seenIn(r.Epoch)
	h.renewal.syncedSequence = g.info.Sequence
	h.renewal.mayHaveMissedBreak = h.table.subscription.beganAfter(r.Sent)
	h.planRenewal()
	h.resetTimer()
	h.requester.onGranted()
}

func (h *hold) use(u user) {
	h.requester = nil
	h.user = u
}

// needsConfirming reports whether a grant must be renewed before a caller gets it.
func (h *hold) needsConfirming(start, expires int64, until time.Time) bool {
	spec := h.spec
	if spec.Replicas.Count > 0 || h.table.timeUntil(until) < spec.MinUsableTTL() {
		return true
	}
	// When Redis hands the lock to a waiter, that grant has less than the full TTL. The stop time
	// is subtracted from it too, so a hold with a stop time also needs the renewal first.
	needsFullTTL := spec.FullTTL || spec.StopTime > 0
	return needsFullTTL && expires < start+spec.FirstTTL().Microseconds()
}

// confirm renews a grant before a caller gets it.
//
// This is also how a grant waits for replicas. WAIT covers only the writes of its own
// connection, and a hand-over was written by the connection of the client that released.
func (h *hold) confirm() {
	h.setState(confirming)
	h.sendPoll(h.spec.Replicas, wire.RetryBriefly)
}

// retryExpiredGrant acquires again when a grant expired before it reached a caller, if the requester allows that.
func (h *hold) retryExpiredGrant(pause time.Duration) {
	if err := h.requester.onExpired(); err != nil {
		h.fail(failure{asked: h.table.lastSerial, err: err})
	} else if pause > 0 && h.spec.StopTime > 0 {
		h.release(nil, false) // Redis would keep this grant for the stop time. The requester goes on with another hold.
	} else {
		h.acquireAgain(pause)
	}
}

func (h *hold) markTaken()     { h.entry.handleToken = "" }
func (h *hold) markWritten()   { h.grant.hasWritten = true }
func (h *hold) markDelivered() { h.grant.delivered = true }

// takeFence gives each exclusive lease a higher fence than the last. Readers share the grant's.
func (h *hold) takeFence() int64 {
	h.grant.leases++
	return h.lastFence()
}

// lastFence is the largest fence that the hold has given out.
func (h *hold) lastFence() int64 {
	if h.spec.Mode == wire.Exclusive {
		return h.grant.info.Fence + max(h.grant.leases-1, 0)
	}
	return h.grant.info.Fence
}

// nextFenceAt allows one fence for each microsecond since the grant. Redis takes the next grant's fence
// from its clock in microseconds, and that fence must be higher than all of these. 2% is for drift.
func (h *hold) nextFenceAt() time.Time {
	d := time.Duration(h.grant.leases) * time.Microsecond
	return h.grant.arrived.Add(d + d/50)
}

// timeLeft is for how long this process may still act on the grant.
func (h *hold) timeLeft() time.Duration { return h.table.timeUntil(h.grant.validUntil) }

// checkValid is called before anything acts on a hold, because after a pause of the process the timer may not have fired yet.
func (h *hold) checkValid() bool {
	if h.state.isHeld() && h.timeLeft() <= 0 {
		h.lose(h.expiryCause())
	}
	return h.state.isHeld()
}

func (h *hold) expiryCause() error {
	switch {
	case h.atMaxHold():
		return fmt.Errorf("%w: it reached its maximum hold of %v", lockerr.ErrLeaseLost, h.spec.MaxHold)
	case h.lastErr != nil:
		return fmt.Errorf("%w: it could not be renewed: %w", lockerr.ErrLeaseLost, h.lastErr)
	case h.wantsRenewal():
		return lockerr.WithReason(lockerr.ErrLeaseLost, "it could not be renewed in time")
	}
	return lockerr.WithReason(lockerr.ErrLeaseLost, "it expired")
}

// atMaxHold reports whether no renewal can move the deadline any more.
func (h *hold) atMaxHold() bool { return h.grant.expires >= h.spec.latestDeadline(h.grant.start) }

// lose makes a hold invalid. It is not released until its user says so: its remaining TTL keeps others out while the work stops.
func (h *hold) lose(cause error) {
	if h.state.isHeld() {
		h.stopRenewing(cause)
		h.setState(lost)
		h.ending.began = h.now()
		h.setTimer(h.giveUpAt())
	}
	if h.state == lost {
		h.user.onLost(cause)
	}
}
