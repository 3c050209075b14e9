package hold

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// wait is what a hold needs until it is granted.
//
// A hold in Redis's queue normally learns of its grant from a message. Messages can be lost, so
// heartbeats (token_heartbeat.go) look for signs that it has left the queue, and then it polls.
type wait struct {
	position int
	// ticket is its rank in the queue. If it has to join the queue again, it asks for the same rank.
	ticket int64
	// firstSeen and lastSeen are the server's times in the first and the latest reply that showed it in the queue.
	firstSeen, lastSeen int64
	firstAsked          serial    // the last call that had started before the request of that first reply
	lastSeenAt          time.Time // when that latest reply arrived
	// foreign means that the latest reply showed another library's lock.
	foreign bool
	// poll is a renew request that asks what has become of the token.
	poll *Request
	// pendingMessage arrived while an acquire was in flight, and is handled after its reply.
	pendingMessage *wire.Reply

	waiters *waiters
	index   int // in waiters.holds
}

func (h *hold) position() int {
	if h.state == acquiring {
		return 0
	}
	return max(h.wait.position, 1)
}

func (h *hold) join(waits bool) (known bool) {
	if h.state == queued && waits && h.now().Sub(h.wait.waiters.clockRead) < wire.SessionTTL {
		return true
	}
	if h.entry.request != nil {
		h.table.promote(h.entry.request) // The new call's own request will have to wait for that one.
	} else if h.state == queued {
		h.acquire() // A TryLock needs a fresh answer, and so does any call if the heartbeats have had none.
	}
	return false
}

// onQueued handles the reply to an acquire that found others holding the lock. message arrived before that reply, or is nil.
func (h *hold) onQueued(req *acquireRequest, r *wire.Result, message *wire.Reply) {
	h.setState(queued)
	w := &h.wait
	w.ticket = r.Ticket
	w.position = int(r.Position)
	h.seenInQueue(r)
	if w.firstSeen == 0 {
		w.firstSeen = r.Now
		w.firstAsked = req.asked
	}
	h.startHeartbeats(r, req.op.Echo)
	h.requester.onRefused(refusal{asked: req.asked, err: lockedError(r), waiting: true})

	// Each of these steps may move the hold to another state.
	if h.state == queued && message != nil {
		h.onWaiterMessage(message)
	}
	if h.state == queued && h.entry.request == nil && !h.requester.demand().allTold {
		h.acquire() // These are TryLocks that started after the request was sent.
	}
}

func (h *hold) seenInQueue(r *wire.Result) {
	h.wait.lastSeen = r.Now
	h.wait.lastSeenAt = h.now()
}

// onWaiterMessage handles a message for a hold that is queued.
func (h *hold) onWaiterMessage(m *wire.Reply) {
	// A grant from before the hold was last seen in the queue has expired since.
	isNewGrant := m.Status == wire.Held && m.Now >= h.wait.lastSeen
	switch {
	case h.entry.request != nil:
		// The acquire in flight may make another grant. Only its reply can tell which grant is the later one.
		h.wait.pendingMessage = m
	case m.Status == wire.Queued:
		h.wait.waiters.heartbeatAtNextChange(m)
	case isNewGrant && !h.spec.Once:
		h.onGrant(h.wait.waiters.asResult(m), m.GrantedAt())
	default:
		h.poll()
	}
}

// poll finds out what has become of a queued token, and claims the lock if it was handed over.
func (h *hold) poll() {
	if h.spec.Once {
		h.acquire() // A Once wants a record rather than the lock, and only an acquire looks for one.
	} else {
		h.sendPoll(wire.Replicas{}, wire.RetryTransient)
	}
}

func (h *hold) sendPoll(replicas wire.Replicas, retry wire.RetryPolicy) {
	h.stopPoll()
	op := &wire.Renew{Token: h.token, Grant: h.grant.info, Extension: h.spec.Stored(h.spec.TTL), MaxHold: h.spec.Stored(h.spec.MaxHold)}
	call := wire.Call{Key: h.spec.Key, Op: op, Replicas: replicas, Priority: wire.PriorityRenew, Retry: retry}
	asked := h.table.lastSerial
	h.wait.poll = h.table.send(call, nil, func(r *wire.Result) { h.onPollReply(asked, r) })
}

func (h *hold) stopPoll() {
	h.table.withdraw(h.wait.poll)
	h.wait.poll = nil
}

// onPollReply is for the states queued and confirming.
func (h *hold) onPollReply(asked serial, r *wire.Result) {
	h.lastErr = r.Err
	if !r.Final {
		return
	}
	h.wait.poll = nil
	isSameGrant := r.Status == wire.Held && r.Fence == h.grant.info.Fence
	switch {
	case r.Err != nil:
		h.fail(failure{asked: asked, err: r.Err, outage: !r.Permanent})
	case h.entry.handleToken != "" && !isSameGrant:
		h.fail(failure{asked: asked, err: errHandleExpired})
	case h.state == queued && r.Status == wire.Queued:
		h.seenInQueue(r)
	case h.state == queued && r.Status != wire.Held:
		h.acquireAgain(0)
	case r.Status != wire.Held:
		h.retryExpiredGrant(0)
	case !r.Replicated:
		h.fail(failure{asked: asked, err: h.spec.errNotReplicated()})
	default:
		h.onGrant(r, r.GrantedAt())
	}
}
