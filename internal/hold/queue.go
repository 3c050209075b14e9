package hold

import (
	"slices"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// A localQueue has the calls of this client that wait for one lock together. It asks Redis with
// one hold at a time, and outlives its holds: when one stops serving, the queue starts another.
//
// Equal calls share a queue if their lock has turns or is a Once. Every other call has a queue to itself.
//
// A call never depends on the options or the timing of another. So a reply ends only the calls that had
// started when its request was sent, because for a later call the reply may be out of date. Those share the next request.
type localQueue struct {
	spec *Spec
	note string
	hold *hold // that asks for the calls, or serves them

	calls indexedHeap[*Lease] // the first is the next to get a lease
	// unqueued has those of the calls that have had no EventQueued. It may also have calls that have left.
	unqueued []*Lease
	// guests has the calls with another note that have joined the present turn. It may also have calls that have left.
	guests []*Lease

	// refusal is Redis's latest answer that others have the lock.
	refusal       error
	expiredGrants int
}

type queueKey struct {
	spec Spec
	note string
}

// A serial numbers the calls of a table in the order of their start.
type serial uint64

// before orders a queue. A turn serves in order of arrival. A Once serves the call with the most time
// left, because after a slow run the oldest call has too little time to finish, and so would the next one.
func (l *Lease) before(other *Lease) bool {
	if l.Spec.Once && !l.WorkDeadline.Equal(other.WorkDeadline) {
		return !other.WorkDeadline.IsZero() && (l.WorkDeadline.IsZero() || l.WorkDeadline.After(other.WorkDeadline))
	}
	return l.serial < other.serial
}

func (l *Lease) setPosition(position int) { l.position = position }

// enqueue puts a call into its queue.
func (t *Table) enqueue(l *Lease) {
	l.state, l.Task.Done, l.hold = Waiting, false, nil
	if t.closing.phase != running {
		t.failCall(l, lockerr.ErrClosed)
		return
	}
	q := t.queueFor(l)
	q.add(l)
	switch h := q.hold; {
	case h == nil || h.turn.phase != turnPending:
	case h.state == queued && l.Waits && t.Now.Sub(h.wait.waiters.clockRead) < wire.SessionTTL:
		t.tellToWait(q, l, q.refusal)
		if last := len(q.unqueued) - 1; last >= 0 && q.unqueued[last] == l {
			q.unqueued = slices.Delete(q.unqueued, last, last+1) // During a long wait, nothing else would remove it.
		}
	case h.state == queued && h.entry.request == nil:
		t.sendAcquire(h) // A TryLock needs a fresh answer, and so does any call if the heartbeats have had none.
	case h.entry.request != nil:
		t.promote(h.entry.request) // This call's own request will have to wait for that one.
	}
	t.serve(q)
}

func (t *Table) queueFor(l *Lease) *localQueue {
	if !l.Spec.isShared() {
		return &localQueue{spec: l.Spec, note: l.Note}
	}
	key := queueKey{*l.Spec, l.Note}
	q := t.queues[key]
	if h := t.turns[key.spec]; q == nil && h != nil && h.queue != nil {
		// A note matters only to a waiter in Redis. So a call can be a guest in a turn that calls with another note have won.
		h.queue.guests = append(h.queue.guests, l)
		return h.queue
	}
	if q == nil {
		q = &localQueue{spec: l.Spec, note: l.Note}
		t.queues[key] = q
	}
	return q
}

func (q *localQueue) add(l *Lease) {
	l.queue = q
	q.calls.add(l)
	if !l.Queued {
		q.unqueued = append(q.unqueued, l)
	}
}

func (q *localQueue) remove(l *Lease) {
	q.calls.remove(l.position)
	l.queue = nil
}

// pruneUnqueued returns the calls in the queue that have had no EventQueued.
func (q *localQueue) pruneUnqueued() []*Lease {
	q.unqueued = slices.DeleteFunc(q.unqueued, func(l *Lease) bool { return l.queue != q || l.Queued })
	return q.unqueued
}

// serve does whatever the queue can do now. It is called after every change to the queue or to its hold.
func (t *Table) serve(q *localQueue) {
	if h := q.hold; h != nil && h.turn.phase != turnPending {
		t.serveFromHold(q, h)
		return
	}
	switch {
	case q.hold != nil:
	case len(q.calls) > 0:
		t.sendAcquire(t.newHold(q, acquiring))
	case q.spec.isShared():
		delete(t.queues, queueKey{*q.spec, q.note})
	}
}

// leaveQueue is called when a hold will serve no further call. The calls that are left get another
// hold, behind whoever has queued in Redis meanwhile. So other clients wait for at most one turn of this one.
func (t *Table) leaveQueue(h *hold) {
	q := h.queue
	if q == nil {
		return
	}
	guests := slices.DeleteFunc(q.guests, func(l *Lease) bool { return l.queue != q })
	h.queue, h.turn.phase, q.hold, q.guests = nil, turnOver, nil, nil
	for _, l := range guests {
		if l.queue == q {
			q.remove(l)
			t.enqueue(l)
		}
	}
	t.serve(q)
}

// tellToWait tells a call that others have the lock. If it does not wait, it fails.
func (t *Table) tellToWait(q *localQueue, l *Lease, refusal error) {
	if !l.Waits {
		t.failCall(l, refusal)
		return
	}
	l.toldToWait = true
	if h := q.hold; h.state != acquiring { // Behind another library's lock, the hold polls and has no place in a queue.
		t.reportQueued(l, max(h.wait.position, 1))
	}
}

// onLocked handles Redis's answer that others have the lock, to a request that was sent after the call asked.
// The calls that wait are told so only if the hold waits too.
func (t *Table) onLocked(q *localQueue, asked serial, r *wire.Result) {
	q.refusal = lockedError(r)
	for _, l := range slices.Clone(q.pruneUnqueued()) {
		if l.Waits && (r.Status == wire.Queued || r.Status == wire.Foreign) || !l.Waits && l.serial <= asked {
			t.tellToWait(q, l, q.refusal)
		}
	}
}

// endCalls runs end for each call in the queue that had started by the call asked.
func (q *localQueue) endCalls(asked serial, end func(*Lease)) {
	for _, l := range slices.Clone(q.calls) {
		if l.serial <= asked {
			end(l)
		}
	}
}

// failCalls fails the calls that had started by the call asked. If there are later ones, the hold asks again for those.
func (t *Table) failCalls(h *hold, asked serial, err error) {
	h.queue.endCalls(asked, func(l *Lease) { t.failCall(l, err) })
	t.acquireAgain(h, 0)
}

// failOnError ends the calls that cannot outlast an error of a request. A call that has been told to
// wait has a rank to keep, so it waits through an outage. Any other fails, so that it does not hang while Redis is down.
func (t *Table) failOnError(h *hold, asked serial, r *wire.Result) {
	q, calls := h.queue, h.queue.pruneUnqueued()
	if r.Permanent {
		calls = q.calls
	}
	for _, l := range slices.Clone(calls) {
		if l.serial <= asked && (r.Permanent || !l.toldToWait) {
			t.failCall(l, r.Err)
		}
	}
}
