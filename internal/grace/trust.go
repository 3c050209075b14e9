package grace

import (
	"time"

	"github.com/interlock/interlock/internal/wire"
)

const (
	// checkInterval is how often a busy client runs a checked script. trustTime is how long the result is good for.
	checkInterval = time.Second
	trustTime     = 3 * checkInterval / 2
	// hiddenInterval is how often a client asks a server that shows nothing. Each time counts as an error there.
	hiddenInterval = time.Minute

	// An address is trusted after so many checks in a row have shown one epoch. The number doubles whenever the trust
	// turns out to be wrong, so that a sharding proxy, which has several epochs, is soon left to checked scripts.
	firstStreak = 8
	maxStreak   = 1024
)

// A Trust decides which calls to one address need a checked script. The zero value trusts nothing.
//
// A check costs Redis more than half as much as a lock does. So each script also has an unchecked version, whose text
// names an epoch. That is loaded only into a server that is in that epoch, and only when the epoch is open. No other
// server has it, so a call that finds it needs no check. But the same server may be in a later epoch, after it has been
// a replica, and a few services copy their scripts. So the trust is short, and any error ends it.
type Trust struct {
	epoch       *Epoch
	streak      int
	doublings   int
	since       time.Time // checks that were sent before this do not count
	until       time.Time
	nextCheck   time.Time
	hiddenUntil time.Time
}

// IsHidden reports whether the server shows nothing, so that scripts run as without a grace period.
func (t *Trust) IsHidden(now time.Time) bool { return now.Before(t.hiddenUntil) }

// IsOpen reports whether the latest check found an epoch in which locks are granted.
func (t *Trust) IsOpen() bool { return t.epoch != nil && t.epoch.IsOpen() && !t.epoch.evictsAnyKey }

// Epoch returns the epoch whose unchecked scripts may be loaded and used, if there is one.
func (t *Trust) Epoch(now time.Time) (epoch wire.Epoch, ok bool) {
	if !t.IsOpen() {
		return wire.Epoch{}, false
	}
	return t.epoch.Rule(), t.streak >= min(firstStreak<<t.doublings, maxStreak) && now.Before(t.until)
}

// TakeCheck reports whether the call that is sent now must be the regular check.
func (t *Trust) TakeCheck(now time.Time) bool {
	if now.Before(t.nextCheck) {
		return false
	}
	t.nextCheck = now.Add(checkInterval)
	return true
}

// OnChecked takes the epoch that a checked script has found, or nil if the server shows none.
func (t *Trust) OnChecked(e *Epoch, sent time.Time) {
	if e == nil {
		t.hiddenUntil = sent.Add(hiddenInterval)
	}
	if e != t.epoch {
		t.epoch = e
		t.streak = 0
	}
	t.streak++
	if !sent.Before(t.since) {
		t.until = sent.Add(trustTime)
		t.nextCheck = sent.Add(checkInterval)
	}
}

// Suspend is called after an error or a lost connection. The next call is checked.
func (t *Trust) Suspend(now time.Time) {
	t.since = now
	t.until = time.Time{}
}

// OnScriptMissing is called when the server did not have an unchecked script.
func (t *Trust) OnScriptMissing(now time.Time) {
	if t.streak > 0 && firstStreak<<t.doublings < maxStreak {
		t.doublings++
	}
	t.streak = 0
	t.Suspend(now)
}
