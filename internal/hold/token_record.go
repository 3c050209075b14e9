package hold

import (
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// maxRecordFailures is the number of failed attempts to record after which the hold is no longer renewed.
const maxRecordFailures = 3

// record asks Redis to replace the hold with the outcome of its Once. The request is retried for as long as the hold is valid.
func (h *hold) record(outcome Outcome, ttl time.Duration) *Task {
	t := h.table
	task := t.newTask()
	h.ending = ending{began: h.now(), task: task}
	// The renewals in flight are withdrawn. continueRecording sends new ones if the record takes long.
	h.stopRenewing(lockerr.ErrNotHeld)
	h.setState(recording)
	h.renewal.background = nil
	h.continueRecording()

	op := &wire.Record{
		Token:     h.token,
		Stamp:     h.grant.info.Stamp,
		TTL:       ttl,
		Tombstone: h.entry.mayExist,
		Failed:    outcome.Failed,
		Text:      outcome.Text,
	}
	call := h.urgentCall(op, wire.RetryAlways)
	call.Priority = wire.PriorityRelease // Many results at once must not delay renewals.
	made := record{outcome: outcome, asked: t.lastSerial}
	req := &Request{call: call, task: task}
	var onResult handlerFunc
	onResult = func(r *wire.Result) {
		missing := r.Status == wire.Gone
		if r.Final && h.delayForReclaim(req, onResult, r, missing) {
			return // The request will be sent again.
		}
		h.onRecordReply(made, r)
	}
	req.handler = onResult
	h.ending.request = req
	h.sendAfterReclaim(req)
	return task
}

// continueRecording renews a hold whose record has had no reply yet, because a large result may wait
// for longer than a TTL behind others. If the record keeps failing, the hold is left to expire.
func (h *hold) continueRecording() {
	if h.timeLeft() <= 0 {
		h.failRecord(lockerr.Join(errRecordExpired, unfinished(h.lastErr)))
		return
	}
	if h.ending.failures < maxRecordFailures {
		h.renewIfDue()
	}
	at := h.now().Add(h.timeLeft())
	if h.renewal.due.After(h.now()) {
		at = earlier(at, h.renewal.due)
	}
	h.setTimer(at)
}

// onRenewReplyWhileRecording never loses the hold, because the reply "gone" may mean that the record has been made.
func (h *hold) onRenewReplyWhileRecording(op *wire.Renew, r *wire.Result) {
	isOutdated := h.reclaim != nil || r.Sent.Before(h.reclaimedAt)
	if !r.Final || (!r.Holds() && !isOutdated) {
		return
	}
	h.renewal.background = nil
	h.renewal.inFlight = nil
	if isOutdated || !r.Replicated {
		h.planRenewal()
	} else {
		h.onRenewed(op, r)
	}
	h.continueRecording()
}

func (h *hold) onRecordReply(made record, r *wire.Result) {
	switch {
	case !r.Final:
		h.ending.failures++
		h.onEndingError(r)
	case r.Err != nil && r.MayHaveRun:
		h.failRecord(fmt.Errorf("the result may or may not have been recorded: %w", r.Err))
	case r.Err != nil:
		h.failRecord(r.Err)
	case r.Status == wire.Forgotten:
		// Forget came during the run. The runner keeps its result, and nobody else gets it.
		h.reportEnd(EventReleased, nil)
		h.release(nil, false)
	case r.Status != wire.Done && r.MayHaveRun:
		// Either the hold was broken, or another attempt made a record that has expired or been forgotten since.
		h.failRecord(errRecordUnknown)
	case r.Status != wire.Done:
		h.failRecord(errNotInRedis)
	default:
		if !r.Replicated {
			h.ending.task.finish(h.spec.errNotReplicated()) // The work is done, so the record stays.
		}
		h.user.onRecord(made)
		h.finishRelease(nil)
	}
}

// failRecord releases instead of recording. If an attempt did make a record, the release leaves that alone.
func (h *hold) failRecord(err error) {
	h.table.withdraw(h.ending.request)
	h.reportEnd(EventLost, err)
	h.release(nil, false)
}

// onRecordFound handles an acquire that has found the record of a Once.
func (h *hold) onRecordFound(asked serial, r *wire.Result) {
	found := record{outcome: Outcome{Text: r.Text, Failed: r.Status == wire.RunFailed}, asked: asked}
	if r.RecordedAt != 0 { // The record has expired, and is only for some of the calls: see the type record.
		age := -r.Until(r.RecordedAt)
		found.expired = true
		found.madeAfterCall = h.wait.firstAsked
		found.madeAfter = r.Sent.Add(-age - age/100) // Redis read its clock no earlier than Sent, and 1% is for drift.
	}
	h.requester.onRecord(found)
	h.release(nil, false)
}
