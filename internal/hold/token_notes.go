package hold

import "github.com/interlock/interlock/internal/wire"

// notes are the parts of a hold's entry that change after the grant.
// Every renewal carries them, because a request may be lost, and a failover may undo it.
type notes struct {
	// synced are those that Redis is known to have.
	wanted, synced noteValues
}

type noteValues struct {
	// office is the hold's part in an election. It is empty before the hold takes office.
	office string
	// writes is the lowest number that a guarded write must have.
	writes int64
}

func (n *notes) onSynced(op *wire.Renew) {
	n.synced.office = op.Office
	n.synced.writes = max(n.synced.writes, op.Writes)
}

func (h *hold) setOffice(office string) {
	h.notes.wanted.office = office
	h.renewWithin(syncDelay)
}

func (h *hold) refuseWrites(upTo int64) {
	if upTo >= h.notes.wanted.writes {
		h.notes.wanted.writes = upTo + 1
	}
}
