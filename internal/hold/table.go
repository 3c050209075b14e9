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
	timers       indexedHeap[*timer]
	subscription subscription
	closing      closing
	countByState [done + 1]int
	retaken      retakenLocks
	lastSerial   serial // of the call that started last

	holds      map[string]*hold         // by token
	waiters    map[string]*waiters      // by key
	queues     map[queueKey]*localQueue // those that calls share
	turns      map[Spec]*hold           // the latest turn of each lock, until it has been released
	givingBack map[string][]*hold       // by a handle's token: its failed Resumes, until Redis has undone them
	unreported map[string][]*hold       // by key: those whose release has not been reported as an event yet
}

// NewTable returns a table without holds.
func NewTable(config Config) *Table {
	return &Table{
		config: config, holds: map[string]*hold{}, waiters: map[string]*waiters{}, queues: map[queueKey]*localQueue{},
		turns: map[Spec]*hold{}, givingBack: map[string][]*hold{}, unreported: map[string][]*hold{},
	}
}

// Effects are what a Table asks its driver to do. [Table.Flush] takes the requests out.
type Effects struct {
	send, withdraw, promote []*Request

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
	e := &t.Effects
	// The result of a withdrawal may cause further requests.
	for sent, withdrawn := 0, 0; sent < len(e.send) || withdrawn < len(e.withdraw); {
		if sent < len(e.send) {
			e.send[sent].carrier = send(e.send[sent])
			sent++
			continue
		}
		req := e.withdraw[withdrawn]
		withdrawn++
		result := req.carrier.Withdraw()
		t.OnResult(req, &result)
	}
	for _, req := range e.promote {
		req.carrier.Promote()
	}
	effects := *e
	*e = Effects{send: slices.Delete(e.send, 0, len(e.send))}
	return effects
}

// Size counts what the table keeps for particular locks. It is 0 for an idle client.
func (t *Table) Size() int {
	return len(t.holds) + len(t.waiters) + len(t.queues) + len(t.turns) + len(t.givingBack) + len(t.unreported)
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

func without[T *hold | *Request](list []T, item T) []T {
	return slices.DeleteFunc(list, func(other T) bool { return other == item })
}
