package model

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/interlock/interlock/internal/wire"
)

// grantName names the tombstone that a break leaves.
func grantName(stamp int64) string { return fmt.Sprintf("!%016d", stamp) }

func (k *Lock) reclaim(op *wire.Reclaim, notAfter int64) wire.Reply {
	if k.now >= notAfter {
		return wire.Reply{Status: wire.Late}
	}
	k.advance()
	if !k.InGrace || k.late(op.Token, notAfter) || k.late(grantName(op.Stamp), notAfter) {
		return wire.Reply{Status: wire.Gone}
	}

	p := k.live(op.Token)
	if p.isHolder() && p.Stamp == op.Stamp {
		isCurrent := p.Mode == op.Mode && p.Fence == op.Fence
		if p.Released {
			return wire.Reply{Status: wire.Gone}
		}
		if isCurrent || p.Sequence > op.Sequence {
			return p.reply(wire.Held)
		}
	}
	if p != nil {
		k.dropRecord(p)
		k.remove(op.Token)
	}
	if !k.removeEarlierRivals(op) {
		return wire.Reply{Status: wire.Gone}
	}

	back := NewEntry(op.Token, op.Params)
	back.Mode = op.Mode
	back.Stamp = op.Stamp
	back.Fence = op.Fence
	back.Sequence = op.Sequence
	back.Deadline = max(op.Deadline, k.now+micros(op.Least))
	back.Reclaimed = true
	back.Released = op.Broken
	back.Broken = op.Broken
	k.Last = max(k.Last, op.Fence)
	k.Holders = append(k.Holders, back)
	slices.SortFunc(k.Holders, ByStamp)
	return back.reply(wire.Held)
}

// removeEarlierRivals removes the holders that conflict with a reclaim, in the order
// in which they expire. It stops at one with a higher fence, and then reports false.
func (k *Lock) removeEarlierRivals(op *wire.Reclaim) bool {
	if op.Mode != wire.Exclusive && !k.exclusive() {
		return true
	}
	byExpiry := func(a, b Entry) int {
		return cmp.Or(cmp.Compare(a.Deadline, b.Deadline), cmp.Compare(a.Token, b.Token))
	}
	for _, rival := range slices.SortedFunc(slices.Values(k.Holders), byExpiry) {
		if rival.Fence > op.Fence {
			return false
		}
		k.dropRecord(&rival)
		k.remove(rival.Token)
		k.publish(rival, wire.Reply{Status: wire.MustRenew})
	}
	return true
}
