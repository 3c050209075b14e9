package interlock

import (
	"context"
	"errors"
	"time"
)

var errShared = because(ErrInvalid, "another lease shares the hold")

// changeMode sets new terms. The sequence makes Redis ignore late copies of older
// ones, and renewals repeat these until it has them. It needs h.mu.
func (h *hold) changeMode(mode Mode) {
	h.terms.mode = mode
	h.terms.sequence++
	h.timer.Reset(h.untilTick())
}

// reportChange tells observers of a change of mode as one hold ending and another
// beginning, so that what they count adds up in each mode. It needs h.mu.
func (h *hold) reportChange(waited time.Duration, change func()) {
	h.report(Event{Kind: EventReleased})
	change()
	h.since = time.Now()
	h.report(Event{Kind: EventAcquired, Waited: waited})
}

func (h *hold) upgrade(ctx context.Context, lease *Lease, maxWait time.Duration, started time.Time) error {
	err := h.live(func() error {
		switch {
		case h.closing:
			return ErrClosed
		case len(h.leases) > 1:
			return errShared
		case h.upgrading:
			return because(ErrDeadlock, "the lease is already being upgraded")
		case h.terms.mode != ModeRead:
			return because(ErrInvalid, "only a read lease can be upgraded")
		}
		h.upgrading = true
		h.changeMode(ModeExclusive)
		return nil
	})
	if err != nil {
		return err
	}

	wait, cancel := limitWait(ctx, maxWait)
	defer cancel()
	// Shutdown cancels the lease's context, and so fails this waiter like any other.
	wait, interrupt := context.WithCancel(wait)
	defer interrupt()
	defer context.AfterFunc(lease.Context(), interrupt)()

	fence, err := h.awaitUpgrade(wait, maxWait > 0)
	if err == nil {
		err = h.live(func() error {
			if len(h.leases) > 1 {
				return errShared // A nested read began during the wait.
			}
			h.reportChange(time.Since(started), func() { h.upgrading, h.terms.fence = false, fence })
			return nil
		})
	}
	if err == nil {
		return nil
	}
	h.cancelUpgrade()
	if cause := lease.stopped(); cause != nil {
		return cause
	}
	return err
}

// awaitUpgrade returns the new fence. Messages and heartbeats only prompt it to ask.
func (h *hold) awaitUpgrade(ctx context.Context, waits bool) (fence int64, err error) {
	r, err := h.keep(ctx, 0, briefly, nil)
	for err == nil && r.status == statusUpgrading && !waits && r.more { // The other readers may all be dead.
		r, err = h.keep(ctx, 0, briefly, nil)
	}
	if err == nil && r.status == statusUpgrading && waits {
		// The reply does not say when the other readers expire; a heartbeat does.
		h.announced.Store(true)
		beat := h.client.waiting.add(h, reply{sent: r.sent, now: r.now})
		defer h.client.waiting.remove(beat, h)
		for err == nil && r.status == statusUpgrading {
			if _, err = h.listen(ctx); err == nil {
				r, err = h.keep(ctx, 0, Forever, nil)
			}
		}
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			err = both(ErrLocked, err)
		}
	}
	switch {
	case err != nil:
		return 0, h.explain(err)
	case r.status == statusUpgrading:
		return 0, ErrLocked
	case r.status == statusRefused:
		return 0, because(ErrDeadlock, "another reader is upgrading")
	case !r.replicated:
		return 0, h.notReplicatedError()
	}
	return r.fence, nil
}

// cancelUpgrade goes back to reading, whether or not Redis has granted the upgrade.
func (h *hold) cancelUpgrade() {
	var x *exchange
	err := h.live(func() error {
		h.upgrading = false
		h.changeMode(ModeRead)
		x = h.client.start(h.keepRequest(0))
		return nil
	})
	if err == nil {
		x.wait(grace)
	}
}

func (h *hold) downgrade(ctx context.Context) error {
	_, err := h.keep(ctx, 0, briefly, func() error {
		switch {
		case len(h.leases) > 1:
			return errShared
		case h.heldMode() == ModeExclusive:
			h.reportChange(0, func() { h.changeMode(ModeRead) })
		case h.upgrading || h.confirmed == h.terms.sequence:
			return because(ErrInvalid, "only a write lease can be downgraded")
		}
		return nil // In the remaining case, an earlier Downgrade is being repeated.
	})
	return err
}
