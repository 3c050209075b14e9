package hold

import (
	"cmp"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// A turn is the [user] of a hold that has been granted: it has the leases on that hold.
//
// Most turns give out one lease, and are over at once. With a [Spec.Turn], a turn stays open for that long, and
// serves the calls of its queue one after another, or all at once if they read. Re-entry adds leases to any turn.
// The hold is released when the turn is not open and has no lease.
type turn struct {
	table *Table
	queue *localQueue
	hold  holdControl
	phase turnPhase
	// closesAt is the end of the phase turnOpen.
	closesAt time.Time
	timer    timer

	// leases have been offered to their callers, or taken.
	leases []*Lease
	// oneLease is the first backing array of leases, so that the usual single lease needs no allocation.
	oneLease [1]*Lease
	// leader is the lease that has taken office in an election, if any.
	leader *Lease
	// lastEvent is reported when the outcome of the release is known.
	lastEvent *Event
}

type turnPhase uint8

const (
	turnOpen    turnPhase = iota // further leases may start
	turnRunning                  // a Once runs. The other calls get its result without asking Redis
	turnOver                     // the queue no longer waits for it
)

// beginTurn serves the first call from a hold that was granted to a place.
func (q *localQueue) beginTurn(h holdControl, winner *place) {
	// A turn that serves only one call is in the phase turnOver from the start, because no other call waits for it.
	u := &turn{table: q.table, queue: q, hold: h, phase: turnOver}
	u.leases = u.oneLease[:0]
	h.use(u)
	first := winner.first()
	switch {
	case q.spec.Once:
		u.phase = turnRunning
		first = q.calls[0] // The call with the most time left runs, whichever place it belongs to.
	case winner.turnLength > 0:
		u.phase = turnOpen
		u.closesAt = q.table.now.Add(winner.turnLength)
	}
	previous := q.turn
	q.turn = u
	u.offer(first)
	if previous != nil { // It has ended in Redis, or it is a reader's and need not serve any more.
		previous.endIfOpen()
		previous.onEnded()
	}
	q.askOrPause(winner) // The place has given its hold to the turn, and may have calls left.
	q.serve()
}

// covers reports whether the calls of a place should wait for this turn, and not ask Redis.
//
// The run of a Once has no limit, and a deadlock can only be found if Redis shows the wait. So calls that hold other locks do ask.
func (u *turn) covers(p *place) bool {
	if u.phase == turnRunning {
		return p.note == ""
	}
	return u.phase == turnOpen
}

// isOpen reports whether a further lease may start, now or later in the turn.
func (u *turn) isOpen() bool {
	if u.phase != turnOpen || !u.table.now.Before(u.closesAt) {
		return false
	}
	if u.queue.allowsTakeOver() { // Such a turn is never idle.
		return len(u.leases) > 0 || u.hasSuccessor()
	}
	return true
}

func (u *turn) isIdle() bool { return u.phase == turnOpen && len(u.leases) == 0 }

// serve gives leases to the calls that may have one now. It is called after every change to the turn or its queue.
func (u *turn) serve() {
	if u.phase == turnOver {
		return
	}
	if !u.hold.checkValid() {
		return // If the hold has just expired, checkValid has called onLost, which ends the turn.
	}
	if u.phase != turnOpen {
		return
	}
	left := u.table.timeUntil(u.hold.view().validUntil)
	if !u.isOpen() || left < u.queue.spec.MinUsableTTL()/2 {
		u.end()
		return
	}
	q := u.queue
	for len(q.calls) > 0 && u.canServeNext() {
		u.offer(q.calls[0])
	}
	wakeAt := u.closesAt
	if len(q.calls) > 0 && len(u.leases) == 0 {
		wakeAt = earlier(wakeAt, u.hold.nextFenceAt())
	}
	u.table.setTimer(&u.timer, u, wakeAt)
}

func (u *turn) canServeNext() bool {
	if u.queue.spec.Mode == wire.Read {
		return true
	}
	return len(u.leases) == 0 && !u.table.now.Before(u.hold.nextFenceAt())
}

func (u *turn) onTimer() { u.queue.serve() }

// offer wakes a call, which then takes its lease.
func (u *turn) offer(l *Lease) {
	l.state = Offered
	l.group = &reentryGroup{holder: l.call.Holder, fence: u.hold.takeFence()}
	u.queue.remove(l, nil)
	u.add(l)
	l.task.finish(nil)
}

func (u *turn) add(l *Lease) {
	u.leases = append(u.leases, l)
	l.turn = u
	l.position = len(u.leases)
	l.group.leases++
}

// remove moves the last lease into the gap, so that it takes constant time for a turn with many readers.
func (u *turn) remove(l *Lease) {
	last := len(u.leases) - 1
	moved := u.leases[last]
	u.leases[l.position-1] = moved
	moved.position = l.position
	u.leases = slices.Delete(u.leases, last, last+1)
	l.position = 0
	l.group.leases--
}

// end lets no further lease start. An idle hold is released before the queue asks again.
func (u *turn) end() {
	if len(u.leases) == 0 {
		u.hold.release(nil, false)
	} else {
		u.hold.settleFence()
	}
	u.onEnded()
}

func (u *turn) onEnded() {
	if u.phase != turnOver {
		u.phase = turnOver
		u.table.stopTimer(&u.timer)
		u.queue.onTurnOver()
	}
}

func (u *turn) onDone() {
	u.onEnded()
	if q := u.queue; q.turn == u {
		q.turn = nil
		q.dropIfUnused()
	}
}

func (u *turn) onRecord(r record) { u.queue.shareRecord(r) }

func (u *turn) onExtended() { u.reportToAll(Event{Kind: EventExtended}) }

// onLost tells the holders to stop. The hold is released when they have unlocked their leases.
func (u *turn) onLost(cause error) {
	u.reportToAll(Event{Kind: EventLost, Err: cause})
	var offered []*Lease
	for _, l := range u.leases {
		if l.state == Offered {
			offered = append(offered, l)
			continue
		}
		if l.state == Live {
			l.state = Lost
			l.err = cause
			l.group.endReported = true
		}
		l.stop(l.err)
	}

	// A caller that has not taken its lease yet never sees it. It waits for another hold, at the same rank.
	var again []*Lease
	for _, l := range offered {
		if err := countExpiredGrant(u.hold, &l.expiredGrants); err != nil {
			l.fail(err)
			continue
		}
		u.remove(l)
		l.ticket = u.hold.view().ticket
		again = append(again, l)
	}
	u.end()
	for _, l := range again {
		l.enqueue()
	}
}

func (u *turn) drain() {
	u.queue.drain()
	for _, l := range slices.Clone(u.leases) {
		if l.state == Offered {
			l.fail(lockerr.ErrClosed)
		} else if !l.call.InBackground {
			l.stop(cmp.Or(l.err, lockerr.ErrClosed))
		}
	}
	u.endIfOpen()
}

func (u *turn) endIfOpen() {
	if u.phase == turnOpen {
		u.end()
	}
}

// makePrivate is called before a lease does something that a later one must not inherit. Redis sees one
// holder for the whole turn: it would accept a late write of this lease during the next one, for example.
func (u *turn) makePrivate() error {
	if spec := u.queue.spec; spec.Turn > 0 && spec.Mode == wire.Read {
		return lockerr.WithReason(lockerr.ErrInvalid, "the lease is part of a turn of readers, whom Redis cannot tell apart")
	}
	u.endIfOpen()
	return nil
}

// close releases the leases whose work can be taken to have stopped. The others stay until their Unlock, or until they expire.
func (u *turn) close() {
	for _, l := range slices.Clone(u.leases) {
		if l.call.InBackground {
			l.stop(cmp.Or(l.err, lockerr.ErrClosed))
		} else if !l.inWithLock && u.queue.spec.StopTime == 0 {
			u.hold.checkValid()
			l.markEnded(errReleasedByClose)
			l.leaveTurn(nil, 0)
		}
	}
}
