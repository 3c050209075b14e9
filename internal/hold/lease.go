package hold

import (
	"cmp"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// A Holder is the driver's side of a lease. The table never calls it, and only names it in effects.
type Holder interface {
	Stop(cause error)
	Report(Event)
}

// LeaseState is where a lease is in its life.
type LeaseState uint8

// The states of a lease.
const (
	Waiting  LeaseState = iota
	Offered             // its caller is being woken, to take it or to cancel
	Live                // the holder may act
	Lost                // the holder must stop, and has not unlocked it yet
	Ended               // unlocked, detached, or never granted
	Recorded            // a Once has completed, and the caller gets its result instead of a lease
)

// A Lease is what one caller has, from the start of its call to its Unlock.
type Lease struct {
	// The driver sets these before the call starts.
	Spec   *Spec
	Holder Holder
	Waits  bool // false for TryLock
	// Deadline, unless zero, is when the caller will stop waiting. WorkDeadline is the same for the work under the lease.
	Deadline, WorkDeadline time.Time
	// Note is stored with the entry. Only calls with equal notes share an entry in the queue.
	Note string
	// The parts of a Majority have the same start of their tokens, and the same rank, on every server.
	TokenPrefix string
	Ticket      int64

	// InWithLock means that Close must not release the lease, because it cannot stop the work under it.
	InWithLock bool
	// InBackground means that Drain lets the work under the lease go on. Only Close stops it.
	InBackground bool
	// Undelivered means that no caller has received the lease, so the minimum hold does not apply.
	Undelivered bool

	// The table sets the rest. Task is what the caller waits for while it acquires.
	Task Task
	// Queued means that the call has had an EventQueued.
	Queued bool
	// Result is that of a Once, in the state Recorded.
	Result string

	state         LeaseState
	err           error // why it is not live
	unlockErr     error // what Unlock returns once the lease has ended
	started       time.Time
	serial        serial
	toldToWait    bool
	expiredGrants int
	queue         *localQueue // while it is Waiting
	hold          *hold       // from the offer on
	position      int         // in the queue's calls or in the hold's leases, from 1; 0 if it is in neither
	group         *reentryGroup
}

// A reentryGroup is a lease and those that are nested in it. They have one fence, and one series of events.
type reentryGroup struct {
	holder      Holder
	fence       int64
	since       time.Time // zero until the caller has taken the lease
	leases      int
	endReported bool
}

// Acquire starts a call. When l.Task is done, the driver must call [Table.Take].
func (t *Table) Acquire(l *Lease) {
	t.lastSerial++
	l.started, l.serial = t.Now, t.lastSerial
	t.enqueue(l)
}

// Take gives the caller what it was woken for. If the grant has expired meanwhile, the call is Waiting again.
func (t *Table) Take(l *Lease) (LeaseState, error) {
	if h := l.hold; l.state == Offered && t.checkValid(h) {
		t.reportPendingReleases(h.spec.Key)
		l.state, l.group.since, h.entry.handleToken = Live, t.Now, ""
		t.report(h, l.group, Event{Kind: EventAcquired, Waited: t.Now.Sub(l.started), Queued: l.Queued})
	}
	return l.state, l.err
}

// Cancel ends a call that has not taken its lease. After that, l.Task waits briefly for the release.
func (t *Table) Cancel(l *Lease, cause error) {
	refusal := lockerr.ErrLocked
	switch l.state {
	case Waiting:
		refusal, cause = cmp.Or(l.queue.refusal, refusal), lockerr.Join(cause, l.queue.hold.lastErr)
	case Offered:
	default:
		return
	}
	if l.toldToWait {
		cause = lockerr.Join(refusal, cause)
	}
	t.failCall(l, cause)
}

// failCall ends a call with an error, and releases its hold if nobody else wants that.
func (t *Table) failCall(l *Lease, err error) {
	l.state, l.err, l.unlockErr = Ended, err, lockerr.ErrNotHeld
	l.Task.Done = false // After an offer it is done already, and now it waits for the release.
	q := l.queue
	if q == nil {
		t.removeLease(l, &l.Task, CleanupWait)
		return
	}
	q.remove(l)
	if h := q.hold; len(q.calls) == 0 && h.turn.phase == turnPending {
		t.startRelease(h, &release{task: &l.Task})
		t.limitTask(&l.Task, CleanupWait)
	} else {
		t.finish(&l.Task, nil)
	}
}

// Reenter lets l share the hold of outer, if their modes are compatible. An exclusive hold is shared only if reentrant
// is set. It returns ErrDeadlock if l would wait for outer, and false with no error if l needs a hold of its own.
func (t *Table) Reenter(outer, l *Lease, reentrant bool) (shared bool, err error) {
	if err := t.Err(outer); err != nil {
		return false, err
	}
	h := outer.hold
	switch has, wants := h.heldMode(), l.Spec.Mode; {
	case t.closing.phase != running:
		return false, lockerr.ErrClosed
	case has == wire.Read && wants == wire.Read, has == wire.Exclusive && wants != wire.Permits && reentrant:
		l.state, l.group = Live, outer.group
		h.addLease(l)
		return true, nil
	case has == wire.Read && wants == wire.Exclusive:
		return false, lockerr.WithReason(lockerr.ErrDeadlock, "the caller holds a read lease on this lock; use Upgrade")
	case has == wire.Exclusive || wants == wire.Exclusive:
		return false, lockerr.WithReason(lockerr.ErrDeadlock, "the caller holds this lock already; see WithReentry")
	}
	return false, nil
}

// Err returns nil while a lease is live, and after that why it is not.
func (t *Table) Err(l *Lease) error {
	if l.state == Live {
		t.checkValid(l.hold)
	}
	return l.err
}

// Unlock ends a lease. Its task waits for Redis for at most timeout. The release is retried after that too.
func (t *Table) Unlock(l *Lease, timeout time.Duration) *Task {
	if l.unlockErr != nil {
		return finished(l.unlockErr)
	}
	task := &Task{Err: t.Err(l)}
	if task.Err != nil {
		timeout = min(timeout, CleanupWait) // The lease may have been lost because Redis does not answer.
	}
	l.end(lockerr.ErrNotHeld)
	t.removeLease(l, task, timeout)
	return task
}

// end marks a lease that was taken as given up.
func (l *Lease) end(cause error) {
	if !l.Undelivered {
		l.hold.grant.delivered = true
	}
	l.state, l.err, l.unlockErr = Ended, cmp.Or(l.err, cause), cause
}

// MarkLost loses a lease because the combined lease that it belongs to is lost.
// A hold that has other leases goes on for those.
func (t *Table) MarkLost(l *Lease, cause error) {
	switch {
	case t.Err(l) != nil:
	case l.IsOnlyLease():
		t.lose(l.hold, cause)
	default:
		l.state, l.err = Lost, cause
		t.removeLease(l, nil, 0)
	}
	t.stop(l, l.err)
}

func (t *Table) stop(l *Lease, cause error) {
	t.Effects.Stop = append(t.Effects.Stop, Stop{l.Holder, cause})
}

// removeLease takes a lease off its hold, if it is on one. If nobody else wants the hold, it is
// released, and task waits for that for at most timeout. Otherwise task finishes at once.
func (t *Table) removeLease(l *Lease, task *Task, timeout time.Duration) {
	if l.position == 0 {
		t.finish(task, nil)
		return
	}
	h := l.hold
	h.removeLease(l)
	var ended *reentryGroup // unless nil, its end is still to be reported
	if g := l.group; g.leases == 0 && !g.endReported && !g.since.IsZero() {
		ended = g
	}
	if len(h.leases) == 0 && !h.isOpen(t.Now) && h.state != done {
		t.startRelease(h, &release{task: task, event: t.deferEvent(h, ended), expectsEntry: h.state.isHeld() && ended != nil})
		t.limitTask(task, timeout)
		return
	}
	if ended != nil {
		t.report(h, ended, Event{Kind: EventReleased})
	}
	t.finish(task, nil)
	if t.checkValid(h) {
		t.leaveOffice(h, l)
		t.continueHold(h)
	}
}

// State returns where the lease is in its life.
func (l *Lease) State() LeaseState { return l.state }

// Fence returns the fence of a lease that was taken.
func (l *Lease) Fence() int64 { return l.group.fence }

// ValidUntil returns until when a live lease may be acted on.
func (l *Lease) ValidUntil() time.Time { return l.hold.grant.validUntil }

// Stamp returns the stamp of the grant behind a lease that was taken. It identifies the grant in Redis.
func (l *Lease) Stamp() int64 { return l.hold.grant.info.Stamp }

// MaxHold returns the maximum hold that applies. For a nested lease, that is the outer one's.
func (l *Lease) MaxHold() time.Duration { return l.hold.spec.MaxHold }

// SharesHoldWith reports whether two leases are on one hold.
func (l *Lease) SharesHoldWith(other *Lease) bool { return l.hold == other.hold }

// IsOnlyLease reports whether no other lease is on the hold.
func (l *Lease) IsOnlyLease() bool { return len(l.hold.leases) == 1 }
