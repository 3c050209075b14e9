package hold

import (
	"fmt"
	"math"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// ownReleasePause is how long a TryLock pauses while this client's last turn is being released.
const ownReleasePause = 2 * time.Millisecond

// An acquireRequest is an acquire, and what was true when it was sent.
type acquireRequest struct {
	Request
	op    wire.Acquire
	hold  *hold
	asked serial
	// These are copies of the fields of the demand.
	waits         bool
	duringRelease bool
}

// acquire asks for the lock. If the token has an entry already, Redis only reports its state.
func (h *hold) acquire() {
	t := h.table
	spec := h.spec
	demand := h.requester.demand()

	req := &acquireRequest{hold: h, asked: t.lastSerial, waits: demand.waits, duringRelease: demand.duringRelease}
	req.op = wire.Acquire{
		Token:     h.token,
		Params:    h.params,
		TTL:       spec.Stored(spec.FirstTTL()),
		Ticket:    h.wait.ticket,
		HeadStart: spec.HeadStart,
		Once:      spec.Once,
		Since:     h.wait.firstSeen,
		AsSet:     t.waiters[spec.Key] != nil,
	}
	// Limit is the number of waiters at which Redis's queue is full. If it stays 0, the token does not join the queue.
	if demand.hadPlace {
		req.op.Limit = math.MaxInt32
	} else if demand.waits {
		req.op.Limit = spec.MaxWaiters
	}

	req.call = wire.Call{Key: spec.Key, Op: &req.op, Priority: wire.PriorityAcquire, Deadline: demand.deadline}
	if demand.ignoresOutage {
		req.call.Retry = wire.RetryTransient
	}
	switch {
	case h.wait.foreign && demand.allTold:
		// This only polls another library's lock, and no call needs the answer soon.
		req.call.Priority = wire.PriorityPoll
	case h.wait.firstSeen > 0:
		// The token has been in the queue, so Redis may have handed the lock to it. All other waiters then wait for this request.
		req.call.Priority = wire.PriorityRelease
	case demand.waits:
		// A waiter learns of its grant from a message. An echo is an empty message that shows whether messages arrive.
		req.op.Echo = t.subscription.takeEcho()
	}

	h.stopPoll()
	req.handler = req
	h.entry.request = &req.Request
	t.sendRequest(&req.Request)
}

// acquireAgain starts again with the same token and rank, after a pause if that is not 0.
// It does nothing if the last call has left, since the hold is then being released.
func (h *hold) acquireAgain(pause time.Duration) {
	if h.requester == nil {
		return
	}
	h.setState(acquiring)
	if pause > 0 {
		h.setTimer(h.now().Add(pause))
	} else {
		h.acquire()
	}
}

// updateEntry notes what an acquire or a transfer may have left in Redis.
// If the hold was given up while that request was in flight, it continues the release.
// It reports whether the result is final and the hold is still wanted.
func (h *hold) updateEntry(r *wire.Result) (proceed bool) {
	if r.Final {
		e := &h.entry
		e.request = nil
		if r.MayHaveRun {
			e.mayExist = true
		}
		if r.Holds() || r.Status == wire.Queued {
			e.exists = true
		} else if r.IsRecord() {
			e.exists = false // An acquire that finds a record also removes the token's entry.
		}
	}
	if h.state.isReleasing() {
		h.sendRelease()
		return false
	}
	h.lastErr = r.Err
	return r.Final && h.state != done
}

func (req *acquireRequest) onResult(r *wire.Result) {
	h := req.hold
	if !h.updateEntry(r) {
		return
	}
	message := h.wait.pendingMessage
	h.wait.pendingMessage = nil
	h.wait.foreign = r.Status == wire.Foreign
	switch {
	case r.Err != nil:
		h.fail(failure{asked: req.asked, err: r.Err, outage: !r.Permanent})
	case r.Status == wire.Held && message != nil && message.Status == wire.Gone:
		h.confirm() // The message says that a grant was broken. That may be this grant, or an earlier one.
	case r.Status == wire.Held:
		h.onGrant(r, r.GrantedAt())
	case r.Status == wire.Queued:
		h.onQueued(req, r, message)
	case r.IsRecord():
		h.onRecordFound(req.asked, r)
	case r.Status == wire.Gone:
		// The token had a grant for a turn, and that was broken. Its entry keeps the lock until it is released.
		// The requester goes on with another hold.
		h.release(nil, false)
	case r.More:
		h.acquire() // Redis has not finished removing expired entries, so the lock may be free.
	default:
		h.onRefusal(req, r)
	}
}

// onRefusal handles a reply that gave the token neither the lock nor a place in the queue.
func (h *hold) onRefusal(req *acquireRequest, r *wire.Result) {
	switch {
	case r.Status == wire.DuplicateServer:
		h.fail(failure{asked: req.asked, err: lockerr.ErrDuplicateServer})
	case r.Status == wire.Wrong:
		h.fail(failure{asked: req.asked, err: lockerr.WrongKey(h.spec.Key, r.Text)})
	case r.Status == wire.Foreign:
		// Another library's lock has no queue, and its holder will publish nothing. So the hold polls.
		untilExpiry := max(r.Until(r.NextChange), 0) + time.Millisecond
		h.acquireAgain(min(pollInterval, untilExpiry))
		h.requester.onRefused(refusal{asked: req.asked, err: lockedError(r), waiting: true})
	case req.duringRelease:
		// The holder may be this client's own turn, whose release is on its way. So the calls are not refused yet.
		h.acquireAgain(ownReleasePause)
	default:
		h.requester.onRefused(refusal{asked: req.asked, err: lockedError(r)})
		if req.waits && h.requester != nil {
			// The request asked to join the queue and was not queued, so the queue is full.
			err := fmt.Errorf("%w: the limit is %d waiters", lockerr.ErrQueueFull, h.spec.MaxWaiters)
			h.fail(failure{asked: req.asked, err: err})
		} else {
			h.acquireAgain(0) // This is for the calls that started after the request was sent, if there are any.
		}
	}
}

// fail tells the requester of a failure. If it has calls left after that, the hold asks again for those.
func (h *hold) fail(f failure) {
	h.requester.onFailed(f)
	h.acquireAgain(0)
}
