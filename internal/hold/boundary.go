package hold

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// This file is where the two halves of the package meet.
//
// A hold works for a requester until Redis grants it the lock, and for a user from then on. It tells them what
// happens through the two interfaces below. They steer it through the interface holdControl.
// Each call may cause calls in the other direction before it returns. In particular, a requester releases its
// hold when its last call ends, which may happen inside onRefused, onFailed or onRecord.
//
// The callers' half uses only two things that are declared in token*.go: Table.newHold with its holdConfig,
// which returns a hold that has sent nothing yet, and the [State] in a holdView.

// A requester is the calls for which a hold asks Redis.
type requester interface {
	// demand is asked before each acquire, because calls come and go.
	demand() demand
	// onGranted says that the hold has the lock. The requester must call use.
	onGranted()
	// onRefused says that others have the lock. The hold goes on waiting or asks again, unless the requester releases it.
	onRefused(refusal)
	// onFailed says that a request has failed. The hold asks again, unless the requester releases it.
	onFailed(failure)
	// onExpired says that a grant expired before the hold could use it. An error means that it must not ask again.
	onExpired() error
	// onRecord says that a Once has completed, so that nobody needs the lock.
	onRecord(record)
	// onEnded says that the hold is being released, and will ask no more.
	// A hold may release itself, so the requester needs a new one if it has calls left.
	onEnded()
	// drain fails the calls, because the client is closing.
	drain()
}

// A user is the leases on a hold that has been granted.
type user interface {
	// onExtended says that the deadline has moved forward.
	onExtended()
	// onLost says that the hold is no longer valid. It may be called more than once.
	onLost(cause error)
	// onRecord says that Redis has stored the outcome of the user's Once.
	onRecord(record)
	// onEnded says that the hold is being released. It is not called for a hold that ends without
	// a release: one that has become a record, or has expired after it was lost.
	onEnded()
	// onReleased gives the outcome of a release or a record: EventReleased, or EventLost if Redis no longer had the hold.
	// Only the first call counts.
	onReleased(kind EventKind, err error)
	// onDone says that nothing is left of the hold.
	onDone()
	// drain and close are the two steps of closing the client.
	drain()
	close()
}

// holdControl is what the callers' half may do with a hold.
type holdControl interface {
	// These are for the requester.

	// acquire sends the first request. resume does so for a hold that was detached.
	acquire()
	resume(wire.Handle)
	// join is called when a further call comes to depend on the hold. It reports whether Redis has
	// recently said that the hold must wait. If not, it makes sure that a fresh answer will come.
	join(waits bool) (known bool)
	// position is the hold's position in Redis's queue, from 1. It is 0 while the hold has yet to join that queue.
	position() int
	// use makes the hold work for a user. It is the answer to onGranted.
	use(user)

	// These are for the user.

	// checkValid reports whether leases may act on the hold. If its time has run out, the user hears onLost first.
	checkValid() bool
	// lose makes the hold invalid without releasing it.
	lose(cause error)
	// loseMissing does so after a reply that did not find the hold.
	loseMissing(*wire.Result)
	// takeFence returns the fence for a new lease. The first lease and all readers get the fence of the grant.
	// Each further exclusive lease gets a higher one, and must wait until nextFenceAt, so that
	// its fence stays below that of Redis's next grant.
	takeFence() int64
	nextFenceAt() time.Time
	// settleFence says that no further fence will be taken. Redis is then told of the last one.
	settleFence()
	// markTaken says that a caller has taken a lease. Until then, release gives a resumed hold back to its handle.
	markTaken()
	// markDelivered says that the application has received a lease, so that release must respect the minimum hold.
	markDelivered()
	// markWritten says that the hold has data in Redis. If Redis loses the hold, it has lost that too.
	markWritten()
	// extend sends a renewal now. With a length of 0, its purpose is only to bring Redis up to date.
	extend(time.Duration) *Task
	// setOffice sets what Redis shows of the hold's part in an election, from the next renewal on.
	setOffice(notes string)
	// refuseWrites makes Redis refuse the guarded writes up to a number, from the next renewal on.
	refuseWrites(upTo int64)
	startUpgrade(Wait) *Task
	// upgradeError returns why the upgrade cannot be accepted, or nil. cause is why its caller has given up, if it has.
	upgradeError(cause error) error
	acceptUpgrade()
	cancelUpgrade(err error) *Task
	// downgrade makes the hold a reader at once. The task waits until Redis has been told.
	downgrade() *Task
	// detach renews the hold for a handle. If that succeeds, it calls commit, which may still refuse.
	detach(commit func() error) *Task
	// record turns the hold of a Once into a record that lasts for ttl. The hold must be valid.
	// If recording fails, the hold releases itself.
	record(outcome Outcome, ttl time.Duration) *Task

	// These are for both.

	// release gives up the lock or the entry in Redis's queue. The task, which may be nil, waits for that.
	// release calls onEnded before it returns. If the hold is being released already or is done,
	// it does nothing, and does not finish the task.
	// If the user believed that it had the lock, expectsEntry makes the task report that Redis did not have it.
	release(task *Task, expectsEntry bool)
	view() holdView
}

// A holdView is the present state of a hold.
type holdView struct {
	spec  *Spec
	token string
	// These values of state matter to the callers' half:
	//   - isHeld: leases may act on the hold. Unlike checkValid, this does not look at the time.
	//   - upgrading, detaching: it is held, and an Upgrade or a Detach has not finished.
	//   - isReleasing: its release has begun, and has not finished.
	//   - done: nothing is left to release. A lost hold gets there by itself, even if it still has leases.
	state State
	// grant has the mode that the hold asks for. mode is the one that its leases may rely on.
	grant      wire.Grant
	mode       wire.Mode
	validUntil time.Time
	// modeSynced means that Redis is known to have the hold's latest change of mode.
	modeSynced bool
	// writes is the number for the next guarded write.
	// mayWrite means that Redis is known to refuse all lower ones and to have the fence, and that the hold is not being reclaimed.
	writes   int64
	mayWrite bool
	// asking means that an acquire is in flight.
	asking bool
	// resuming means that the hold comes from a handle, and no caller has taken it yet.
	resuming bool
	// ticket is its rank in Redis's queue.
	ticket int64
	// lastErr is the latest error that is being retried. It explains a timeout.
	lastErr error
	// endingSince is when its release began.
	endingSince time.Time
}

// A serial numbers the calls of a table in the order of their start.
//
// A reply may be out of date for a call that started after the request was sent. So a hold notes the
// latest serial with each request, and passes it on with the reply, in a field named asked.
type serial uint64

// Wait says what a call waits for, when it cannot have the lock at once.
type Wait uint8

// The kinds of wait.
const (
	NoWait Wait = iota
	// WaitForHolders fails if Redis cannot be reached, unless Redis has told the call to wait before that.
	// So a call without a limit does not hang while Redis is down.
	WaitForHolders
	// WaitThroughOutage is for a call with a limit of its own.
	WaitThroughOutage
)

// A demand is what the calls of a requester want from the next acquire.
type demand struct {
	// waits means that some call will wait, so the hold needs a place in Redis's queue.
	waits bool
	// hadPlace means that some call has waited in that queue before. A full queue must not refuse it.
	hadPlace bool
	// allTold means that every call knows that it must wait, so none needs a quick answer.
	allTold bool
	// deadline, unless zero, is when the only call will give up.
	deadline time.Time
	// ignoresOutage means that no call needs to hear of an outage, so the request is retried for as long as that lasts.
	ignoresOutage bool
	// duringRelease means that the client is releasing a turn of this lock. Nobody waits for that
	// release, so the acquire can overtake it, and be refused because of a hold that no caller has.
	duringRelease bool
}

// A refusal is Redis's answer that others have the lock.
type refusal struct {
	asked serial
	err   error
	// waiting means that the hold now waits for the lock: in Redis's queue, or by polling another library's lock.
	waiting bool
}

// A failure is an error of a request, or an answer that the calls cannot use.
type failure struct {
	asked serial
	err   error
	// outage means that the error may end by itself.
	outage bool
}

// An Outcome is how the run of a Once ended: with a result, or with the text of a failure.
type Outcome struct {
	Text   string
	Failed bool
}

// A record is the stored outcome of a Once.
//
// A call may have it only if it was on record at some moment during the call. That is so for the calls up
// to asked, with one exception: Redis also returns a record that was made while the hold waited, and has expired since.
// That one is only for the calls that had started before it was made.
type record struct {
	outcome Outcome
	asked   serial
	// expired marks the exception. The record was then made after the call madeAfterCall had started, and after the time madeAfter.
	expired       bool
	madeAfterCall serial
	madeAfter     time.Time
}

// isFor reports whether a call may have the record.
func (r *record) isFor(call serial, started time.Time) bool {
	if call > r.asked {
		return false
	}
	return !r.expired || call <= r.madeAfterCall || started.Before(r.madeAfter)
}
