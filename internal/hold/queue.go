package hold

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// A Call describes one request for a lease. It does not change once the call has started.
type Call struct {
	Spec   *Spec
	Holder Holder
	// Deadline, unless zero, is when the caller will stop waiting. WorkDeadline is the same for the work under the lease.
	Deadline, WorkDeadline time.Time
	// Note describes the caller's wait, such as the locks that it holds meanwhile. Redis stores it, so that deadlocks can be found.
	Note string
	// The parts of a Majority have the same start of their tokens, and the same rank, on every server.
	TokenPrefix string
	Ticket      int64
	Wait        Wait
	// InBackground means that Drain lets the work under the lease go on. Only Close stops it.
	InBackground bool
	// MayTakeOver lets a call that waits take the lock over from an equal one of this client: see queue_takeover.go.
	MayTakeOver bool
}

// A localQueue has the calls of this client that wait for one lock together.
// Equal calls share a queue if their lock has turns or is a Once, or if they may take it over. Every other call has a queue to itself.
//
// Each call belongs to a place (queue_place.go), which asks Redis for the lock. When Redis grants it, a turn
// (queue_turn.go) begins, and gives leases to the queue's calls, whichever place they belong to.
type localQueue struct {
	table  *Table
	spec   *Spec
	shared bool

	calls  indexedHeap[*Lease] // the first is the next to get a lease
	places map[string]*place   // by their note; nil if each call has a place to itself
	// turn is the latest, until its hold is done.
	turn *turn

	// paused has the places that do not ask Redis, because the turn may serve their calls.
	// untold has those of their calls that have not been told to wait. Both may also have some that have left.
	paused []*place
	untold []*Lease
}

// Acquire starts a call. When [Lease.Task] is done, the driver must call [Lease.Take].
func (t *Table) Acquire(call Call) *Lease {
	l := t.newLease(call)
	l.enqueue()
	return l
}

// Resume starts a call that takes over a detached hold. It continues as after [Table.Acquire].
func (t *Table) Resume(call Call, handle wire.Handle) *Lease {
	l := t.newLease(call)
	if t.closing.phase != running {
		l.fail(lockerr.ErrClosed)
		return l
	}
	p := t.queueFor(l).add(l)
	p.newHold().resume(handle)
	return l
}

// enqueue puts a call into its queue.
func (l *Lease) enqueue() {
	// A call comes here a second time if its hold was lost before it took the lease. That offer is undone.
	l.state = Waiting
	l.task.done = false
	l.turn = nil
	if l.table.closing.phase != running {
		l.fail(lockerr.ErrClosed)
		return
	}
	q := l.table.queueFor(l)
	p := q.add(l)
	hadHold := p.hold != nil
	if p.paused {
		q.untold = append(q.untold, l)
	} else if !hadHold {
		q.askOrPause(p)
	}
	q.serve()
	// The call joins the hold last, because it needs no answer from Redis if the turn has just served it.
	if hadHold && l.state == Waiting {
		p.join(l)
	}
}

func (t *Table) queueFor(l *Lease) *localQueue {
	spec := l.call.Spec
	sharesPlaces := spec.Turn > 0 || spec.Once
	if !sharesPlaces && !l.call.MayTakeOver {
		return &localQueue{table: t, spec: spec}
	}
	hash := spec.hash()
	q := t.queues[hash]
	// If another spec has the same hash, its queue goes on with the calls that it has, but no later call joins it.
	if q == nil || *q.spec != *spec {
		q = &localQueue{table: t, spec: spec, shared: true}
		if sharesPlaces {
			q.places = map[string]*place{}
		}
		t.queues[hash] = q
	}
	return q
}

func (q *localQueue) sharesPlaces() bool { return q.places != nil }

// add puts a call into the queue and into the place for its note, which it returns.
func (q *localQueue) add(l *Lease) *place {
	p := q.places[l.call.Note]
	if p == nil {
		p = q.newPlace(l.call.Note)
		if q.sharesPlaces() {
			q.places[p.note] = p
		}
	}
	q.calls.add(l)
	p.add(l)
	return p
}

// remove takes a call out of the queue. If no other call needs its place, that is given up in Redis,
// and task, which may be nil, waits briefly for that. Otherwise task finishes at once.
func (q *localQueue) remove(l *Lease, task *Task) {
	p := l.place
	q.calls.remove(l.position)
	p.remove(l)
	if len(p.calls) > 0 {
		task.finish(nil)
		return
	}
	delete(q.places, p.note)
	if p.hold == nil {
		task.finish(nil)
	} else {
		p.hold.release(task, false)
		task.limit(CleanupWait)
	}
	q.dropIfUnused()
}

// before orders a queue. A turn serves in order of arrival. A Once serves the call with the most time
// left, because after a slow run the oldest call has too little time to finish, and so would the next one.
func (l *Lease) before(other *Lease) bool {
	mine := l.call.WorkDeadline
	theirs := other.call.WorkDeadline
	switch {
	case !l.call.Spec.Once || mine.Equal(theirs):
		return l.serial < other.serial
	case mine.IsZero() || theirs.IsZero(): // A call without a deadline has the most time.
		return mine.IsZero()
	}
	return mine.After(theirs)
}

func (l *Lease) setPosition(position int) { l.position = position }

// askOrPause is called for a place that has no hold. It asks Redis, unless the present turn may serve its calls.
func (q *localQueue) askOrPause(p *place) {
	if len(p.calls) == 0 || p.hold != nil {
		return
	}
	if q.turn == nil || !q.turn.covers(p) {
		p.newHold().acquire()
		return
	}
	p.paused = true
	q.paused = append(q.paused, p)
	// The wait for a take-over is so short that the call need not be told. It is then like any call that has only just begun.
	if q.sharesPlaces() {
		q.untold = append(q.untold, p.pruneUnqueued()...)
	}
}

// serve lets the turn give leases to the calls that may have one now, and tells the calls of paused places to wait.
func (q *localQueue) serve() {
	if q.turn == nil {
		return
	}
	q.turn.serve()
	untold := q.untold
	q.untold = nil
	for _, l := range untold {
		if l.place == nil || !l.place.paused || l.queued {
			continue
		}
		if l == q.calls[0] && q.turn.isIdle() {
			q.untold = append(q.untold, l) // It waits only for the next fence, which is microseconds away.
		} else {
			l.tellToWait(lockerr.ErrLocked, 1)
		}
	}
}

// onTurnOver lets the paused places ask Redis. They go behind whoever has queued there
// meanwhile, so other clients wait for at most one turn of this one.
func (q *localQueue) onTurnOver() {
	paused := q.paused
	q.paused = nil
	q.untold = nil
	for _, p := range paused {
		p.paused = false
		q.askOrPause(p)
	}
}

func (q *localQueue) dropIfUnused() {
	if !q.shared || len(q.calls) > 0 || q.turn != nil {
		return
	}
	if hash := q.spec.hash(); q.table.queues[hash] == q {
		delete(q.table.queues, hash)
	}
}

// shareRecord ends the calls that may have the record of a Once.
func (q *localQueue) shareRecord(r record) {
	for _, l := range slices.Clone(q.calls) {
		if r.isFor(l.serial, l.started) {
			l.endWithOutcome(r.outcome)
		}
	}
}

// drain fails every call, because the client is closing.
func (q *localQueue) drain() {
	for _, l := range slices.Clone(q.calls) {
		l.fail(lockerr.ErrClosed)
	}
}
