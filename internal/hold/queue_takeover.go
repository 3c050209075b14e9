package hold

import (
	"strconv"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A take-over is what makes a hot Mutex fast. When its holder unlocks within takeOverTime of the grant and
// an equal call of this client is waiting, that call gets the lock without asking Redis.
//
// It is a turn, with two differences from one that the user has asked for. The lock is never kept idle. And each
// call has a place of its own, so that priorities, limits on waiters and reports of deadlocks work as for any lock.

const takeOverTime = time.Millisecond

// takeOverNote tells Break that the holder may have any of the next fences.
var takeOverNote = wire.Note(wire.NoteTurn, strconv.FormatInt(takeOverTime.Microseconds(), 10))

// allowsTakeOver reports whether the calls share the queue for take-overs, and not for a Once or for turns that the user has asked for.
func (q *localQueue) allowsTakeOver() bool { return q.shared && !q.sharesPlaces() }

// expectsTakeOver reports whether the next hold should be ready for a take-over: other calls want the lock, or have it.
// So a lock that this client does not contend for pays nothing.
func (q *localQueue) expectsTakeOver() bool {
	if !q.allowsTakeOver() {
		return false
	}
	return len(q.calls) > 1 || q.turn != nil
}

// hasSuccessor reports whether the first call can take the lock over now.
//
// One whose acquire is in flight cannot. Its entry could only be given up with a tombstone, which keeps the key for seconds.
func (u *turn) hasSuccessor() bool {
	q := u.queue
	if len(q.calls) == 0 || u.table.now.Before(u.hold.nextFenceAt()) {
		return false
	}
	h := q.calls[0].place.hold
	return h == nil || !h.view().asking
}
