// Package deadlock finds the waits that cannot end by themselves. It does no I/O.
//
// A waiter notes the holds that its caller has, and so pins them: they will not be released
// before it is served. Every other hold is taken to end in time. Serving whoever can then be
// served, and unpinning their holds, leaves those who are stuck. Their cycles are the deadlocks.
package deadlock

import (
	"hash/fnv"
	"slices"
	"strconv"
	"strings"

	"github.com/interlock/interlock/internal/wire"
)

// HoldID names a grant in a waiter's note. A hash stands for the key, to keep the note short.
func HoldID(key string, stamp int64) string {
	hash := fnv.New32a()
	_, _ = hash.Write([]byte(key)) // It cannot fail.
	return strconv.FormatUint(uint64(hash.Sum32()), 36) + "." + strconv.FormatInt(stamp, 36)
}

// Note spells the note of a waiter whose caller has the holds given.
func Note(ids []string) string { return wire.Note(wire.NoteHolds, strings.Join(ids, "-")) }

// A Lock is one that somebody waits for.
type Lock struct {
	Key     string
	Entries []wire.Entry // holders, and then waiters in order
	// Capacity is the one that is set, or 0.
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
	lock   *lock
	pinned []*waiter // by those who are still waiting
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

// Find returns cycles, no two of which have a waiter in common, and the locks at which somebody is stuck.
func Find(all []*Lock) (cycles [][]Link, stuck []*Lock) {
	locks := build(all)
	for pending := slices.Clone(locks); len(pending) > 0; pending = pending[1:] {
		pending = append(pending, pending[0].serve()...)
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

func build(all []*Lock) (locks []*lock) {
	holders := map[string]*holder{}
	for _, given := range all {
		k := &lock{Lock: given}
		for _, e := range k.Entries {
			if e.State == wire.StateWaiting {
				k.queue = append(k.queue, &waiter{Entry: e, lock: k})
				continue
			}
			h := &holder{Entry: e, lock: k}
			// One that is released or detached has no caller to be stuck.
			if k.holders = append(k.holders, h); e.State != wire.StateReleased && e.Notes[wire.NoteDetached] != e.Client {
				holders[e.Client+HoldID(k.Key, e.Stamp)] = h
			}
			if e.State == wire.StateUpgrading {
				w := &waiter{Entry: e, lock: k}
				w.pin(h)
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

func (w *waiter) pin(h *holder) { w.pins, h.pinned = append(w.pins, h), append(h.pinned, w) }

// serve lets in whoever can get in, and returns the locks at which that unpins a hold.
func (k *lock) serve() (changed []*lock) {
	for len(k.queue) > 0 && len(k.blockers()) == 0 {
		w := k.queue[0]
		k.queue = k.queue[1:]
		for _, h := range w.pins {
			h.pinned = slices.DeleteFunc(h.pinned, func(other *waiter) bool { return other == w })
			changed = append(changed, h.lock)
		}
	}
	return changed
}

// blockers returns the pinned holders that keep the head of the queue out, and so all behind it.
func (k *lock) blockers() (blockers []*holder) {
	head := k.queue[0]
	var users []*holder
	permits := head.Permits
	for _, h := range k.holders {
		switch {
		case len(h.pinned) == 0 || h.Token == head.Token:
		case h.Mode == wire.Exclusive || head.Mode == wire.Exclusive || head.State == wire.StateUpgrading:
			blockers = append(blockers, h)
		case h.Mode == wire.Permits && head.Mode == wire.Permits:
			users, permits = append(users, h), permits+h.Permits
		}
	}
	// A capacity that is set ends by itself, so it counts only where it helps.
	if permits > max(head.Capacity, k.Capacity) {
		blockers = append(blockers, users...)
	}
	return blockers
}

// search follows the waits from w, which pins via, until it meets its own path. It leaves the
// waiters of that cycle finished, and those that only led to it unseen.
func search(w *waiter, via *holder, path []step) []Link {
	if w.seen == finished {
		return nil
	}
	if w.seen == onPath {
		start := slices.IndexFunc(path, func(s step) bool { return s.waiter == w })
		path[start].via = via
		var cycle []Link
		for i, s := range path {
			if s.waiter.seen = unseen; i >= start {
				s.waiter.seen = finished
				cycle = append(cycle, Link{s.via.Entry, s.via.lock.Lock, s.waiter.lock.Lock})
			}
		}
		return cycle
	}
	w.seen, path = onPath, append(path, step{w, via})
	for _, h := range w.lock.blockers() {
		for _, next := range h.pinned {
			if cycle := search(next, h, path); cycle != nil {
				return cycle
			}
		}
	}
	w.seen = finished
	return nil
}

type step struct {
	waiter *waiter
	via    *holder
}
