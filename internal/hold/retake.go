package hold

import (
	"hash/maphash"
	"time"
)

// The format 1 release cannot queue for a thin lock. It polls, so it would starve behind a client that
// takes the lock again and again with hardly a gap. Therefore a lock that is taken again sooner than
// it was held for is asked for as a set. Compared with such a hold, a thin lock saves little time.

// Around a hold of at most shortHold, the round trips leave enough of a gap.
const shortHold = time.Millisecond

// retakenLocks is a small hash table of recent releases. A collision forgets a lock, which then is thin once more.
type retakenLocks [256]struct {
	key   string
	until time.Time
}

var retakenSeed = maphash.MakeSeed()

func (r *retakenLocks) index(key string) uint64 {
	return maphash.String(retakenSeed, key) % uint64(len(r))
}

func (r *retakenLocks) has(key string, now time.Time) bool {
	slot := &r[r.index(key)]
	return slot.key == key && now.Before(slot.until)
}

// rememberRelease is called twice. A turn asks again when its release starts, and any other caller when it has ended.
func (t *Table) rememberRelease(h *hold) {
	if length := h.release.began.Sub(h.turn.began); h.turn.served > 0 && length > shortHold {
		slot := &t.retaken[t.retaken.index(h.spec.Key)]
		slot.key, slot.until = h.spec.Key, t.Now.Add(min(length, pollInterval))
	}
}
