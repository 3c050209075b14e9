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

// A Table has all of one client's holds. It is not safe for concurrent use.
type Table struct {
	// Now is the time of the input that is being handled. The driver sets it before each call.
	Now time.Time
	// Effects collects what the driver must do. [Table.Flush] returns and clears it.
	Effects Effects

	config       Config
	timers       timerHeap
	subscription subscription
	closing      closing
	countByState [done + 1]int
	retaken      retakenLocks

	holds      map[string]*hold    // by token
	waiters    map[string]*waiters // by key
	shared     map[shareKey]*hold  // those that further calls may join
	givingBack map[string][]*hold  // by a handle's token: its failed Resumes, until Redis has undone them
	unreported map[string][]*hold  // by key: those whose release has not been reported as an event yet
}

// NewTable returns a table without holds.
func NewTable(config Config) *Table {
	return &Table{
		config: config, holds: map[string]*hold{}, waiters: map[string]*waiters{}, shared: map[shareKey]*hold{},
		givingBack: map[string][]*hold{}, unreported: map[string][]*hold{},
	}
}

// Effects are what a Table asks its driver to do. [Table.Flush] takes the requests out.
type Effects struct {
	send, withdraw []*Request

	// Events are for the observers, in order.
	Events []Event
	// Stop has the leases under which work must stop. A lease may be named more than once.
	Stop []Stop
	// Wake has the [Task.OnDone] of the tasks that have finished.
	Wake     []func()
	Warnings []Warning
	// Resubscribe means that the subscription delivers no messages, and must be replaced.
	Resubscribe bool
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
	t.Effects.Warnings = append(t.Effects.Warnings, Warning{message, err})
}

// Flush finishes the handling of one input. It passes each new request to send, withdraws those that are no
// longer wanted, and returns the other effects. The driver must call it before the next input.
func (t *Table) Flush(send func(*Request) Carrier) Effects {
	// The result of a withdrawal may cause further requests.
	for e := &t.Effects; len(e.send)+len(e.withdraw) > 0; {
		if len(e.send) > 0 {
			req := e.send[0]
			e.send = e.send[1:]
			req.carrier = send(req)
			continue
		}
		req := e.withdraw[0]
		e.withdraw = e.withdraw[1:]
		result := req.carrier.Withdraw()
		t.OnResult(req, &result)
	}
	effects := t.Effects
	t.Effects = Effects{}
	return effects
}

// Size counts what the table keeps for particular locks. It is 0 for an idle client.
func (t *Table) Size() int {
	return len(t.holds) + len(t.waiters) + len(t.shared) + len(t.givingBack) + len(t.unreported)
}

// sortedValues returns the values in the order of their keys, so that a simulation replays exactly.
func sortedValues[V *hold | *waiters](m map[string]V) (values []V) {
	for _, key := range slices.Sorted(maps.Keys(m)) {
		values = append(values, m[key])
	}
	return values
}

// removeFrom takes a hold out of the list at a key.
func removeFrom(lists map[string][]*hold, key string, h *hold) {
	lists[key] = without(lists[key], h)
	if len(lists[key]) == 0 {
		delete(lists, key)
	}
}

// without removes an item from a list. Removing the first, as a queue does, takes constant time.
func without[T *hold | *Lease | *Request](list []T, item T) []T {
	if len(list) > 0 && list[0] == item {
		list[0] = nil
		return list[1:]
	}
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
