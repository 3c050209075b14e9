package hold

import (
	"hash/maphash"
	"time"
)

// Processes of the first release cannot queue for a thin lock. They poll, and would starve behind a
// client that takes it again and again with hardly a gap. So a lock that is taken again sooner
// than it was held for is asked for as a set. Beside such a hold, a thin lock saves little.

// briefHold is short enough for the round trips around it to be gaps.
const briefHold = time.Millisecond

// busyLocks remembers some of the latest releases. One that it forgets only makes one lock thin.
type busyLocks [256]struct {
	key   string
	until time.Time
}

var busySeed = maphash.MakeSeed()

func (b *busyLocks) slot(key string) uint64 { return maphash.String(busySeed, key) % uint64(len(b)) }

// noteBusy is for the start of a release, after which a turn asks again, and for its end, after which a caller does.
func (t *Table) noteBusy(h *hold) {
	if held := h.parting.began.Sub(h.began); h.served > 0 && held > briefHold {
		s := &t.busy[t.busy.slot(h.Key)]
		s.key, s.until = h.Key, t.now.Add(min(held, pollInterval))
	}
}

func (b *busyLocks) has(key string, now time.Time) bool {
	s := &b[b.slot(key)]
	return s.key == key && now.Before(s.until)
}
