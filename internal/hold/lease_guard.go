package hold

import (
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// Guard returns what Redis must have of a lease for a guarded write.
// If it returns a task instead, the driver must wait for that, and then ask again.
func (l *Lease) Guard() (wire.Guard, *Task, error) {
	if err := l.checkUsable(); err != nil {
		return wire.Guard{}, nil, err
	}
	u := l.turn
	if err := u.makePrivate(); err != nil {
		return wire.Guard{}, nil, err
	}
	h := u.hold.view()
	if h.state == upgrading || !h.modeSynced {
		// Redis may have either mode and either fence, so the check could fail although the lease is held.
		return wire.Guard{}, nil, lockerr.WithReason(lockerr.ErrInvalid, "the lease is in the middle of a change of mode")
	}
	if !h.mayWrite {
		return wire.Guard{}, u.hold.extend(0), nil
	}
	u.hold.markWritten()
	return wire.Guard{Key: h.spec.Key, Token: h.token, Mode: h.mode, Fence: l.group.fence, Number: h.writes}, nil, nil
}

// OnGuardUnanswered is called when a guarded write has failed without an answer, so that it may still run.
//
// If it ran after a later write, it would undo that one. Redis cannot tell them apart by their token and fence, which
// nested leases share. So the hold's later writes get a higher number, and wait until Redis refuses the lower ones.
func (l *Lease) OnGuardUnanswered(guard wire.Guard) { l.turn.hold.refuseWrites(guard.Number) }

// OnGuardFailed is called when Redis has refused a guarded write. Either the hold has another mode or fence
// there, and missing is nil. Or it is absent, and missing is the reply to a renewal that did not find it either.
func (l *Lease) OnGuardFailed(missing *wire.Result) {
	if l.Err() != nil {
		return
	}
	if missing != nil {
		l.turn.hold.loseMissing(missing)
	} else {
		l.turn.hold.lose(lockerr.WithReason(lockerr.ErrLeaseLost, "its mode or fence changed while a guarded write was on its way"))
	}
}
