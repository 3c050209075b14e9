package model

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/interlock/interlock/internal/wire"
)

// givenBack is the detachment of a hold that a failed Resume has returned to its handle.
const givenBack = 999_999_999

func (k *Lock) acquire(op *wire.Acquire, notAfter int64) wire.Reply {
	if k.InGrace {
		return wire.Reply{Status: wire.InGrace}
	}
	wanted := NewEntry(op.Token, op.Params)
	if slices.ContainsFunc(slices.Concat(k.Holders, k.Waiters), func(p Entry) bool {
		return p.Token[:wire.TokenPrefixLength] == op.Token[:wire.TokenPrefixLength] && p.Client != wanted.Client
	}) {
		return wire.Reply{Status: wire.DuplicateServer}
	}
	k.advance()
	p := k.live(op.Token)
	if r, found := k.findRecord(op.Since); op.Once && found {
		if p != nil && !p.Released {
			k.remove(op.Token)
			k.advance()
		}
		return r
	}
	if p == nil {
		if k.late(op.Token, notAfter) {
			return wire.Reply{Status: wire.Late}
		}
		if status := k.admit(wanted, op); status != "" {
			return wire.Reply{Status: status, NextChange: k.nextChange(), HasRecord: k.hasRecord()}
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
		k.publish(Entry{Client: p.Client}, wire.Reply{Status: wire.Queued})
	}
	position, _ := slices.BinarySearchFunc(k.Waiters, *p, ByStamp)
	return wire.Reply{
		Status:     wire.Queued,
		Ticket:     p.Stamp,
		NextChange: k.nextChange(),
		Position:   int64(position + 1),
		HasRecord:  k.hasRecord(),
	}
}

// isHolder reports whether p, which may be nil, has been granted. It may have been released since.
func (p *Entry) isHolder() bool { return p != nil && p.Fence > 0 }

func (p *Entry) isRecord() bool {
	hasOutcome := p.Done || p.Failed
	return p.Released && hasOutcome
}

func (k *Lock) hasRecord() bool { return k.exclusive() && k.Holders[0].isRecord() }

// recordOf returns the record of an entry for which isRecord is true.
func (k *Lock) recordOf(p *Entry) (*Record, wire.Status) {
	if p.Failed {
		return &k.Failure, wire.RunFailed
	}
	return &k.Result, wire.Recorded
}

// findRecord returns the live record. Without one, it returns a record that was made at since or later, unless that is 0.
func (k *Lock) findRecord(since int64) (r wire.Reply, found bool) {
	switch {
	case k.hasRecord():
		record, status := k.recordOf(&k.Holders[0])
		return wire.Reply{Status: status, Text: record.Text}, true
	case since > 0 && k.Result.At >= since:
		return wire.Reply{Status: wire.Recorded, Text: k.Result.Text, RecordedAt: k.Result.At}, true
	case since > 0 && k.Failure.At >= since:
		return wire.Reply{Status: wire.RunFailed, Text: k.Failure.Text, RecordedAt: k.Failure.At}, true
	}
	return r, false
}

// admit grants or queues a new request, or returns why not.
func (k *Lock) admit(p Entry, op *wire.Acquire) wire.Status {
	p.Stamp = op.Ticket
	if p.Stamp == 0 && op.HeadStart > 0 {
		p.Stamp = k.now - micros(op.HeadStart)
	}
	p.Stamp = min(p.Stamp, max(k.Last, k.now))
	first := len(k.Waiters) == 0
	if !first && op.Limit > 0 && p.Stamp > 0 {
		// Only a request that waits and brings its own rank can overtake.
		first = ByStamp(p, k.Waiters[0]) < 0
	}
	live := slices.DeleteFunc(slices.Clone(k.Waiters), func(w Entry) bool { return k.Expiry(w) <= k.now })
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
		k.Overtaken = max(k.Overtaken, k.Waiters[0].Stamp)
		k.OvertakenAt = k.now
	case first:
		k.Overtaken = max(k.Overtaken, k.Last, k.now)
		k.OvertakenAt = k.now
	}
	k.Waiters = append(k.Waiters, p)
	k.Sessions[p.Client] = k.now + micros(wire.SessionTTL)
	k.Last = max(k.Last, p.Stamp)
	slices.SortFunc(k.Waiters, ByStamp)
	return ""
}

func (k *Lock) renew(op *wire.Renew) wire.Reply {
	if k.InGrace && op.Stamp == 0 {
		return wire.Reply{Status: wire.InGrace}
	}
	k.advance()
	p := k.live(op.Token)
	switch {
	case p == nil || p.Released:
		return wire.Reply{Status: wire.Gone}
	case op.Stamp > 0 && op.Stamp != p.Stamp:
		return wire.Reply{Status: wire.Gone}
	case p.Fence == 0:
		return wire.Reply{Status: wire.Queued, Ticket: p.Stamp, NextChange: k.nextChange()}
	}
	start := min(cmp.Or(op.Start, p.Stamp), k.now)
	deadline := max(start+p.TTL, k.now+micros(op.Extension))
	if op.MaxHold > 0 {
		deadline = min(deadline, start+micros(op.MaxHold))
	}
	if p.SetOffice(op.Office) {
		k.publish(Entry{}, wire.Reply{Status: wire.Queued})
	}
	p.Deadline = max(p.Deadline, deadline)
	p.Detachment = max(p.Detachment, op.Detachment)
	p.Writes = max(p.Writes, op.Writes)
	k.addTombstone(op.Token, op.Tombstone)
	if op.Sequence > p.Sequence {
		p.Sequence = op.Sequence
		p.Mode = wire.Read
		p.Fence = op.Fence
		if op.Mode == wire.Exclusive && k.Upgrader == "" {
			k.Upgrader = op.Token
		} else if op.Mode != wire.Exclusive && k.Upgrader == op.Token {
			k.Upgrader = ""
		}
		k.advance()
		p = k.live(op.Token)
	} else if p.Sequence == 0 && op.Fence > p.Fence {
		p.Fence = op.Fence
		k.Last = max(k.Last, op.Fence)
	}
	switch {
	case k.Upgrader == op.Token:
		return p.reply(wire.Upgrading)
	case p.Mode != op.Mode:
		return p.reply(wire.UpgradeRefused)
	}
	return p.reply(wire.Held)
}

// SetOffice gives an entry the notes of an election, and reports whether that changed it. One that has left office never returns.
func (p *Entry) SetOffice(notes string) (changed bool) {
	changed = notes != "" && notes != p.Office && p.Office != wire.OutOfOffice
	if changed {
		p.Office = notes
	}
	return changed
}

func (k *Lock) release(op *wire.Release) wire.Reply {
	k.addTombstone(op.Token, op.Tombstone)
	p := k.live(op.Token)
	if p == nil {
		return k.advanceAndReply(wire.Gone)
	}
	// A released entry stays until its deadline, unless it was broken: then it only waits for this call.
	if p.Released && !p.isBroken() {
		return k.advanceAndReply(wire.Done)
	}
	k.Last = max(k.Last, op.Fence)
	if p.Fence > 0 && !p.Released && op.NotBefore > k.now {
		p.Released = true
		p.Deadline = op.NotBefore
		if k.Upgrader == op.Token {
			k.Upgrader = ""
		}
	} else {
		k.remove(op.Token)
	}
	return k.advanceAndReply(wire.Done)
}

func (k *Lock) heartbeat(op *wire.Heartbeat) wire.Reply {
	r := wire.Reply{Status: wire.Alive}
	if deadline, found := k.Sessions[op.Client]; found {
		r.SessionExpired = deadline <= k.now
		k.Sessions[op.Client] = k.now + micros(wire.SessionTTL)
	}
	if op.Echo {
		k.publish(Entry{Client: op.Client}, wire.Reply{Status: wire.Queued})
	}
	k.advance()
	if _, found := k.Sessions[op.Client]; found {
		r.Text = fmt.Sprintf("%016d%s", k.Waiters[0].Stamp, k.Waiters[0].Token)
	}
	r.NextChange = k.nextChange()
	r.HasRecord = k.hasRecord()
	r.Overtaken = k.Overtaken
	r.OvertakenAt = k.OvertakenAt
	return r
}

func (k *Lock) transfer(op *wire.Transfer, notAfter int64) wire.Reply {
	p := k.live(op.To)
	if p == nil && !op.Back && k.late(op.To, notAfter) {
		return wire.Reply{Status: wire.Late}
	}
	for _, source := range op.From {
		if p == nil {
			p = k.live(source)
		}
	}
	k.addTombstone(op.From[0], op.Tombstone)
	if !p.isHolder() || p.Released {
		return wire.Reply{Status: wire.Gone}
	}
	if k.Upgrader == p.Token {
		k.Upgrader = ""
	}
	to := NewEntry(op.To, op.Params)
	p.Token = to.Token
	p.Client = to.Client
	p.TTL = to.TTL
	p.Turn = to.Turn
	p.StopTime = to.StopTime
	p.Writes = 0
	p.Office = ""
	p.Forgotten = false
	p.Reclaimed = false
	p.Detachment = 0
	if op.Back {
		p.Detachment = givenBack
	}
	r := p.reply(wire.Held)
	// The model has no metadata, so the entry inherits only its mode and its size.
	r.Text = fmt.Sprintf("%c %d %d %s", p.Mode, p.Permits, p.Capacity, strings.SplitN(op.Params, " ", 4)[3])
	if op.Back {
		r.Text += wire.Note(wire.NoteDetachment, fmt.Sprint(givenBack))
	}
	slices.SortFunc(k.Holders, ByStamp)
	return r
}

// countsFences reports whether the holder has a turn, in which it uses fences above that of its grant.
func (p *Entry) countsFences() bool { return p.Turn > 0 && p.Mode == wire.Exclusive }

func (p *Entry) isBroken() bool { return p.Released && (p.Broken || p.countsFences()) }

func (k *Lock) breakHold(op *wire.Break) wire.Reply {
	p := k.live(op.Token)
	if !p.isHolder() {
		return k.advanceAndReply(wire.Gone)
	}
	if op.Fence != 0 && op.Fence != p.Fence {
		return k.advanceAndReply(wire.Gone)
	}
	if p.isBroken() && !op.Again {
		return k.advanceAndReply(wire.Done)
	}
	k.addTombstone(grantName(p.Stamp), !p.Released)
	k.dropRecord(p)
	k.publish(*p, wire.Reply{Status: wire.Gone})
	var ends int64
	if !p.Released {
		ends = k.now + p.StopTime
	}
	if p.countsFences() {
		ends = max(ends, p.Fence+p.Turn)
	}
	if ends = min(ends, p.Deadline); ends > k.now {
		p.Broken = p.Broken || !p.Released
		p.Released = true
		p.Deadline = ends
	} else {
		k.remove(op.Token)
	}
	return k.advanceAndReply(wire.Done)
}

func (k *Lock) record(op *wire.Record) wire.Reply {
	k.addTombstone(op.Token, op.Tombstone)
	p := k.live(op.Token)
	if !p.isHolder() || p.Stamp != op.Stamp {
		return k.advanceAndReply(wire.Gone)
	}
	if p.Released && !p.isRecord() {
		return k.advanceAndReply(wire.Gone)
	}
	if !p.Released && p.Forgotten {
		return k.advanceAndReply(wire.Forgotten)
	}
	if !p.Released {
		p.Released = true
		p.Done = !op.Failed
		p.Failed = op.Failed
		p.Deadline = k.now + micros(op.TTL)
		record, _ := k.recordOf(p)
		*record = Record{Text: op.Text, At: k.now}
	}
	for _, w := range k.Waiters {
		k.publish(w, wire.Reply{Status: wire.Recorded})
	}
	return k.advanceAndReply(wire.Done)
}

func (k *Lock) dropRecord(p *Entry) {
	if p.isRecord() {
		record, _ := k.recordOf(p)
		*record = Record{}
	}
}

func (k *Lock) forget(op *wire.Forget) wire.Reply {
	if p := k.live(op.Token); p.isHolder() && p.Stamp == op.Stamp {
		if p.isRecord() {
			k.dropRecord(p)
			k.remove(op.Token)
		} else if !p.Released {
			p.Forgotten = true
		}
	}
	if op.Rewrite {
		k.stamp()
	}
	return k.advanceAndReply(wire.Done)
}

func (k *Lock) setCapacity(op *wire.Capacity, notAfter int64) wire.Reply {
	if k.late(op.Token, notAfter) {
		return wire.Reply{Status: wire.Late}
	}
	k.Capacity = op.Capacity
	k.CapacityEnds = k.now + micros(op.Length)
	return k.advanceAndReply(wire.Done)
}
