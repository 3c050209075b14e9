package simtest

import (
	"errors"
	"strconv"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/testing/model"
	"github.com/interlock/interlock/internal/wire"
)

// A token is what the checks know about one.
type token struct {
	owner    *client
	created  time.Duration
	params   string
	ticket   int64 // the latest that its owner was told
	queuedAt int64 // when Redis said so
	released bool  // Redis has seen its release

	restored        bool // an earlier state of its lock has been brought back
	isHandle        bool
	repeatedByProxy bool // such a repeat has made an entry for it
	tombstoneLost   bool // a loss of data or a step of the clock may have removed its tombstone
}

func (w *world) token(text string) *token {
	index, err := strconv.Atoi(text[wire.TokenPrefixLength:])
	if err != nil {
		panic(err)
	}
	return w.tokens[index]
}

// isAbandoned reports whether nobody can be expected to release the token.
func (t *token) isAbandoned() bool {
	c := t.owner
	return t.isHandle || t.restored || t.repeatedByProxy || t.tombstoneLost && t.released || c.dead || c.closed && !c.w.healthy()
}

// isExempt reports whether the caller's grant promises nothing: it was broken, Redis lost it,
// or its token is from before a step of the server's clock.
func (c *caller) isExempt() bool {
	s := c.lock.server
	return c.lock.canceled[c.status().Stamp] != 0 || s.steppedAt > 0 && (c.outermost().resumed || c.w.token(c.status().Token).created <= s.steppedAt)
}

// relies reports whether the caller may be acting on its lease. That is so if it has not been
// told to stop and would have been by now, or if asking would tell it that the lease is live.
func (c *caller) relies() bool {
	p := c.client
	switch {
	case c.phase != holding || p.dead || c.isExempt():
		return false
	case c.stopCause == nil && p.isRunning():
		return true
	case c.stopCause == nil, errors.Is(c.stopCause, lockerr.ErrClosed) && c.status().State == hold.Live:
		return p.clock().Before(c.status().ValidUntil)
	}
	// Close may release a lease at once, but not under WithLock.
	return errors.Is(c.stopCause, lockerr.ErrClosed) && c.inWithLock && p.clock().Before(c.status().ValidUntil)
}

// checkLeases is exclusion: Redis has every lease that is relied on, and no two of them conflict.
func (w *world) checkLeases() {
	live := make([]*caller, 0, 8)
	for _, c := range w.callers {
		if !c.relies() {
			continue
		}
		h := c.lock.holder(c.status().Stamp)
		switch limit := c.status().MaxHold; {
		case c.lock.isMissing(c.status().Stamp): // It may still reclaim its grant, and nobody else may have the lock.
		case h == nil || h.Released:
			w.fail("%s relies on a grant that Redis does not have", c.name)
		case c.mode == wire.Exclusive && h.Mode != wire.Exclusive:
			w.fail("%s writes under a grant to read", c.name)
		case limit > 0 && c.lock.server.clock() >= h.Stamp+limit.Microseconds():
			w.fail("%s relies on its lease past its maximum hold", c.name)
		}
		for _, other := range live {
			if c.conflictsWith(other) {
				w.fail("%s and %s hold the lock together", other.name, c.name)
			}
		}
		live = append(live, c)
	}
	for _, c := range w.callers {
		c.checkStopTime(live)
	}
	for _, c := range w.combined {
		c.checkHeld()
	}
}

func (c *caller) conflictsWith(other *caller) bool {
	if c.lock != other.lock || c.outermost() == other.outermost() {
		return false
	}
	inTurn := c.outermost().request.Spec.Turn > 0
	return c.mode == wire.Exclusive || other.mode == wire.Exclusive || c.status().Stamp == other.status().Stamp && !inTurn
}

// checkLeftovers is clean-up: a client that believes that it has nothing in Redis has nothing there.
func (w *world) checkLeftovers() {
	for _, k := range w.locks {
		for _, entries := range [][]model.Entry{k.state.Holders, k.state.Waiters} {
			for _, e := range entries {
				t := w.token(e.Token)
				if t.owner.table.Size() == 0 && !e.Released && !e.Detachment.Detached() && !t.isAbandoned() && k.isLive(e.Token) && !k.server.steppedBack {
					w.fail("%s has left %s in Redis", t.owner.name, e.Token)
				}
			}
		}
	}
}

// runChecked runs an attempt, and checks that a late one takes nothing.
func (k *lock) runChecked(p *packet, inGrace bool) wire.Reply {
	w := k.w
	var enters, leaves string
	switch op := p.call.Op.(type) {
	case *wire.Acquire:
		enters, w.token(op.Token).params = op.Token, op.Params
	case *wire.Reclaim:
		enters = op.Token
	case *wire.Release:
		leaves = op.Token
	case *wire.Record:
		leaves = op.Token
	case *wire.Transfer:
		w.token(op.To).params = op.Params
		if op.Back {
			leaves = op.From[0]
			w.token(leaves).repeatedByProxy = w.token(leaves).repeatedByProxy || w.token(op.To).repeatedByProxy
		} else {
			enters = op.To
		}
	}
	wasLive := k.isLive(enters)
	r := k.apply(p.call.Op, p.notAfter, inGrace)
	if leaves != "" && r.Status != wire.Foreign {
		w.token(leaves).released = true
	}
	if enters == "" || wasLive || !r.Holds() && r.Status != wire.Queued {
		return r
	}
	switch t := w.token(enters); {
	case k.server.steppedBack: // The sender's estimate of the server's clock may be far ahead.
		t.tombstoneLost = true
	case w.now-p.left > 10*time.Second:
		w.fail("%s makes an entry, %v after it was sent", enters, w.now-p.left)
	case p.repeated:
		t.repeatedByProxy = true
	case t.released && !t.tombstoneLost:
		w.fail("%s makes an entry after Redis has seen its release", enters)
	}
	return r
}

// checkRequest is order through an outage: a waiter that joins again brings its ticket.
func (w *world) checkRequest(op wire.Op) {
	if op, ok := op.(*wire.Acquire); ok && w.token(op.Token).ticket > 0 {
		w.seen["joins again"]++
		if op.Ticket != w.token(op.Token).ticket {
			w.fail("%s joins again without its ticket", op.Token)
		}
	}
}

// checkTaken is order, and the limits of a turn.
func (c *caller) checkTaken() {
	c.checkFence()
	w := c.w
	status := c.status()
	olderThanWait := status.Stamp < w.token(status.Token).queuedAt && c.lock.server.steppedAt == 0
	if !c.client.clock().Before(status.ValidUntil) || olderThanWait {
		w.fail("%s is given a lease that is known to be over", c.name)
	}
	if c.resumed {
		return
	}
	longest := c.lock.server.clock() + c.request.Spec.Stored(c.request.Spec.TTL).Microseconds()
	// The readers of a turn have the hold together, so one of them may have extended it.
	isFirst := c.fence == status.Stamp && (c.mode == wire.Exclusive || c.request.Spec.Turn == 0)
	if h := c.lock.holder(status.Stamp); h != nil && !c.isExempt() && isFirst && h.Deadline > longest {
		w.fail("%s has a grant that is longer than its TTL", c.name)
	}
	for _, other := range w.callers {
		if other == c || other.lock != c.lock || other.outer != nil || other.resumed {
			continue
		}
		if other.fence != 0 && other.status().Token == status.Token {
			c.checkSharedTurn(other)
		} else if w.healthy() && c.request.Spec.Mode == wire.Exclusive && other.isWaiting() {
			c.checkOrder(other)
		}
	}
}

// checkSharedTurn compares a caller with one that has had a lease on the same hold.
func (c *caller) checkSharedTurn(other *caller) {
	c.w.seen["shares a turn"]++
	turn := c.request.Spec.Turn
	if c.request.MayTakeOver {
		c.w.seen["takes over"]++
		turn = ms
	}
	elapsed := c.offeredAt - other.offeredAt
	if float64(elapsed)*c.client.rate > float64(turn+us) {
		c.w.fail("%s starts on a turn of %v, %v after %s", c.name, turn, elapsed, other.name)
	}
	if other.fence == c.status().Stamp && time.Duration(c.fence-other.fence)*us > elapsed && c.fence > other.fence {
		c.w.fail("%s has a fence that is ahead of the clock", c.name)
	}
}

func (c *caller) isWaiting() bool {
	return c.phase == waiting && c.waits() && c.status().State == hold.Waiting && !c.client.draining
}

// checkOrder compares a caller that has got the lock with one that still waits.
func (c *caller) checkOrder(other *caller) {
	mine := c.request
	theirs := other.request
	samePlace := other.client == c.client && *theirs.Spec == *mine.Spec && theirs.Note == mine.Note
	if mine.Spec.Turn > 0 && c.waits() && samePlace && other.startedAt < c.startedAt {
		c.w.fail("%s overtakes %s in a turn", c.name, other.name)
	}
	sharesCalls := func(s *hold.Spec) bool { return s.Turn > 0 || s.Once }
	inArrivalOrder := !sharesCalls(mine.Spec) && !sharesCalls(theirs.Spec) && !mine.MayTakeOver && mine.Spec.HeadStart == 0 && mine.Ticket == 0
	if inArrivalOrder && other.queuedAt > 0 && other.queuedAt < c.startedAt {
		c.w.fail("%s overtakes %s", c.name, other.name)
	}
}

type fenceUse struct {
	name  string
	mode  wire.Mode
	fence int64
}

// checkFence compares a new fence with all earlier ones that it conflicts with.
func (c *caller) checkFence() {
	k := c.lock
	c.fence = c.status().Fence
	if !c.isExempt() && !c.resumed {
		for _, earlier := range k.fences {
			if c.fence <= earlier.fence && (c.mode == wire.Exclusive || earlier.mode == wire.Exclusive) {
				c.w.fail("%s has the fence %s, after %s had %s", c.name, since(c.fence), earlier.name, since(earlier.fence))
			}
		}
	}
	// After a step back, fences are ahead of the clock for as long as the key stays.
	if k.canceled[c.status().Stamp] != dataLost && !k.server.steppedBack {
		k.fences = append(k.fences, fenceUse{c.name, c.mode, c.fence})
	}
}

// checkUnlocked is the minimum hold.
func (c *caller) checkUnlocked(err error) {
	c.w.checkHealthy(c.name, "the release", err)
	stamp, minHold := c.status().Stamp, c.request.Spec.MinHold
	if err == nil && minHold > 0 && c.w.healthy() && c.lock.server.clock() < stamp+minHold.Microseconds() && c.lock.holder(stamp) == nil {
		c.w.fail("%s has freed the lock before its minimum hold", c.name)
	}
}

// checkHealthy allows a history without faults only the errors that its callers cause themselves.
func (w *world) checkHealthy(who, what string, err error) {
	if err == nil || !w.healthy() {
		return
	}
	for _, expected := range []error{errCanceled, lockerr.ErrLocked, lockerr.ErrNotHeld, lockerr.ErrClosed, lockerr.ErrQueueFull, lockerr.ErrInvalid, lockerr.ErrDeadlock, lockerr.ErrRunFailed} {
		if errors.Is(err, expected) {
			return
		}
	}
	for _, c := range w.callers {
		outer := c.outermost()
		mayExpire := !outer.request.Spec.Renewal || outer.request.Spec.MaxHold > 0 || outer.resumed || c.client.closed
		if c.name == who && errors.Is(err, lockerr.ErrLeaseLost) && mayExpire {
			return
		}
	}
	w.fail("%s, with no fault: %s: %v", who, what, err)
}

// checkEvent checks that each lease is acquired and then ends once. One that was unlocked ends before its successor begins.
func (c *caller) checkEvent(e hold.Event) {
	switch e.Kind {
	case hold.EventAcquired:
		for _, other := range c.w.callers {
			if other != c && other.client == c.client && other.lock == c.lock && other.reported > 0 && e.Mode == wire.Exclusive && other.isUnlocked() && !c.isExempt() && !other.isExempt() {
				c.w.fail("%s is reported as acquired before %s as released", c.name, other.name)
			}
		}
		c.reported++
	case hold.EventExtended:
		c.checkNotBack()
	case hold.EventReleased, hold.EventLost:
		c.reported--
	}
	if c.reported < 0 || c.reported > 1 || e.Kind == hold.EventExtended && c.reported == 0 {
		c.w.fail("%s has the event %q out of order", c.name, e.Kind)
	}
}

// isUnlocked reports whether the caller, and all that are nested in it, have finished.
func (c *caller) isUnlocked() bool {
	for _, other := range c.w.callers {
		if other.outermost() == c && other.phase != finished {
			return false
		}
	}
	return true
}

// checkFinished is progress.
func (w *world) checkFinished() {
	for _, c := range w.callers {
		if !c.client.dead && (c.phase != finished || c.pending > 0 || c.reported > 0) {
			w.fail("%s never finishes: phase %d, %d calls pending, %d ends unreported", c.name, c.phase, c.pending, c.reported)
		}
	}
	for _, c := range w.combined {
		if !c.dead && c.phase != finished {
			w.fail("%s never finishes", c.name)
		}
	}
	for _, p := range w.processes {
		for _, c := range p.clients {
			if _, hasTimer := c.table.NextTick(); !p.dead && (c.table.Size() > 0 || hasTimer) {
				w.fail("%s never forgets its holds", c.name)
			}
		}
	}
}
