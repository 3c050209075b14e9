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
	return h.client.start(request{key: h.key, line: h.undo, patience: h.longest + sessionTTL, then: then})
}

func (h *hold) undoAgain() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.undo != "" {
		h.sendUndo(nil)
	}
}

// drop takes a lease off the hold. After the last one, it starts the release.
func (h *hold) drop(lease *Lease, minHold time.Duration) (x *exchange) {
	h.mu.Lock()
	h.leases = slices.DeleteFunc(h.leases, func(l *Lease) bool { return l == lease })
	if len(h.leases) > 0 {
		h.mu.Unlock()
		return nil
	}
	var then func(reply)
	if h.end(ErrNotHeld) && h.client.reporter.active() {
		event := h.describeEvent(Event{Kind: EventReleased})
		then = func(r reply) { h.reportRelease(event, r) }
	}
	h.undo = releaseLine(h.token, minHold)
	x = h.sendUndo(then)
	h.mu.Unlock()
	h.client.forget(h)
	return x
}

func (h *hold) reportRelease(e Event, r reply) {
	if e.Err = named(h.name, r.err); h.wasGone(r) {
		e.Kind, e.Err = EventLost, named(h.name, errVanished)
	}
	h.client.reporter.report(h.ctx, e)
}

// wasGone reports whether the reply to a release proves that the lease was lost.
// It does not if an earlier copy may have released it, or it may have expired since.
func (h *hold) wasGone(r reply) bool {
	return r.err == nil && r.status != statusDone && !r.uncertain && time.Now().Before(h.deadline())
}

// release is the hold's part of Unlock: it waits for Redis for at most timeout.
func (h *hold) release(lease *Lease, received bool, timeout time.Duration) error {
	var minHold time.Duration
	if received {
		minHold = h.minHold
	}
	x := h.drop(lease, minHold)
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
			x = h.drop(lease, h.minHold)
		}
	}
	if slices.ContainsFunc(leases, (*Lease).isPinned) {
		h.client.forget(h)
	}
	return x
}
