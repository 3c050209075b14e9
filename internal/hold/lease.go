package hold

import (
	"cmp"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A Holder is the driver's side of a lease. The table only names it in effects.
type Holder interface {
	Stop(cause error)
	Report(Event)
}

// An Ask is one caller's request for a lease.
type Ask struct {
	*Spec
	Holder Holder
	Waits  bool
	// Deadline, unless zero, is when the caller will leave.
	Deadline time.Time
	// Note is added to the request. Only calls with equal notes wait as one.
	Note string
	// Family begins the token, and Ticket is the rank to take, for the parts of a Majority.
	Family string
	Ticket int64
}

// LeaseState is how far a lease has got.
type LeaseState uint8

// The states of a lease.
const (
	Waiting  LeaseState = iota
	Offered             // its caller is being woken, to take it or to cancel
	Live                // the holder may act
	Lost                // and has yet to be unlocked
	Ended               // unlocked, detached, or never granted
	Recorded            // a Once has completed, and the caller has its result in place of a lease
)

// A Lease is what one caller has, from its call to its Unlock.
type Lease struct {
	Ask
	// Task is what the caller waits for while it acquires, and again while it unlocks.
	Task Task
	// Pinned means that Close must not release it, since it cannot stop the work under it.
	Pinned bool
	// Withheld means that it is a part of a whole that no caller has received.
	Withheld bool
	// Queued means that the call has been told to wait.
	Queued bool
	// Record is the result of a Once, in the state Recorded.
	Record string

	state   LeaseState
	err     error // why it is not live
	repeat  error // what a further Unlock returns
	started time.Time
	lapses  int // grants that ran out before the caller could have them
	hold    *hold
	use     *use // own, or that of the lease which it is nested in
	own     use
}

// A use is a lease with those nested in it. They have one fence, and one set of events.
type use struct {
	holder   Holder
	fence    int64
	since    time.Time
	leases   int
	reported bool // its end
}

// Acquire starts a call. When l.Task is done, the caller must Take or Cancel.
func (t *Table) Acquire(now time.Time, l *Lease) {
	t.now, l.started = now, now
	t.enter(l)
}

// Take gives the caller what it was woken for. If that has lapsed meanwhile, the call is Waiting again.
func (t *Table) Take(now time.Time, l *Lease) (LeaseState, error) {
	t.now = now
	if h := l.hold; l.state == Offered && t.live(h) {
		t.reportReleases(h.Key)
		l.state, l.use.since, h.origin = Live, now, ""
		t.report(h, l.use, Event{Kind: EventAcquired, Waited: now.Sub(l.started), Queued: l.Queued})
	}
	return l.state, l.err
}

// Cancel ends a call that has not taken its lease. Then l.Task is its clean-up.
func (t *Table) Cancel(now time.Time, l *Lease, cause error) {
	t.now = now
	if l.state != Waiting && l.state != Offered {
		return
	}
	if l.state == Waiting {
		cause = Both(cause, l.hold.failure)
	}
	if l.Waits && (l.Queued || l.hold.refusal != nil) {
		cause = Both(cmp.Or(l.hold.refusal, ErrLocked), cause)
	}
	t.refuse(l, cause)
}

// refuse ends a call with an error, and cleans up if nobody else wants its hold.
func (t *Table) refuse(l *Lease, err error) {
	l.state, l.err, l.repeat = Ended, err, ErrNotHeld
	l.Task.Done, l.Task.Err = false, err
	t.leave(l, Grace)
}

// Share makes l a lease nested in outer, if their modes and reentrant allow it. It fails
// if l could only wait for outer. It does neither if the two can stand side by side.
func (t *Table) Share(now time.Time, outer, l *Lease, reentrant bool) (shared bool, err error) {
	if err := t.Err(now, outer); err != nil {
		return false, err
	}
	h := outer.hold
	switch has := h.heldMode(); {
	case t.phase != open:
		return false, ErrClosed
	case has == wire.Read && l.Mode == wire.Read, has == wire.Exclusive && l.Mode != wire.Permits && reentrant:
		l.state, l.hold, l.use = Live, h, outer.use
		l.use.leases++
		h.leases = append(h.leases, l)
		return true, nil
	case has == wire.Read && l.Mode == wire.Exclusive:
		return false, Because(ErrDeadlock, "the caller holds a read lease on this lock; use Upgrade")
	case has == wire.Exclusive || l.Mode == wire.Exclusive:
		return false, Because(ErrDeadlock, "the caller holds this lock already; see WithReentry")
	}
	return false, nil
}

// Err returns nil while a lease is live, and then why it is not.
func (t *Table) Err(now time.Time, l *Lease) error {
	t.now = now
	if l.state == Live {
		t.live(l.hold)
	}
	return l.err
}

// Fence returns the fence of a lease that was taken.
func (l *Lease) Fence() int64 { return l.use.fence }

// Trusted returns until when a live lease may be acted on.
func (l *Lease) Trusted() time.Time { return l.hold.trusted }

// Grant returns the stamp of the grant behind a lease that was taken, which names it in Redis.
func (l *Lease) Grant() int64 { return l.hold.terms.Stamp }

// SharesWith reports whether two leases are on one hold.
func (l *Lease) SharesWith(other *Lease) bool { return l.hold == other.hold }

// Alone reports whether no other lease is on the hold.
func (l *Lease) Alone() bool { return len(l.hold.leases) == 1 }

// Unlock ends a lease. Its task waits for Redis for at most timeout, and the release goes on after that.
func (t *Table) Unlock(now time.Time, l *Lease, timeout time.Duration) *Task {
	if l.repeat != nil {
		return failed(l.repeat)
	}
	loss := t.Err(now, l)
	if loss != nil {
		timeout = min(timeout, Grace) // Redis may be why it was lost.
	}
	l.Task = Task{Err: loss}
	t.end(l, ErrNotHeld)
	t.leave(l, timeout)
	return &l.Task
}

// end marks a lease that was taken as given up.
func (t *Table) end(l *Lease, why error) {
	l.hold.received = l.hold.received || !l.Withheld
	l.state, l.err, l.repeat = Ended, cmp.Or(l.err, why), why
}

// Forfeit loses a lease because the whole that it is a part of is lost.
// A hold that has other leases carries on for them.
func (t *Table) Forfeit(now time.Time, l *Lease, cause error) {
	switch {
	case t.Err(now, l) != nil:
	case l.Alone():
		t.lose(l.hold, cause)
	default:
		l.state, l.err = Lost, cause
		t.leave(l, 0)
	}
	t.stop(l, l.err)
}

func (t *Table) stop(l *Lease, cause error) {
	t.Effects.Stop = append(t.Effects.Stop, Stop{l.Holder, cause})
}

// Waited is how long ago the call began, or 0 if it never reached the table.
func (l *Lease) Waited(now time.Time) time.Duration {
	if l.started.IsZero() {
		return 0
	}
	return now.Sub(l.started)
}

// HoldLimit returns the maximum hold that applies, which for a nested lease is that of the outer one.
func (l *Lease) HoldLimit() time.Duration { return l.hold.MaxHold }

// HasRecord reports whether the call ended with the result of a Once.
func (l *Lease) HasRecord() bool { return l.state == Recorded }
