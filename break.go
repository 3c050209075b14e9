package interlock

import (
	"context"
	"math"
	"strconv"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// Break ends the hold with the given fence, and reports whether there was one. The holder is told at once.
//
// If it has [WithStopTime], the next one enters when it has unlocked or that time is over. A second Break ends
// that wait. Without a stop time the queue is served at once: for a moment two holders may be working,
// and only their fences tell them apart. Another library's lock is never broken.
//
// Redis sees one holder for all leases of a turn, and for those of a [Mutex] that was taken over within 1 ms.
// So while the turn lasts, and for about 10 ms after it, the fence of any of those leases ends the latest one.
//
// The stop time counts from the break. A holder that is cut off or suspended does not hear of it, and may
// work beside the next one until its lease ends. Let such a lease run out instead.
func (c *Client) Break(ctx context.Context, name string, fence int64) (bool, error) {
	if err := checkCount("fence", fence, 1, math.MaxInt64); err != nil {
		return false, named(name, err)
	}
	n, err := c.breakHolders(ctx, name, false, func(e wire.Entry) bool {
		// The leases of a Mutex's turn count up from its fence, by less than its length.
		turn, _ := strconv.ParseInt(e.Notes[wire.NoteTurn], 10, 64)
		inTurn := e.Mode == wire.Exclusive && fence > e.Fence && fence < e.Fence+turn
		return fence == e.Fence || inTurn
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
		_, again := holder.Notes[wire.NoteBroken]
		op := &wire.Break{Token: holder.Token, Fence: holder.Fence, Again: again}
		// The fence that Redis has for a turn may rise meanwhile.
		if _, inTurn := holder.Notes[wire.NoteTurn]; anyFence || inTurn {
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
