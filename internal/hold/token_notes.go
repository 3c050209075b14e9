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
	// fence is 0, unless a turn has left the hold with a higher one than it was granted.
	fence int64
}

func (n *notes) onSynced(op *wire.Renew) {
	n.synced.office = op.Office
	n.synced.writes = max(n.synced.writes, op.Writes)
	n.synced.fence = max(n.synced.fence, op.Fence)
}

// needSync reports whether Redis shows something wrong to others. The number of the writes matters only to the next write.
func (n *notes) needSync() bool {
	return n.synced.office != n.wanted.office || n.synced.fence < n.wanted.fence
}

func (n *notes) allowWrites() bool {
	return n.synced.writes == n.wanted.writes && n.synced.fence >= n.wanted.fence
}

// settleFence makes the last lease of a turn like any other: its fence becomes that of the grant.
func (h *hold) settleFence() {
	g := &h.grant
	if !h.state.isHeld() || h.lastFence() == g.info.Fence {
		return
	}
	g.info.Fence = h.lastFence()
	g.leases = 1
	h.notes.wanted.fence = g.info.Fence
	h.renewWithin(claimDelay)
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
