package wire

import (
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/interlock/interlock/scripts"
)

// This file has what the grace period needs. scripts/frame/checked.lua gives the other side.

// HiddenEpoch stands for the epoch of a server that shows its memory, but not its replication id.
const HiddenEpoch = "hidden"

// An Epoch is one run of one primary, and how scripts run in it.
type Epoch struct {
	// ID is empty if the server does not show its epoch, or if the script did not look.
	ID string
	// InGrace means that nothing is granted.
	InGrace bool
	// KeepsKeys means that the key of a held lock has no expiry, so that it cannot be evicted.
	KeepsKeys bool
}

// Rules tell a checked script how to run in each epoch.
type Rules struct {
	Known []Rule
	// OnlyKnown means that the script must not run in any other epoch. Otherwise it runs there as in a grace period.
	OnlyKnown bool
}

// A Rule is for one epoch.
type Rule struct {
	Epoch
	// CheckMemory lets the script decide KeepsKeys anew.
	CheckMemory bool
}

// Encode returns the last argument of a checked script.
func (r Rules) Encode() string {
	var text strings.Builder
	add := func(part string, wanted bool) {
		if wanted {
			text.WriteString(part)
		}
	}
	add("!", r.OnlyKnown)
	for _, rule := range r.Known {
		text.WriteString(" " + rule.ID + "=")
		add("g", rule.InGrace)
		add("k", rule.KeepsKeys)
		add("m", rule.CheckMemory)
	}
	return text.String()
}

// A Report is what a checked script has found.
type Report struct {
	Epoch
	// EvictsAnyKey means that no lock is safe on this server.
	EvictsAnyKey bool
	// History is nil if the rules had the epoch.
	History *History
}

// History is what a server shows of how its epoch began.
type History struct {
	Uptime time.Duration
	// RunID names the server's process. It may be empty.
	RunID                string
	Promoted, LoadedData bool
	// RefusedScripts means that clients called before the server was ready. A Cluster node refuses them for 2 s after a restart.
	RefusedScripts bool
}

// CutReport splits the reply of a checked script into its report and the script's own reply. Any other reply has no report.
func CutReport(text string) (report Report, reply string) {
	if !strings.HasPrefix(text, "@") {
		return Report{}, text
	}
	word, reply, _ := strings.Cut(text[1:], " ")
	fields := strings.Split(word, ",")
	if len(fields) < 2 {
		return Report{}, text
	}
	report.ID = fields[0]
	report.InGrace = strings.Contains(fields[1], "g")
	report.KeepsKeys = strings.Contains(fields[1], "k")
	report.EvictsAnyKey = strings.Contains(fields[1], "e")
	if len(fields) == 7 {
		seconds, _ := strconv.Atoi(fields[2]) // An unreadable uptime counts as a short one.
		report.History = &History{
			Uptime:         time.Duration(seconds) * time.Second,
			RunID:          fields[3],
			Promoted:       fields[4] == "1",
			LoadedData:     fields[5] == "1",
			RefusedScripts: fields[6] == "1",
		}
	}
	return report, reply
}

// Survey does nothing but report on the server that has its key.
type Survey struct {
	// Channel, unless empty, is one whose subscribers are counted.
	Channel string
}

// Script implements [Op].
func (*Survey) Script() *scripts.Script { return scripts.Survey }

// Encode implements [Op].
func (op *Survey) Encode(a *Args, _ Attempt) { a.textOr(op.Channel, "") }

// A Marker is a fact that a server remembers without a key: it is a script that does nothing, and the server
// either has that in its cache or not. The operation looks for the marker, and replies Done or Gone. With Set it stores it.
type Marker struct {
	Name   string
	Set    bool
	script *scripts.Script
}

// FindMarker returns the operation that looks for a marker.
func FindMarker(name string) *Marker { return &Marker{Name: name, script: scripts.Marker(name)} }

// SetMarker returns the operation that stores a marker.
func SetMarker(name string) *Marker {
	return &Marker{Name: name, Set: true, script: scripts.Marker(name)}
}

// OpenMarker names the marker that is stored before the first grant of an epoch.
func OpenMarker(epoch string) string { return fmt.Sprintf("epoch %s is open", epoch) }

// Script implements [Op].
func (op *Marker) Script() *scripts.Script { return op.script }

// Encode implements [Op].
func (*Marker) Encode(*Args, Attempt) {}

// Reclaim puts back a hold that the server has lost.
type Reclaim struct {
	Token  string
	Params string // as in the acquire. The mode is that of the grant
	Grant
	Deadline int64
	// Least is the time from now before which the hold must not end, whatever the server's clock shows.
	Least time.Duration
	// Broken makes it a hold that only keeps others out while its work stops.
	Broken bool
}

// Script implements [Op].
func (*Reclaim) Script() *scripts.Script { return scripts.Reclaim }

// Encode implements [Op].
func (op *Reclaim) Encode(a *Args, at Attempt) {
	a.text(op.Token)
	a.params(string(op.Mode) + op.Params[1:] + at.shardNote())
	a.number(at.NotAfter())
	a.number(op.Stamp)
	a.number(op.Fence)
	a.number(op.Sequence)
	a.number(op.Deadline)
	a.number(op.Least.Microseconds())
	a.flag(op.Broken)
}
