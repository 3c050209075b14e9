package hold

import (
	"fmt"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	// claimDelay is how long a handed-over hold waits to ask for its full TTL. A shorter one never needs to.
	claimDelay = 10 * time.Millisecond
	// verifyDelay likewise spares short holds the check that follows a new subscription.
	verifyDelay = 100 * time.Millisecond
)

// live reports whether a hold can still be trusted, and loses it if its time has run
// out. After a pause the alarm may be yet to ring, so everything that acts on a hold asks.
func (t *Table) live(h *hold) bool {
	if h.holds() && !t.now.Before(h.trusted) {
		t.lose(h, t.expiryCause(h))
	}
	return h.holds()
}

func (t *Table) expiryCause(h *hold) error {
	switch {
	case h.expires >= h.limit(h.terms.Stamp):
		return fmt.Errorf("%w: it reached its maximum hold of %v", ErrLeaseLost, h.MaxHold)
	case h.failure != nil:
		return fmt.Errorf("%w: it could not be renewed: %w", ErrLeaseLost, h.failure)
	case t.wantsRenewal(h):
		return Because(ErrLeaseLost, "it could not be renewed in time")
	}
	return Because(ErrLeaseLost, "it expired")
}

// unclaimed reports whether the hold was handed over, and still lacks its full TTL.
func (h *hold) unclaimed() bool { return h.expires < h.terms.Stamp+h.FirstTTL().Microseconds() }

// owesNews reports whether Redis should be asked soon, even with renewal off.
func (h *hold) owesNews() bool { return h.unsure || h.confirmed != h.terms.Sequence }

func (t *Table) wantsRenewal(h *hold) bool {
	return t.phase != closed && (h.Renewal || h.unclaimed() || h.owesNews())
}

func (t *Table) planRenewal(h *hold) {
	next := h.TTL / 3
	if h.expires < h.limit(h.terms.Stamp) {
		next = max(min(next, h.trusted.Sub(t.now)/3), time.Millisecond)
	}
	if h.owesNews() {
		next = min(next, verifyDelay)
	}
	if h.unclaimed() {
		next = min(next, claimDelay)
	}
	h.renewAt = t.now.Add(next)
}

// schedule sets the alarm of a live hold.
func (t *Table) schedule(h *hold) {
	at := h.trusted
	if h.renewal == nil && t.wantsRenewal(h) {
		at = earlier(at, h.renewAt)
	}
	if h.open {
		at = earlier(at, h.began.Add(h.Turn))
		if len(h.callers) > 0 && len(h.leases) == 0 {
			at = earlier(at, h.nextFenceAt())
		}
	}
	t.setAlarm(&h.alarm, h, at)
}

func (t *Table) renewIfDue(h *hold) {
	if h.renewal == nil && t.wantsRenewal(h) && !t.now.Before(h.renewAt) {
		h.renewal = t.keep(h, 0, wire.RetryAlways, nil)
	}
}

// keep asks for the present terms and an extension. Its answer puts off
// the next renewal, so with renewal on it is one too.
func (t *Table) keep(h *hold, extension time.Duration, patience wire.RetryPolicy, task *Task) *Request {
	if h.Renewal {
		extension = max(extension, h.TTL)
	}
	h.longest = max(h.longest, extension)
	op := &wire.Renew{
		Token: h.token, Grant: h.terms, Extension: extension, MaxHold: h.MaxHold, Thin: h.thin,
		Detachment: h.detachment, Tombstone: h.detachment.Detached() && h.doubt,
	}
	req := t.send(&Request{then: (*Table).kept, hold: h, task: task, Call: wire.Call{
		Key: h.Key, Op: op, Replicas: h.Replicas, Priority: wire.PriorityRenew, Retry: patience,
		AttemptTimeout: max(h.trusted.Sub(t.now)/4, time.Millisecond),
	}})
	h.keeps = append(h.keeps, req)
	return req
}

// kept applies the result of a keep. A late one revives nothing.
func (t *Table) kept(req *Request, r *wire.Result) {
	h, op := req.hold, req.Op.(*wire.Renew)
	if !t.live(h) {
		t.finish(req.task, t.expiryCause(h))
		return
	}
	if !r.Final {
		h.failure = r.Err
		return
	}
	h.keeps = without(h.keeps, req)
	current := op.Sequence == h.terms.Sequence
	// A failover may have gone back to before an upgrade.
	forgotten := current && h.heldMode() == wire.Exclusive && op.Fence == h.terms.Fence && (r.Status != wire.Held || r.Fence != op.Fence)
	err := r.Err
	switch {
	case err != nil:
	case !r.Holds() || forgotten:
		t.lose(h, errVanished)
		t.finish(req.task, errVanished)
		return
	case !r.Replicated:
		err = h.notReplicated()
	default:
		t.prolong(h, op, r)
	}
	if req == h.renewal {
		h.renewal, h.failure = nil, err
		t.planRenewal(h)
	}
	if h.state == upgrading && current {
		t.upgradeAnswered(h, req, r)
	}
	if req.task != nil {
		req.task.Left = r.Until(min(r.Deadline, h.limit(h.terms.Stamp)))
		if op.Detachment.Detached() && h.detaching == req.task {
			err = t.detached(h, err)
		}
		t.finish(req.task, err)
	}
	if h.holds() {
		t.schedule(h)
	}
}

func (t *Table) prolong(h *hold, op *wire.Renew, r *wire.Result) {
	expires, trusted := h.trust(r)
	if trusted.After(h.trusted) {
		h.trusted = trusted
	}
	if expires > h.expires {
		h.expires = expires
		t.reportToAll(h, Event{Kind: EventExtended})
	}
	h.confirmed, h.thin = max(h.confirmed, op.Sequence), r.Thin
	h.failure, h.unsure = nil, h.unsure && t.hearing.beganSince(r.Sent)
	t.planRenewal(h)
}

// stopKeeping gives up every keep, and fails those who wait for one.
func (t *Table) stopKeeping(h *hold, cause error) {
	for _, req := range h.keeps {
		t.withdraw(req)
		t.finish(req.task, cause)
	}
	if h.upgrade != nil {
		t.finish(&h.upgrade.task, cause)
	}
	t.stopAsking(h)
	h.keeps, h.renewal, h.upgrade = nil, nil, nil
}

// usable returns why a lease cannot be extended or changed, or nil.
func (t *Table) usable(now time.Time, l *Lease) error {
	if err := t.Err(now, l); err != nil || t.phase != closed {
		return err
	}
	return ErrClosed
}

// Extend asks for a lease to last d from now, as far as its maximum hold allows.
func (t *Table) Extend(now time.Time, l *Lease, d time.Duration) *Task {
	if err := t.usable(now, l); err != nil {
		return failed(err)
	}
	if l.hold.open {
		t.endTurn(l.hold) // A later lease must not inherit the extension.
	}
	return t.keep(l.hold, d, wire.RetryBriefly, &Task{}).task
}

// lose ends the trust in a hold, and tells its leases. It does not release while
// one is left, since the holder may still be stopping.
func (t *Table) lose(h *hold, cause error) {
	if h.holds() {
		t.reportToAll(h, Event{Kind: EventLost, Err: cause})
		t.stopKeeping(h, cause)
		t.become(h, lost)
		t.setAlarm(&h.alarm, h, t.horizon(h))
	}
	if h.state != lost {
		return
	}
	var offered []*Lease
	for _, l := range h.leases {
		if l.state == Offered {
			offered = append(offered, l)
			continue
		}
		if l.state == Live {
			l.state, l.err, l.use.reported = Lost, cause, true
		}
		t.stop(l, l.err)
	}
	for _, l := range offered {
		if l.lapses++; h.origin != "" {
			t.refuse(l, errHandleLapsed)
		} else if l.lapses >= maxLapses {
			t.refuse(l, h.tooShort())
		} else {
			h.leases, h.callers, l.Ticket = without(h.leases, l), slices.Insert(h.callers, 0, l), h.ticket
		}
	}
	if len(h.leases) == 0 {
		t.release(h, nil)
	} else {
		t.passOn(h)
	}
}
