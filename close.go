package interlock

import (
	"cmp"
	"context"
	"fmt"
	"time"
)

// closeTimeout leaves Close a little of its 2 s to return in.
const closeTimeout = 1900 * time.Millisecond

// Shutdown closes the client gracefully. It fails waiters and new calls with
// [ErrClosed], and cancels the context of each lease with that cause. The leases
// stay held and renewed until their holders unlock them or ctx ends. Then it calls
// [Client.Close]. If ctx ended first, the error matches ctx's.
func (c *Client) Shutdown(ctx context.Context) error {
	if ctx == nil {
		return fmt.Errorf("interlock: shut down: %w", contextError(ctx))
	}
	c.interrupt()
	if !c.unfinished.wait(ctx) {
		return both(fmt.Errorf("interlock: shut down with leases still held: %w", ctx.Err()), c.Close())
	}
	return c.Close()
}

// Close fails waiters and new calls with [ErrClosed], cancels every lease and
// releases it, within 2 s. It never releases under a WithLock whose fn is still
// running: that hold is no longer renewed, and goes when fn returns or it expires.
//
// An error means that some hold or place was left to expire. Later calls wait for
// the first, and return nil. The Redis client stays open; close it afterwards.
func (c *Client) Close() error {
	// Not a sync.Once: waiting on a mutex would stop the clock of testing/synctest.
	if c.closeCalled.Swap(true) {
		<-c.closeReturned
		return nil
	}
	defer close(c.closeReturned)

	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	var releases []*exchange
	for _, h := range c.interrupt() {
		if x := h.close(); x != nil {
			releases = append(releases, x)
		}
	}
	var err error
	if !c.unfinished.wait(ctx) || !c.exchanges.wait(ctx) {
		err = errNoAnswer
	}
	c.closed.Store(true)
	for _, x := range releases {
		select {
		case <-x.done:
			err = cmp.Or(err, x.outcome.err)
		default:
		}
	}
	c.inbox.Close(ctx)
	c.transport.Close()
	c.reporter.pending.wait(ctx)
	if err != nil {
		return fmt.Errorf("interlock: close: some locks are left to expire: %w", err)
	}
	return nil
}

// interrupt stops new calls, waiters and the work under every lease.
func (c *Client) interrupt() []*hold {
	c.mu.Lock()
	if c.usable() == nil {
		close(c.closing)
	}
	c.mu.Unlock()
	holds := c.allHolds()
	for _, h := range holds {
		h.interrupt()
	}
	return holds
}

func (c *Client) usable() error {
	select {
	case <-c.closing:
		return ErrClosed
	default:
		return nil
	}
}
