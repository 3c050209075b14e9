package model

import (
	"fmt"
	"math"
	"slices"

	"github.com/interlock/interlock/internal/wire"
)

// givenBack is the detachment of a hold that a failed Resume has returned to its handle.
const givenBack = 999_999_999

func (k *Lock) acquire(op *wire.Acquire, void int64) wire.Reply {
	wanted := NewParty(op.Token, op.Request)
	if slices.ContainsFunc(slices.Concat(k.Holders, k.Waiters), func(p Party) bool {
		return p.Token[:wire.FamilyLength] == op.Token[:wire.FamilyLength] && p.Client != wanted.Client
	}) {
		return wire.Reply{Status: wire.Twin}
	}
	k.settle()
	p := k.live(op.Token)
	if op.Once && k.RecordedAt > 0 && (k.hasRecord() || op.Since > 0 && k.RecordedAt >= op.Since) {
		if p != nil && !p.Released {
			k.remove(op.Token)
			k.settle()
		}
		return wire.Reply{Status: wire.Recorded, Text: k.Result}
	}
	if p == nil {
		if k.late(op.Token, void) {
			return wire.Reply{Status: wire.Late}
		}
		if status := k.admit(wanted, op); status != "" {
			return wire.Reply{Status: status, Look: k.look(), Record: k.hasRecord()}
		}
		p = k.live(op.Token)
	}
	if p.Released {
		return wire.Reply{Status: wire.Gone}
	}
	if p.Fence > 0 {
		return p.reply(wire.Held)
	}
	if op.Echo {
		k.tell(Party{Client: p.Client}, wire.Reply{Status: wire.Queued})
	}
	position, _ := slices.BinarySearchFunc(k.Waiters, *p, inLine)
	return wire.Reply{Status: wire.Queued, Ticket: p.Stamp, Look: k.look(), Position: int64(position + 1), Record: k.hasRecord()}
}

func (k *Lock) hasRecord() bool { return k.exclusive() && k.Holders[0].Released && k.Holders[0].Record }

// admit grants or queues a newcomer, or returns why not.
func (k *Lock) admit(p Party, op *wire.Acquire) wire.Status {
	if p.Stamp = op.Ticket; p.Stamp == 0 && op.HeadStart > 0 {
		p.Stamp = k.now - micros(op.HeadStart)
	}
	p.Stamp = min(p.Stamp, max(k.Last, k.now))
	first := len(k.Waiters) == 0 || op.Limit > 0 && p.Stamp > 0 && inLine(p, k.Waiters[0]) < 0
	live := slices.DeleteFunc(slices.Clone(k.Waiters), func(w Party) bool { return k.Expiry(w) <= k.now })
	switch {
	case first && k.Fits(p, k.now):
		k.grant(p, math.MaxInt64)
		return ""
	case op.Limit == 0:
		return wire.Locked
	case len(live) >= op.Limit:
		return wire.Full
	case p.Stamp == 0:
		p.Stamp = k.stamp()
	case first && len(k.Waiters) > 0:
		k.Overtaken, k.OvertakenAt = max(k.Overtaken, k.Waiters[0].Stamp), k.now
	case first:
		k.Overtaken, k.OvertakenAt = max(k.Overtaken, k.Last, k.now), k.now
	}
	k.Waiters, k.Sessions[p.Client] = append(k.Waiters, p), k.now+micros(wire.SessionTTL)
	k.Last = max(k.Last, p.Stamp)
	slices.SortFunc(k.Waiters, inLine)
	return ""
}

func (k *Lock) keep(op *wire.Keep) wire.Reply {
	k.settle()
	p := k.live(op.Token)
	switch {
	case p == nil || p.Released || op.Stamp > 0 && op.Stamp != p.Stamp:
		return wire.Reply{Status: wire.Gone}
	case p.Fence == 0:
		return wire.Reply{Status: wire.Queued, Ticket: p.Stamp, Look: k.look()}
	}
	deadline := max(p.Stamp+p.TTL, k.now+micros(op.Extension))
	if op.MaxHold > 0 {
		deadline = min(deadline, p.Stamp+micros(op.MaxHold))
	}
	if p.Deadline = max(p.Deadline, deadline); op.Detachment > p.Detachment {
		p.Detachment, p.Detached = op.Detachment, op.Detachment.Detached()
	}
	k.mark(op.Token, op.Mark)
	if op.Sequence > p.Sequence {
		p.Sequence, p.Mode, p.Fence = op.Sequence, wire.Read, op.Fence
		if op.Mode == wire.Exclusive && k.Upgrader == "" {
			k.Upgrader = op.Token
		} else if op.Mode != wire.Exclusive && k.Upgrader == op.Token {
			k.Upgrader = ""
		}
		k.settle()
		p = k.live(op.Token)
	}
	switch {
	case k.Upgrader == op.Token:
		return p.reply(wire.Upgrading)
	case p.Mode != op.Mode:
		return p.reply(wire.Refused)
	}
	return p.reply(wire.Held)
}

func (k *Lock) release(op *wire.Release) wire.Reply {
	k.mark(op.Token, op.Mark)
	p := k.live(op.Token)
	switch {
	case p == nil:
		return k.settled(wire.Gone)
	case p.Released && !p.countsFences():
	case p.Fence > 0 && !p.Released && op.NotBefore > k.now:
		p.Released, p.Deadline, k.Last = true, op.NotBefore, max(k.Last, op.Fence)
		if k.Upgrader == op.Token {
			k.Upgrader = ""
		}
	default:
		k.remove(op.Token)
		k.Last = max(k.Last, op.Fence)
	}
	return k.settled(wire.Done)
}

func (k *Lock) beat(op *wire.Beat) wire.Reply {
	r := wire.Reply{Status: wire.Beaten}
	if deadline, found := k.Sessions[op.Client]; found {
		r.Lapsed, k.Sessions[op.Client] = deadline <= k.now, k.now+micros(wire.SessionTTL)
	}
	if op.Echo {
		k.tell(Party{Client: op.Client}, wire.Reply{Status: wire.Queued})
	}
	k.settle()
	if _, found := k.Sessions[op.Client]; found {
		r.Text = fmt.Sprintf("%016d%s", k.Waiters[0].Stamp, k.Waiters[0].Token)
	}
	r.Look, r.Record, r.Overtaken, r.OvertakenAt = k.look(), k.hasRecord(), k.Overtaken, k.OvertakenAt
	return r
}

func (k *Lock) transfer(op *wire.Transfer, void int64) wire.Reply {
	p := k.live(op.To)
	if p == nil && !op.Back && k.late(op.To, void) {
		return wire.Reply{Status: wire.Late}
	}
	for _, source := range op.From {
		if p == nil {
			p = k.live(source)
		}
	}
	if k.mark(op.From[0], op.Mark); p == nil || p.Fence == 0 || p.Released {
		return wire.Reply{Status: wire.Gone}
	}
	if k.Upgrader == p.Token {
		k.Upgrader = ""
	}
	to := NewParty(op.To, op.Request)
	p.Token, p.Client, p.TTL, p.Detached = to.Token, to.Client, to.TTL, op.Back
	if p.Detachment = 0; op.Back {
		p.Detachment = givenBack
	}
	return p.reply(wire.Held)
}

func (p *Party) countsFences() bool { return p.Turn > 0 && p.Mode == wire.Exclusive }

func (k *Lock) evict(op *wire.Evict) wire.Reply {
	p := k.live(op.Token)
	if p == nil || p.Fence == 0 || op.Fence != 0 && op.Fence != p.Fence {
		return k.settled(wire.Gone)
	}
	if p.Released && p.Record {
		k.Result, k.RecordedAt = "", 0
	}
	k.tell(*p, wire.Reply{Status: wire.Gone})
	if ends := min(p.Fence+p.Turn, p.Deadline); p.countsFences() && ends > k.now {
		p.Released, p.Deadline = true, ends
	} else {
		k.remove(op.Token)
	}
	return k.settled(wire.Done)
}

func (k *Lock) record(op *wire.Record) wire.Reply {
	k.mark(op.Token, op.Mark)
	p := k.live(op.Token)
	if p == nil || p.Fence == 0 || p.Stamp != op.Stamp || p.Released && !p.Record {
		return k.settled(wire.Gone)
	}
	if !p.Released {
		p.Released, p.Record, p.Deadline = true, true, k.now+micros(op.Keep)
		k.Result, k.RecordedAt = op.Result, k.now
	}
	for _, w := range k.Waiters {
		k.tell(w, wire.Reply{Status: wire.Recorded})
	}
	return k.settled(wire.Done)
}

func (k *Lock) setCapacity(op *wire.Capacity, void int64) wire.Reply {
	if k.late(op.Token, void) {
		return wire.Reply{Status: wire.Late}
	}
	k.Capacity, k.CapacityEnds = op.Capacity, k.now+micros(op.Length)
	return k.settled(wire.Done)
}
