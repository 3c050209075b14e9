package interlock

import (
	"context"
	"slices"
	"time"
)

// releaseTimeout is the longest that Unlock waits for Redis.
const releaseTimeout = 2 * time.Second

// abandon ends a hold that never reached a caller, and takes back with the
// operation undo whatever it may have left in Redis.
func (h *hold) abandon(undo string) (x *exchange) {
	h.mu.Lock()
	h.end(ErrNotHeld)
	h.undo = undo
	if h.entered {
		x = h.sendUndo(nil)
	}
	h.mu.Unlock()
	h.client.forget(h)
	return x
}

// sendUndo keeps trying for as long as Redis could keep the entry. It needs h.mu.
func (h *hold) sendUndo(then func(reply)) *exchange {
	return h.client.start(request{key: h.key, line: h.undo, patience: h.longest + sessionTTL, moot: &h.untouched, then: then})
}

func (h *hold) undoAgain() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.undo != "" {
		h.undoneTwice = true
		h.sendUndo(nil)
	}
}

// drop takes a lease off the hold. After the last one, it starts the release.
func (h *hold) drop(lease *Lease) (x *exchange) {
	received := lease.received()
	h.mu.Lock()
	if !h.remove(lease, received) || len(h.leases) > 0 {
		h.mu.Unlock()
		return nil
	}
	var then func(reply)
	if h.end(ErrNotHeld) && h.client.reporter.active() {
		event := h.describeEvent(Event{Kind: EventReleased})
		then = func(r reply) { h.reportRelease(event, r) }
	}
	var notBefore int64
	if h.minHold > 0 && h.received {
		notBefore = h.terms.stamp + h.minHold.Microseconds()
	}
	h.undo = releaseLine(h.token, notBefore)
	x = h.sendUndo(then)
	h.mu.Unlock()
	h.client.forget(h)
	return x
}

// remove reports whether the lease was on the hold. It needs h.mu.
func (h *hold) remove(lease *Lease, received bool) bool {
	i := slices.Index(h.leases, lease)
	if i >= 0 {
		h.leases, h.received = slices.Delete(h.leases, i, i+1), h.received || received
	}
	return i >= 0
}

// forfeit loses the hold, unless another lease shares it: then that one carries on.
func (h *hold) forfeit(lease *Lease, cause error) {
	received := lease.received()
	var lost []*Lease
	h.mu.Lock()
	if len(h.leases) > 1 {
		h.remove(lease, received)
	} else if slices.Contains(h.leases, lease) {
		lost = h.loseLocked(cause)
	}
	h.mu.Unlock()
	h.cancel(lost)
}

func (h *hold) reportRelease(e Event, r reply) {
	if e.Err = named(h.name, r.err); h.wasGone(r) {
		e.Kind, e.Err = EventLost, named(h.name, errVanished)
	}
	h.client.reporter.report(h.ctx, e)
}

// wasGone reports whether the reply to a release proves that the lease was lost.
// It does not if another copy may have released it, or it may have expired since.
func (h *hold) wasGone(r reply) bool {
	if r.err != nil || r.status == statusDone || r.uncertain {
		return false
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	return !h.undoneTwice && time.Now().Before(h.trusted)
}

// release is the hold's part of Unlock: it waits for Redis for at most timeout.
func (h *hold) release(lease *Lease, timeout time.Duration) error {
	x := h.drop(lease)
	switch {
	case x == nil:
		return nil
	case !x.wait(timeout):
		err := both(both(errNoAnswer, context.DeadlineExceeded), x.failure())
		h.client.reporter.warn("the release is being retried", h.name, err)
		return err
	case h.wasGone(x.outcome):
		return errVanished
	}
	return x.outcome.err
}

// close is the hold's part of Client.Close. A waiter cleans up after itself.
func (h *hold) close() (x *exchange) {
	h.mu.Lock()
	h.retired = true
	leases := slices.Clone(h.leases)
	h.mu.Unlock()
	for _, lease := range leases {
		if lease.finishUnlessPinned(named(h.name, both(ErrClosed, ErrNotHeld))) {
			x = h.drop(lease)
		}
	}
	if slices.ContainsFunc(leases, (*Lease).isPinned) {
		h.client.forget(h)
	}
	return x
}
