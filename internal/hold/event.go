package hold

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// EventKind is what happened. Package interlock has the same values.
type EventKind string

// The kinds of event.
const (
	EventQueued   EventKind = "queued"
	EventAcquired EventKind = "acquired"
	EventExtended EventKind = "extended"
	EventLost     EventKind = "lost"
	EventReleased EventKind = "released"
)

// An Event is a step in the life of a lease. interlock.Event explains the fields.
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

// complete fills in the fields that every event of a lease has.
func (t *Table) complete(h *hold, g *reentryGroup, e Event) Event {
	e.Holder, e.Mode, e.Fence, e.Time, e.Held = g.holder, h.heldMode(), g.fence, t.Now, t.Now.Sub(g.since)
	return e
}

func (t *Table) report(h *hold, g *reentryGroup, e Event) {
	if t.config.Observed {
		t.Effects.Events = append(t.Effects.Events, t.complete(h, g, e))
	}
}

// reportToAll reports an event once for each group of nested leases on a hold.
func (t *Table) reportToAll(h *hold, e Event) {
	reported := map[*reentryGroup]bool{}
	for _, l := range h.leases {
		if l.state == Live && !reported[l.group] {
			reported[l.group] = true
			t.report(h, l.group, e)
		}
	}
}

// reportQueued says that a call waits. A Majority acts on that event, so its parts report it even without observers.
func (t *Table) reportQueued(l *Lease, position int) {
	if t.config.Observed || l.TokenPrefix != "" {
		t.Effects.Events = append(t.Effects.Events, Event{
			Holder: l.Holder, Kind: EventQueued, Mode: l.Spec.Mode, Position: position, Queued: l.Queued,
			Waited: t.Now.Sub(l.started), Time: t.Now,
		})
	}
	l.Queued = true
}

// deferEvent prepares the last event of a group, which may be nil. Only Redis's answer tells whether the lease was released or lost.
func (t *Table) deferEvent(h *hold, g *reentryGroup) *Event {
	if g == nil || !t.config.Observed {
		return nil
	}
	t.unreported[h.spec.Key] = append(t.unreported[h.spec.Key], h)
	e := t.complete(h, g, Event{})
	return &e
}

// reportRelease reports the event that deferEvent prepared, unless that has been done.
func (t *Table) reportRelease(h *hold, kind EventKind, err error) {
	if e := h.release.event; e != nil {
		e.Kind, e.Err, h.release.event = kind, err, nil
		t.Effects.Events = append(t.Effects.Events, *e)
		removeFrom(t.unreported, h.spec.Key, h)
	}
}

// reportPendingReleases is called before a grant is reported. A grant can arrive before the reply to the
// release that caused it, and observers must not see two holders.
func (t *Table) reportPendingReleases(key string) {
	for len(t.unreported[key]) > 0 {
		t.reportRelease(t.unreported[key][0], EventReleased, nil)
	}
}
