package hold

import "time"

// A timer is a time at which its owner has something to do. All timers of a table
// are in one heap, so the driver needs only one real timer.
type timer struct {
	at       time.Time
	owner    timerOwner
	position int // in the heap; 0 while the timer is not set
}

type timerOwner interface{ onTimer() }

func (tm *timer) isSet() bool              { return tm.position > 0 }
func (tm *timer) before(other *timer) bool { return tm.at.Before(other.at) }
func (tm *timer) setPosition(position int) { tm.position = position }

func (t *Table) setTimer(tm *timer, owner timerOwner, at time.Time) {
	if tm.isSet() && tm.at.Equal(at) {
		return
	}
	t.stopTimer(tm)
	tm.at = at
	tm.owner = owner
	t.timers.add(tm)
}

func (t *Table) stopTimer(tm *timer) {
	if tm.isSet() {
		t.timers.remove(tm.position)
	}
}

// Tick runs the timers that are due.
func (t *Table) Tick() {
	for len(t.timers) > 0 && !t.timers[0].at.After(t.now) {
		due := t.timers[0]
		t.stopTimer(due)
		due.owner.onTimer()
	}
}

// NextTick returns when [Table.Tick] is next due, if ever.
func (t *Table) NextTick() (at time.Time, ok bool) {
	if len(t.timers) == 0 {
		return time.Time{}, false
	}
	return t.wakeBy(t.timers[0].at), true
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
