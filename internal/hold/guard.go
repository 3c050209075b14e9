package hold

import (
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// Guard returns what Redis must have of a lease for a guarded write.
func (t *Table) Guard(l *Lease) (wire.Guard, error) {
	h := l.hold
	if err := t.checkUsable(l); err != nil {
		return wire.Guard{}, err
	}
	if h.spec.Turn > 0 {
		// Redis sees one holder for the whole turn, so it would accept a late write of the previous caller.
		return wire.Guard{}, lockerr.WithReason(lockerr.ErrInvalid, "the lease is part of a turn, whose callers Redis cannot tell apart")
	}
	if h.state == upgrading || h.renewal.syncedSequence != h.grant.info.Sequence {
		// Redis may have either mode and either fence, so the check could fail although the lease is held.
		return wire.Guard{}, lockerr.WithReason(lockerr.ErrInvalid, "the lease is in the middle of a change of mode")
	}
	return wire.Guard{Key: h.spec.Key, Token: h.token, Mode: h.heldMode(), Fence: l.Fence()}, nil
}

// OnGuardFailed is called when Redis has refused a guarded write. Either the hold is absent there, or it has another mode or fence.
func (t *Table) OnGuardFailed(l *Lease, absent bool) {
	switch {
	case t.Err(l) != nil:
	case absent:
		t.lose(l.hold, errNotInRedis)
	default:
		t.lose(l.hold, lockerr.WithReason(lockerr.ErrLeaseLost, "its mode or fence changed while a guarded write was on its way"))
	}
}
