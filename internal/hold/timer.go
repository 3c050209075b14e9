package hold

import (
	"container/heap"
	"time"
)

// A timer is a time at which its owner has something to do. All timers of a table
// are in one heap, so the driver needs only one real timer.
type timer struct {
	at       time.Time
	owner    timerOwner
	position int // in the heap, from 1; 0 while the timer is not set
}

type timerOwner interface{ onTimer(*Table) }

func (tm *timer) isSet() bool { return tm.position > 0 }

func (t *Table) setTimer(tm *timer, owner timerOwner, at time.Time) {
	tm.at, tm.owner = at, owner
	if tm.isSet() {
		heap.Fix(&t.timers, tm.position-1)
	} else {
		heap.Push(&t.timers, tm)
	}
}

func (t *Table) stopTimer(tm *timer) {
	if tm.isSet() {
		heap.Remove(&t.timers, tm.position-1)
	}
}

// Tick runs the timers that are due.
func (t *Table) Tick() {
	for len(t.timers) > 0 && !t.timers[0].at.After(t.Now) {
		heap.Pop(&t.timers).(*timer).owner.onTimer(t)
	}
}

// NextTick returns when [Table.Tick] is next due, if ever.
func (t *Table) NextTick() (at time.Time, ok bool) {
	if len(t.timers) == 0 {
		return time.Time{}, false
	}
	return t.timers[0].at, true
}

// timerHeap is a [heap.Interface].
type timerHeap []*timer

func (h timerHeap) Len() int           { return len(h) }
func (h timerHeap) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h timerHeap) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].position, h[j].position = i+1, j+1
}

func (h *timerHeap) Push(item any) {
	*h = append(*h, item.(*timer))
	item.(*timer).position = len(*h)
}

func (h *timerHeap) Pop() any {
	last := len(*h) - 1
	tm := (*h)[last]
	tm.position, (*h)[last] = 0, nil
	*h = (*h)[:last]
	return tm
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
