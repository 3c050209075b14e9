package simtest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/testing/model"
	"github.com/interlock/interlock/internal/wire"
)

// This file has restarts and failovers: what the server does, how a client drives package grace, and what is checked.

var errGrace = errors.New("grace period")

// A serverEpoch is one run of a server as the primary.
type serverEpoch struct {
	number  int
	id      string
	history wire.History
	began   time.Duration // when it could first be reached
	markers map[string]bool
	// missing has the grants that it has lost or set back, until it grants a lock again.
	missing map[grantID]bool
}

type grantID struct {
	lock  *lock
	stamp int64
}

func (s *server) beginEpoch(history wire.History) {
	number := s.epoch.number + 1
	history.RunID = fmt.Sprint(s.number, ".", number)
	missing := s.epoch.missing
	if missing == nil {
		missing = map[grantID]bool{}
	}
	s.epoch = serverEpoch{number: number, id: history.RunID, history: history, began: s.w.now, markers: map[string]bool{}, missing: missing}
}

// isInGrace is for the calls of operators, who wait for no period.
func (s *server) isInGrace() bool {
	return s.w.grace.Period > 0 && !s.epoch.markers[wire.OpenMarker(s.epoch.id)]
}

func (k *lock) isMissing(stamp int64) bool { return k.server.epoch.missing[grantID{k, stamp}] }

// planRestarts makes servers restart or fail over, empty or with a state from some time before.
func (w *world) planRestarts() {
	count := 1
	if !w.hasOnlyRestarts() {
		count += w.IntN(3)
	}
	for range count {
		s := pick(w, w.servers...)
		at := w.within(w.faultsEnd)
		earlier := map[*lock]*model.Lock{}
		if w.chance(0.6) {
			w.after(at-w.span(us, 3*time.Second), func() {
				for _, k := range s.locks {
					earlier[k] = k.state.Clone()
				}
			})
		}
		w.after(at, func() { s.startFrom(earlier, w.span(ms, 500*ms)) })
	}
}

func (s *server) restart(d time.Duration) {
	s.w.note(s.number, "restarts")
	states := map[*lock]*model.Lock{}
	if s.w.chance(0.5) {
		for _, k := range s.locks {
			states[k] = k.state.Clone()
		}
	}
	s.startFrom(states, d)
}

// startFrom begins a new epoch with the given states of the locks, after an outage of d.
func (s *server) startFrom(states map[*lock]*model.Lock, d time.Duration) {
	w := s.w
	s.goDown(d)
	promoted := w.chance(0.5)
	s.beginEpoch(wire.History{Promoted: promoted, LoadedData: !promoted && len(states) > 0})
	s.epoch.began = s.downUntil
	if len(states) == 0 {
		w.note(s.number, "loses its data")
	} else {
		w.note(s.number, "goes back to an earlier state")
	}
	for _, key := range w.keys {
		k := s.locks[key]
		for _, h := range k.state.Holders {
			s.epoch.missing[grantID{k, h.Stamp}] = true
		}
		k.state = model.Lock{}
		if states[k] != nil {
			k.state = *states[k]
		}
		k.restored = true
		k.fences = nil
		k.trackRecords()
		for _, e := range slices.Concat(k.state.Holders, k.state.Waiters) {
			w.token(e.Token).restored = true
		}
		if w.grace.Period == 0 {
			k.cancelMissing()
		}
	}
	s.loseTombstones()
}

// cancelMissing is called when the holders of a lock can no longer come back.
func (k *lock) cancelMissing() {
	missing := k.server.epoch.missing
	for id := range missing {
		if id.lock != k {
			continue
		}
		delete(missing, id)
		if !k.hasCurrentEntry(id.stamp) {
			k.canceled[id.stamp] = dataLost
		}
	}
}

// hasCurrentEntry reports whether the server has all that the holders of a grant rely on.
func (k *lock) hasCurrentEntry(stamp int64) bool {
	h := k.holder(stamp)
	if h == nil || h.Released {
		return false
	}
	for _, c := range k.w.callers {
		status := c.status()
		if c.lock != k || status.Stamp != stamp {
			continue
		}
		lacksTime := c.client.trueTime(status.ValidUntil)+c.outermost().request.Spec.StopTime > k.server.trueTime(h.Deadline)
		if h.Token != status.Token || lacksTime || (c.mode == wire.Exclusive && h.Mode != wire.Exclusive) {
			return false
		}
	}
	return true
}

func (s *server) trueTime(clock int64) time.Duration {
	return time.UnixMicro(clock).Sub(epoch) - s.offset
}

// runInFrame runs an attempt as scripts/frame/checked.lua does.
func (k *lock) runInFrame(p *packet) (report wire.Report, r wire.Reply) {
	s := k.server
	if marker, ok := p.call.Op.(*wire.Marker); ok {
		return report, s.runMarker(marker)
	}
	if p.rules != nil {
		report.Epoch = wire.Epoch{ID: s.epoch.id, InGrace: true}
		i := slices.IndexFunc(p.rules.Known, func(rule wire.Rule) bool { return rule.ID == s.epoch.id })
		if i >= 0 {
			report.InGrace = p.rules.Known[i].InGrace
		} else {
			history := s.epoch.history
			history.Uptime = (s.w.now - s.epoch.began).Truncate(time.Second)
			report.History = &history
		}
		if i < 0 && p.rules.OnlyKnown {
			return report, wire.Reply{Status: wire.UnknownEpoch}
		}
	}
	if survey, ok := p.call.Op.(*wire.Survey); ok {
		r = wire.Reply{Status: wire.Done, Now: s.clock()}
		for _, c := range s.clients {
			if survey.Channel != "" && c.subscribed && c.isReturning && !c.dead {
				r.Subscribers++
			}
		}
		return report, r
	}
	return report, k.runChecked(p, report.InGrace)
}

func (s *server) runMarker(op *wire.Marker) wire.Reply {
	e := &s.epoch
	if op.Set && op.Name == wire.OpenMarker(e.id) && !e.markers[op.Name] {
		s.onOpening()
	}
	if op.Set {
		e.markers[op.Name] = true
	}
	if e.markers[op.Name] {
		return wire.Reply{Status: wire.Done}
	}
	return wire.Reply{Status: wire.Gone}
}

// onOpening checks the length of the period.
func (s *server) onOpening() {
	w := s.w
	w.note(s.number, "opens an epoch")
	history := s.epoch.history
	isFull := w.grace.Explicit || history.Promoted || history.LoadedData
	age := w.now - s.epoch.began
	// A client's clock may be 1% fast.
	if isFull && age < w.grace.Period*99/100 && s.steppedAt == 0 {
		w.fail("the epoch %s opens after %v", s.epoch.id, age)
	}
	for _, k := range s.locks {
		k.cancelMissing()
	}
}

// checkGrants checks that nothing is granted in a grace period. before has the holders from before a call.
func (k *lock) checkGrants(before []model.Entry) {
	for _, h := range k.state.Holders {
		isOld := slices.ContainsFunc(before, func(old model.Entry) bool { return old.Stamp == h.Stamp && old.Fence >= h.Fence })
		if isOld {
			continue
		}
		// A hold that was reclaimed earlier has a new fence after an upgrade.
		wasReclaimed := slices.ContainsFunc(before, func(old model.Entry) bool { return old.Stamp == h.Stamp && old.Reclaimed })
		isGrant := h.Fence >= k.server.clock()-int64(k.server.tick/us)
		if h.Reclaimed && !wasReclaimed {
			k.w.note(h.Token, "reclaims its hold")
			if !k.server.isInGrace() {
				k.lateReclaims[h.Stamp] = k.server.epoch.number
			}
		} else if isGrant && k.server.isInGrace() && k.server.steppedAt == 0 {
			k.w.fail("%s is granted in the grace period", h.Token)
		}
	}
}

// checkSurvives checks that a holder that can reach the server keeps its lease through a restart.
func (c *caller) checkSurvives(cause error) {
	w := c.w
	spec := c.outermost().request.Spec
	mayExpire := !spec.Renewal || spec.MaxHold > 0 || c.client.draining || c.outermost().resumed
	if !w.hasOnlyRestarts() || !w.grace.Explicit || mayExpire || c.onReturn != nil {
		return
	}
	// A request that opens the former epoch may arrive after the restart. The server then looks as if it had kept its scripts.
	if s := c.lock.server; s.epoch.markers[wire.OpenMarker(fmt.Sprint(s.number, ".", s.epoch.number-1))] {
		return
	}
	// A hold that is broken in the grace period is missing at its end, and then counts as lost with the data.
	stamp := c.status().Stamp
	wasBroken := c.lock.canceled[stamp] == broken || c.lock.brokenAt[stamp] > 0
	if errors.Is(cause, lockerr.ErrLeaseLost) && !wasBroken {
		w.fail("%s does not survive a restart: %v", c.name, cause)
	}
}

// checkNotBack is called when a renewal has extended a lease. That must not happen to a
// hold that was missing when its epoch opened, because somebody else may have had the lock since.
func (c *caller) checkNotBack() {
	stamp := c.status().Stamp
	h := c.lock.holder(stamp)
	// After a further restart, the holder cannot know of an epoch that it has missed.
	if c.lock.canceled[stamp] == dataLost && h != nil && h.Reclaimed && c.lock.lateReclaims[stamp] == c.lock.server.epoch.number {
		c.w.fail("%s has reclaimed its hold after the epoch opened", c.name)
	}
}

// A delayedCall is one that a script has refused because of its epoch.
type delayedCall struct {
	*carrier
	epoch     *grace.Epoch
	untilOpen bool
}

// finishInEpoch gives an attempt its result, and then does what the transport does about its epoch.
func (c *client) finishInEpoch(p *packet, r wire.Result, report wire.Report) {
	if p.rules == nil || r.Err != nil || p.ended {
		p.finish(r)
		return
	}
	r.Epoch = report.Epoch
	e := c.epochs.Observe(report, *p.rules, p.call, c.clock())
	if r.Status == wire.InGrace || r.Status == wire.UnknownEpoch {
		r.Err = errGrace
		if !p.delayed && p.number == p.attempts {
			p.delayed = true
			c.delayed = append(c.delayed, delayedCall{carrier: p.carrier, epoch: e, untilOpen: r.Status == wire.InGrace})
		}
		if !p.call.Deadline.IsZero() {
			e.Hurry(p.started, p.call.Deadline)
		}
	}
	p.finish(r)
	c.advanceEpoch(e)
}

func (c *client) advanceEpoch(e *grace.Epoch) {
	calls := e.Next(c.clock())
	results := make([]wire.Result, len(calls))
	pending := len(calls)
	for i := range calls {
		ask := &carrier{link: c, call: &calls[i], started: c.clock(), roundTrip: 4 * c.w.latency}
		ask.report = func(_ *attempt, r *wire.Result) {
			if !r.Final {
				return
			}
			results[i] = *r
			results[i].Permanent = false // The simulation's wrong passwords last for one call, which no real one does.
			pending--
			if pending > 0 {
				return
			}
			if e.OnResults(results, c.clock()) {
				c.advanceEpoch(e)
			} else {
				c.resumeCalls(func(d delayedCall) bool { return d.epoch == e })
			}
		}
		ask.attemptAfter(0)
	}

	c.resumeCalls(func(d delayedCall) bool {
		decided := !d.untilOpen && e.IsDecided(c.clock())
		return d.epoch == e && (e.IsOpen() || decided)
	})
	if !e.IsAsking() && slices.ContainsFunc(c.delayed, func(d delayedCall) bool { return d.epoch == e }) {
		c.at(e.Due(), func() { c.advanceEpoch(e) })
	}
}

func (c *client) resumeCalls(ready func(delayedCall) bool) {
	c.delayed = slices.DeleteFunc(c.delayed, func(d delayedCall) bool {
		if !ready(d) {
			return d.finished
		}
		d.delayed = false
		d.started = c.clock()
		d.attemptAfter(0)
		return true
	})
}
