package hold

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// EventKind is what happened, in the words of package interlock.
type EventKind string

// The kinds of event.
const (
	EventQueued   EventKind = "queued"
	EventAcquired EventKind = "acquired"
	EventExtended EventKind = "extended"
	EventLost     EventKind = "lost"
	EventReleased EventKind = "released"
)

// An Event is a step in the life of a lease, as interlock.Event explains.
type Event struct {
	Holder       Holder
	Kind         EventKind
	Mode         wire.Mode
	Fence        int64
	Position     int
	Queued       bool
	Waited, Held time.Duration
	Err          error
	Time         time.Time
}

// describe fills in what every event of a use has.
func (t *Table) describe(h *hold, u *use, e Event) Event {
	e.Holder, e.Mode, e.Fence, e.Time, e.Held = u.holder, h.heldMode(), u.fence, t.now, t.now.Sub(u.since)
	return e
}

func (t *Table) report(h *hold, u *use, e Event) {
	if t.Observed {
		t.Effects.Events = append(t.Effects.Events, t.describe(h, u, e))
	}
}

// reportToAll reports an event once for each use of a hold.
func (t *Table) reportToAll(h *hold, e Event) {
	if !t.Observed {
		return
	}
	told := map[*use]bool{}
	for _, l := range h.leases {
		if l.state == Live && !told[l.use] {
			told[l.use] = true
			t.report(h, l.use, e)
		}
	}
}

// reportQueued says that a call waits. A Majority acts on that, so its parts always tell.
func (t *Table) reportQueued(l *Lease, position int) {
	e := Event{Holder: l.Holder, Kind: EventQueued, Mode: l.Mode, Position: position, Waited: t.now.Sub(l.started), Time: t.now}
	e.Queued, l.Queued = l.Queued, true
	if t.Observed || l.Family != "" {
		t.Effects.Events = append(t.Effects.Events, e)
	}
}

// reportRelease sends the event that waited to learn how a release went.
func (t *Table) reportRelease(h *hold, kind EventKind, err error) {
	if e := h.parting.event; e != nil {
		e.Kind, e.Err, h.parting.event = kind, err, nil
		t.Effects.Events = append(t.Effects.Events, *e)
		unlist(&t.unreported, h.Key, h)
	}
}

// reportReleases waits no longer for the releases on a key, since a successor is about to be reported.
func (t *Table) reportReleases(key string) {
	for len(t.unreported.items[key]) > 0 {
		t.reportRelease(t.unreported.items[key][0], EventReleased, nil)
	}
}
