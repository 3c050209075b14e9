package grace

import (
	"testing"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

var defaults = Config{Period: DefaultPeriod, Channel: "holders"}

func report(id string, history wire.History) wire.Report {
	return wire.Report{Epoch: wire.Epoch{ID: id}, History: &history}
}

// observe passes on a report, as if an operation had been sent and answered at that time.
func observe(tracker *Tracker, op wire.Op, r wire.Report, now time.Time) *Epoch {
	return tracker.Observe(r, tracker.Rules(op, now), &wire.Call{Key: "job", Op: op}, now)
}

func TestTrackerChoosesThePeriod(t *testing.T) {
	const long = longUptime + DefaultPeriod + time.Second
	knows := func(history wire.History) func(*process) {
		return func(p *process) {
			p.server.id = "earlier"
			p.lock(history)
			p.server.id = "a"
			p.server.now = start.Add(time.Minute)
		}
	}
	for name, test := range map[string]struct {
		before   func(*process)
		history  wire.History
		explicit time.Duration
		want     time.Duration
	}{
		"a new server":                      {want: ShortPeriod},
		"a period that the user chose":      {explicit: time.Second, want: time.Second},
		"one below the short period":        {explicit: 100 * ms, want: 100 * ms},
		"a promotion":                       {history: wire.History{Promoted: true}, want: DefaultPeriod},
		"loaded data":                       {history: wire.History{LoadedData: true}, want: DefaultPeriod},
		"refused scripts":                   {history: wire.History{RefusedScripts: true}, want: DefaultPeriod},
		"a long uptime":                     {history: wire.History{Uptime: long, LoadedData: true}, want: ShortPeriod},
		"a long uptime and a chosen period": {history: wire.History{Uptime: long}, explicit: time.Second, want: ShortPeriod},
		"a standby that a holder has reached": {
			before: func(p *process) { p.server.subscribers = 1 }, history: wire.History{Uptime: long}, want: DefaultPeriod,
		},
		"one that loading may explain":    {history: wire.History{Uptime: long - time.Second, LoadedData: true}, want: DefaultPeriod},
		"a promotion after a long uptime": {history: wire.History{Uptime: long, Promoted: true}, want: DefaultPeriod},
		"a holder that has subscribed":    {before: func(p *process) { p.server.subscribers = 1 }, want: DefaultPeriod},
		"a start since the first contact": {before: knows(wire.History{RunID: "1"}), history: wire.History{RunID: "2"}, want: DefaultPeriod},
		"no run id":                       {before: knows(wire.History{}), want: DefaultPeriod},
		"a start before the first contact": {
			before: knows(wire.History{RunID: "1"}), history: wire.History{RunID: "2", Uptime: time.Minute}, want: ShortPeriod,
		},
		"the same process":           {before: knows(wire.History{RunID: "1"}), history: wire.History{RunID: "1"}},
		"the same process, promoted": {before: knows(wire.History{RunID: "1"}), history: wire.History{RunID: "1", Promoted: true}, want: DefaultPeriod},
		"the same process, still in its period": {
			before: func(p *process) {
				observe(p.tracker, &wire.Acquire{}, report("earlier", wire.History{RunID: "1"}), p.server.now)
			},
			history: wire.History{RunID: "1"}, want: ShortPeriod,
		},
	} {
		t.Run(name, func(t *testing.T) {
			config := defaults
			if test.explicit > 0 {
				config = Config{Period: test.explicit, Explicit: true}
			}
			p := newServer(t).process(config)
			if test.before != nil {
				test.before(p)
			}
			expect(t, "the wait", p.lock(test.history), test.want)
		})
	}
}

func TestTrackerOfAServerThatHidesItsEpoch(t *testing.T) {
	tracker := NewTracker(defaults)
	expect(t, "an epoch without any report", observe(tracker, &wire.Acquire{}, wire.Report{}, start), nil)
	e := observe(tracker, &wire.Acquire{}, report(wire.HiddenEpoch, wire.History{}), start)
	expect(t, "open at once, if only memory is shown", e.IsOpen(), true)
}

func TestTrackerLetsOnlySomeOperationsRunInAnUnknownEpoch(t *testing.T) {
	tracker := NewTracker(defaults)
	for _, op := range []wire.Op{&wire.Renew{}, &wire.Release{}, &wire.Record{}, &wire.Heartbeat{}, &wire.Survey{}} {
		expect(t, op.Script().Name, tracker.Rules(op, start).Encode(), "")
	}
	for _, op := range []wire.Op{&wire.Acquire{}, &wire.Reclaim{}, &wire.Transfer{}, &wire.Advance{}} {
		expect(t, op.Script().Name, tracker.Rules(op, start).Encode(), "!")
	}
}

func TestTrackerGivesRulesOnlyWhileItKnowsThem(t *testing.T) {
	s := newServer(t)
	p := s.process(defaults)
	rules := func() string { return p.tracker.Rules(&wire.Renew{}, s.now).Encode() }
	p.meet(wire.History{Promoted: true})
	expect(t, "before it has looked for the marker", rules(), "")
	p.step()
	expect(t, "without the marker", rules(), " a=g")
	p.runFor(time.Second)
	expect(t, "in the period", rules(), " a=gm")
	s.now = start.Add(DefaultPeriod)
	expect(t, "when another client may have opened it", rules(), "")
	p.runFor(0)
	expect(t, "afterwards", rules(), " a=m")
}

func TestTrackerPassesOnWhatTheLastLookAtMemoryFound(t *testing.T) {
	tracker := NewTracker(defaults)
	for _, step := range []struct {
		at           time.Duration
		keeps, evict bool
		want         string
	}{
		{at: 0, keeps: true, want: "! hidden=k"},
		{at: memoryLifetime - ms, want: "! hidden=k"}, // This script did not look.
		{at: memoryLifetime, want: "! hidden="},
		{at: 2 * memoryLifetime, evict: true, want: "! hidden=m"},
		{at: 2 * memoryLifetime, want: "! hidden="},
	} {
		r := wire.Report{Epoch: wire.Epoch{ID: wire.HiddenEpoch, KeepsKeys: step.keeps}, EvictsAnyKey: step.evict}
		observe(tracker, &wire.Acquire{}, r, start.Add(step.at))
		expect(t, step.at.String(), tracker.Rules(&wire.Acquire{}, start.Add(step.at)).Encode(), step.want)
	}
}

func TestTrackerForgetsAnEpochAfterADay(t *testing.T) {
	tracker := NewTracker(defaults)
	meet := func(id string, at time.Duration) *Epoch {
		return observe(tracker, &wire.Renew{}, report(id, wire.History{}), start.Add(at))
	}
	idle := meet("idle", 0)
	used := meet("used", 0)
	meet("used", time.Hour)
	meet("new", epochLifetime+time.Second)
	expect(t, "the one in use is kept", meet("used", epochLifetime+time.Second) == used, true)
	expect(t, "the other is kept", meet("idle", epochLifetime+time.Second) == idle, false)
}
