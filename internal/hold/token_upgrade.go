package hold

import (
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// An upgrade is a reader's wait to write. Only a reply can grant it: messages and heartbeats just make it ask again.
type upgrade struct {
	task    *Task
	wait    Wait
	fence   int64 // the new one, once Redis has granted it
	refusal error // lockerr.ErrLocked, once Redis has said that others read
}

// changeMode sets the mode that the hold asks for. The sequence number makes Redis ignore late
// attempts with an older mode. Every renewal repeats the change until Redis has it.
func (h *hold) changeMode(mode wire.Mode) {
	h.grant.info.Mode = mode
	h.grant.info.Sequence++
	h.renewWithin(syncDelay)
}

func (h *hold) startUpgrade(wait Wait) *Task {
	h.setState(upgrading)
	h.upgrade = &upgrade{task: h.table.newTask(), wait: wait}
	h.changeMode(wire.Exclusive)
	h.pollUpgrade()
	return h.upgrade.task
}

// pollUpgrade asks for the upgrade. It replaces a poll that is in flight, whose reply may be out of date.
func (h *hold) pollUpgrade() {
	if h.upgrade.task.done {
		return
	}
	retry := wire.RetryBriefly
	if h.upgrade.refusal != nil || h.upgrade.wait == WaitThroughOutage {
		retry = wire.RetryTransient
	}
	h.stopUpgradePoll()
	h.wait.poll = &h.renew(0, retry, nil).Request
}

func (h *hold) stopUpgradePoll() {
	h.renewal.inFlight = without(h.renewal.inFlight, h.wait.poll)
	h.stopPoll()
}

// onUpgradeReply takes the result of any renew request that asked for the upgrade.
func (h *hold) onUpgradeReply(req *Request, r *wire.Result) {
	if req == h.wait.poll {
		h.wait.poll = nil
	} else if r.Err != nil {
		return // The error of another request is not the upgrade's.
	}
	u := h.upgrade
	if u.task.done {
		return
	}
	switch {
	case r.Err != nil:
		u.task.finish(r.Err)
	case r.Status == wire.UpgradeRefused:
		u.task.finish(lockerr.WithReason(lockerr.ErrDeadlock, "another reader is upgrading"))
	case r.Status == wire.Held && !r.Replicated:
		u.task.finish(h.spec.errNotReplicated())
	case r.Status == wire.Held:
		u.fence = r.Fence
		u.task.finish(nil)
	case u.wait == NoWait && r.More: // The other readers may all have expired.
		h.pollUpgrade()
	case u.wait == NoWait:
		u.task.finish(lockerr.ErrLocked)
	case u.refusal == nil:
		// This reply does not say when the other readers expire, but a heartbeat's does.
		u.refusal = lockerr.ErrLocked
		h.startHeartbeats(r, false)
		h.wait.waiters.scheduleHeartbeat(h.now())
	}
}

func (h *hold) upgradeError(cause error) error {
	if err := h.upgrade.task.err; err != nil {
		return err
	}
	if cause != nil {
		return lockerr.Join(h.upgrade.refusal, lockerr.Join(cause, h.lastErr))
	}
	return nil
}

func (h *hold) acceptUpgrade() {
	h.grant.info.Fence = h.upgrade.fence
	h.endUpgrade()
	h.resetTimer()
}

// cancelUpgrade goes back to reading, whatever Redis has done. The task fails with err, after a short wait for Redis.
func (h *hold) cancelUpgrade(err error) *Task {
	h.endUpgrade()
	h.changeMode(wire.Read)
	task := h.extend(0)
	task.err = err
	task.limit(CleanupWait)
	return task
}

func (h *hold) endUpgrade() {
	h.upgrade = nil
	h.stopUpgradePoll()
	h.setState(held)
}

func (h *hold) downgrade() *Task {
	if h.heldMode() == wire.Exclusive { // Otherwise the caller repeats a Downgrade that did not reach Redis.
		h.changeMode(wire.Read)
	}
	return h.extend(0)
}
