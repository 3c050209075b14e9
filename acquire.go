package interlock

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const (
	// pollInterval paces a waiter whom no message will wake.
	pollInterval = 100 * time.Millisecond
	// grace is how long a failing call waits for its clean-up, so that on a healthy
	// network the caller's next step finds it done.
	grace = 20 * time.Millisecond
	// maxLapses is how many grants may expire on their way here before a call gives up.
	maxLapses = 5
)

// errAgain means that the call should start over, under a new token.
var errAgain = errors.New("again")

// An acquisition is one call of Lock or TryLock, which may take several tokens.
type acquisition struct {
	*lock
	waits   bool
	started time.Time
	// refusal is the latest reply that said that others have the lock.
	refusal reply
	lapses  int
}

func (k *lock) acquire(ctx context.Context, maxWait time.Duration) (*Lease, error) {
	a := acquisition{lock: k, waits: maxWait > 0, started: time.Now()}
	var lease *Lease
	err := k.check(ctx)
	if err == nil {
		lease, err = a.enter(ctx, maxWait)
	}
	if err != nil {
		return nil, k.failed(ctx, a.started, err)
	}
	return lease, nil
}

func (k *lock) failed(ctx context.Context, started time.Time, err error) error {
	err = &AcquireError{k.name, err}
	if k.client != nil && ctx != nil {
		k.client.reporter.report(ctx, Event{Kind: EventFailed, Name: k.name, Mode: k.mode, Waited: time.Since(started), Err: err})
	}
	return err
}

// limitWait bounds ctx by WithMaxWait. With 0, the one attempt has all the time it needs.
func limitWait(ctx context.Context, maxWait time.Duration) (context.Context, context.CancelFunc) {
	if maxWait == 0 || maxWait == Forever {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, maxWait)
}

// fresh acquires a hold of its own.
func (a *acquisition) fresh(ctx context.Context, maxWait time.Duration) (*Lease, error) {
	wait, cancel := limitWait(ctx, maxWait)
	defer cancel()
	for {
		h := newHold(ctx, a.lock)
		if err := a.client.register(h); err != nil {
			return nil, err
		}
		grant, err := a.obtain(wait, h)
		if err == nil {
			var lease *Lease
			if lease, err = h.begin(grant, a.started); err == nil {
				return lease, nil
			}
		}
		err = h.explain(err)
		again := errors.Is(err, errAgain) || errors.Is(err, ErrLeaseLost)
		if x := h.abandon(releaseLine(h.token, 0)); x != nil && (!again || !a.waits) {
			x.wait(grace)
		}
		if again {
			if err = contextError(wait); err == nil {
				continue
			}
		}
		if a.waits && a.refusal.status != "" && wait.Err() != nil && errors.Is(err, wait.Err()) {
			err = both(a.refusal.lockedError(), err)
		}
		return nil, err
	}
}

// obtain returns a grant for h's token that is fit to hand to the caller.
func (a *acquisition) obtain(ctx context.Context, h *hold) (reply, error) {
	maxWaiters := 0
	if a.waits {
		maxWaiters = a.maxWaiters
	}
	r := h.join(ctx, request{line: acquireLine(a.lock, h.token, maxWaiters), patience: a.patience()})
	direct := r.status == statusHeld
	asked := false
	if r.status == statusQueued {
		r, asked = a.await(ctx, h, r)
	}
	if r.status == statusHeld && !asked && (a.replicas.Count > 0 || time.Until(r.trusted()) < a.workable()) {
		// Only a keep waits for replicas: an acquire that did would leave a waiter without heartbeats.
		r = a.ask(ctx, h)
	}
	switch {
	case r.err != nil:
		return r, r.err
	case r.status == statusHeld && !r.replicated:
		return r, a.notReplicatedError()
	case r.status == statusHeld && time.Until(r.trusted()) > 0:
		return r, nil
	case direct:
		if a.lapses++; a.lapses == maxLapses {
			return r, fmt.Errorf("%w: a lease of %v expires before Redis's reply arrives", errTooSlow, a.firstTTL())
		}
		return r, errAgain
	}
	return r, a.refused(ctx, h, r)
}

var errTooSlow = errors.New("the TTL is too short")

// refused turns any other reply into the call's error, or errAgain.
func (a *acquisition) refused(ctx context.Context, h *hold, r reply) error {
	switch {
	case r.status == statusWrong:
		return r.wrongKeyError(a.key)
	case r.status == statusForeign && a.waits:
		// Its holder will publish nothing.
		a.refusal = r
		if err := sleep(ctx, h.over, min(jitter(pollInterval), r.left()+time.Millisecond)); err != nil {
			return err
		}
		return errAgain
	case r.more: // The dead that stood in the way are not all cleared yet.
		return errAgain
	case r.status == statusFull, r.status == statusLocked && a.waits:
		return fmt.Errorf("%w: the limit is %d waiters", ErrQueueFull, a.maxWaiters)
	case r.status == statusLocked, r.status == statusForeign:
		return r.lockedError()
	}
	return errAgain // The place or the grant was lost.
}

// await waits in the queue, and returns the message that ends the wait, or what it learnt by asking.
func (a *acquisition) await(ctx context.Context, h *hold, queued reply) (r reply, asked bool) {
	a.refusal = queued
	c := a.client
	c.reporter.report(ctx, Event{Kind: EventQueued, Name: a.name, Mode: a.mode, Position: int(queued.waiters), Waited: time.Since(a.started)})
	beat := c.waiting.add(h, queued)
	defer c.waiting.remove(beat, h)
	for {
		message, err := h.listen(ctx)
		if err != nil {
			return reply{err: err}, false
		}
		if message != nil && message.stamp > queued.stamp {
			return message.dated(c.waiting.clock(beat)), false
		}
		if r = a.ask(ctx, h); r.status != statusQueued {
			return r, true
		}
	}
}

// ask finds out what became of a token, and renews it if it holds.
func (a *acquisition) ask(ctx context.Context, h *hold) reply {
	return a.client.call(ctx, h.over, request{
		key: a.key, line: keepLine(h.token, terms{mode: a.mode}, a.ttl, a.maxHold),
		replicas: a.replicas, urgent: true, patience: a.patience(),
	})
}

// patience lets a call that has been told to wait ride out outages.
func (a *acquisition) patience() time.Duration {
	if a.refusal.status != "" {
		return Forever
	}
	return briefly
}

// workable is the least time that a new lease should have ahead of it.
func (k *lock) workable() time.Duration { return min(k.firstTTL(), sessionTTL) / 2 }

func (k *lock) notReplicatedError() error {
	return fmt.Errorf("%w to %d replicas within %v", ErrNotReplicated, k.replicas.Count, k.replicas.Timeout)
}
