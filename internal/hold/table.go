package hold

import (
	"maps"
	"slices"
	"time"
)

// Config is what a Table needs to know about its client.
type Config struct {
	ClientID     string // names the client's channel, and its session in each lock
	PrefixLength int    // of the client's keys, in bytes
	NewToken     func() string
	// Observed means that somebody wants events.
	Observed bool
	// OnTransition, unless nil, is called whenever a hold changes its state.
	OnTransition func(token string, from, to State)
}

// A Table has all of one client's holds and calls.
//
// The driver handles one input at a time. It calls [Table.SetTime], then any methods of the table and of its leases
// and tasks, and then [Table.Flush]. None of these is safe for concurrent use.
type Table struct {
	config     Config
	now        time.Time
	effects    Effects
	outbox     outbox
	timers     indexedHeap[*timer]
	closing    closing
	lastSerial serial // of the call that started last

	// The tokens' half.
	holds        map[string]*hold // by token
	countByState [done + 1]int
	waiters      map[string]*waiters // by key
	givingBack   map[string][]*hold  // by a handle's token: its failed Resumes, until Redis has undone them
	epochs       map[string]*epochGroup
	subscription subscription

	// The callers' half.
	queues     map[uint64]*localQueue // those that calls share, by the hash of their spec
	unreported map[string][]*turn     // by key: those whose release has not been reported as an event yet
}

// NewTable returns a table without holds.
func NewTable(config Config) *Table {
	t := &Table{
		config:     config,
		holds:      map[string]*hold{},
		waiters:    map[string]*waiters{},
		givingBack: map[string][]*hold{},
		epochs:     map[string]*epochGroup{},
		queues:     map[uint64]*localQueue{},
		unreported: map[string][]*turn{},
	}
	t.subscription.table = t
	return t
}

// Effects are what a Table asks its driver to do, in the order of the fields.
type Effects struct {
	// Events are for the observers, in order.
	Events   []Event
	Warnings []Warning
	// Resubscribe means that the subscription delivers no messages, and must be replaced.
	Resubscribe bool
	// Stop has the leases under which work must stop. A lease may be named more than once.
	Stop []Stop
	// Wake has those who waited for a task that has finished. The slice is valid until the next input.
	Wake []Waker
}

// A Stop tells a holder why its work must stop.
type Stop struct {
	Holder Holder
	Cause  error
}

// A Warning is for the client's log.
type Warning struct {
	Message string
	Err     error
}

func (t *Table) warn(message string, err error) {
	t.effects.Warnings = append(t.effects.Warnings, Warning{Message: message, Err: err})
}

// Flush finishes the handling of one input. It passes each new request to send, withdraws those that are no
// longer wanted, and returns the other effects.
func (t *Table) Flush(send func(*Request) Carrier) Effects {
	t.flushOutbox(send)
	effects := t.effects
	t.effects = Effects{Wake: effects.Wake[:0]}
	return effects
}

// Size counts what the table keeps for particular locks. It is 0 for an idle client.
func (t *Table) Size() int {
	return len(t.holds) + len(t.waiters) + len(t.givingBack) + len(t.queues) + len(t.unreported)
}

// sortedValues returns the values in the order of their keys, so that a simulation replays exactly.
func sortedValues[V *hold | *waiters | *epochGroup](m map[string]V) (values []V) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

// removeFrom takes an item out of the list at a key.
func removeFrom[T comparable](lists map[string][]T, key string, item T) {
	if rest := without(lists[key], item); len(rest) > 0 {
		lists[key] = rest
	} else {
		delete(lists, key)
	}
}

func without[T comparable](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
