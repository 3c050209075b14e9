package grace

import (
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// An Epoch is what a client knows about one run of one primary.
//
// Its grace period counts from when a client first met it. Clients tell each other what they know through
// three markers, which the server keeps in its script cache:
//
//   - "open" is stored before the first grant. Whoever finds it need not wait, and a holder that finds it has come too late.
//   - "first met in this slot of time" and then "met" are stored by whoever begins the period. A process that
//     finds "met" looks at the recent slots to learn when that was. So the period ends even if no process lives through all of it.
//
// The driver calls [Epoch.Next] and [Epoch.OnResults] in turn. Each step is one round trip.
type Epoch struct {
	config Config
	id     string
	runID  string
	// key is one that the epoch's server has. Calls with it reach that server, also through a proxy.
	key               string
	firstMet, lastMet time.Time

	keepsKeys, evictsAnyKey bool
	memoryChecked           time.Time

	step step
	// asked is when the calls of the step were sent. It is zero while none are in flight.
	asked time.Time
	// wasUsed means that there is a sign that the server may have lost holders.
	wasUsed bool
	// period is 0 until the signs have been looked at. ends is when it is over.
	period time.Duration
	ends   time.Time
	// hurry, unless zero, is when a caller has used half of its time.
	hurry time.Time

	// The server's clock showed clock between clockAsked and clockRead.
	clock                 int64
	clockAsked, clockRead time.Time
	slots                 []int64 // that are being looked for
}

type step uint8

const (
	findOpenMarker step = iota
	findSigns           // of earlier use, and whether another client has begun the period
	findFirstMarker
	setFirstMarker
	setMetMarker
	waiting
	setOpenMarker
	open
)

// slotsPerPeriod sets how exactly a later process learns when the period began.
const slotsPerPeriod = 6

// Rule returns how scripts run in the epoch.
func (e *Epoch) Rule() wire.Epoch {
	return wire.Epoch{ID: e.id, InGrace: e.step != open, KeepsKeys: e.keepsKeys}
}

// IsOpen reports whether locks may be granted.
func (e *Epoch) IsOpen() bool { return e.step == open }

// IsDecided reports whether the client knows if the epoch is open.
func (e *Epoch) IsDecided(now time.Time) bool {
	switch e.step {
	case open:
		return true
	case findOpenMarker, setOpenMarker:
		return false
	}
	// Without a period yet, the epoch has no marker "open" and its signs are being looked at. So it is in its grace period.
	return e.period == 0 || now.Before(e.Due())
}

func (e *Epoch) isShort() bool { return e.period < e.config.Period }

// Due returns when the period ends, as far as is known. If [Epoch.Next] has returned nothing, it must be called again then.
func (e *Epoch) Due() time.Time {
	if e.isShort() && !e.hurry.IsZero() && e.hurry.Before(e.ends) {
		return e.hurry
	}
	return e.ends
}

// Hurry is called for a call that waits for the period, and has a deadline. A short period takes at most half of its time.
func (e *Epoch) Hurry(started, deadline time.Time) {
	half := started.Add(deadline.Sub(started) / 2)
	if e.hurry.IsZero() || half.Before(e.hurry) {
		e.hurry = half
	}
}

// IsAsking reports whether the calls of a step are in flight.
func (e *Epoch) IsAsking() bool { return !e.asked.IsZero() }

// Next returns the calls to send now, if any. When all have ended, the driver must call [Epoch.OnResults].
func (e *Epoch) Next(now time.Time) (calls []wire.Call) {
	if e.IsAsking() {
		return nil
	}
	if e.step == waiting {
		e.endWaiting(now)
	}
	for _, op := range e.operations(now) {
		calls = append(calls, wire.Call{Key: e.key, Op: op, Priority: wire.PriorityRenew})
		e.asked = now
	}
	return calls
}

// endWaiting goes to the next step if there is nothing more to wait for.
func (e *Epoch) endWaiting(now time.Time) {
	isOver := !now.Before(e.Due())
	if !e.isShort() && isOver {
		e.step = setOpenMarker
	}
	// A short period is there to let holders give a sign. So at its end the signs are looked at again.
	if e.isShort() && (isOver || e.wasUsed) {
		e.step = findSigns
	}
}

func (e *Epoch) operations(now time.Time) (ops []wire.Op) {
	switch e.step {
	case findOpenMarker:
		ops = append(ops, wire.FindMarker(wire.OpenMarker(e.id)))
	case findSigns:
		ops = append(ops,
			&wire.Survey{Channel: e.config.Channel},
			wire.FindMarker(e.metMarker(e.config.Period)),
			wire.FindMarker(e.metMarker(min(ShortPeriod, e.config.Period))),
		)
	case findFirstMarker:
		// "met" was found, so "first met" had been stored by then, with a time no later than this one.
		latest := e.slot(e.clock + now.Sub(e.clockAsked).Microseconds())
		e.slots = nil
		for slot := e.slot(e.clock - e.period.Microseconds()); slot <= latest && len(e.slots) < 4*slotsPerPeriod; slot++ {
			e.slots = append(e.slots, slot)
			ops = append(ops, wire.FindMarker(e.firstMarker(slot)))
		}
	case setFirstMarker:
		ops = append(ops, wire.SetMarker(e.firstMarker(e.slot(e.clock))))
	case setMetMarker:
		ops = append(ops, wire.SetMarker(e.metMarker(e.period)))
	case setOpenMarker:
		ops = append(ops, wire.SetMarker(wire.OpenMarker(e.id)))
	}
	return ops
}

// The markers of the period name its length, because a short period says nothing about a full one.
func (e *Epoch) metMarker(period time.Duration) string {
	return fmt.Sprintf("epoch %s was met, with a period of %d ms", e.id, period.Milliseconds())
}

func (e *Epoch) firstMarker(slot int64) string {
	return fmt.Sprintf("%s, first in slot %d", e.metMarker(e.period), slot)
}

func (e *Epoch) slotLength() int64      { return e.period.Microseconds() / slotsPerPeriod }
func (e *Epoch) slot(clock int64) int64 { return clock / e.slotLength() }

// OnResults takes the final results of the calls from Next, in their order.
// It reports false if one has failed. Next then returns the same calls again.
func (e *Epoch) OnResults(results []wire.Result, now time.Time) (ok bool) {
	asked := e.asked
	e.asked = time.Time{}
	for _, r := range results {
		// A server that never allows a marker must not block locks for ever. There no holder can reclaim either.
		if r.Err != nil && !r.Permanent {
			return false
		}
	}
	switch e.step {
	case findOpenMarker:
		e.step = findSigns
		if found(results[0]) {
			e.step = open
		}
	case findSigns:
		e.onSigns(results, asked, now)
	case findFirstMarker:
		e.onFirstMarkers(results, now)
		e.step = waiting
	case setFirstMarker:
		e.step = setMetMarker
	case setMetMarker:
		e.step = waiting
	case setOpenMarker:
		e.step = open
	}
	return true
}

func found(r wire.Result) bool { return r.Status == wire.Done }

func (e *Epoch) onSigns(results []wire.Result, asked, now time.Time) {
	survey := results[0]
	metInFull := found(results[1])
	metInShort := found(results[2])
	e.clock = survey.Now
	e.clockAsked = asked
	e.clockRead = now

	// A holder has come back, or another client has seen a sign.
	e.wasUsed = e.wasUsed || survey.Subscribers > 0 || metInFull
	period := min(ShortPeriod, e.config.Period)
	met := metInShort
	if e.wasUsed || e.config.Explicit {
		period = e.config.Period
		met = metInFull
	}
	isNew := period != e.period
	if isNew {
		e.period = period
		e.ends = e.firstMet.Add(period)
	}

	switch {
	case !asked.Before(e.Due()):
		e.step = setOpenMarker
	case !isNew || survey.Epoch.ID != e.id: // Another server's clock says nothing about this one.
		e.step = waiting
	case met:
		e.step = findFirstMarker
	default:
		e.step = setFirstMarker
	}
}

// onFirstMarkers shortens the wait to what is left of the period that another client has begun.
func (e *Epoch) onFirstMarkers(results []wire.Result, now time.Time) {
	if len(e.slots) == 4*slotsPerPeriod {
		return // This process has been too slow to look at every recent slot.
	}
	ends := now // If no recent slot has the marker, an earlier one has.
	for i, slot := range e.slots {
		if found(results[i]) {
			slotEnds := (slot + 1) * e.slotLength()
			ends = e.clockRead.Add(time.Duration(slotEnds-e.clock)*time.Microsecond + e.period)
			break
		}
	}
	if ends.Before(e.ends) {
		e.ends = ends
	}
}
