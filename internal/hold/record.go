package hold

import "github.com/interlock/interlock/internal/wire"

// Record ends the lease of a Once by turning its hold into a record. That is retried for as long as the lease is valid.
func (t *Table) Record(l *Lease, result string) *Task {
	if l.unlockErr != nil {
		return finished(Join(WithReason(ErrLeaseLost, "it ended before its result could be recorded"), l.err))
	}
	if t.Err(l) != nil {
		return t.Unlock(l, CleanupWait)
	}
	h := l.hold
	for _, nested := range h.leases {
		nested.end(ErrNotHeld)
		t.stop(nested, ErrNotHeld)
	}
	h.leases = nil
	h.release = &release{task: &Task{}, event: t.deferEvent(h, l.group), began: t.Now}
	t.stopRenewing(h, ErrNotHeld)
	t.setState(h, recording)
	t.setTimer(&h.timer, h, h.grant.validUntil)
	op := &wire.Record{Token: h.token, Stamp: h.grant.info.Stamp, TTL: h.spec.RecordTTL, Tombstone: h.entry.mayExist, Result: result}
	h.release.request = t.send(t.urgentCall(h, op, wire.RetryAlways), nil, func(_ *Request, r *wire.Result) { t.onRecordReply(h, op, r) })
	return h.release.task
}

func (t *Table) onRecordReply(h *hold, op *wire.Record, r *wire.Result) {
	switch {
	case !r.Final:
		h.lastErr = r.Err
	case r.Err != nil:
		t.failRecord(h, r.Err)
	case r.Status == wire.Gone && r.MayHaveRun && t.Now.Sub(h.release.began) >= op.TTL && t.Now.Before(h.grant.validUntil):
		// Unless the hold was broken, another attempt made a short record, which has expired since.
		// That is good enough for the runner, but not for the callers that wait for its result.
		t.reassignCallers(h)
		if h.spec.Replicas.Count > 0 {
			t.finish(h.release.task, h.spec.errNotReplicated())
		}
		t.finishRelease(h, nil)
	case r.Status != wire.Done:
		t.failRecord(h, errNotInRedis)
	default:
		if !r.Replicated {
			t.finish(h.release.task, h.spec.errNotReplicated()) // The work is done, so the record stays.
		}
		t.deliverRecord(h, op.Result)
		t.finishRelease(h, nil)
	}
}

// failRecord releases instead of recording. If an attempt did make a record, the release leaves that alone.
func (t *Table) failRecord(h *hold, err error) {
	t.withdraw(h.release.request)
	t.reportRelease(h, EventLost, err)
	t.finish(h.release.task, err)
	t.startRelease(h, &release{})
}
