package hold

import (
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

const (
	// MaxExtension is the longest that a hold can be extended by.
	MaxExtension = 30 * 24 * time.Hour
	// maxGivingBack limits how many failed Resumes of one handle may be waiting for Redis.
	maxGivingBack = 16
	// transferReplySize allows for the longest metadata. That has 4 KiB, and URL encoding may triple it.
	transferReplySize = 13 << 10
)

func (h *hold) detach(commit func() error) *Task {
	h.setState(detaching)
	h.resetTimer()
	h.renewal.detachment++
	req := h.renew(h.spec.TTL, wire.RetryBriefly, h.table.newTask())
	req.commitDetach = commit
	return req.task
}

// finishDetach takes the outcome of the renewal, and returns that of the Detach.
func (h *hold) finishDetach(err error, commit func() error) error {
	if err == nil {
		err = commit()
	}
	if err != nil {
		h.renewal.detachment++ // The next renewal tells Redis that the hold has a holder after all.
		h.setState(held)
		return err
	}
	// The entry belongs to the handle now, and the renewal has left a tombstone if one was needed.
	// So the release finds nothing to send.
	h.entry = entry{}
	h.release(nil, false)
	return nil
}

// resume moves a detached hold from the handle's token to this one.
func (h *hold) resume(handle wire.Handle) {
	t := h.table
	t.countByState[h.state]--
	h.state = resuming // This is its first state, and no transition.
	t.countByState[h.state]++

	// An earlier Resume may have moved the hold to its own token, and not yet have moved it back.
	from := []string{handle.Token}
	for _, earlier := range t.givingBack[handle.Token] {
		from = append(from, earlier.token)
	}
	if len(from) > maxGivingBack {
		h.fail(failure{asked: t.lastSerial, err: lockerr.ErrNoAnswer})
		return
	}

	h.entry.handleToken = handle.Token
	h.grant.info = handle.Grant
	h.renewal.longest = MaxExtension // The earlier holder may have extended the hold by any amount.
	op := &wire.Transfer{From: from, To: h.token, Params: h.params}
	call := wire.Call{Key: h.spec.Key, Op: op, Priority: wire.PriorityAcquire, ReplySize: transferReplySize}
	h.entry.request = t.send(call, nil, h.onTransferReply)
}

func (h *hold) onTransferReply(r *wire.Result) {
	if !h.updateEntry(r) {
		return
	}
	switch {
	case r.Err != nil:
		h.fail(failure{asked: h.table.lastSerial, err: r.Err})
	case r.Holds():
		h.params = r.Text // A reclaim needs the permits and the metadata, and a handle does not have them.
		h.confirm()
	default:
		h.fail(failure{asked: h.table.lastSerial, err: errHandleExpired})
	}
}

// transferBack returns what takes the place of the release after a Resume has failed.
func (h *hold) transferBack(tombstone bool) *wire.Transfer {
	return &wire.Transfer{From: []string{h.token}, To: h.entry.handleToken, Params: h.params, Back: true, Tombstone: tombstone}
}
