package hold

import (
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// release is what a hold needs while it ends.
type release struct {
	began   time.Time
	request *Request
	task    *Task  // of the caller that waits for the end, if there is one
	event   *Event // is reported when the outcome is known
	// expectsEntry means that the holder believed that it had the lock. The reply "gone" then shows that it had lost it.
	expectsEntry bool
	failures     int // of the attempts to record
}

// startRelease ends a hold, and takes back whatever it may have left in Redis.
func (t *Table) startRelease(h *hold, r *release) {
	if h.state.isReleasing() || h.state == done {
		return
	}
	h.release, r.began = r, t.Now
	t.rememberRelease(h)
	t.stopRenewing(h, lockerr.ErrNotHeld)
	if handle := h.entry.handleToken; handle != "" {
		t.givingBack[handle] = append(t.givingBack[handle], h)
	}
	if h.entry.request != nil {
		// Unlike t.withdraw, this keeps the handler: the result says whether there is anything to release.
		t.setState(h, withdrawing)
		t.Effects.withdraw = append(t.Effects.withdraw, h.entry.request)
	} else {
		t.sendRelease(h)
	}
	t.leaveQueue(h)
}

// giveUpAt is when nothing of the token can be in Redis any more, or when a closed client stops trying.
func (t *Table) giveUpAt(h *hold) time.Time {
	if t.closing.phase == closed {
		return t.Now.Add(CloseTimeout)
	}
	return t.Now.Add(h.renewal.longest + wire.SessionTTL + wire.TombstoneTTL)
}

// sendRelease sends the release, unless it is in flight already. It is called again for each result
// of the acquire, and ends the hold as soon as one shows that there is nothing to release.
func (t *Table) sendRelease(h *hold) {
	// An attempt that has had no answer may reach Redis after the release. A tombstone makes Redis refuse it.
	tombstone := h.entry.mayExist || h.entry.request != nil
	if !tombstone && !h.entry.exists {
		t.finishRelease(h, nil)
		return
	}
	if h.state == releasing {
		return
	}
	t.setState(h, releasing)
	t.setTimer(&h.timer, h, t.giveUpAt(h))
	call := wire.Call{Key: h.spec.Key, Op: h.releaseOp(tombstone), Priority: wire.PriorityRelease, Retry: wire.RetryAlways}
	h.release.request = t.send(call, h.release.task, func(_ *Request, r *wire.Result) { t.onReleaseReply(h, tombstone, r) })
}

func (h *hold) releaseOp(tombstone bool) wire.Op {
	if h.entry.handleToken != "" {
		return &wire.Transfer{From: []string{h.token}, To: h.entry.handleToken, Params: h.spec.Params, Back: true, Tombstone: tombstone}
	}
	op := &wire.Release{Token: h.token, Stamp: h.grant.info.Stamp, Fence: h.lastFence(), Tombstone: tombstone}
	if h.spec.MinHold > 0 && h.grant.delivered {
		op.NotBefore = h.grant.start + h.spec.MinHold.Microseconds()
	}
	return op
}

func (t *Table) onReleaseReply(h *hold, tombstone bool, r *wire.Result) {
	switch rel := h.release; {
	case !r.Final:
		t.onEndingError(h, r)
	case r.Err == nil && r.Status != wire.Done && rel.expectsEntry && !r.MayHaveRun && t.Now.Before(h.grant.validUntil):
		// No other attempt can have released the entry, and it cannot have expired since. So it had been lost.
		t.reportRelease(h, EventLost, errNotInRedis)
		t.finish(rel.task, errNotInRedis)
		t.finishRelease(h, nil)
	case r.Status == wire.Foreign && tombstone && r.Sent.Sub(rel.began) < wire.TombstoneTTL:
		// Another library's lock is at the key, so Redis could not store the tombstone. The caller need not
		// wait, but the release is repeated for as long as a late acquire could still take the lock.
		t.reportRelease(h, EventReleased, nil)
		t.finish(rel.task, nil)
		t.setState(h, releasePaused)
		t.setTimer(&h.timer, h, t.Now.Add(pollInterval))
	default:
		t.finishRelease(h, r.Err)
		// The lock may have gone to another call of this client, which need not wait for its next poll to learn that.
		if w := t.waiters[h.spec.Key]; w != nil && !t.getsMessages(w) {
			t.scheduleHeartbeat(w, t.Now)
		}
	}
}

// onEndingError handles an error of a release or a record, which is being retried.
// If only an operator can end the error, the caller is told now.
func (t *Table) onEndingError(h *hold, r *wire.Result) {
	h.lastErr = r.Err
	if t.closing.closeTask != nil {
		t.closing.closeTask.lastErr = r.Err
	}
	if r.Permanent {
		t.finish(h.release.task, fmt.Errorf("%w; it is still being retried", unfinished(r.Err)))
	}
}

// finishRelease is the end of a hold. With an error, its entry is left to expire.
func (t *Table) finishRelease(h *hold, err error) {
	t.withdraw(h.release.request)
	t.withdraw(h.renewal.background)
	t.rememberRelease(h)
	t.reportRelease(h, EventReleased, err)
	t.finish(h.release.task, err)
	removeFrom(t.givingBack, h.entry.handleToken, h)
	t.closing.noteFailure(err)
	t.setState(h, done)
}
