// Package leader decides who leads an election, what its observers yield, and when it is read again.
//
// It is pure, like package hold. Its driver does the reading.
package leader

import (
	"cmp"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// ReadInterval is the time between two reads that no message has asked for.
const ReadInterval = time.Second

// clockResolution is that of the coarsest server's clock.
const clockResolution = time.Millisecond

// A Leader has the fields of interlock.Leader. The zero value means that nobody leads.
type Leader struct {
	Value, Owner string
	Term         int64
	Since        time.Time
}

// A Reading is what one read of an election has found.
type Reading struct {
	Leader Leader
	// Deadline is that of the leader's lease. Now is the server's time, which it read no earlier than Sent.
	Deadline, Now int64
	Sent          time.Time
	Err           error
}

// Read returns the call that reads an election.
func Read(key string) wire.Call {
	return wire.Call{Key: key, Op: &wire.Page{Cursor: wire.FirstCursor, Size: 1}}
}

// Parse takes the result of that call.
func Parse(key string, r *wire.Result) Reading {
	if r.Status == wire.Wrong {
		return Reading{Err: lockerr.WrongKey(key, r.Text)}
	}
	entries, _, err := r.Entries()
	reading := Reading{Now: r.Now, Sent: r.Sent, Err: cmp.Or(r.Err, err)}
	if len(entries) > 0 && isInOffice(entries[0]) {
		e := entries[0]
		reading.Leader, reading.Deadline = Leader{e.Notes[wire.NoteLeader], e.Owner, e.Fence, time.UnixMicro(e.Stamp)}, e.Deadline
	}
	return reading
}

func isInOffice(e wire.Entry) bool {
	_, hasValue := e.Notes[wire.NoteLeader]
	_, saysSo := e.Notes[wire.NoteOffice]
	// A candidate of the format 2 release has its value from the start, and may have died while it waited.
	// The only sign that it leads is that it has claimed its full TTL.
	return hasValue && e.State == wire.StateHolding && (saysSo || e.Deadline >= e.Stamp+e.TTL.Microseconds())
}

// A Watch follows one election for all of a client's observers. It has one read in flight at a time.
type Watch struct {
	highestTerm int64

	reads    int // how many have started
	started  time.Time
	prompted bool

	// latest is from the latest read that gave an answer.
	latest        Reading
	latestRead    int
	latestArrived time.Time
	hidden        bool // its leader is not shown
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
	// Changed means that the observers that have yielded before may have something new to yield.
	Changed bool
}

// OnRead takes a reading that is a success or has a permanent error. Observers are not told of an outage.
func (w *Watch) OnRead(now time.Time, r Reading) Step {
	step := Step{ReadAfter: ReadInterval}
	if left := time.Duration(r.Deadline-r.Now) * time.Microsecond; left < 2*ReadInterval {
		step.ReadAfter = max(ReadInterval, left+time.Millisecond) // Read when the lease ends, in case the leader is dead.
	}
	if w.clockSteppedBack(r) || w.hidden && r.Leader.Term == w.latest.Leader.Term && r.Deadline > w.latest.Deadline {
		// Terms follow the clock, so the earlier ones say nothing about the next. A step too small to
		// measure shows in a leader with a lower term who renews its lease, and so is alive.
		w.highestTerm = 0
	}
	if !w.prompted && r.Leader.Term > w.highestTerm {
		step.MessageSince = w.started // A new leader announces itself.
	}
	hidden := r.Leader.Term < w.highestTerm // A failover can bring back the entry of an earlier leader.
	step.Changed = r.Err != nil || hidden != w.hidden || r.Leader.Term != w.latest.Leader.Term
	w.hidden = hidden
	w.highestTerm = max(w.highestTerm, r.Leader.Term)
	w.latest, w.latestRead, w.latestArrived = r, w.reads, now
	return step
}

// clockSteppedBack reports whether the server's clock has advanced less than the time between two reads, less 1% for drift.
func (w *Watch) clockSteppedBack(r Reading) bool {
	between := r.Sent.Sub(w.latestArrived)
	return w.latestRead > 0 && r.Now < w.latest.Now+(between-between/100-clockResolution).Microseconds()
}

// An Observer is one call of Observe.
type Observer struct {
	seenRead    int
	yieldedTerm int64
}

// NewObserver returns an observer that ignores the reads that have started so far, because they
// may show a leader from before its call. The driver must start another.
func (w *Watch) NewObserver() *Observer { return &Observer{seenRead: w.reads, yieldedTerm: -1} }

// IsNew reports whether the observer has yielded nothing yet.
func (o *Observer) IsNew() bool { return o.yieldedTerm < 0 }

// Next returns what an observer must yield now, if anything.
func (w *Watch) Next(o *Observer) (r Reading, ok bool) {
	r = w.latest
	if w.hidden {
		r.Leader = Leader{}
	}
	if w.latestRead <= o.seenRead || r.Err == nil && r.Leader.Term == o.yieldedTerm {
		return Reading{}, false
	}
	o.seenRead, o.yieldedTerm = w.latestRead, r.Leader.Term
	return r, true
}
