package interlock

import (
	"context"
	"math"
	"slices"
)

// Break ends the hold with the given fence, and reports whether there was one. The
// holder is told at once and the queue is served, without waiting for the holder to
// stop: for a moment two may be at work, and only their fences tell them apart.
// Another library's lock is never broken.
func (c *Client) Break(ctx context.Context, name string, fence int64) (bool, error) {
	if err := checkCount("fence", fence, 1, math.MaxInt64); err != nil {
		return false, named(name, err)
	}
	n, err := c.evict(ctx, name, []int64{fence})
	return n > 0, named(name, err)
}

// BreakAll is [Client.Break] for each present holder, and returns how many it broke.
// The waiters that this lets in are left alone.
func (c *Client) BreakAll(ctx context.Context, name string) (int, error) {
	n, err := c.evict(ctx, name, nil)
	return n, named(name, err)
}

// evict breaks the holders with the given fences, or all if there are none. It
// first learns their tokens, so that a repeated request cannot hit a successor.
func (c *Client) evict(ctx context.Context, name string, fences []int64) (broken int, err error) {
	holders, err := c.readEntries(ctx, name, false)
	if err != nil {
		return 0, err
	}
	var missed []int64
	for _, holder := range holders {
		var fence int64 // Any, for a reader that the breaking of the others upgrades.
		if fences != nil {
			fence = holder.Fence
		}
		if holder.token == "" || fences != nil && !slices.Contains(fences, fence) {
			continue
		}
		own := c.findHold(holder.token)
		r := c.query(ctx, name, evictLine(holder.token, fence))
		switch {
		case r.err != nil:
			return broken, r.err
		case r.status == statusDone || r.uncertain:
			broken++
			if own != nil && (r.status == statusDone || fence == 0) {
				own.lose(errBroken) // This client's holders know by the time that the call returns.
			}
		default:
			missed = append(missed, holder.Fence)
		}
	}
	if missed == nil {
		return broken, nil
	}
	// They have left, or been resumed under a new token.
	more, err := c.evict(ctx, name, missed)
	return broken + more, err
}
