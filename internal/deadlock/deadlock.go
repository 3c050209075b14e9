// Package deadlock finds the waits that can never end without intervention. It does no I/O.
//
// A waiter carries a note that lists the holds of its caller. The waiter pins those holds: they will
// not be released before the waiter gets its lock. Every other hold is assumed to end eventually. Find
// repeatedly removes each waiter that could then get its lock, and unpins its holds. The waiters that
// remain are stuck, and the cycles among them are the deadlocks.
package deadlock

import (
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	"github.com/interlock/interlock/internal/wire"
)

// HoldID identifies a grant in a waiter's note. It uses a hash of the key, to keep the note short.
func HoldID(key string, stamp int64) string {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(key)) // It cannot fail.
	return strconv.FormatUint(uint64(hash.Sum32()), 36) + "." + strconv.FormatInt(stamp, 36)
}

// Note encodes the note of a waiter whose caller has the holds with these IDs.
func Note(ids []string) string { return wire.Note(wire.NoteHolds, strings.Join(ids, "-")) }

// AnyNote is the note of a waiter that leaves the queue if it gets another lock. So it blocks nobody for ever.
var AnyNote = wire.Note(wire.NoteAny, "1")

// A Lock is the state of a lock that has waiters.
type Lock struct {
	Key     string
	Entries []wire.Entry // holders, and then waiters in order
	// Capacity is the value from SetCapacity, or 0 if none is set.
	Capacity int64
}

// A Link of a cycle is a caller that has one lock and waits for another.
type Link struct {
	Hold         wire.Entry
	Holds, Wants *Lock
}

type lock struct {
	*Lock
	holders []*holder
	queue   []*waiter // an upgrader comes first
}

type holder struct {
	wire.Entry
	lock     *lock
	pinnedBy []*waiter // the waiters that pin this hold and are still waiting
}

type waiter struct {
	wire.Entry
	lock *lock
	pins []*holder
	seen searchState
}

type searchState uint8

const (
	unseen searchState = iota
	onPath
	finished
)

// Find returns the cycles, and the locks that have a stuck waiter. No waiter is in more than one cycle.
func Find(all []*Lock) (cycles [][]Link, stuck []*Lock) {
	locks := build(all)
	pending := slices.Clone(locks)
	for len(pending) > 0 {
		changed := pending[0].serve()
		pending = append(pending[1:], changed...)
	}
	for _, k := range locks {
		if len(k.queue) > 0 {
			stuck = append(stuck, k.Lock)
		}
		for _, w := range k.queue {
			for w.seen == unseen {
				if cycle := search(w, nil, nil); cycle != nil {
					cycles = append(cycles, cycle)
				}
			}
		}
	}
	return cycles, stuck
}

// build links each waiter to the holds that it pins. A note can name only holds of the waiter's own client.
func build(all []*Lock) (locks []*lock) {
	holders := map[string]*holder{}
	for _, given := range all {
		k := &lock{Lock: given}
		for _, e := range k.Entries {
			if e.State == wire.StateWaiting {
				if e.Notes[wire.NoteAny] == "" {
					k.queue = append(k.queue, &waiter{Entry: e, lock: k})
				}
				continue
			}
			h := &holder{Entry: e, lock: k}
			k.holders = append(k.holders, h)
			// A released or detached hold has no caller, so no waiter can pin it.
			if e.State != wire.StateReleased && !e.Detached() {
				holders[e.Client+HoldID(k.Key, e.Stamp)] = h
			}
			if e.State == wire.StateUpgrading {
				w := &waiter{Entry: e, lock: k}
				w.pin(h) // It keeps its read hold while it waits.
				k.queue = slices.Insert(k.queue, 0, w)
			}
		}
		locks = append(locks, k)
	}
	for _, k := range locks {
		for _, w := range k.queue {
			for id := range strings.SplitSeq(w.Notes[wire.NoteHolds], "-") {
				if h := holders[w.Client+id]; h != nil {
					w.pin(h)
				}
			}
		}
	}
	return locks
}

func (w *waiter) pin(h *holder) {
	w.pins = append(w.pins, h)
	h.pinnedBy = append(h.pinnedBy, w)
}

// serve removes the waiters that could get the lock. It returns the locks whose holds those waiters
// pinned, because other waiters may now get those.
func (k *lock) serve() (changed []*lock) {
	for len(k.queue) > 0 && len(k.blockers()) == 0 {
		w := k.queue[0]
		k.queue = k.queue[1:]
		for _, h := range w.pins {
			h.pinnedBy = slices.DeleteFunc(h.pinnedBy, func(other *waiter) bool { return other == w })
			changed = append(changed, h.lock)
		}
	}
	return changed
}

// blockers returns the pinned holders that block the first waiter, and therefore the whole queue.
func (k *lock) blockers() (blockers []*holder) {
	head := k.queue[0]
	var users []*holder
	permits := head.Permits
	for _, h := range k.holders {
		// A hold that is not pinned will end. An upgrader does not wait for its own hold.
		if len(h.pinnedBy) == 0 || h.Token == head.Token {
			continue
		}
		switch {
		case h.Mode == wire.Exclusive || head.Mode == wire.Exclusive || head.State == wire.StateUpgrading:
			blockers = append(blockers, h)
		case h.Mode == wire.Permits && head.Mode == wire.Permits:
			users = append(users, h)
			permits += h.Permits
		}
	}
	// A capacity from SetCapacity expires, so it is used only if it is the larger one.
	if permits > max(head.Capacity, k.Capacity) {
		blockers = append(blockers, users...)
	}
	return blockers
}

// search is a depth-first search for a cycle. It starts at w, which pins the hold via.
func search(w *waiter, via *holder, path []step) []Link {
	if w.seen == finished {
		return nil
	}
	if w.seen == onPath {
		return closeCycle(w, via, path)
	}
	w.seen = onPath
	path = append(path, step{waiter: w, via: via})
	for _, h := range w.lock.blockers() {
		for _, next := range h.pinnedBy {
			if cycle := search(next, h, path); cycle != nil {
				return cycle
			}
		}
	}
	w.seen = finished
	return nil
}

// closeCycle returns the cycle of a path that has come back to w, through the hold via.
func closeCycle(w *waiter, via *holder, path []step) (cycle []Link) {
	start := slices.IndexFunc(path, func(s step) bool { return s.waiter == w })
	// The waiters that only led to this cycle may be part of another one.
	for _, s := range path[:start] {
		s.waiter.seen = unseen
	}
	path[start].via = via // The hold by which the search first came to w is not in the cycle.
	for _, s := range path[start:] {
		s.waiter.seen = finished
		cycle = append(cycle, Link{Hold: s.via.Entry, Holds: s.via.lock.Lock, Wants: s.waiter.lock.Lock})
	}
	return cycle
}

// A step of a path is a waiter, and its hold that blocks the waiter of the step before.
type step struct {
	waiter *waiter
	via    *holder
}
