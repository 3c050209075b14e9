package hold

import (
	"slices"
	"time"
)

const (
	// maxExpiredGrants is how many grants in a row may expire on their way to a caller before the call fails.
	maxExpiredGrants = 5
	// ownReleaseWait is how long a TryLock waits for the release of this client's last turn.
	ownReleaseWait = time.Second
)

// A place is the calls of a local queue that share one entry in Redis's queue. It is the [requester] of
// one hold at a time, and outlives its holds: when one has been granted or has ended, the calls that are left get another.
//
// Calls with different notes have different places, because Redis must show each of their waits to those who look for deadlocks.
//
// A call never depends on the options or the timing of another. So a reply ends only the calls that had
// started when its request was sent, because for a later call the reply may be out of date. Those share the next request.
type place struct {
	queue *localQueue
	note  string
	hold  holdControl // nil while paused
	// paused means that it is in the queue's list of that name.
	paused bool
	// turnLength is for how long a grant to the present hold serves further calls.
	turnLength time.Duration

	calls indexedHeap[*placeMember]
	// unqueued has those of the calls that have had no EventQueued. It may also have calls that have left.
	unqueued []*Lease
	// These are the first backing arrays of calls and unqueued. A place usually has one call, and then allocates neither.
	oneCall     [1]*placeMember
	oneUnqueued [1]*Lease

	// refusal is Redis's latest answer that others have the lock.
	refusal       error
	expiredGrants int32
}

// A placeMember is a call as an item of its place's heap. The call is in its queue's heap too, at another position.
type placeMember Lease

func (m *placeMember) before(other *placeMember) bool { return (*Lease)(m).before((*Lease)(other)) }
func (m *placeMember) setPosition(position int)       { m.placePosition = position }

func (q *localQueue) newPlace(note string) *place {
	p := &place{queue: q, note: note}
	p.calls = p.oneCall[:0]
	p.unqueued = p.oneUnqueued[:0]
	return p
}

func (p *place) first() *Lease { return (*Lease)(p.calls[0]) }

func (p *place) add(l *Lease) {
	l.place = p
	p.calls.add((*placeMember)(l))
	if !l.queued {
		p.unqueued = append(p.unqueued, l)
	}
}

func (p *place) remove(l *Lease) {
	p.calls.remove(l.placePosition)
	l.place = nil
	// During a long turn nothing else would prune the list.
	if len(p.unqueued) > 2*len(p.calls) {
		p.pruneUnqueued()
	}
}

// pruneUnqueued returns the calls of the place that have had no EventQueued.
func (p *place) pruneUnqueued() []*Lease {
	p.unqueued = slices.DeleteFunc(p.unqueued, func(l *Lease) bool { return l.place != p || l.queued })
	return p.unqueued
}

func (p *place) newHold() holdControl {
	first := p.first()
	config := holdConfig{spec: p.queue.spec, note: p.note, tokenPrefix: first.call.TokenPrefix, ticket: first.ticket}
	p.turnLength = p.queue.spec.Turn
	if p.queue.expectsTakeOver() {
		p.turnLength = takeOverTime
		config.note += takeOverNote
	}
	p.hold = p.queue.table.newHold(p, config)
	return p.hold
}

// join is called for a call that has come to a place whose hold is asking already.
func (p *place) join(l *Lease) {
	if p.hold.join(l.waits()) {
		l.tellToWait(p.refusal, p.hold.position())
	}
}

func (p *place) demand() demand {
	unqueued := p.pruneUnqueued()
	// A call that has had an EventQueued waits, and has been told to. So only the others need to be looked at.
	someQueued := len(p.calls) > len(unqueued)
	d := demand{
		waits:         someQueued,
		hadPlace:      someQueued,
		allTold:       true,
		duringRelease: p.queue.isReleasingTurn(),
	}
	for _, l := range unqueued {
		d.waits = d.waits || l.waits()
		d.allTold = d.allTold && l.toldToWait
	}
	first := p.first()
	if len(p.calls) == 1 && !first.toldToWait {
		d.deadline = first.call.Deadline
	}
	// A shared place must hear of an outage, to fail the calls that start during it. Its hold then asks again.
	d.ignoresOutage = !p.queue.sharesPlaces() && first.outlastsOutage()
	return d
}

func (q *localQueue) isReleasingTurn() bool {
	if q.turn == nil || q.spec.Turn == 0 {
		return false
	}
	h := q.turn.hold.view()
	return h.state.isReleasing() && q.table.now.Sub(h.endingSince) < ownReleaseWait
}

// onGranted begins a turn with the place's hold.
func (p *place) onGranted() {
	h := p.hold
	p.hold = nil
	p.refusal = nil
	p.expiredGrants = 0
	p.queue.beginTurn(h, p)
}

// onRefused fails the TryLocks. It tells the other calls to wait, but only if the hold waits too.
func (p *place) onRefused(r refusal) {
	p.refusal = r.err
	position := p.hold.position()
	// A call that has joined Redis's queue again gets another event. A shared place
	// leaves that out, because it would take time for each of its calls.
	inRedisQueue := r.waiting && position > 0
	if first := p.first(); first.queued && inRedisQueue && !p.queue.sharesPlaces() {
		first.reportQueued(position)
	}
	for _, l := range slices.Clone(p.pruneUnqueued()) {
		answered := r.waiting
		if !l.waits() {
			// tellToWait fails a TryLock, so the reply must not be older than the call.
			answered = l.serial <= r.asked
		}
		if answered {
			l.tellToWait(r.err, position)
		}
	}
}

// onFailed ends the calls that cannot outlast a failure.
func (p *place) onFailed(f failure) {
	var failing []*Lease
	if f.outage {
		failing = slices.DeleteFunc(slices.Clone(p.pruneUnqueued()), (*Lease).outlastsOutage)
	} else {
		for _, m := range p.calls {
			failing = append(failing, (*Lease)(m))
		}
	}
	for _, l := range failing {
		if l.serial <= f.asked {
			l.fail(f.err)
		}
	}
}

func (p *place) onExpired() error { return countExpiredGrant(p.hold, &p.expiredGrants) }

// countExpiredGrant adds one to a count. It returns nil if another try is allowed, and otherwise the error.
func countExpiredGrant(h holdControl, count *int32) error {
	*count++
	view := h.view()
	switch {
	case view.resuming:
		return errHandleExpired // Resume continues one grant. It never asks for another.
	case *count >= maxExpiredGrants:
		return view.spec.errTooShort()
	}
	return nil
}

func (p *place) onRecord(r record) { p.queue.shareRecord(r) }

// onEnded goes on with another hold, unless this one has ended because the last call left.
func (p *place) onEnded() {
	p.hold = nil
	if len(p.calls) > 0 {
		p.queue.askOrPause(p)
		p.queue.serve()
	}
}

func (p *place) drain() { p.queue.drain() }
