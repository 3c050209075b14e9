package hold

import (
	"maps"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// Config is what a Table needs to know of its client.
type Config struct {
	Client   string // names the client's channel, and its session in each lock
	Prefix   int    // the length of the prefix of its keys
	NewToken func() string
	Observed bool // somebody wants events
}

// A Table has all of one client's holds. It is not safe for concurrent use.
type Table struct {
	Config
	// Effects gathers what the driver must carry out, and then clear.
	Effects Effects

	now     time.Time // of the event in hand
	phase   phase
	alarms  alarms
	hearing hearing
	census  [done + 1]int // how many holds are in each state
	closers []closer
	busy    busyLocks

	holds      index[string, *hold]   // by token
	lines      index[string, *line]   // by key
	shared     index[sharing, *hold]  // those that further calls may join
	returning  index[string, []*hold] // failed Resumes, by their handle's token
	unreported index[string, []*hold] // by key: their release has yet to be reported
}

// Effects are what a Table asks of the world.
type Effects struct {
	// Send is to be sent, and each result given to [Table.Answer].
	Send []*Request
	// Withdraw is to be sent no more. Before any other event, [Table.Answer] must be told how far it got.
	Withdraw []*Request
	// Wake has callers whose tasks are done.
	Wake []Waker
	// Stop has leases under which work must stop. A lease may be named more than once.
	Stop   []Stop
	Events []Event
	// Resubscribe means that the subscription has gone deaf.
	Resubscribe bool
	// Polling, unless nil, is why waiters must poll. It is set once.
	Polling error
}

// A Stop tells a holder why its work must stop.
type Stop struct {
	Holder Holder
	Cause  error
}

// Tick does what is due.
func (t *Table) Tick(now time.Time) {
	t.now = now
	for len(t.alarms) > 0 && !t.alarms[0].at.After(now) {
		due := t.alarms[0]
		t.clearAlarm(due)
		due.owner.ring(t)
	}
}

// Next returns when [Table.Tick] is next due, if ever.
func (t *Table) Next() (at time.Time, ok bool) {
	if len(t.alarms) == 0 {
		return time.Time{}, false
	}
	return t.alarms[0].at, true
}

// Size counts what the table keeps for particular locks.
func (t *Table) Size() int {
	return len(t.holds.items) + len(t.lines.items) + len(t.shared.items) + len(t.returning.items) + len(t.unreported.items)
}

// A Spec is one way of asking for one lock. Equal specs may share a hold.
type Spec struct {
	Key     string
	Request string // from [wire.Request.Encode]
	Mode    wire.Mode

	TTL, MinHold time.Duration
	MaxHold      time.Duration // 0 for none
	Renewal      bool
	MaxWaiters   int
	HeadStart    time.Duration
	Replicas     wire.Replicas

	// Turn is how long a grant also serves the client's other calls.
	Turn time.Duration
	// Keep, unless 0, makes the lock a Once whose record lasts that long.
	Keep time.Duration
	// FullTTL withholds a handed-over lease until it has its full TTL.
	FullTTL bool
}

// FirstTTL is the length of a fresh grant.
func (s *Spec) FirstTTL() time.Duration {
	if s.MaxHold > 0 {
		return min(s.TTL, s.MaxHold).Truncate(time.Millisecond)
	}
	return s.TTL.Truncate(time.Millisecond)
}

// Workable is the least time that a new lease should have ahead of it.
func (s *Spec) Workable() time.Duration { return min(s.FirstTTL(), wire.SessionTTL) / 2 }

// An index is a map that gives its memory back when a crowd has left it.
type index[K comparable, V *hold | *line | []*hold] struct {
	items map[K]V
	peak  int
}

func (x *index[K, V]) put(key K, item V) {
	if x.items == nil {
		x.items = map[K]V{}
	}
	x.items[key] = item
	x.peak = max(x.peak, len(x.items))
}

func (x *index[K, V]) remove(key K) {
	delete(x.items, key)
	if len(x.items) == 0 && x.peak > 256 {
		*x = index[K, V]{}
	}
}

// inOrder returns the items in the order of their keys, so that a simulation replays exactly.
func inOrder[V *hold | *line](x *index[string, V]) []V {
	items := make([]V, 0, len(x.items))
	for _, key := range slices.Sorted(maps.Keys(x.items)) {
		items = append(items, x.items[key])
	}
	return items
}

// unlist takes a hold out of the list at a key.
func unlist(x *index[string, []*hold], key string, h *hold) {
	if rest := without(x.items[key], h); len(rest) > 0 {
		x.put(key, rest)
	} else {
		x.remove(key)
	}
}

// without removes an item, at no cost if it is the first.
func without[T *hold | *Lease | *Request](list []T, item T) []T {
	switch i := slices.Index(list, item); {
	case i < 0:
		return list
	case i == 0 && len(list) > 1:
		list[0] = nil
		return list[1:]
	default:
		return slices.Delete(list, i, i+1)
	}
}
