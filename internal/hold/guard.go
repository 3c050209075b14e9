package hold

import "github.com/interlock/interlock/internal/wire"

// Guard returns what Redis must have of a lease for a guarded write.
func (t *Table) Guard(l *Lease) (wire.Guard, error) {
	h := l.hold
	if err := t.checkUsable(l); err != nil {
		return wire.Guard{}, err
	}
	if h.spec.Turn > 0 {
		// Redis sees one holder for the whole turn, so it would accept a late write of the previous caller.
		return wire.Guard{}, WithReason(ErrInvalid, "the lease is part of a turn, whose callers Redis cannot tell apart")
	}
	return wire.Guard{Key: h.spec.Key, Token: h.token, Mode: h.heldMode(), Fence: l.Fence()}, nil
}

// OnGuardFailed is called when Redis has refused a guarded write because it no longer has the hold as the lease knew it.
func (t *Table) OnGuardFailed(l *Lease) {
	if t.Err(l) == nil {
		t.lose(l.hold, errNotInRedis)
	}
}
