package hold

import (
	"cmp"
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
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
	Ending              // the holder has stopped, and is about to unlock it
	Ended               // unlocked, detached, or never granted
	Recorded            // a Once has completed, and the caller gets its result instead of a lease
)

// A Lease is what one caller has, from the start of its call to its Unlock.
type Lease struct {
	table   *Table
	call    Call
	started time.Time
	serial  serial
	task    Task

	state     LeaseState
	err       error  // why it is not live
	unlockErr error  // what Unlock returns once the lease has ended
	result    string // of a Once, in the state Recorded

	// These are for the wait.
	place         *place // nil unless it is Waiting
	placePosition int
	ticket        int64 // the rank to ask for, or 0
	expiredGrants int32
	toldToWait    bool // it knows that others have the lock
	queued        bool // it has had an EventQueued

	// These are for the time from the offer on.
	turn        *turn
	group       *reentryGroup
	inWithLock  bool
	undelivered bool

	// position is in the queue's calls or in the turn's leases, from 1. It is 0 if the lease is in neither.
	position int
}

// A reentryGroup is a lease and those that are nested in it. They have one fence, and one series of events.
type reentryGroup struct {
	holder      Holder
	fence       int64
	since       time.Time // zero until the caller has taken the lease
	leases      int32
	endReported bool
	// upgradeBegan is for the event that an upgrade ends with.
	upgradeBegan time.Time
}

func (t *Table) newLease(call Call) *Lease {
	t.lastSerial++
	l := &Lease{table: t, call: call, started: t.now, serial: t.lastSerial, ticket: call.Ticket}
	l.task.table = t
	return l
}

// Task returns what the caller waits for until it calls [Lease.Take]. If the call has failed,
// the same task then waits briefly for the release.
func (l *Lease) Task() *Task { return &l.task }

// Take gives the caller what it was woken for. If the grant has expired meanwhile, the call is Waiting again.
func (l *Lease) Take() (LeaseState, error) {
	if u := l.turn; l.state == Offered && u.hold.checkValid() {
		t := l.table
		t.reportPendingReleases(l.call.Spec.Key)
		l.state = Live
		l.group.since = t.now
		u.hold.markTaken()
		u.report(l.group, Event{Kind: EventAcquired, Waited: t.now.Sub(l.started), Queued: l.queued})
	}
	return l.state, l.err
}

// Cancel ends a call that has not taken its lease.
func (l *Lease) Cancel(cause error) {
	if l.state != Waiting && l.state != Offered {
		return
	}
	refusal := lockerr.ErrLocked
	if p := l.place; p != nil && p.hold != nil {
		refusal = cmp.Or(p.refusal, refusal)
		cause = lockerr.Join(cause, p.hold.view().lastErr)
	}
	if l.toldToWait {
		cause = lockerr.Join(refusal, cause)
	}
	l.fail(cause)
}

func (l *Lease) waits() bool { return l.call.Wait != NoWait }

// outlastsOutage reports whether a call goes on when Redis cannot be reached. One that has been told to wait has a rank to keep.
func (l *Lease) outlastsOutage() bool { return l.toldToWait || l.call.Wait == WaitThroughOutage }

// tellToWait tells a call that others have the lock. If it does not wait, it fails.
// position is where it is in Redis's queue, or 0 behind another library's lock, which has no queue.
func (l *Lease) tellToWait(refusal error, position int) {
	if !l.waits() {
		l.fail(refusal)
		return
	}
	l.toldToWait = true
	if position > 0 {
		l.reportQueued(position)
	}
}

// fail ends a call with an error, and releases its hold if nobody else wants that.
func (l *Lease) fail(err error) {
	l.state = Ended
	l.err = err
	l.unlockErr = lockerr.ErrNotHeld
	l.task.done = false // After an offer it is done already, and now it waits for the release.
	if l.place != nil {
		l.place.queue.remove(l, &l.task)
	} else {
		l.leaveTurn(&l.task, CleanupWait)
	}
}

// endWithOutcome ends a call with the outcome of another call's run of a Once.
func (l *Lease) endWithOutcome(outcome Outcome) {
	if outcome.Failed {
		l.state = Ended
		l.err = fmt.Errorf("%w: %q", lockerr.ErrRunFailed, outcome.Text)
	} else {
		l.state = Recorded
		l.result = outcome.Text
	}
	l.place.queue.remove(l, nil)
	l.task.finish(nil)
}

// Err returns nil while a lease is live, and after that why it is not. It is the only record of that.
func (l *Lease) Err() error {
	if l.state == Live {
		l.turn.hold.checkValid()
	}
	return l.err
}

// End is the optional first half of Unlock or Record. It ends the lease, but does not release the lock yet.
// So the driver can stop the work under the lease before anybody else enters.
func (l *Lease) End() {
	if l.Err() == nil {
		l.state = Ending
		l.err = lockerr.ErrNotHeld
	}
}

// loss returns why the lease ended before its holder gave it up, or nil.
func (l *Lease) loss() error {
	if l.state == Ending {
		return nil
	}
	return l.Err()
}

// Unlock ends a lease. Its task waits for Redis for at most timeout. The release is retried after that too.
func (l *Lease) Unlock(timeout time.Duration) *Task {
	if l.unlockErr != nil {
		return finished(l.unlockErr)
	}
	// The task of the acquire is used again, which saves an allocation. Its caller no longer waits for it.
	// If the lease was lost, the task keeps that error, whatever the release returns.
	l.task = Task{table: l.table, err: l.loss()}
	task := &l.task
	if task.err != nil {
		timeout = min(timeout, CleanupWait) // The lease may have been lost because Redis does not answer.
	}
	l.markEnded(lockerr.ErrNotHeld)
	l.leaveTurn(task, timeout)
	return task
}

// markEnded marks a lease that was taken as given up.
func (l *Lease) markEnded(cause error) {
	if !l.undelivered {
		l.turn.hold.markDelivered()
	}
	l.state = Ended
	l.err = cmp.Or(l.err, cause)
	l.unlockErr = cause
}

// leaveTurn takes a lease out of its turn, if it is in one. If nobody else wants the hold, it is
// released, and task waits for that for at most timeout. Otherwise task finishes at once. task may be nil.
func (l *Lease) leaveTurn(task *Task, timeout time.Duration) {
	if l.position == 0 {
		task.finish(nil)
		return
	}
	u := l.turn
	u.remove(l)
	g := l.group
	// A group gets one last event, unless its caller never took the lease or has had EventLost.
	wasTaken := !g.since.IsZero()
	needsLastEvent := g.leases == 0 && wasTaken && !g.endReported

	state := u.hold.view().state
	holdUnused := len(u.leases) == 0 && !u.isOpen()
	if holdUnused && state != done {
		if needsLastEvent {
			u.deferEvent(g)
		}
		expectsEntry := needsLastEvent && state.isHeld()
		u.hold.release(task, expectsEntry)
		task.limit(timeout)
		return
	}

	if needsLastEvent {
		u.report(g, Event{Kind: EventReleased})
	}
	task.finish(nil)
	if u.hold.checkValid() {
		l.leaveOffice()
		u.queue.serve()
	}
}

// MarkLost loses a lease because the combined lease that it belongs to is lost.
// A hold that has other leases goes on for those.
func (l *Lease) MarkLost(cause error) {
	if l.Err() == nil {
		if l.isAlone() {
			l.turn.hold.lose(cause)
		} else {
			l.state = Lost
			l.err = cause
			l.leaveTurn(nil, 0)
		}
	}
	l.stop(l.err)
}

func (l *Lease) stop(cause error) {
	l.table.effects.Stop = append(l.table.effects.Stop, Stop{Holder: l.call.Holder, Cause: cause})
}

// isAlone reports whether no other lease is on the hold.
func (l *Lease) isAlone() bool { return len(l.turn.leases) == 1 }

// EnterWithLock says that Close must not release the lease, because it cannot stop the work under it.
func (l *Lease) EnterWithLock() { l.inWithLock = true }

// SetDelivered says whether a caller has received the lease. If none has, the minimum hold does not apply. The default is true.
func (l *Lease) SetDelivered(delivered bool) { l.undelivered = !delivered }

// A Status is a copy of what is known about a lease.
type Status struct {
	State LeaseState
	// Queued means that the call has had an EventQueued.
	Queued bool
	// Result is that of a Once, in the state Recorded.
	Result string

	// The rest is set once the lease has been offered. Token and Stamp identify its hold and its grant in Redis.
	Token        string
	Stamp, Fence int64
	ValidUntil   time.Time
	// MaxHold is the maximum hold that applies. For a nested lease, that is the outer one's.
	MaxHold time.Duration
	// Alone means that no other lease is on the hold.
	Alone bool
}

// Status does not check the time. Call [Lease.Err] for that.
func (l *Lease) Status() Status {
	s := Status{State: l.state, Queued: l.queued, Result: l.result}
	if l.turn != nil {
		h := l.turn.hold.view()
		s.Token = h.token
		s.Stamp = h.grant.Stamp
		s.Fence = l.group.fence
		s.ValidUntil = h.validUntil
		s.MaxHold = h.spec.MaxHold
		s.Alone = l.isAlone()
	}
	return s
}
