package transport

import (
	"errors"
	"time"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// This file drives package grace. It sends the calls that an epoch asks for, and keeps the calls that wait for the epoch.

var (
	errGrace = errors.New("waiting for the grace period to end: Redis has just started or failed over, and holders may still come back")
	// ErrEvicts is the error of every acquire on a server that may evict any key.
	ErrEvicts = lockerr.WithReason(lockerr.ErrInvalid, "Redis has a memory limit and an allkeys-* policy, so it may evict a held lock; "+
		"set maxmemory-policy to noeviction or volatile-*, or accept a rare second holder with WithGracePeriod(0)")
)

// epochWaiters are the calls that a script has refused because of their epoch.
type epochWaiters struct {
	// untilDecided wait for a round trip or two, until the client knows whether the epoch is open.
	untilDecided, untilOpen callList
	timer                   *time.Timer
}

func (w *epochWaiters) isEmpty() bool { return w == nil || w.untilDecided.len+w.untilOpen.len == 0 }

// waitForEpoch keeps a call until its next attempt can do something.
func (c *Call) waitForEpoch(e *grace.Epoch, status wire.Status, now time.Time) {
	t := c.transport
	w := t.epochWaiters[e]
	if w == nil {
		w = &epochWaiters{}
		t.epochWaiters[e] = w
	}
	c.state = delayed
	if _, acquires := c.Op.(*wire.Acquire); acquires || status == wire.InGrace {
		w.untilOpen.pushBack(c)
	} else {
		w.untilDecided.pushBack(c)
	}
	if !c.Deadline.IsZero() {
		e.Hurry(c.started, c.Deadline)
	}
	t.advanceEpoch(e, now)
}

// advanceEpoch does whatever can be done for an epoch now. It is called after each change.
// An epoch for which no call waits has no timer. It goes on when a reply next shows it.
func (t *Transport) advanceEpoch(e *grace.Epoch, now time.Time) {
	if t.closed && t.epochWaiters[e].isEmpty() {
		return
	}
	if calls := e.Next(now); len(calls) > 0 {
		t.askForEpoch(e, calls, now)
	}
	w := t.epochWaiters[e]
	if w == nil {
		return
	}
	if e.IsDecided(now) {
		resume(&w.untilDecided, now)
	}
	if e.IsOpen() {
		resume(&w.untilOpen, now)
	}
	if w.timer != nil {
		w.timer.Stop()
	}
	if w.isEmpty() {
		delete(t.epochWaiters, e)
	} else if !e.IsAsking() {
		w.timer = time.AfterFunc(e.Due().Sub(now), func() {
			t.locked(func(now time.Time) { t.advanceEpoch(e, now) })
		})
	}
}

// resume sends the calls again, in their order.
func resume(calls *callList, now time.Time) {
	for calls.len > 0 {
		c := calls.front
		calls.remove(c)
		c.started = now // The wait was no failure, so it does not count against the time for retries.
		c.enqueue(now)
	}
}

func (t *Transport) askForEpoch(e *grace.Epoch, calls []wire.Call, now time.Time) {
	results := make([]wire.Result, len(calls))
	pending := len(calls)
	for i := range calls {
		t.newCall(&calls[i], now, func(r *wire.Result) {
			if !r.Final {
				return
			}
			t.locked(func(now time.Time) {
				results[i] = *r
				pending--
				if pending == 0 {
					t.onEpochResults(e, results, now)
				}
			})
		}).enqueue(now)
	}
}

func (t *Transport) onEpochResults(e *grace.Epoch, results []wire.Result, now time.Time) {
	if e.OnResults(results, now) {
		t.advanceEpoch(e, now)
	} else if w := t.epochWaiters[e]; w != nil {
		// The server may have gone again. The calls find that out for themselves, and each follows its own policy.
		delete(t.epochWaiters, e)
		resume(&w.untilDecided, now)
		resume(&w.untilOpen, now)
	}
}
