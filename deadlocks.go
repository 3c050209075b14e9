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
// The waits of an [Any] do not count. A cycle is reported even if a time limit on a wait or a hold would end it.
func (c *Client) Deadlocks(ctx context.Context) ([]Deadlock, error) {
	cycles, err := c.findCycles(ctx)
	if err != nil {
		return nil, fmt.Errorf("interlock: find deadlocks: %w", err)
	}
	var deadlocks []Deadlock
	for _, cycle := range cycles {
		var d Deadlock
		for _, link := range cycle {
			d = append(d, Wait{
				Owner: link.Hold.Owner,
				Holds: c.nameOf(link.Holds),
				Wants: c.nameOf(link.Wants),
				Fence: link.Hold.Fence,
			})
		}
		deadlocks = append(deadlocks, d)
	}
	return deadlocks, nil
}

func (c *Client) nameOf(k *deadlock.Lock) string { return strings.TrimPrefix(k.Key, c.prefix) }

// findCycles reads the locks twice.
//
// Each lock is read at a different time, so the first read alone can show a cycle whose waits never
// existed together. An entry that is the same in both reads existed for all the time between them.
// So a cycle among such entries was real at the moment between the two reads.
func (c *Client) findCycles(ctx context.Context) ([][]deadlock.Link, error) {
	if err := c.check(ctx, nil); err != nil {
		return nil, err
	}
	var contended []*deadlock.Lock
	err := c.readAll(ctx, "", scan.Contended, func(lock scan.Lock) bool {
		contended = c.appendIfContended(contended, lock)
		return true
	})
	if err != nil {
		return nil, err
	}
	_, stuck := deadlock.Find(contended)
	confirmed, err := c.readUnchanged(ctx, stuck)
	if err != nil {
		return nil, err
	}
	cycles, _ := deadlock.Find(confirmed)
	return cycles, nil
}

// readUnchanged reads locks again, and returns them with only the entries that have not changed.
func (c *Client) readUnchanged(ctx context.Context, locks []*deadlock.Lock) ([]*deadlock.Lock, error) {
	type entryID struct {
		token string
		state wire.EntryState
		stamp int64
	}
	idOf := func(e wire.Entry) entryID { return entryID{token: e.Token, state: e.State, stamp: e.Stamp} }
	seen := map[entryID]bool{}
	var names []string
	for _, k := range locks {
		names = append(names, c.nameOf(k))
		for _, e := range k.Entries {
			seen[idOf(e)] = true
		}
	}
	slices.Sort(names) // The same deadlocks are then reported in the same order.

	var unchanged []*deadlock.Lock
	_, err := c.reader().Each(ctx, names, func(lock scan.Lock) bool {
		lock.Entries = slices.DeleteFunc(lock.Entries, func(e wire.Entry) bool { return !seen[idOf(e)] })
		unchanged = c.appendIfContended(unchanged, lock)
		return true
	})
	return unchanged, err
}

// appendIfContended leaves out a lock for which nobody waits, since that cannot be in a cycle.
func (c *Client) appendIfContended(locks []*deadlock.Lock, lock scan.Lock) []*deadlock.Lock {
	waits := func(e wire.Entry) bool { return e.State == wire.StateWaiting || e.State == wire.StateUpgrading }
	if !slices.ContainsFunc(lock.Entries, waits) {
		return locks
	}
	k := &deadlock.Lock{Key: c.prefix + lock.Name, Entries: lock.Entries}
	if lock.FirstPage.CapacityEnds > 0 {
		k.Capacity = lock.FirstPage.Capacity
	}
	return append(locks, k)
}

// maxNotedHolds bounds the holds that a waiter notes.
const maxNotedHolds = 16

// deadlockNote names the holds that the caller cannot release while it waits, the latest first.
// A part of an Any names none, and is marked so that Deadlocks leaves it out.
func (s *singleLease) deadlockNote() string {
	if s.part.isCandidate() {
		return deadlock.AnyNote
	}
	var ids []string
	note := func(l *Lease) {
		for held := range l.singles {
			if len(ids) < maxNotedHolds && held.client == s.client && held.lease.Err() == nil {
				ids = append(ids, deadlock.HoldID(held.lock.key, held.status().Stamp))
			}
		}
	}
	if s.part != nil && s.part.parent != nil { // An All has taken these parts already.
		parts := s.part.parent.Parts()
		for _, part := range slices.Backward(parts[max(len(parts)-maxNotedHolds, 0):]) {
			note(part)
		}
	}
	for outer := s.lease.outer; outer != nil && len(ids) < maxNotedHolds; outer = outer.outer {
		note(outer)
	}
	if len(ids) == 0 {
		return ""
	}
	return deadlock.Note(ids)
}
