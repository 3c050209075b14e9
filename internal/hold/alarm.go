package hold

import (
	"container/heap"
	"time"
)

// An alarm is a time at which its owner has something to do. All of a
// table's are in one heap, so that the client needs one timer.
type alarm struct {
	at    time.Time
	place int // in the heap, from 1; 0 while it is not set
	owner ringer
}

type ringer interface{ ring(*Table) }

func (t *Table) setAlarm(a *alarm, owner ringer, at time.Time) {
	a.at, a.owner = at, owner
	if a.place == 0 {
		heap.Push(&t.alarms, a)
	} else {
		heap.Fix(&t.alarms, a.place-1)
	}
}

func (t *Table) clearAlarm(a *alarm) {
	if a.place > 0 {
		heap.Remove(&t.alarms, a.place-1)
	}
}

// alarms is a [heap.Interface].
type alarms []*alarm

func (h alarms) Len() int           { return len(h) }
func (h alarms) Less(i, j int) bool { return h[i].at.Before(h[j].at) }

func (h alarms) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = i+1, j+1
}

func (h *alarms) Push(item any) {
	a := item.(*alarm)
	*h = append(*h, a)
	a.place = len(*h)
}

func (h *alarms) Pop() any {
	last := len(*h) - 1
	a := (*h)[last]
	a.place, (*h)[last] = 0, nil
	if *h = (*h)[:last]; last == 0 && cap(*h) > 256 {
		*h = nil
	}
	return a
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}
