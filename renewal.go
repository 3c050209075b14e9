package interlock

import (
	"context"
	"fmt"
	"time"
)

// verifyDelay spares holds of a few milliseconds a check that they will not need.
const verifyDelay = 100 * time.Millisecond

// A hold has one timer and no goroutine. The timer renews the hold while that is
// wanted, and ends it when its trust runs out, whatever any connection is doing.
// The functions that decide need h.mu.

// limit is the latest deadline, on the server's clock, that WithMaxHold allows.
func (h *hold) limit() int64 { return h.terms.stamp + h.maxHold.Microseconds() }

// owesRenewal reports whether Redis must be told something even with renewal off:
// that a handed-over hold was received and wants its full TTL, or a change of mode.
func (h *hold) owesRenewal() bool {
	return h.expires < h.terms.stamp+h.firstTTL().Microseconds() || h.confirmed != h.terms.sequence
}

func (h *hold) wantsRenewal() bool {
	return !h.retired && (h.renewal || h.unsure || h.owesRenewal())
}

func (h *hold) untilTick() time.Duration {
	left := time.Until(h.trusted)
	if !h.wantsRenewal() {
		return left
	}
	next := h.ttl / 3
	if h.expires < h.limit() {
		// The less time is left, the more often it is worth trying.
		next = max(min(next, left/3), time.Millisecond)
	}
	if h.unsure || h.confirmed != h.terms.sequence {
		next = min(next, verifyDelay)
	}
	return min(next, left)
}

func (h *hold) tick() {
	_ = h.live(func() error { // If the hold is over, there is nothing more to do.
		if h.wantsRenewal() && !h.renewing.Queued() {
			h.renewing = h.client.post(h.keepRequest(0))
		}
		// An answer resets the timer. Without one, the next copy goes out regardless.
		h.timer.Reset(min(h.untilTick(), beatInterval+h.replicas.Timeout))
		return nil
	})
}

// verifySoon has the hold checked, in case the message that it was broken went unheard.
func (h *hold) verifySoon() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.cause == nil && h.timer != nil && !h.unsure {
		h.unsure = true
		h.timer.Reset(h.untilTick())
	}
}

// keepRequest asks for the current terms and an extension. Its answer puts off
// the next renewal, so with renewal on it is one too. It needs h.mu.
func (h *hold) keepRequest(extension time.Duration) request {
	if h.renewal {
		extension = max(extension, h.ttl)
	}
	asked, writing := h.terms, h.heldMode() == ModeExclusive
	h.longest = max(h.longest, extension)
	return request{
		key: h.key, line: keepLine(h.token, asked, extension, h.maxHold), replicas: h.replicas, urgent: true,
		then: func(r reply) { h.kept(r, asked, writing) },
	}
}

// kept applies the outcome of a keep. A late one revives nothing.
func (h *hold) kept(r reply, asked terms, writing bool) {
	lost := false
	_ = h.live(func() error {
		if !h.renewing.Queued() {
			h.renewing = nil // A lease at rest keeps no request.
		}
		current := asked.sequence == h.terms.sequence
		switch {
		case r.abandoned:
			return nil
		case r.err != nil:
			h.failure = r.err
			h.timer.Reset(min(h.untilTick(), maxBackoff))
			return nil
		case !r.holds(), current && writing && (r.status != statusHeld || r.fence != asked.fence):
			lost = true // The second: a failover forgot an upgrade.
			return nil
		case !r.replicated:
			h.failure = h.notReplicatedError()
			return nil
		}
		r.deadline = min(r.deadline, h.limit()) // Resume may have set a stricter limit than Redis saw.
		if trusted := r.trusted(); trusted.After(h.trusted) {
			h.trusted = trusted
		}
		if r.deadline > h.expires {
			h.expires = r.deadline
			h.report(Event{Kind: EventExtended})
		}
		h.confirmed = max(h.confirmed, asked.sequence)
		h.failure, h.unsure = nil, h.unsure && h.client.inbox.SubscribedSince(r.sent)
		h.timer.Reset(h.untilTick())
		return nil
	})
	if lost {
		h.lose(errVanished)
	}
}

// keep runs one keep to its end. prepare, if not nil, runs first, under h.mu.
func (h *hold) keep(ctx context.Context, extension, patience time.Duration, prepare func() error) (reply, error) {
	var req request
	err := h.live(func() error {
		if h.retired {
			return ErrClosed
		}
		if prepare != nil {
			if err := prepare(); err != nil {
				return err
			}
		}
		req = h.keepRequest(extension)
		return nil
	})
	if err != nil {
		return reply{}, err
	}
	req.patience = patience
	r := h.client.call(ctx, h.over, req)
	if err := h.err(); err != nil {
		return r, err
	}
	return r, r.err
}

// renew extends the hold by as much of d as its maximum allows, and returns the time left.
func (h *hold) renew(ctx context.Context, d time.Duration) (time.Duration, error) {
	r, err := h.keep(ctx, d, briefly, nil)
	if err == nil && !r.replicated {
		err = h.notReplicatedError()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	r.deadline = min(r.deadline, h.limit())
	return r.left(), err
}

func (h *hold) extend(ctx context.Context, d time.Duration) error {
	// Redis is asked for the margin too, so that the holder may rely on all of d.
	left, err := h.renew(ctx, d+margin(2*d))
	if left -= margin(left); err == nil && left < d {
		err = fmt.Errorf("%w: extension is %v, but the maximum hold of %v leaves %v",
			ErrInvalid, d, h.maxHold, left.Round(time.Millisecond))
	}
	return err
}

// short leaves a shared hold to the lease that acquired it.
func (h *hold) short() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return len(h.leases) == 1 && time.Until(h.trusted) < h.workable()
}

func (h *hold) refresh(ctx context.Context) error {
	if !h.short() {
		return nil
	}
	left, err := h.renew(ctx, h.ttl)
	if err == nil && left < h.workable() {
		return errAgain
	}
	return err
}

func (h *hold) expiryCause() error {
	switch {
	case h.expires >= h.limit():
		return fmt.Errorf("%w: it reached its maximum hold of %v", ErrLeaseLost, h.maxHold)
	case h.failure != nil:
		return fmt.Errorf("%w: it could not be renewed: %w", ErrLeaseLost, h.failure)
	case h.wantsRenewal():
		return because(ErrLeaseLost, "it could not be renewed in time")
	}
	return because(ErrLeaseLost, "it expired")
}
