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
func (u *turn) complete(g *reentryGroup, e Event) Event {
	e.Holder = g.holder
	e.Mode = u.hold.view().mode
	e.Fence = g.fence
	e.Time = u.table.now
	e.Held = e.Time.Sub(g.since)
	return e
}

func (u *turn) report(g *reentryGroup, e Event) {
	if t := u.table; t.config.Observed {
		t.effects.Events = append(t.effects.Events, u.complete(g, e))
	}
}

// reportToAll reports an event once for each group of nested leases that is live.
func (u *turn) reportToAll(e Event) {
	reported := map[*reentryGroup]bool{}
	for _, l := range u.leases {
		if l.state == Live && !reported[l.group] {
			reported[l.group] = true
			u.report(l.group, e)
		}
	}
}

// reportQueued says that a call waits. A Majority acts on that event, so its parts report it even without observers.
func (l *Lease) reportQueued(position int) {
	if t := l.table; t.config.Observed || l.call.TokenPrefix != "" {
		t.effects.Events = append(t.effects.Events, Event{
			Holder:   l.call.Holder,
			Kind:     EventQueued,
			Mode:     l.call.Spec.Mode,
			Position: position,
			Queued:   l.queued,
			Waited:   t.now.Sub(l.started),
			Time:     t.now,
		})
	}
	l.queued = true
}

// deferEvent prepares the last event of a group. Only Redis's answer tells whether the lease was released or lost.
func (u *turn) deferEvent(g *reentryGroup) {
	if t := u.table; t.config.Observed {
		key := u.queue.spec.Key
		t.unreported[key] = append(t.unreported[key], u)
		e := u.complete(g, Event{})
		u.lastEvent = &e
	}
}

// onReleased reports the event that deferEvent prepared, unless that has been done.
func (u *turn) onReleased(kind EventKind, err error) {
	e := u.lastEvent
	if e == nil {
		return
	}
	u.lastEvent = nil
	e.Kind = kind
	e.Err = err
	u.table.effects.Events = append(u.table.effects.Events, *e)
	removeFrom(u.table.unreported, u.queue.spec.Key, u)
}

// reportPendingReleases is called before a grant is reported. A grant can arrive before the reply to the
// release that caused it, and observers must not see two holders.
func (t *Table) reportPendingReleases(key string) {
	for len(t.unreported[key]) > 0 {
		t.unreported[key][0].onReleased(EventReleased, nil)
	}
}
