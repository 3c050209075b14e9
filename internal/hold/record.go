package hold

import (
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

var (
	errEndedBeforeRecord = lockerr.WithReason(lockerr.ErrLeaseLost, "it ended before its result could be recorded")
	errRecordUnknown     = lockerr.WithReason(lockerr.ErrLeaseLost, "Redis no longer has it, and the result may or may not have been recorded")
	errRecordExpired     = lockerr.WithReason(lockerr.ErrLeaseLost, "it expired, and the result may or may not have been recorded")
)

// maxRecordFailures is after how many failed attempts to record a hold is no longer renewed.
const maxRecordFailures = 3

// An Outcome is how the run of a Once ended: with a result, or with the text of a failure.
type Outcome struct {
	Text   string
	Failed bool
}

// Record ends the lease of a Once by turning its hold into a record that lasts for ttl. That is retried for as long as the lease is valid.
func (t *Table) Record(l *Lease, outcome Outcome, ttl time.Duration) *Task {
	if l.unlockErr != nil {
		return finished(lockerr.Join(errEndedBeforeRecord, l.err))
	}
	if t.Err(l) != nil {
		return t.Unlock(l, CleanupWait)
	}
	h := l.hold
	for _, nested := range h.leases {
		nested.end(lockerr.ErrNotHeld)
		t.stop(nested, lockerr.ErrNotHeld)
	}
	h.leases = nil
	h.release = &release{task: &Task{}, event: t.deferEvent(h, l.group), began: t.Now}
	t.stopRenewing(h, lockerr.ErrNotHeld)
	t.setState(h, recording)
	h.renewal.background = nil
	t.continueRecording(h)
	op := &wire.Record{Token: h.token, Stamp: h.grant.info.Stamp, TTL: ttl, Tombstone: h.entry.mayExist, Failed: outcome.Failed, Text: outcome.Text}
	asked := t.lastSerial
	call := t.urgentCall(h, op, wire.RetryAlways)
	call.Priority = wire.PriorityRelease // Many results at once must not delay renewals.
	h.release.request = t.send(call, h.release.task, func(_ *Request, r *wire.Result) {
		t.onRecordReply(h, asked, outcome, r)
	})
	return h.release.task
}

// continueRecording renews a hold whose record has had no reply yet, because a large result may wait
// for longer than a TTL behind others. If the record keeps failing, the hold is left to expire.
func (t *Table) continueRecording(h *hold) {
	if !t.Now.Before(h.grant.validUntil) {
		t.failRecord(h, lockerr.Join(errRecordExpired, unfinished(h.lastErr)))
		return
	}
	if h.release.failures < maxRecordFailures {
		t.renewIfDue(h)
	}
	at := h.grant.validUntil
	if h.renewal.due.After(t.Now) {
		at = earlier(at, h.renewal.due)
	}
	t.setTimer(&h.timer, h, at)
}

// onRenewReplyWhileRecording ignores every outcome but a success. The reply "gone" may mean that the record has been made.
func (t *Table) onRenewReplyWhileRecording(h *hold, op *wire.Renew, r *wire.Result) {
	if r.Holds() && r.Replicated {
		h.renewal.background, h.renewal.inFlight = nil, nil
		t.onRenewed(h, op, r)
		t.continueRecording(h)
	}
}

func (t *Table) onRecordReply(h *hold, asked serial, outcome Outcome, r *wire.Result) {
	switch {
	case !r.Final:
		h.release.failures++
		t.onEndingError(h, r)
	case r.Err != nil && r.MayHaveRun:
		t.failRecord(h, fmt.Errorf("the result may or may not have been recorded: %w", r.Err))
	case r.Err != nil:
		t.failRecord(h, r.Err)
	case r.Status == wire.Forgotten:
		// Forget came during the run. The runner keeps its result, and nobody else gets it.
		t.reportRelease(h, EventReleased, nil)
		t.finish(h.release.task, nil)
		t.startRelease(h, &release{})
	case r.Status != wire.Done && r.MayHaveRun:
		// Either the hold was broken, or another attempt made a record that has expired or been forgotten since.
		t.failRecord(h, errRecordUnknown)
	case r.Status != wire.Done:
		t.failRecord(h, errNotInRedis)
	default:
		if !r.Replicated {
			t.finish(h.release.task, h.spec.errNotReplicated()) // The work is done, so the record stays.
		}
		h.queue.endCalls(asked, func(l *Lease) { t.deliver(l, outcome) })
		t.finishRelease(h, nil)
		t.leaveQueue(h)
	}
}

// failRecord releases instead of recording. If an attempt did make a record, the release leaves that alone.
func (t *Table) failRecord(h *hold, err error) {
	t.withdraw(h.release.request)
	t.reportRelease(h, EventLost, err)
	t.finish(h.release.task, err)
	t.startRelease(h, &release{})
}

// onRecordFound handles an acquire that has found the record of a Once.
//
// A call may have a result only if that was on record at some moment during the call. A live record is
// so for every call that had started when the request was sent. Redis also returns a record that was made
// while the hold waited, and has expired since. That one is only for the calls that had started before it was made.
func (t *Table) onRecordFound(h *hold, asked serial, r *wire.Result) {
	age := -r.Until(r.RecordedAt)
	madeAfter := r.Sent.Add(-age - age/100) // Redis read its clock no earlier than Sent, and 1% is for drift.
	h.queue.endCalls(asked, func(l *Lease) {
		if r.RecordedAt == 0 || l.serial <= h.wait.firstAsked || l.started.Before(madeAfter) {
			t.deliver(l, Outcome{r.Text, r.Status == wire.RunFailed})
		}
	})
	t.startRelease(h, &release{})
}

// deliver ends a call with the outcome of another call's run.
func (t *Table) deliver(l *Lease, outcome Outcome) {
	l.queue.remove(l)
	l.state, l.Result = Recorded, outcome.Text
	if outcome.Failed {
		l.state, l.err = Ended, fmt.Errorf("%w: %q", lockerr.ErrRunFailed, outcome.Text)
	}
	t.finish(&l.Task, nil)
}
