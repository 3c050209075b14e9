package interlock

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// Detach renews the lease once, ends it without releasing the lock, and returns a
// printable handle with which any process can [Client.Resume] it. Nobody renews the
// hold meanwhile: it lasts one TTL, or as long as an earlier [Lease.Extend] said.
// Whoever has the handle can take the lock, so treat it as a secret.
//
// It is [ErrInvalid] inside WithLock, on a combined lease or its parts, for a reader in a turn, and while
// another lease shares the hold. After any error the lease is as it was.
func (l *Lease) Detach(ctx context.Context) (handle string, err error) {
	s, err := l.asSingle()
	if l.isZero() {
		return "", fmt.Errorf("interlock: detach: %w", err)
	}
	if err == nil {
		err = contextError(ctx)
	}
	if err == nil {
		_, err = s.complete(ctx, s.state.Detach)
	}
	if err != nil {
		return "", named(l.name, err)
	}
	l.end(nil)
	var h wire.Handle
	s.client.update(func(*hold.Table) { h = s.state.Handle() })
	h.Prefix = s.client.prefix
	h.Name = l.name
	h.MaxHold = cmp.Or(h.MaxHold, Forever)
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
	if err := c.checkHandleSize(handle); err != nil {
		return nil, &AcquireError{Err: err}
	}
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
	if err := s.take(ctx, func(t *hold.Table) *hold.Lease { return t.Resume(s.describeCall(ctx), h) }); err != nil {
		return nil, k.failed(ctx, s.waitEvent(), err)
	}
	return &s.lease, nil
}

// checkHandleSize refuses a text that is too long to be a handle for this client, before it is decoded.
func (c *Client) checkHandleSize(handle string) error {
	// A handle takes up to 4 bytes for each byte of the prefix and the name. The rest leaves room
	// for a longer prefix, which gets an error of its own.
	limit := 16 * maxName
	if c != nil {
		limit += 4 * len(c.prefix)
	}
	return checkCount("length of the handle in bytes", int64(len(strings.TrimSpace(handle))), 0, int64(limit))
}

func parseHandle(text string) (wire.Handle, error) {
	h, err := wire.ParseHandle(text)
	s := defaultSettings()
	s.minHold = h.MinHold
	s.maxHold = h.MaxHold
	if err == nil && cmp.Or(checkName(h.Name), s.validate()) != nil {
		err = wire.ErrDamagedHandle
	}
	return h, err
}
