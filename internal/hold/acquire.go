package hold

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// maxExpiredGrants is how many grants may expire on their way to a caller before the call fails.
const maxExpiredGrants = 5

// wait is what a hold needs until it is granted.
type wait struct {
	allowed bool   // the hold may join the queue
	note    string // is added to the params
	// refusal is Redis's latest answer that others have the lock.
	refusal  error
	position int
	// ticket is its rank in the queue. If it has to join the queue again, it asks for the same rank.
	ticket int64
	// firstSeen and lastSeen are the server's times in the first and the latest reply that showed it in the queue.
	firstSeen, lastSeen int64
	// poll is a renew request that asks what has become of the token.
	poll *Request
	// pendingMessage arrived while an acquire was in flight, and is handled after its reply.
	pendingMessage *wire.Reply

	waiters *waiters
	index   int // in waiters.holds
}

// retryPolicy makes a call fail soon if Redis is down when it starts. Once the call has
// been told to wait, it has a rank to keep, so it waits through outages too.
func (w *wait) retryPolicy() wire.RetryPolicy {
	if w.refusal != nil {
		return wire.RetryTransient
	}
	return wire.RetryBriefly
}

// sendAcquire asks for the lock. If the token has an entry already, Redis only reports its state.
func (t *Table) sendAcquire(h *hold) {
	spec, w := h.spec, &h.wait
	op := &wire.Acquire{
		Token: h.token, Params: spec.Params + w.note, TTL: spec.FirstTTL(),
		Ticket: w.ticket, HeadStart: spec.HeadStart, Once: spec.isOnce(), Since: w.firstSeen,
		AsSet: t.waiters[spec.Key] != nil || t.retaken.has(spec.Key, t.Now),
	}
	call := wire.Call{Key: spec.Key, Op: op, Priority: wire.PriorityAcquire, Retry: w.retryPolicy()}
	switch {
	case w.firstSeen > 0:
		// It has had a place, so a full queue must not refuse it. The lock may be waiting for it, so it goes early.
		op.Limit, call.Priority = math.MaxInt32, wire.PriorityRelease
	case w.allowed:
		op.Limit, op.Echo = spec.MaxWaiters, t.wantsEcho()
	}
	if w.refusal == nil {
		call.Deadline = h.callers[0].Deadline
	}
	h.entry.request = t.send(call, nil, func(_ *Request, r *wire.Result) { t.onAcquireReply(h, op, r) })
}

// acquireAgain starts again with the same token and rank, after a pause if that is not 0.
func (t *Table) acquireAgain(h *hold, pause time.Duration) {
	t.setState(h, acquiring)
	h.grant.info.Stamp = 0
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
		e.exists = r.Status != wire.Recorded && (e.exists || r.Holds() || r.Status == wire.Queued)
	}
	if h.state.isReleasing() {
		t.sendRelease(h)
		return false
	}
	h.lastErr = r.Err
	return r.Final && h.state != done
}

func (t *Table) onAcquireReply(h *hold, op *wire.Acquire, r *wire.Result) {
	if !t.updateEntry(h, r) {
		return
	}
	message := h.wait.pendingMessage
	h.wait.pendingMessage = nil
	switch {
	case r.Err != nil:
		t.failCallers(h, r.Err)
	case r.Status == wire.Held && message != nil && message.Status == wire.Gone:
		t.confirm(h) // The message may be about this grant, or about an earlier one.
	case r.Status == wire.Held:
		t.onGrant(h, r)
	case r.Status == wire.Queued:
		t.onQueued(h, r, op.Echo)
		if message != nil && h.state == queued {
			t.onWaiterMessage(h, message)
		}
	case r.Status == wire.Recorded:
		t.deliverRecord(h, r.Text)
		t.startRelease(h, &release{})
	case r.Status == wire.Gone:
		// Its turn was broken, and keeps the lock until it is released. The callers go on to another hold.
		t.startRelease(h, &release{})
	case r.More:
		t.sendAcquire(h) // Redis has not finished removing expired entries, so the lock may be free.
	default:
		t.onRefusal(h, r)
	}
}

func (t *Table) onQueued(h *hold, r *wire.Result, echo bool) {
	t.setState(h, queued)
	w := &h.wait
	// A Once polls by acquiring, so only its first reply is new to its callers.
	isNew := !h.spec.isOnce() || w.firstSeen == 0
	w.ticket, w.lastSeen, w.position = r.Ticket, r.Now, int(r.Position)
	if w.firstSeen == 0 {
		w.firstSeen = r.Now
	}
	t.addWaiter(h, r, echo)
	if isNew {
		t.tellCallersToWait(h, lockedError(r))
	}
}

// onRefusal handles a reply that gave the token neither the lock nor a place in the queue.
func (t *Table) onRefusal(h *hold, r *wire.Result) {
	switch {
	case r.Status == wire.DuplicateServer:
		t.failCallers(h, ErrDuplicateServer)
	case r.Status == wire.Wrong:
		t.failCallers(h, WrongKey(h.spec.Key, r.Text))
	case !h.wait.allowed:
		// Calls that do wait may have joined this one. They go on with a hold of their own.
		t.tellCallersToWait(h, lockedError(r))
		t.startRelease(h, &release{})
	case r.Status == wire.Foreign:
		// Another library's lock has no queue, and its holder will publish nothing.
		t.acquireAgain(h, min(pollInterval, max(r.Until(r.NextChange), 0)+time.Millisecond))
		t.tellCallersToWait(h, lockedError(r))
	default:
		t.failCallers(h, fmt.Errorf("%w: the limit is %d waiters", ErrQueueFull, h.spec.MaxWaiters))
	}
}

// tellCallersToWait tells the callers that others have the lock. Those that do not wait fail.
func (t *Table) tellCallersToWait(h *hold, refusal error) {
	h.wait.refusal = refusal
	for _, l := range slices.Clone(h.callers) {
		if !l.Waits {
			t.failCall(l, refusal)
		} else if h.state == queued {
			t.reportQueued(l, h.wait.position)
		}
	}
}

// failCallers ends every call that waits for a hold. The last one releases the hold.
func (t *Table) failCallers(h *hold, err error) {
	for len(h.callers) > 0 {
		t.failCall(h.callers[0], err)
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
	case m.Status == wire.Held && m.Now >= h.wait.lastSeen && !h.spec.isOnce():
		t.onGrant(h, h.wait.waiters.asResult(t.Now, m))
	default:
		t.poll(h)
	}
}

// poll finds out what has become of a queued token, and claims the lock if it was handed over.
func (t *Table) poll(h *hold) {
	if h.spec.isOnce() {
		t.sendAcquire(h) // A Once wants a record rather than the lock, and only an acquire looks for one.
	} else {
		t.sendPoll(h, wire.Replicas{}, h.wait.retryPolicy())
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
	h.wait.poll = t.send(call, nil, func(_ *Request, r *wire.Result) { t.onPollReply(h, r) })
}

func (t *Table) stopPoll(h *hold) {
	t.withdraw(h.wait.poll)
	h.wait.poll = nil
}

func (t *Table) onPollReply(h *hold, r *wire.Result) {
	h.lastErr = r.Err
	if !r.Final {
		return
	}
	h.wait.poll = nil
	switch {
	case r.Err != nil && (r.Permanent || h.wait.refusal == nil):
		t.failCallers(h, r.Err)
	case r.Err != nil:
		t.retryExpiredGrant(h, 0, r.Err)
	case h.entry.handleToken != "" && (r.Status != wire.Held || r.Fence != h.grant.info.Fence):
		t.failCallers(h, errHandleExpired)
	case r.Status == wire.Queued && h.state == queued:
		h.wait.lastSeen = r.Now
	case r.Status != wire.Held && h.state == queued:
		t.acquireAgain(h, 0)
	case r.Status != wire.Held:
		t.retryExpiredGrant(h, 0, h.spec.errTooShort())
	case !r.Replicated:
		t.failCallers(h, h.spec.errNotReplicated())
	default:
		t.onGrant(h, r)
	}
}

// onGrant takes a grant, from a reply or from a message. If it is usable, a caller gets it.
func (t *Table) onGrant(h *hold, r *wire.Result) {
	spec, g := h.spec, &h.grant
	expires, validUntil := spec.validity(r)
	lacksFullTTL := spec.FullTTL && expires < r.Stamp+spec.FirstTTL().Microseconds()
	if h.state != confirming && (spec.Replicas.Count > 0 || validUntil.Sub(t.Now) < spec.MinUsableTTL() || lacksFullTTL) {
		t.confirm(h)
		return
	}
	if !validUntil.After(t.Now) {
		// The pause lets this grant expire in Redis too, or the next acquire would only find it again.
		t.retryExpiredGrant(h, min(r.Until(expires), pollInterval), spec.errTooShort())
		return
	}
	t.stopPoll(h)
	t.setState(h, held)
	g.info.Stamp, g.info.Fence = r.Stamp, r.Fence
	g.expires, g.validUntil, g.thin = expires, validUntil, r.Thin
	h.lastErr = nil
	h.renewal.syncedSequence = g.info.Sequence
	h.renewal.mayHaveMissedBreak = t.subscription.beganAfter(r.Sent)
	t.planRenewal(h)
	t.startTurn(h)
}

// retryExpiredGrant acquires again when a grant expired before it reached the caller. It gives up after five tries.
func (t *Table) retryExpiredGrant(h *hold, pause time.Duration, cause error) {
	if err := h.countExpiredGrant(h.callers[0], cause); err != nil {
		t.failCallers(h, err)
	} else {
		t.acquireAgain(h, pause)
	}
}

// countExpiredGrant returns nil if the call may try again, and otherwise its error.
func (h *hold) countExpiredGrant(l *Lease, cause error) error {
	l.expiredGrants++
	switch {
	case h.entry.handleToken != "":
		return errHandleExpired // Resume continues one grant. It never asks for another.
	case l.expiredGrants >= maxExpiredGrants:
		return cause
	}
	return nil
}
