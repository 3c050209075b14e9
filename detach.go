package interlock

import (
	"cmp"
	"context"
	"fmt"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// Detach renews the lease once, ends it without releasing the lock, and returns a
// printable handle with which any process can [Client.Resume] it. Nobody renews the
// hold meanwhile: it lasts one TTL, or as long as an earlier [Lease.Extend] said.
// Whoever has the handle can take the lock, so treat it as a secret.
//
// It is [ErrInvalid] inside WithLock, on a combined lease or its parts, in a turn, and while
// another lease shares the hold. After any error the lease is as it was.
func (l *Lease) Detach(ctx context.Context) (handle string, err error) {
	s, err := l.asSingle()
	if l.isZero() {
		return "", fmt.Errorf("interlock: detach: %w", err)
	}
	if err = cmp.Or(err, contextError(ctx)); err == nil {
		_, err = s.complete(ctx, func(t *hold.Table) *hold.Task { return t.Detach(&s.state) })
	}
	if err != nil {
		return "", named(l.name, err)
	}
	l.stopBeforeUnlock()
	var h wire.Handle
	s.client.update(func(*hold.Table) { h = s.state.Handle() })
	h.Prefix, h.Name, h.MaxHold = s.client.prefix, l.name, cmp.Or(h.MaxHold, Forever)
	return h.Encode(), nil
}

// Resume takes over the hold that [Lease.Detach] left, with the same fence and a new
// token. So a handle works once: one that has been used or has expired is [ErrLeaseLost],
// and a malformed one [ErrInvalid]. After any other error the hold goes back to
// the handle as soon as Redis can be reached, and the call may be repeated.
//
// The client must have the prefix of the one that detached. Its defaults and opts
// apply from here on, except that the minimum and maximum hold still count from the
// grant and cannot be relaxed, and metadata stays unless new is given.
// A failure is an [*AcquireError].
func (c *Client) Resume(ctx context.Context, handle string, opts ...Option) (*Lease, error) {
	h, err := parseHandle(handle)
	if err != nil {
		return nil, &AcquireError{Err: withReason(ErrInvalid, err.Error())}
	}
	k := &lock{}
	k.init(c, h.Name, modes[h.Mode], opts)
	k.maxHold = min(k.maxHold, h.MaxHold)
	k.minHold = min(max(k.minHold, h.MinHold), k.maxHold)
	if c.isValid() && h.Prefix != c.prefix {
		k.invalid = fmt.Errorf("%w: the handle is for the prefix %q, and this client has %q", ErrInvalid, h.Prefix, c.prefix)
	}
	if err := c.check(ctx, k.invalid); err != nil {
		return nil, k.failed(ctx, Event{}, err)
	}
	k.prepare(0)
	s := k.newLease(ctx)
	if err := s.take(ctx, func(t *hold.Table) { t.Resume(&s.state, h) }); err != nil {
		return nil, k.failed(ctx, s.waitEvent(), err)
	}
	return &s.lease, nil
}

func parseHandle(text string) (wire.Handle, error) {
	h, err := wire.ParseHandle(text)
	s := defaultSettings()
	s.minHold, s.maxHold = h.MinHold, h.MaxHold
	if err == nil && cmp.Or(checkName(h.Name), s.validate()) != nil {
		err = wire.ErrDamagedHandle
	}
	return h, err
}
