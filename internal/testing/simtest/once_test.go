package simtest

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/testing/model"
	"github.com/interlock/interlock/internal/wire"
)

// startOnceCrowd starts many equal calls of one Once, so that they share queues, and some calls of Forget among them.
func (w *world) startOnceCrowd() {
	k, spec := pick(w, w.locks...), w.newSpec()
	spec = hold.Spec{Mode: wire.Exclusive, TTL: spec.TTL, Renewal: true, MaxWaiters: spec.MaxWaiters, Once: true}
	for range 5 + w.IntN(15) {
		c := pick(w, k.server.clients...)
		c.after(w.within(w.faultsEnd), func() { c.newCaller(k.key, spec).acquireAtRandom() })
	}
	for range w.IntN(5) {
		w.after(w.within(w.faultsEnd), k.forget)
	}
}

// forget is Once.Forget on some other client.
func (k *lock) forget() {
	if len(k.state.Holders) != 1 || k.server.isDown() || k.holder(k.state.Holders[0].Stamp) == nil {
		return
	}
	h := k.state.Holders[0]
	if h.Released {
		k.w.note(k.name, "forgets a record")
	} else {
		k.w.note(k.name, "forgets a run")
		k.forgotten = append(k.forgotten, h.Stamp)
	}
	k.apply(&wire.Forget{Token: h.Token, Stamp: h.Stamp}, 0, k.server.isInGrace())
}

// A recordLife is the true time until which a result or failure was on record, as far as is known yet.
type recordLife struct{ until time.Duration }

// trackRecords is called after each change to the lock.
func (k *lock) trackRecords() {
	var live string
	var until time.Duration
	if i := slices.IndexFunc(k.state.Holders, func(h model.Entry) bool { return h.Released && (h.Done || h.Failed) }); i >= 0 {
		h := k.state.Holders[i]
		live = map[bool]string{false: k.state.Result.Text, true: k.state.Failure.Text}[h.Failed]
		until = k.w.now + time.Duration(h.Deadline-k.server.clock())*us
		if slices.Contains(k.forgotten, h.Stamp) && !k.restored {
			k.w.fail("%s is recorded, though Forget came during its run", live)
		}
		k.records[live] = &recordLife{until}
	}
	for runner, life := range k.records {
		if runner != live {
			life.until = min(life.until, k.w.now)
		}
	}
}

// record ends a run, with a result or with a failure that is shared. Its text is the runner's name.
func (c *caller) record() {
	w, outcome, ttl := c.w, hold.Outcome{Text: c.name}, c.w.span(10*ms, 2*time.Second)
	if w.chance(0.25) {
		outcome.Failed, ttl = true, w.span(10*ms, 2*time.Second)
	}
	c.phase = finished
	c.log("record begins", nil)
	task := c.lease.Record(outcome, ttl)
	c.await(task, func() {
		c.log("record", task.Err())
		w.checkHealthy(c.name, "the record", task.Err())
		// A runner is told the truth.
		recorded := c.lock.records[c.name] != nil
		switch {
		case task.Err() == nil && !recorded && slices.Contains(c.lock.forgotten, c.status().Stamp):
			w.note(c.name, "is not recorded")
		case task.Err() == nil && !recorded:
			w.fail("%s is told that its result was recorded, and it was not", c.name)
		}
		c.unlock(func(error) {})
	})
}

// checkFresh is freshness: what a call gets from another's run was on record at some moment during the call.
func (c *caller) checkFresh(runner string) {
	life := c.lock.records[runner]
	switch {
	case life == nil:
		c.w.fail("%s gets the outcome of %s, which Redis never recorded", c.name, runner)
	case c.lock.restored: // That may have brought back a record.
	case c.lock.server.steppedAt > 0: // The age of a record is measured on the server's clock.
	case life.until < c.startedAt:
		c.w.fail("%s gets the outcome of %s, which was gone %v before the call", c.name, runner, c.startedAt-life.until)
	case life.until < c.w.now-4*c.w.latency:
		c.w.note(c.name, "gets a record that has expired")
	}
}

// checkFailure checks that the error of a call is its own.
func (c *caller) checkFailure(err error) {
	if errors.Is(err, lockerr.ErrRunFailed) {
		c.w.note(c.name, "gets a failure")
		_, quoted, _ := strings.Cut(err.Error(), ": ")
		runner, _ := strconv.Unquote(quoted) // If this fails, there is no such runner.
		c.checkFresh(runner)
	}
	if errors.Is(err, lockerr.ErrQueueFull) && c.queuedAt > 0 {
		c.w.fail("%s has waited, and is then refused by a full queue", c.name)
	}
}

// checkMostTimeLeft checks that no equal call with a later deadline was waiting when the Once was offered to c.
func (c *caller) checkMostTimeLeft() {
	l := c.request
	for _, other := range c.w.callers {
		o := other.request
		sameQueue := other.client == c.client && *o.Spec == *l.Spec
		hasMore := !l.WorkDeadline.IsZero() && (o.WorkDeadline.IsZero() || o.WorkDeadline.After(l.WorkDeadline))
		if sameQueue && hasMore && other.status().State == hold.Waiting && other.startedAt < c.offeredAt && c.w.healthy() {
			c.w.fail("%s runs, though %s has more time left", c.name, other.name)
		}
	}
}
