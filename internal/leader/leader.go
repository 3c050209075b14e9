// Package leader decides who leads an election, what its observers yield, and when it is read again.
//
// It is pure, like package hold. Its driver does the reading.
package leader

import (
	"cmp"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// ReadInterval is the time between two reads that no message has asked for.
const ReadInterval = time.Second

// A Leader has the fields of interlock.Leader. The zero value means that nobody leads.
type Leader struct {
	Value, Owner string
	Term         int64
	Since        time.Time
}

// A Reading is what one read of an election has found.
type Reading struct {
	Leader Leader
	Left   time.Duration // of the leader's lease
	Err    error
}

// Read returns the call that reads an election.
func Read(key string) wire.Call {
	return wire.Call{Key: key, Op: &wire.Page{Cursor: wire.FirstCursor, Size: 1}}
}

// Parse takes the result of that call.
func Parse(key string, r *wire.Result) Reading {
	if r.Status == wire.Wrong {
		return Reading{Err: hold.WrongKey(key, r.Text)}
	}
	entries, _, err := r.Entries()
	if len(entries) == 0 {
		return Reading{Err: cmp.Or(r.Err, err)}
	}
	// A candidate that was handed the lock may be dead. It leads only once it has claimed its full TTL.
	e := entries[0]
	value, isCandidate := e.Notes[wire.NoteLeader]
	if !isCandidate || e.State != wire.StateHolding || e.Deadline < e.Stamp+e.TTL.Microseconds() {
		return Reading{}
	}
	return Reading{Leader: Leader{value, e.Owner, e.Fence, time.UnixMicro(e.Stamp)}, Left: r.Until(e.Deadline)}
}

// A Watch follows one election for all of a client's observers. It has one read in flight at a time.
type Watch struct {
	highestTerm int64

	reads    int // how many have started
	started  time.Time
	prompted bool

	// latest is from the latest read that gave an answer.
	latest     Reading
	latestRead int
}

// StartRead is called just before a read is sent. prompted says whether a message has arrived since the previous one.
func (w *Watch) StartRead(now time.Time, prompted bool) {
	w.reads, w.started, w.prompted = w.reads+1, now, prompted
}

// A Step is what the driver must do after a read.
type Step struct {
	// ReadAfter is when to read again, unless a message comes first.
	ReadAfter time.Duration
	// MessageSince, unless zero, means that a message should arrive after that time. See [hold.Table.ExpectMessage].
	MessageSince time.Time
}

// OnRead takes a reading that is a success or has a permanent error. Observers are not told of an outage.
func (w *Watch) OnRead(r Reading) Step {
	step := Step{ReadAfter: ReadInterval}
	if r.Left < 2*ReadInterval {
		step.ReadAfter = max(ReadInterval, r.Left+time.Millisecond) // Read when the lease ends, in case the leader is dead.
	}
	if !w.prompted && r.Leader.Term > w.highestTerm {
		step.MessageSince = w.started // A new leader announces itself.
	}
	if r.Leader.Term < w.highestTerm {
		r.Leader = Leader{} // A failover has brought back the entry of an earlier leader.
	}
	w.highestTerm = max(w.highestTerm, r.Leader.Term)
	w.latest, w.latestRead = r, w.reads
	return step
}

// An Observer is one call of Observe.
type Observer struct {
	seenRead    int
	yieldedTerm int64
}

// NewObserver returns an observer that ignores the reads that have started so far, because they
// may show a leader from before its call. The driver must start another.
func (w *Watch) NewObserver() *Observer { return &Observer{seenRead: w.reads, yieldedTerm: -1} }

// Next returns what an observer must yield now, if anything.
func (w *Watch) Next(o *Observer) (r Reading, ok bool) {
	if w.latestRead <= o.seenRead || w.latest.Err == nil && w.latest.Leader.Term == o.yieldedTerm {
		return Reading{}, false
	}
	o.seenRead, o.yieldedTerm = w.latestRead, w.latest.Leader.Term
	return w.latest, true
}
