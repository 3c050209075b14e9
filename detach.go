package interlock

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// Detach renews the lease once, ends it without releasing the lock, and returns a
// printable handle with which any process can [Client.Resume] it. Nobody renews the
// hold meanwhile: it lasts one TTL, or as long as an earlier [Lease.Extend] said.
// Whoever has the handle can take the lock, so treat it as a secret.
//
// It is [ErrInvalid] inside WithLock, on a combined lease or its parts, and while
// another lease shares the hold. After any error the lease is as it was.
func (l *Lease) Detach(ctx context.Context) (handle string, err error) {
	h, err := l.ownHold()
	if h == nil {
		return "", fmt.Errorf("interlock: detach: %w", err)
	}
	if err = cmp.Or(err, contextError(ctx), h.live(func() error { return h.detachable(l) })); err != nil {
		return "", named(l.name, err)
	}
	if _, err = h.renew(ctx, h.ttl); err != nil {
		return "", named(l.name, err)
	}
	err = h.live(func() error {
		if err := h.detachable(l); err != nil {
			return err
		}
		if !l.finishUnlessPinned(named(l.name, because(ErrNotHeld, "it was detached"))) {
			return ErrNotHeld
		}
		handle = parcel{h.client.prefix, h.name, h.token, h.terms, h.minHold, h.maxHold}.handle()
		h.report(Event{Kind: EventReleased})
		h.leases = nil
		h.end(ErrNotHeld)
		return nil
	})
	if err != nil {
		return "", named(l.name, err)
	}
	l.cancel(l.Err())
	h.client.forget(h)
	return handle, nil
}

// detachable needs h.mu.
func (h *hold) detachable(l *Lease) error {
	switch {
	case l.isPinned():
		return because(ErrInvalid, "a lease cannot be detached inside WithLock")
	case len(h.leases) > 1:
		return errShared
	case h.upgrading:
		return because(ErrInvalid, "the lease is being upgraded")
	}
	return nil
}

// Resume adopts the hold that [Lease.Detach] left, with the same fence and a new
// token. So a handle works once: one that is used or has lapsed is [ErrLeaseLost],
// and a malformed one [ErrInvalid]. After any other error the hold goes back to
// the handle as soon as Redis can be reached, and the call may be repeated.
//
// The client must have the prefix of the one that detached. Its defaults and opts
// apply from here on, except that the minimum and maximum hold still count from the
// grant and cannot be relaxed, and metadata stays unless new is given.
// A failure is an [*AcquireError].
func (c *Client) Resume(ctx context.Context, handle string, opts ...Option) (*Lease, error) {
	started := time.Now()
	p, err := parseHandle(handle)
	if err != nil {
		return nil, &AcquireError{Err: err}
	}
	k := &lock{}
	k.init(c, p.name, p.terms.mode, opts)
	k.maxHold = min(k.maxHold, p.maxHold)
	k.minHold = min(max(k.minHold, p.minHold), k.maxHold)
	if p.prefix != c.prefix {
		k.invalid = fmt.Errorf("%w: the handle is for the prefix %q, and this client has %q", ErrInvalid, p.prefix, c.prefix)
	}
	var lease *Lease
	if err = k.check(ctx); err == nil {
		lease, err = k.resume(ctx, p, started)
	}
	if err != nil {
		return nil, k.failed(ctx, started, err)
	}
	return lease, nil
}

func (k *lock) resume(ctx context.Context, p parcel, started time.Time) (*Lease, error) {
	if err := k.client.awaitGiveBack(ctx, p.token); err != nil {
		return nil, err
	}
	h := newHold(ctx, k)
	h.terms, h.longest = p.terms, maxLease // The hold may have been extended by any amount.
	if err := k.client.register(h); err != nil {
		return nil, err
	}
	r := h.join(ctx, request{line: transferLine(k, p.token, h.token)})
	if r.holds() {
		r = k.client.call(ctx, h.over, request{key: k.key, line: keepLine(h.token, p.terms, k.ttl, k.maxHold), replicas: k.replicas})
	}
	r.deadline = min(r.deadline, h.limit())
	var lease *Lease
	err := r.err
	switch {
	case err != nil:
	case r.status != statusHeld || r.fence != p.terms.fence || time.Until(r.trusted()) <= 0:
		err = because(ErrLeaseLost, "the handle has lapsed or been used")
	case !r.replicated:
		err = k.notReplicatedError()
	default:
		lease, err = h.begin(r, started)
	}
	if err == nil {
		return lease, nil
	}
	err = h.explain(err)
	// The hold goes back to the handle, for the next try.
	if x := h.abandon(transferLine(k, h.token, p.token)); x != nil {
		k.client.noteGiveBack(p.token, x)
		x.wait(grace)
	}
	return nil, err
}

func (c *Client) noteGiveBack(token string, x *exchange) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.giveBacks.put(token, x)
	go func() {
		<-x.done
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.giveBacks.items[token] == x {
			c.giveBacks.remove(token)
		}
	}()
}

// awaitGiveBack keeps a second try from taking the handle for used, when the first used it.
func (c *Client) awaitGiveBack(ctx context.Context, token string) error {
	c.mu.Lock()
	x := c.giveBacks.items[token]
	c.mu.Unlock()
	if x == nil {
		return nil
	}
	x.retry()
	select {
	case <-x.done:
		return nil
	case <-time.After(2 * briefly):
		return both(errNoAnswer, x.failure())
	case <-ctx.Done():
		return contextError(ctx)
	case <-c.closing:
		return ErrClosed
	}
}
