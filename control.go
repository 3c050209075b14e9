package interlock

import (
	"cmp"
	"context"
	"math"
	"strconv"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// Break ends the hold with the given fence, and reports whether there was one. The
// holder is told at once and the queue is served, without waiting for the holder to
// stop: for a moment two holders may be working, and only their fences tell them apart.
// A Mutex's turn is the exception: the queue is served when its holder has stopped or its
// time is up. Another library's lock is never broken.
func (c *Client) Break(ctx context.Context, name string, fence int64) (bool, error) {
	if err := checkCount("fence", fence, 1, math.MaxInt64); err != nil {
		return false, named(name, err)
	}
	n, err := c.breakHolders(ctx, name, false, func(e wire.Entry) bool {
		// The leases of a Mutex's turn count up from its fence, by less than its length.
		turn, _ := strconv.ParseInt(e.Notes[wire.NoteTurn], 10, 64)
		return fence == e.Fence || e.Mode == wire.Exclusive && fence > e.Fence && fence < e.Fence+turn
	})
	return n > 0, named(name, err)
}

// BreakAll is [Client.Break] for each present holder, and returns how many it broke.
// The waiters that this lets in are left alone.
func (c *Client) BreakAll(ctx context.Context, name string) (int, error) {
	// Any fence will do, since breaking the other readers gives an upgrader a new one.
	n, err := c.breakHolders(ctx, name, true, func(wire.Entry) bool { return true })
	return n, named(name, err)
}

// breakHolders breaks the holders that are chosen. It first learns their tokens, so that
// a repeated request cannot hit a successor.
func (c *Client) breakHolders(ctx context.Context, name string, anyFence bool, chosen func(wire.Entry) bool) (broken int, err error) {
	lock, err := c.read(ctx, name, false)
	if err != nil {
		return 0, err
	}
	missed := map[int64]string{} // tokens, by fence
	for _, holder := range lock.Entries {
		if !chosen(holder) {
			continue
		}
		op := &wire.Break{Token: holder.Token, Fence: holder.Fence}
		if anyFence {
			op.Fence = 0
		}
		switch r := c.query(ctx, wire.Call{Key: c.prefix + name, Op: op, Priority: wire.PriorityAcquire})[0]; {
		case r.Err != nil:
			return broken, r.Err
		case r.Status == wire.Done || r.MayHaveRun:
			broken++
			if r.Status == wire.Done || anyFence {
				// If the holder is in this client, it has been told by the time that the call returns.
				c.update(func(t *hold.Table) { t.OnBroken(holder.Token) })
			}
		default:
			missed[holder.Fence] = holder.Token
		}
	}
	if len(missed) == 0 {
		return broken, nil
	}
	// They have left, or been resumed under a new token.
	more, err := c.breakHolders(ctx, name, false, func(e wire.Entry) bool { return missed[e.Fence] != "" && missed[e.Fence] != e.Token })
	return broken + more, err
}

// SetCapacity replaces, for d (10 ms to 30 days), the capacity that every request for
// permits of that name was built with, those already waiting included. It takes 0 to
// 1,000,000,000. Raising it admits waiters at once. Lowering it takes nothing from
// holders, and 0 pauses. A request for more than a positive capacity runs alone.
//
// After an error the setting may have been made or not.
func (c *Client) SetCapacity(ctx context.Context, name string, capacity int64, d time.Duration) error {
	invalid := cmp.Or(checkCount("capacity", capacity, 0, maxCapacity), checkDuration("duration", d, minLease, maxLease))
	return named(name, c.setCapacity(ctx, name, &wire.Capacity{Capacity: capacity, Length: d}, invalid))
}

// ResetCapacity ends what [Client.SetCapacity] set, if anything.
func (c *Client) ResetCapacity(ctx context.Context, name string) error {
	return named(name, c.setCapacity(ctx, name, &wire.Capacity{}, nil))
}

func (c *Client) setCapacity(ctx context.Context, name string, op *wire.Capacity, invalid error) error {
	if err := c.check(ctx, cmp.Or(checkName(name), invalid)); err != nil {
		return err
	}
	key := c.prefix + name
	op.Token = wire.NewToken()
	r := c.query(ctx, wire.Call{Key: key, Op: op, Priority: wire.PriorityAcquire})[0]
	if r.MayHaveRun {
		r.Err = c.leaveTombstone(ctx, key, op.Token, r.Err)
	}
	switch {
	case r.Err != nil:
		return r.Err
	case r.Status == wire.Foreign:
		return hold.WrongKey(key, "another library's lock")
	case r.Status == wire.Wrong:
		return hold.WrongKey(key, r.Text)
	}
	return nil
}

// leaveTombstone is called when an attempt to set a capacity got no answer. That attempt could arrive later and
// undo the next setting. If the call has failed with err, or fails now, the tombstone is retried in the background.
func (c *Client) leaveTombstone(ctx context.Context, key, token string, err error) error {
	call := wire.Call{Key: key, Op: &wire.Release{Token: token, Tombstone: true}, Priority: wire.PriorityRelease}
	if err == nil {
		err = c.query(ctx, call)[0].Err
	}
	if err != nil {
		call.Retry = wire.RetryTransient
		task := c.post(call, hold.CleanupWait)
		// By then no attempt can do anything any more.
		time.AfterFunc(wire.TombstoneTTL, func() { c.update(func(t *hold.Table) { t.Abandon(task, hold.ErrNoAnswer) }) })
	}
	return err
}
