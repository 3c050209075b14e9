// Package grace decides when a server may grant locks after a restart or a failover. docs/design.md has the argument.
//
// An epoch is one run of one primary. A [Tracker] has the epochs that a client has met, and gives each script the rules
// to run under. An [Epoch] finds out when its grace period ends. A [Trust] says when a script need not look at the epoch.
//
// It is pure, like package hold. Its driver sends the calls, and delays those that have to wait.
package grace

import (
	"slices"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	// DefaultPeriod is long enough for a holder that asks once a second, and then has to connect again.
	DefaultPeriod = 3 * time.Second
	// ShortPeriod is the default on a server that shows no sign of earlier use. It is long enough for a holder to give such a sign.
	ShortPeriod = 250 * time.Millisecond

	// memoryLifetime is how long a look at a server's memory is good for.
	memoryLifetime = 500 * time.Millisecond
	// An epoch that has not been met for epochLifetime is forgotten when a new one is met.
	epochLifetime = 24 * time.Hour
)

// Config is what a Tracker needs to know about its client.
type Config struct {
	Period time.Duration
	// Explicit means that the user has chosen the period. It then applies in full to any new server.
	Explicit bool
	// Channel is the one that holders subscribe to when they have lost their connection.
	Channel string
}

// A Tracker has the epochs of all of a client's servers. Behind a sharding proxy, one address has several. It is not safe for concurrent use.
type Tracker struct {
	config       Config
	epochs       []*Epoch
	firstContact time.Time
}

// NewTracker returns a tracker that knows no epoch.
func NewTracker(config Config) *Tracker { return &Tracker{config: config} }

// Rules returns those for an attempt that is sent now.
func (t *Tracker) Rules(op wire.Scripted, now time.Time) wire.Rules {
	rules := wire.Rules{OnlyKnown: !mustNotWait(op)}
	for _, e := range t.epochs {
		if e.IsDecided(now) {
			checkMemory := e.evictsAnyKey || now.Sub(e.memoryChecked) >= memoryLifetime
			rules.Known = append(rules.Known, wire.Rule{Epoch: e.Rule(), CheckMemory: checkMemory})
		}
	}
	return rules
}

// mustNotWait reports whether an operation runs even in an epoch that the client knows nothing about. Those
// keep holds and waiters alive or end them. Any other waits for a round trip or two, until the client knows whether it may grant.
func mustNotWait(op wire.Scripted) bool {
	switch op.(type) {
	case *wire.Renew, *wire.Release, *wire.Record, *wire.Heartbeat, *wire.Survey, *wire.Batch:
		return true
	}
	return false
}

// Observe takes the report of a checked script that ran under rules. It returns the epoch, or nil if the server shows none.
func (t *Tracker) Observe(report wire.Report, rules wire.Rules, call *wire.Call, now time.Time) *Epoch {
	if t.firstContact.IsZero() {
		t.firstContact = now
	}
	if report.ID == "" {
		return nil
	}
	e := t.find(report)
	if e == nil {
		e = t.add(report, now)
	}
	e.key = call.Key
	e.lastMet = now
	reused := func(rule wire.Rule) bool { return rule.ID == report.ID && !rule.CheckMemory }
	if !slices.ContainsFunc(rules.Known, reused) {
		e.memoryChecked = now
		e.keepsKeys = report.KeepsKeys
		e.evictsAnyKey = report.EvictsAnyKey
	}
	if isForHolder(call.Op) {
		e.wasUsed = true
	}
	return e
}

// isForHolder reports whether an operation shows that its client has a lock. An epoch that is not open has granted none, so
// the lock is from an earlier one. The first such call must count: otherwise a slow holder would end a short period before its own reclaim.
func isForHolder(op wire.Op) bool {
	switch op := op.(type) {
	case *wire.Renew, *wire.Record, *wire.Reclaim:
		return true
	case *wire.Survey:
		return op.Channel == "" // An epoch's own surveys have one.
	}
	return false
}

func (t *Tracker) find(report wire.Report) *Epoch {
	for _, e := range t.epochs {
		if e.id == report.ID {
			return e
		}
	}
	return nil
}

func (t *Tracker) add(report wire.Report, now time.Time) *Epoch {
	var history wire.History
	if report.History != nil {
		history = *report.History
	}
	e := &Epoch{config: t.config, id: report.ID, runID: history.RunID, firstMet: now, step: findOpenMarker}
	// The uptime is in whole seconds.
	startedSinceContact := history.Uptime+time.Second < now.Sub(t.firstContact)
	e.wasUsed = history.Promoted || history.LoadedData || history.RefusedScripts || startedSinceContact
	switch {
	case report.ID == wire.HiddenEpoch:
		e.step = open
	case history.Promoted: // Nothing shows when that was.
	case t.knowsProcess(history.RunID):
		e.step = setOpenMarker
	case history.Uptime > longUptime+t.config.Period:
		// How it started no longer matters. But it may be a standby that an address now leads to, so holders get time to give a sign.
		e.wasUsed = false
		e.config.Explicit = false
	}
	t.epochs = slices.DeleteFunc(t.epochs, func(old *Epoch) bool { return now.Sub(old.lastMet) > epochLifetime })
	t.epochs = append(t.epochs, e)
	return e
}

// longUptime is far more than it takes to load the data and to become reachable, both of which count as uptime.
const longUptime = 5 * time.Minute

// knowsProcess reports whether an open epoch ran in that process. A server changes its
// replication id, and so its epoch, without any loss when its first replica joins.
func (t *Tracker) knowsProcess(runID string) bool {
	return runID != "" && slices.ContainsFunc(t.epochs, func(e *Epoch) bool { return e.IsOpen() && e.runID == runID })
}
