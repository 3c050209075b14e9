package interlock

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/interlock/interlock/internal/deadlock"
	"github.com/interlock/interlock/internal/scan"
	"github.com/interlock/interlock/internal/wire"
)

// A Deadlock is a cycle of waits: each wants what the next holds, and the last what the first holds.
type Deadlock []Wait

// A Wait is a caller that holds one lock and waits for another.
type Wait struct {
	Owner string `json:"owner"`
	Holds string `json:"holds"`
	Wants string `json:"wants"`
	Fence int64  `json:"fence"` // of the hold, for Break
}

// Deadlocks returns the cycles of waits that cannot end by themselves, across processes and
// shards, and through the order of queues too. It reads every lock as [Client.List] does,
// reports only what a second read confirms, and changes nothing.
//
// A caller counts as holding the leases of its own client that its context descends from,
// the innermost 16. So pass on the context of WithLock, or of [Lease.Context]. One that waits
// to upgrade counts as holding its read lease, and what it held when it asked for that.
// A cycle is reported even if a time limit on a wait or a hold would end it.
func (c *Client) Deadlocks(ctx context.Context) ([]Deadlock, error) {
	cycles, err := c.findCycles(ctx)
	if err != nil {
		return nil, fmt.Errorf("interlock: find deadlocks: %w", err)
	}
	var deadlocks []Deadlock
	for _, cycle := range cycles {
		var d Deadlock
		for _, link := range cycle {
			d = append(d, Wait{link.Hold.Owner, c.nameOf(link.Holds), c.nameOf(link.Wants), link.Hold.Fence})
		}
		deadlocks = append(deadlocks, d)
	}
	return deadlocks, nil
}

func (c *Client) nameOf(k *deadlock.Lock) string { return strings.TrimPrefix(k.Key, c.prefix) }

func (c *Client) findCycles(ctx context.Context) ([][]deadlock.Link, error) {
	var locks []*deadlock.Lock
	gather := func(r scan.Lock) bool {
		if slices.ContainsFunc(r.Entries, func(e wire.Entry) bool { return e.State == wire.StateWaiting || e.State == wire.StateUpgrading }) {
			k := &deadlock.Lock{Key: c.prefix + r.Name, Entries: r.Entries}
			if r.FirstPage.CapacityEnds > 0 {
				k.Capacity = r.FirstPage.Capacity
			}
			locks = append(locks, k)
		}
		return true
	}
	if err := c.check(ctx, nil); err != nil {
		return nil, err
	}
	if err := c.readAll(ctx, "", scan.Contended, gather); err != nil {
		return nil, err
	}
	_, stuck := deadlock.Find(locks)

	// Locks are read at different times. Entries that are the same in two reads all existed together between those.
	type entryID struct {
		token string
		state wire.EntryState
		stamp int64
	}
	seen := map[entryID]bool{}
	var names []string
	for _, k := range stuck {
		names = append(names, c.nameOf(k))
		for _, e := range k.Entries {
			seen[entryID{e.Token, e.State, e.Stamp}] = true
		}
	}
	locks = nil
	slices.Sort(names)
	_, err := c.reader().Each(ctx, names, func(r scan.Lock) bool {
		r.Entries = slices.DeleteFunc(r.Entries, func(e wire.Entry) bool { return !seen[entryID{e.Token, e.State, e.Stamp}] })
		return gather(r)
	})
	cycles, _ := deadlock.Find(locks)
	return cycles, err
}
