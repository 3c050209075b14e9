package hold

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// The times between two surveys of a server.
const (
	surveyInterval = time.Second
	// While a server does not answer, it may come back empty at any moment, with only a short grace period.
	failingSurveyInterval = 50 * time.Millisecond
	// reconnectWait leaves the subscription time for its next attempt to connect.
	reconnectWait = 100 * time.Millisecond
)

// An epochGroup has the holds that were last seen in one epoch, which is one run of one primary.
//
// Renewals are too rare to notice a restart within the grace period. So the group asks the server
// of one of its keys for its epoch. If that has changed, each hold finds out whether it is still there.
type epochGroup struct {
	table *Table
	epoch string
	holds []*hold
	// keepsKeys is how the keys of all of the holds were last written.
	keepsKeys bool
	// successor is the other epoch that the holds have been told of.
	successor string

	timer  timer
	survey *Request // in flight
	// failingSince is zero after an answer.
	failingSince time.Time
	resubscribed bool // since then
}

// whereabouts is in which epoch Redis last showed a hold.
type whereabouts struct {
	// epoch is empty if the server does not show one.
	epoch string
	group *epochGroup // while the hold is valid, and while its work has time to stop
	index int         // in group.holds
}

// seenIn is called when Redis has shown the hold.
func (h *hold) seenIn(epoch wire.Epoch) {
	t := h.table
	if h.seen.epoch != epoch.ID || h.seen.group == nil {
		h.leaveEpochGroup()
		h.seen.epoch = epoch.ID
		if epoch.ID == "" {
			return
		}
		g := t.epochs[epoch.ID]
		if g == nil {
			g = &epochGroup{table: t, epoch: epoch.ID, keepsKeys: epoch.KeepsKeys}
			t.epochs[epoch.ID] = g
			g.plan()
		}
		g.successor = "" // The reply may have been slow, so this hold has yet to be told.
		h.seen.group = g
		h.seen.index = len(g.holds)
		g.holds = append(g.holds, h)
	}
	if !epoch.KeepsKeys {
		h.seen.group.keepsKeys = false
	}
}

// leaveEpochGroup leaves an empty group in place until its timer fires, because a busy client would need it again at once.
func (h *hold) leaveEpochGroup() {
	g := h.seen.group
	if g == nil {
		return
	}
	last := len(g.holds) - 1
	moved := g.holds[last]
	g.holds[h.seen.index] = moved
	moved.seen.index = h.seen.index
	g.holds = slices.Delete(g.holds, last, last+1)
	h.seen.group = nil
}

// WatchesEpochs reports whether the client has holds that it would reclaim after a restart or a failover.
func (t *Table) WatchesEpochs() bool {
	for _, g := range t.epochs {
		if len(g.holds) > 0 {
			return true
		}
	}
	return false
}

// surveyAfter moves the next survey of every group.
func (t *Table) surveyAfter(d time.Duration) {
	for _, g := range sortedValues(t.epochs) {
		t.setTimer(&g.timer, g, t.now.Add(d))
	}
}

// OnUnreachable is called when the subscription could not connect to the client's only server. No survey is sent
// while that goes on. After as many failed attempts to connect as it has connections, go-redis's pool
// pauses for a second, and a short lease would not survive that. The subscription will tell when the server is back.
func (t *Table) OnUnreachable() {
	if t.subscription.isReconnecting() {
		t.surveyAfter(2 * reconnectWait)
	}
}

func (g *epochGroup) plan() {
	t := g.table
	s := &t.subscription
	failing := !g.failingSince.IsZero()
	interval := surveyInterval
	switch {
	case failing && s.isReconnecting(): // It will tell when the server is back.
	case failing:
		interval = failingSurveyInterval
	case !t.Listening(): // Nothing else would show that the connection has been lost.
		interval = pollInterval
	}
	t.setTimer(&g.timer, g, t.now.Add(interval))
}

func (g *epochGroup) onTimer() {
	t := g.table
	if len(g.holds) == 0 || t.closing.phase == closed {
		g.remove()
		return
	}
	// One that is still in flight may be on a connection that will never answer.
	t.withdraw(g.survey)
	call := wire.Call{Key: g.holds[0].spec.Key, Op: &wire.Survey{}, Priority: wire.PriorityRenew, Retry: wire.RetryNever}
	g.survey = t.send(call, nil, g.onSurveyReply)
	t.setTimer(&g.timer, g, t.now.Add(surveyInterval))
}

func (g *epochGroup) remove() {
	for len(g.holds) > 0 {
		g.holds[0].leaveEpochGroup()
	}
	g.table.withdraw(g.survey)
	g.table.stopTimer(&g.timer)
	delete(g.table.epochs, g.epoch)
}

func (g *epochGroup) onSurveyReply(r *wire.Result) {
	if !r.Final {
		return
	}
	if r.Err != nil && !r.Permanent {
		g.onFailure()
	} else {
		g.failingSince = time.Time{}
		g.resubscribed = false
	}
	if r.Err == nil {
		g.compare(r.Epoch)
	}
	g.plan()
}

func (g *epochGroup) onFailure() {
	t := g.table
	if g.failingSince.IsZero() {
		g.failingSince = t.now
	}
	// A machine that has lost its power closes no connection. Only a new subscription would notice its return.
	if t.now.Sub(g.failingSince) >= surveyInterval && !g.resubscribed && t.Listening() {
		g.resubscribed = true
		t.effects.Resubscribe = true
	}
}

// compare renews every hold if the server is not as it was. A renewal finds out whether the
// hold is still there, and gives its key an expiry or takes that away.
func (g *epochGroup) compare(found wire.Epoch) {
	switch {
	case found.ID != g.epoch && found.ID != g.successor:
		g.successor = found.ID
	case found.ID == g.epoch && found.KeepsKeys != g.keepsKeys:
		g.keepsKeys = found.KeepsKeys
	default:
		return
	}
	for _, h := range slices.Clone(g.holds) {
		h.verify()
	}
}

// verify renews a hold at once, also with renewal off. It replaces a renewal that may be waiting to be retried.
func (h *hold) verify() {
	if !h.checkValid() {
		h.reclaimStopTime()
		return
	}
	if h.reclaim != nil {
		return
	}
	if background := h.renewal.background; background != nil {
		h.table.withdraw(background)
		h.renewal.inFlight = without(h.renewal.inFlight, background)
		h.renewal.background = nil
	}
	h.renewal.mayHaveMissedBreak = true
	h.renewWithin(0)
}
