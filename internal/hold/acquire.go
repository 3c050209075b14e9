package hold

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

const (
	// maxExpiredGrants is how many grants may expire on their way to a caller before the call fails.
	maxExpiredGrants = 5
	// ownReleasePause is how long a TryLock pauses while this client's last turn is being released.
	ownReleasePause = 2 * time.Millisecond
)

// wait is what a hold needs until it is granted.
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

// An acquireRequest is an acquire, and what was true when it was sent.
type acquireRequest struct {
	op    wire.Acquire
	asked serial
	waits bool // one of the calls does
	// duringRelease means that it may be refused because of this client's own turn.
	duringRelease bool
}

// sendAcquire asks for the lock. If the token has an entry already, Redis only reports its state.
func (t *Table) sendAcquire(h *hold) {
	spec, w, q := h.spec, &h.wait, h.queue
	unqueued := q.pruneUnqueued()
	anyQueued := len(q.calls) > len(unqueued)
	req := &acquireRequest{
		asked: t.lastSerial, duringRelease: t.isReleasingTurn(spec),
		waits: anyQueued || slices.ContainsFunc(unqueued, func(l *Lease) bool { return l.Waits }),
		op: wire.Acquire{
			Token: h.token, Params: spec.Params + q.note, TTL: spec.FirstTTL(),
			Ticket: w.ticket, HeadStart: spec.HeadStart, Once: spec.Once, Since: w.firstSeen,
			AsSet: t.waiters[spec.Key] != nil || t.retaken.has(spec.Key, t.Now),
		},
	}
	call := wire.Call{Key: spec.Key, Op: &req.op, Priority: wire.PriorityAcquire}
	if anyQueued {
		req.op.Limit = math.MaxInt32 // A call that has had a place is not refused by a full queue.
	} else if req.waits {
		req.op.Limit = spec.MaxWaiters
	}
	switch {
	case w.foreign && !slices.ContainsFunc(unqueued, func(l *Lease) bool { return !l.toldToWait }):
		call.Priority = wire.PriorityPoll
	case w.firstSeen > 0:
		call.Priority = wire.PriorityRelease // The lock may be waiting for it.
	default:
		req.op.Echo = req.waits && t.takeEcho()
	}
	switch first := q.calls[0]; {
	case len(q.calls) == 1 && !first.toldToWait:
		call.Deadline = first.Deadline
	case !spec.isShared():
		// A shared queue must hear of an outage, to fail the calls that start during it. It then asks again itself.
		call.Retry = wire.RetryTransient
	}
	t.stopPoll(h)
	h.entry.request = t.send(call, nil, func(_ *Request, r *wire.Result) { t.onAcquireReply(h, req, r) })
}

// acquireAgain starts again with the same token and rank, after a pause if that is not 0.
// It does nothing if the last call has left, since the hold is then being released.
func (t *Table) acquireAgain(h *hold, pause time.Duration) {
	if h.queue == nil {
		return
	}
	t.setState(h, acquiring)
	if pause > 0 {
		t.setTimer(&h.timer, h, t.Now.Add(pause))
	} else {
		t.sendAcquire(h)
	}
}

// updateEntry learns from a result of an acquire or a transfer what that may have left in Redis.
// It reports whether the result is final and the hold is still wanted.
func (t *Table) updateEntry(h *hold, r *wire.Result) (proceed bool) {
	if r.Final {
		e := &h.entry
		e.request = nil
		e.mayExist = e.mayExist || r.MayHaveRun
		// An acquire that finds a record also removes the token's entry.
		e.exists = !r.IsRecord() && (e.exists || r.Holds() || r.Status == wire.Queued)
	}
	if h.state.isReleasing() {
		t.sendRelease(h)
		return false
	}
	h.lastErr = r.Err
	return r.Final && h.state != done
}

func (t *Table) onAcquireReply(h *hold, req *acquireRequest, r *wire.Result) {
	if !t.updateEntry(h, r) {
		return
	}
	message := h.wait.pendingMessage
	h.wait.pendingMessage, h.wait.foreign = nil, r.Status == wire.Foreign
	switch {
	case r.Err != nil:
		t.failOnError(h, req.asked, r)
		t.acquireAgain(h, 0)
	case r.Status == wire.Held && message != nil && message.Status == wire.Gone:
		t.confirm(h) // The message may be about this grant, or about an earlier one.
	case r.Status == wire.Held:
		t.onGrant(h, r, r.GrantedAt())
	case r.Status == wire.Queued:
		t.onQueued(h, req, r, message)
	case r.IsRecord():
		t.onRecordFound(h, req.asked, r)
	case r.Status == wire.Gone:
		// Its turn was broken, and keeps the lock until it is released. The queue goes on to another hold.
		t.startRelease(h, &release{})
	case r.More:
		t.sendAcquire(h) // Redis has not finished removing expired entries, so the lock may be free.
	default:
		t.onRefusal(h, req, r)
	}
}

func (t *Table) onQueued(h *hold, req *acquireRequest, r *wire.Result, message *wire.Reply) {
	t.setState(h, queued)
	w, q := &h.wait, h.queue
	w.ticket, w.position, w.lastSeen, w.lastSeenAt = r.Ticket, int(r.Position), r.Now, t.Now
	if w.firstSeen == 0 {
		w.firstSeen, w.firstAsked = r.Now, req.asked
	}
	t.addWaiter(h, r, req.op.Echo)
	if first := q.calls[0]; first.Queued && !h.spec.isShared() {
		t.reportQueued(first, w.position) // It has taken its rank again. For a shared queue that would cost time for each call.
	}
	t.onLocked(q, req.asked, r)
	if h.state == queued && message != nil {
		t.onWaiterMessage(h, message)
	}
	if h.state == queued && h.entry.request == nil && len(q.pruneUnqueued()) > 0 {
		t.sendAcquire(h) // These are TryLocks that started after the request was sent.
	}
}

// onRefusal handles a reply that gave the token neither the lock nor a place in the queue.
func (t *Table) onRefusal(h *hold, req *acquireRequest, r *wire.Result) {
	switch {
	case r.Status == wire.DuplicateServer:
		t.failCalls(h, req.asked, lockerr.ErrDuplicateServer)
	case r.Status == wire.Wrong:
		t.failCalls(h, req.asked, lockerr.WrongKey(h.spec.Key, r.Text))
	case r.Status == wire.Foreign:
		// Another library's lock has no queue, and its holder will publish nothing.
		t.acquireAgain(h, min(pollInterval, max(r.Until(r.NextChange), 0)+time.Millisecond))
		t.onLocked(h.queue, req.asked, r)
	case req.duringRelease:
		t.acquireAgain(h, ownReleasePause)
	default:
		t.onLocked(h.queue, req.asked, r)
		if req.waits && h.queue != nil {
			t.failCalls(h, req.asked, fmt.Errorf("%w: the limit is %d waiters", lockerr.ErrQueueFull, h.spec.MaxWaiters))
		} else {
			t.acquireAgain(h, 0)
		}
	}
}

// onWaiterMessage handles a message for a hold that is queued.
func (t *Table) onWaiterMessage(h *hold, m *wire.Reply) {
	switch {
	case h.entry.request != nil:
		// The acquire in flight may make another grant. Only its reply can tell which grant is the later one.
		h.wait.pendingMessage = m
	case m.Status == wire.Queued:
		t.heartbeatAtNextChange(h.wait.waiters, m)
	case m.Status == wire.Held && m.Now >= h.wait.lastSeen && !h.spec.Once:
		t.onGrant(h, h.wait.waiters.asResult(t.Now, m), m.GrantedAt())
	default:
		t.poll(h)
	}
}

// poll finds out what has become of a queued token, and claims the lock if it was handed over.
func (t *Table) poll(h *hold) {
	if h.spec.Once {
		t.sendAcquire(h) // A Once wants a record rather than the lock, and only an acquire looks for one.
	} else {
		t.sendPoll(h, wire.Replicas{}, wire.RetryTransient)
	}
}

// confirm renews a grant before a caller gets it.
//
// This is also how a grant waits for replicas. WAIT covers only the writes of its own
// connection, and a hand-over was written by the connection of the client that released.
func (t *Table) confirm(h *hold) {
	t.setState(h, confirming)
	t.sendPoll(h, h.spec.Replicas, wire.RetryBriefly)
}

func (t *Table) sendPoll(h *hold, replicas wire.Replicas, retry wire.RetryPolicy) {
	t.stopPoll(h)
	op := &wire.Renew{Token: h.token, Grant: h.grant.info, Extension: h.spec.TTL, MaxHold: h.spec.MaxHold}
	call := wire.Call{Key: h.spec.Key, Op: op, Replicas: replicas, Priority: wire.PriorityRenew, Retry: retry}
	asked := t.lastSerial
	h.wait.poll = t.send(call, nil, func(_ *Request, r *wire.Result) { t.onPollReply(h, asked, r) })
}

func (t *Table) stopPoll(h *hold) {
	t.withdraw(h.wait.poll)
	h.wait.poll = nil
}

func (t *Table) onPollReply(h *hold, asked serial, r *wire.Result) {
	h.lastErr = r.Err
	if !r.Final {
		return
	}
	h.wait.poll = nil
	switch {
	case r.Err != nil:
		t.failOnError(h, asked, r)
		t.acquireAgain(h, 0)
	case h.entry.handleToken != "" && (r.Status != wire.Held || r.Fence != h.grant.info.Fence):
		t.failCalls(h, asked, errHandleExpired)
	case r.Status == wire.Queued && h.state == queued:
		h.wait.lastSeen, h.wait.lastSeenAt = r.Now, t.Now
	case r.Status != wire.Held && h.state == queued:
		t.acquireAgain(h, 0)
	case r.Status != wire.Held:
		t.retryExpiredGrant(h, 0)
	case !r.Replicated:
		t.failCalls(h, asked, h.spec.errNotReplicated())
	default:
		t.onGrant(h, r, r.GrantedAt())
	}
}

// onGrant takes a grant that was made at start, from a reply or from a message. If it is usable, a caller gets it.
func (t *Table) onGrant(h *hold, r *wire.Result, start int64) {
	spec, g := h.spec, &h.grant
	expires, validUntil := spec.validity(r, start)
	lacksFullTTL := spec.FullTTL && expires < start+spec.FirstTTL().Microseconds()
	if h.state != confirming && (spec.Replicas.Count > 0 || validUntil.Sub(t.Now) < spec.MinUsableTTL() || lacksFullTTL) {
		t.confirm(h)
		return
	}
	if !validUntil.After(t.Now) {
		// The pause lets this grant expire in Redis too, or the next acquire would only find it again.
		t.retryExpiredGrant(h, min(r.Until(expires), pollInterval))
		return
	}
	t.stopPoll(h)
	t.setState(h, held)
	g.info.Stamp, g.info.Fence = r.Stamp, r.Fence
	g.start, g.expires, g.validUntil = start, expires, validUntil
	h.lastErr = nil
	h.renewal.syncedSequence = g.info.Sequence
	h.renewal.mayHaveMissedBreak = t.subscription.beganAfter(r.Sent)
	t.planRenewal(h)
	t.startTurn(h)
}

// retryExpiredGrant acquires again when a grant expired before it reached a caller. It gives up after five tries in a row.
func (t *Table) retryExpiredGrant(h *hold, pause time.Duration) {
	q := h.queue
	if err := h.countExpiredGrant(&q.expiredGrants); err != nil {
		t.failCalls(h, t.lastSerial, err)
	} else {
		t.acquireAgain(h, pause)
	}
}

// countExpiredGrant adds one to a count. It returns nil if another try is allowed, and otherwise the error.
func (h *hold) countExpiredGrant(count *int) error {
	*count++
	switch {
	case h.entry.handleToken != "":
		return errHandleExpired // Resume continues one grant. It never asks for another.
	case *count >= maxExpiredGrants:
		return h.spec.errTooShort()
	}
	return nil
}
