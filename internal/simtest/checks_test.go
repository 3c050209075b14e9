package simtest

import (
	"errors"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/model"
	"github.com/interlock/interlock/internal/wire"
)

// A token is what the checks know of one.
type token struct {
	owner    *process
	ticket   int64 // the latest that its owner was told
	queued   int64 // when Redis said so
	released bool  // Redis has seen its release
	// Nobody has to release a token that is a handle, or that a proxy's repeat has
	// entered. A loss of data may have taken its mark.
	handle, repeated, forgotten bool
}

func (t *token) abandoned() bool {
	p := t.owner
	return t.handle || t.repeated || t.forgotten && t.released || p.dead || p.closed && !p.w.healthy()
}

// relies reports whether the caller may be acting on its lease: it has not been
// told to stop and would have been by now, or asking would tell it that the lease is live.
func (c *caller) relies() bool {
	p := c.p
	switch {
	case c.phase != holding || p.dead || p.w.redis.voided[c.lease.Stamp()] != 0:
		return false
	case c.stopped == nil && p.running():
		return true
	case c.stopped == nil, errors.Is(c.stopped, hold.ErrClosed) && (!p.closed || c.lease.InWithLock):
		return p.clock().Before(c.lease.ValidUntil())
	}
	return false
}

// checkLeases is exclusion: Redis backs every lease that is relied on, and no two conflict.
func (w *world) checkLeases() {
	var few [8]*caller
	live := few[:0]
	for _, c := range w.callers {
		if !c.relies() {
			continue
		}
		h := w.redis.holder(c.lease.Stamp())
		switch limit := c.lease.MaxHold(); {
		case h == nil || h.Released:
			w.fail("%s relies on a grant that Redis does not have", c.name)
		case c.mode == wire.Exclusive && h.Mode != wire.Exclusive:
			w.fail("%s writes under a grant to read", c.name)
		case limit > 0 && w.redis.clock() >= h.Stamp+limit.Microseconds():
			w.fail("%s relies on its lease past its maximum hold", c.name)
		}
		for _, other := range live {
			shareGrant := c.lease.Stamp() == other.lease.Stamp()
			if c.root() != other.root() && (c.mode == wire.Exclusive || other.mode == wire.Exclusive || shareGrant && c.lease.Spec.Turn+other.lease.Spec.Turn+c.root().lease.Spec.Turn == 0) {
				w.fail("%s and %s hold the lock together", other.name, c.name)
			}
		}
		live = append(live, c)
	}
}

// checkGhosts is clean-up: a client that thinks it has nothing in Redis has nothing there.
func (w *world) checkGhosts() {
	lock := &w.redis.lock
	for _, parties := range [][]model.Entry{lock.Holders, lock.Waiters} {
		for _, party := range parties {
			if t := w.tokens[party.Token]; t.owner.table.Size() == 0 && !party.Released && !party.Detached && !t.abandoned() && lock.Expiry(party) > w.redis.clock() {
				w.fail("%s has left %s in Redis", t.owner.name, party.Token)
			}
		}
	}
}

// runChecked runs a copy at Redis, and checks that a late one takes nothing.
func (w *world) runChecked(k *packet) wire.Reply {
	var enters, leaves string
	switch op := k.call.Op.(type) {
	case *wire.Acquire:
		enters = op.Token
	case *wire.Release:
		leaves = op.Token
	case *wire.Record:
		leaves = op.Token
	case *wire.Transfer:
		if enters = op.To; op.Back {
			enters, leaves = "", op.From[0]
			w.tokens[leaves].repeated = w.tokens[leaves].repeated || w.tokens[op.To].repeated
		}
	}
	entry := w.redis.entry(enters)
	had := entry != nil && w.redis.lock.Expiry(*entry) > w.redis.clock()
	r := w.redis.apply(k.call.Op, k.void)
	if t := w.tokens[leaves]; t != nil && r.Status != wire.Foreign {
		t.released = true
	}
	switch t := w.tokens[enters]; {
	case t == nil || had || !r.Holds() && r.Status != wire.Queued:
	case w.now-k.left > 10*time.Second:
		w.fail("%s enters, %v after it was sent", enters, w.now-k.left)
	case k.repeated:
		t.repeated = true
	case t.released && !t.forgotten:
		w.fail("%s enters after Redis has seen its release", enters)
	}
	return r
}

// checkRequest is order through an outage: a waiter that joins again brings its rank.
func (w *world) checkRequest(op wire.Op) {
	if op, ok := op.(*wire.Acquire); ok && w.tokens[op.Token].ticket > 0 {
		if w.seen["joins again"]++; op.Ticket != w.tokens[op.Token].ticket {
			w.fail("%s joins again without its ticket", op.Token)
		}
	}
}

// checkTaken is order, and the bounds on a turn.
func (w *world) checkTaken(c *caller) {
	w.checkFence(c)
	l := &c.lease
	if !c.p.clock().Before(l.ValidUntil()) || l.Stamp() < w.tokens[l.Handle().Token].queued {
		w.fail("%s is given a lease that is known to be over", c.name)
	}
	for _, other := range w.callers {
		o := &other.lease
		switch {
		case other == c || other.outer != nil || other.resumed || c.resumed:
		case other.fence != 0 && o.SharesHoldWith(l):
			if w.seen["shares a turn"]++; float64(c.offered-other.offered)*c.p.rate > float64(l.Spec.Turn+us) {
				w.fail("%s starts on a turn of %v, %v after %s", c.name, l.Spec.Turn, c.offered-other.offered, other.name)
			}
			if other.fence == l.Stamp() && time.Duration(c.fence-other.fence)*us > c.offered-other.offered && c.fence > other.fence {
				w.fail("%s has a fence that runs ahead of the clock", c.name)
			}
		case other.phase != waiting || !o.Waits || l.Spec.Mode != wire.Exclusive || o.Task.Done || other.p.draining:
		case l.Spec.Turn > 0 && l.Waits && other.p == c.p && *o.Spec == *l.Spec && o.Note+l.Note == "" && other.started < c.started && w.healthy():
			w.fail("%s overtakes %s in a turn", c.name, other.name)
		case w.healthy() && l.Spec.Turn+l.Spec.RecordTTL+l.Spec.HeadStart+o.Spec.Turn+o.Spec.RecordTTL == 0 && other.queued > 0 && other.queued < c.started:
			w.fail("%s overtakes %s", c.name, other.name)
		}
	}
}

// checkFence holds a new fence against all earlier ones that it conflicts with.
func (w *world) checkFence(c *caller) {
	fence := c.lease.Fence()
	c.fence = fence
	if w.redis.voided[c.lease.Stamp()] == 0 && !c.resumed {
		for _, earlier := range w.fences {
			if fence <= earlier.fence && (c.mode == wire.Exclusive || earlier.mode == wire.Exclusive) {
				w.fail("%s has the fence %s, after %s had %s", c.name, since(fence), earlier.name, since(earlier.fence))
			}
		}
	}
	if w.redis.voided[c.lease.Stamp()] != forgotten {
		w.fences = append(w.fences, fenced{c.name, c.mode, fence})
	}
}

type fenced struct {
	name  string
	mode  wire.Mode
	fence int64
}

func (w *world) checkRecorded(c *caller, result string) {
	if !w.redis.recorded[result] {
		w.fail("%s has the result %q, which Redis never recorded", c.name, result)
	}
}

// checkUnlocked is the minimum hold.
func (w *world) checkUnlocked(c *caller, err error) {
	w.checkHealthy(c.name, "the release", err)
	stamp, until := c.lease.Stamp(), c.lease.Stamp()+c.lease.Spec.MinHold.Microseconds()
	if err == nil && c.lease.Spec.MinHold > 0 && w.healthy() && w.redis.clock() < until && w.redis.holder(stamp) == nil {
		w.fail("%s has freed the lock before its minimum hold", c.name)
	}
}

// checkHealthy allows a history without faults only the errors that callers bring on themselves.
func (w *world) checkHealthy(who, what string, err error) {
	if err == nil || !w.healthy() {
		return
	}
	for _, expected := range []error{errCancelled, hold.ErrLocked, hold.ErrNotHeld, hold.ErrClosed, hold.ErrQueueFull, hold.ErrInvalid, hold.ErrDeadlock} {
		if errors.Is(err, expected) {
			return
		}
	}
	for _, c := range w.callers {
		if l := &c.root().lease; c.name == who && errors.Is(err, hold.ErrLeaseLost) && (!l.Spec.Renewal || l.Spec.MaxHold > 0 || c.root().resumed || c.p.closed) {
			return
		}
	}
	w.fail("%s, with no fault: %s: %v", who, what, err)
}

// checkEvent: each lease is acquired and then ends once, and an unlocked one before its successor begins.
func (w *world) checkEvent(c *caller, e hold.Event) {
	switch e.Kind {
	case hold.EventAcquired:
		for _, other := range w.callers {
			if other != c && other.p == c.p && other.reported > 0 && e.Mode == wire.Exclusive && w.unlocked(other) && w.redis.voided[c.lease.Stamp()] == 0 {
				w.fail("%s is reported as acquired before %s as released", c.name, other.name)
			}
		}
		c.reported++
	case hold.EventReleased, hold.EventLost:
		c.reported--
	}
	if c.reported < 0 || c.reported > 1 || e.Kind == hold.EventExtended && c.reported == 0 {
		w.fail("%s has the event %q out of order", c.name, e.Kind)
	}
}

func (w *world) unlocked(root *caller) bool {
	for _, c := range w.callers {
		if c.root() == root && c.phase != finished {
			return false
		}
	}
	return true
}

// checkFinished is progress.
func (w *world) checkFinished() {
	for _, c := range w.callers {
		if !c.p.dead && (c.phase != finished || c.pending > 0 || c.reported > 0) {
			w.fail("%s never finishes: phase %d, %d calls pending, %d ends unreported", c.name, c.phase, c.pending, c.reported)
		}
	}
	for _, p := range w.processes {
		if _, alarm := p.table.NextTick(); !p.dead && (p.table.Size() > 0 || alarm) {
			w.fail("%s never forgets its holds", p.name)
		}
	}
}
