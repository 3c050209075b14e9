package wire_test

import (
	"fmt"
	"slices"

	"pgregory.net/rapid"

	"github.com/interlock/interlock/internal/testing/model"
	"github.com/interlock/interlock/internal/wire"
)

func (l *lab) alive(k *model.Lock, parties []model.Entry) []model.Entry {
	return slices.DeleteFunc(slices.Clone(parties), func(p model.Entry) bool { return k.Expiry(p) <= l.now })
}

// checkInvariants checks Redis without using the model, in case the model and the scripts have the same bug.
func (l *lab) checkInvariants(t *rapid.T, before *model.Lock, op wire.Op, r wire.Reply) {
	k := l.lock
	holders := l.alive(k, k.Holders)
	_, reclaims := op.(*wire.Reclaim)
	var permits int64
	for _, h := range holders {
		permits += h.Permits
		if h.Mode == wire.Exclusive && len(holders) > 1 {
			t.Fatalf("conflicting holders: %+v", holders)
		}
		if reclaims || slices.ContainsFunc(before.Holders, func(old model.Entry) bool { return old.Stamp == h.Stamp }) {
			continue
		}
		if l.epoch.InGrace {
			t.Fatalf("%+v was granted in the grace period", h)
		}
		if h.Stamp <= l.fence {
			t.Fatalf("a grant has the fence %d after %d", h.Stamp, l.fence)
		}
		allowed := h.Capacity
		if k.CapacityEnds > l.now {
			allowed = k.Capacity
			if allowed > 0 {
				allowed = max(allowed, h.Permits) // A larger request runs alone.
			}
		}
		if h.Permits > 0 && permits > allowed {
			t.Fatalf("too many permits: %+v", holders)
		}
	}
	for _, h := range holders {
		l.fence = max(l.fence, h.Fence)
	}
	if release, ok := op.(*wire.Release); ok && r.Status == wire.Done && !slices.ContainsFunc(before.Holders, func(h model.Entry) bool { return h.Token == release.Token && h.Released }) {
		l.fence = max(l.fence, release.Fence)
	}

	isKept := l.checkExpiry(t)
	if _, renews := op.(*wire.Renew); renews && r.Holds() && l.epoch.KeepsKeys != isKept && len(k.Holders) == 1 {
		t.Fatalf("after a renewal the key expires at %d, in %+v", l.expires, l.epoch)
	}
	_, moved := op.(*wire.Transfer)
	if moved || r.Status == wire.DuplicateServer || r.Status == wire.Late || r.Status == wire.InGrace {
		return // These need not admit waiters or delete the key.
	}
	if len(k.Holders)+len(k.Waiters) == 0 && k.Last > 0 && k.Needed() <= l.now {
		t.Fatalf("a free lock keeps its key: %+v", k)
	}
	if waiters := l.alive(k, k.Waiters); len(waiters) > 0 && !l.epoch.InGrace && k.Fits(waiters[0], l.now) {
		t.Fatalf("the head of the queue could be admitted: %+v", k)
	}
	if !r.More { // A reply that was cut short cannot know of what a later call does.
		l.checkAdvice(t, op, r)
	}
}

// checkExpiry checks that the key stays for as long as it is needed, and no longer. It reports whether the key has no expiry.
func (l *lab) checkExpiry(t rapid.TB) (isKept bool) {
	k := l.lock
	if k.Last > 0 && k.Needed() > max(l.expires, l.now) {
		t.Fatalf("the key expires at %d, but is needed until %d", l.expires, k.Needed())
	}
	// Only a lock that is held may be without an expiry.
	isKept = l.expires == never && slices.ContainsFunc(k.Holders, func(h model.Entry) bool { return !h.Released })
	if k.Last > 0 && !isKept && l.expires > max(k.Needed(), l.now+wire.SessionTTL.Microseconds())+1000 {
		t.Fatalf("the key stays until %d, but is needed only until %d", l.expires, k.Needed())
	}
	return isKept
}

// checkAdvice checks the hints in a reply that tell a waiter when to poll and whether it is still queued.
func (l *lab) checkAdvice(t *rapid.T, op wire.Op, r wire.Reply) {
	k := l.lock
	if r.Status != wire.Queued && r.Status != wire.Alive {
		return
	}
	changes := []int64{k.CapacityEnds}
	for _, h := range k.Holders {
		changes = append(changes, h.Deadline)
	}
	for _, change := range changes {
		inTime := r.NextChange > l.now && r.NextChange <= change
		if change > l.now && !inTime {
			t.Fatalf("told to poll again at %d, though the lock changes at %d", r.NextChange, change)
		}
	}
	heartbeat, ok := op.(*wire.Heartbeat)
	for _, w := range k.Waiters {
		if ok && w.Client == heartbeat.Client && r.MayHaveLeft(w.Token, w.Stamp, l.now) && r.OvertakenAt < l.now {
			t.Fatalf("the heartbeat says that %+v has left the queue", w)
		}
	}
}

// checkPages checks that paging shows the live entries, in order.
func (l *lab) checkPages(t *rapid.T) {
	var got, want []string
	for cursor := wire.FirstCursor; cursor != ""; {
		page := l.run(t, l.encode(&wire.Page{Cursor: cursor, Size: 4}), allSteps)
		entries, next, err := page.Entries()
		cursor = next
		if err != nil {
			t.Fatalf("%q: %v", page.Text, err)
		}
		for _, e := range entries {
			got = append(got, fmt.Sprint(e.Token, e.Mode, e.Permits, e.Stamp, e.Fence, e.Deadline, e.State == wire.StateReleased))
		}
	}
	k := l.lock
	for _, p := range l.alive(k, slices.Concat(k.Holders, k.Waiters)) {
		want = append(want, fmt.Sprint(p.Token, p.Mode, p.Permits, p.Stamp, p.Fence, k.Expiry(p), p.Released))
	}
	holders := min(len(l.alive(k, k.Holders)), len(got))
	slices.Sort(got[:holders])
	slices.Sort(want[:holders])
	if !slices.Equal(got, want) {
		t.Fatalf("the pages show %q, want %q", got, want)
	}
}

// checkUnaffected checks what must still be true after a call that reached its work limit: the tokens
// that it does not name keep their holds and places, and none of them is overtaken.
func (l *lab) checkUnaffected(t *rapid.T, before *model.Lock, op wire.Op) {
	var named string
	switch op := op.(type) {
	case *wire.Acquire:
		named = op.Token
	case *wire.Renew:
		named = op.Token
	}
	after := l.lock
	for _, h := range l.alive(before, before.Holders) {
		kept := model.Find(after.Holders, h.Token)
		isUnchanged := kept != nil && kept.Stamp == h.Stamp && kept.Deadline == h.Deadline
		if h.Token != named && !isUnchanged {
			t.Fatalf("the hold %+v became %+v", h, kept)
		}
	}
	var hasOwnRank bool
	if acquire, ok := op.(*wire.Acquire); ok {
		hasOwnRank = acquire.Ticket > 0 || acquire.HeadStart > 0
	}
	for i, w := range before.Waiters {
		if w.Token == named || before.Expiry(w) <= l.now || model.Find(after.Holders, w.Token) != nil {
			continue
		}
		if kept := model.Find(after.Waiters, w.Token); kept == nil || kept.Stamp != w.Stamp {
			t.Fatalf("the waiter %+v became %+v", w, kept)
		}
		for _, h := range after.Holders {
			ranked := h.Token == named && hasOwnRank
			if h.Stamp > before.Last && !ranked && model.Find(before.Waiters[:i], h.Token) == nil {
				t.Fatalf("%+v overtook %+v", h, w)
			}
		}
	}
}
