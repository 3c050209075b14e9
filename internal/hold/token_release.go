package hold

import (
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// ending is what a hold needs while it is lost, recorded or released.
type ending struct {
	began   time.Time
	request *Request
	task    *Task // of the caller that waits for the end, if there is one
	// expectsEntry means that the holder believed that it had the lock. The reply "gone" then shows that it had lost it.
	expectsEntry bool
	// wasReclaiming means that an entry in Redis does not show that the lock was held all the time.
	wasReclaiming bool
	failures      int // of the attempts to record
}

// release ends a hold, and takes back whatever it may have left in Redis.
func (h *hold) release(task *Task, expectsEntry bool) {
	if h.state.isReleasing() || h.state == done {
		return
	}
	t := h.table
	requester := h.requester
	h.requester = nil
	h.ending = ending{began: h.now(), task: task, expectsEntry: expectsEntry, wasReclaiming: h.reclaim != nil}
	h.stopRenewing(lockerr.ErrNotHeld)
	if handle := h.entry.handleToken; handle != "" {
		t.givingBack[handle] = append(t.givingBack[handle], h)
	}
	if h.entry.request != nil {
		// Only the transport knows whether the acquire was sent. Its result leads to sendRelease.
		h.setState(withdrawing)
		t.stopAttempts(h.entry.request)
	} else {
		h.sendRelease()
	}

	// This comes last, so that the release goes before the request of the next hold.
	if requester != nil {
		requester.onEnded()
	} else {
		h.user.onEnded()
	}
}

// giveUpAt is when a release is no longer needed, because all that the token may have in Redis has expired.
// A closed client gives up sooner.
func (h *hold) giveUpAt() time.Time {
	if h.table.closing.phase == closed {
		return h.now().Add(CloseTimeout)
	}
	return h.now().Add(h.renewal.longest + wire.SessionTTL + wire.TombstoneTTL)
}

// A releaseRequest is a release or, after a Resume that has failed, a transfer back to the handle.
type releaseRequest struct {
	Request
	op   wire.Release
	hold *hold
}

// sendRelease sends the release, unless it is in flight already. It is called again for each result
// of the acquire, and ends the hold as soon as one shows that there is nothing to release.
func (h *hold) sendRelease() {
	// An attempt that has had no answer may reach Redis after the release. A tombstone makes Redis refuse it.
	tombstone := h.entry.mayExist || h.entry.request != nil
	if !tombstone && !h.entry.exists {
		h.finishRelease(nil)
		return
	}
	if h.state == releasing {
		return
	}
	h.setState(releasing)
	h.setTimer(h.giveUpAt())

	req := &releaseRequest{hold: h}
	req.op = wire.Release{Token: h.token, Fence: h.lastFence(), Tombstone: tombstone}
	req.op.Contended = h.wait.firstSeen > 0 || h.table.waiters[h.spec.Key] != nil
	if h.spec.MinHold > 0 && h.grant.delivered {
		req.op.NotBefore = h.grant.start + h.spec.MinHold.Microseconds()
	}
	call := wire.Call{Key: h.spec.Key, Op: &req.op, Priority: wire.PriorityRelease, Retry: wire.RetryAlways}
	if h.entry.handleToken != "" {
		call.Op = h.transferBack(tombstone)
	}
	req.Request = Request{call: call, handler: req, task: h.ending.task}
	h.ending.request = &req.Request
	h.table.sendRequest(&req.Request)
}

func (req *releaseRequest) onResult(r *wire.Result) {
	h := req.hold
	switch {
	case !r.Final:
		h.onEndingError(r)
	case h.mayHaveHadRival(r):
		h.releaseInNewEpoch(r.Epoch)
	case h.wasLostBefore(r):
		h.reportEnd(EventLost, errNotInRedis)
		h.finishRelease(nil)
	case r.Status == wire.Foreign && req.op.Tombstone && r.Sent.Sub(h.ending.began) < wire.TombstoneTTL:
		// Another library's lock is at the key, so Redis could not store the tombstone. The caller need not
		// wait, but the release is repeated for as long as a late acquire could still take the lock.
		h.reportEnd(EventReleased, nil)
		h.setState(releasePaused)
		h.setTimer(h.now().Add(pollInterval))
	default:
		h.finishRelease(r.Err)
		// The lock may have gone to another call of this client, which need not wait for its next poll to learn that.
		if w := h.table.waiters[h.spec.Key]; w != nil && !w.getsMessages() {
			w.scheduleHeartbeat(h.now())
		}
	}
}

// wasLostBefore reports whether the reply to a release proves that the holder had lost the lock: Redis did not
// have the entry, no other attempt can have released it, and it cannot have expired since the holder let go.
func (h *hold) wasLostBefore(r *wire.Result) bool {
	missing := r.Err == nil && r.Status != wire.Done
	return missing && h.ending.expectsEntry && !r.MayHaveRun && h.timeLeft() > 0
}

// mayHaveHadRival reports whether another client may have had the lock before this release, and the only
// reason for that doubt is a restart or a failover.
func (h *hold) mayHaveHadRival(r *wire.Result) bool {
	unproven := h.ending.expectsEntry && h.ending.wasReclaiming
	return (unproven || h.wasLostBefore(r)) && h.needsReclaim(r)
}

// onEndingError handles an error of a release or a record, which is being retried.
// If only an operator can end the error, the caller is told now.
func (h *hold) onEndingError(r *wire.Result) {
	h.lastErr = r.Err
	h.table.closing.noteRetry(r.Err)
	if r.Permanent {
		h.ending.task.finish(fmt.Errorf("%w; it is still being retried", unfinished(r.Err)))
	}
}

// reportEnd gives the outcome of a release or a record to the user and to the caller that waits.
func (h *hold) reportEnd(kind EventKind, err error) {
	if h.user != nil {
		h.user.onReleased(kind, err)
	}
	h.ending.task.finish(err)
}

// finishRelease is the end of a hold. With an error, its entry is left to expire.
func (h *hold) finishRelease(err error) {
	t := h.table
	t.withdraw(h.ending.request)
	t.withdraw(h.renewal.background)
	h.reportEnd(EventReleased, err)
	if handle := h.entry.handleToken; handle != "" {
		removeFrom(t.givingBack, handle, h)
	}
	t.closing.noteFailure(err)
	h.setState(done)
}
