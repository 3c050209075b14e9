package grace

import (
	"errors"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A server answers the calls of epochs at once. It also has the clock of the test.
type server struct {
	t           *testing.T
	id          string
	now         time.Time
	markers     map[string]bool
	subscribers int64
	// failure, if it has an error, is the result of every call.
	failure wire.Result
}

func newServer(t *testing.T) *server {
	return &server{t: t, id: "a", now: start, markers: map[string]bool{}}
}

func (s *server) answer(call wire.Call) (r wire.Result) {
	expect(s.t, "the key", call.Key, "job")
	if s.failure.Err != nil {
		return s.failure
	}
	r.Status = wire.Done
	switch op := call.Op.(type) {
	case *wire.Survey:
		r.Epoch.ID = s.id
		r.Now = s.now.UnixMicro()
		r.Subscribers = s.subscribers
	case *wire.Marker:
		if op.Set {
			s.markers[op.Name] = true
		} else if !s.markers[op.Name] {
			r.Status = wire.Gone
		}
	}
	return r
}

// A process is a client of a server.
type process struct {
	server  *server
	tracker *Tracker
	epoch   *Epoch
}

func (s *server) process(config Config) *process {
	return &process{server: s, tracker: NewTracker(config)}
}

func (p *process) meet(history wire.History) *process {
	p.epoch = observe(p.tracker, &wire.Acquire{}, report(p.server.id, history), p.server.now)
	return p
}

// step makes one round trip, and reports whether there was one and it succeeded.
func (p *process) step() bool {
	var results []wire.Result
	for _, call := range p.epoch.Next(p.server.now) {
		results = append(results, p.server.answer(call))
	}
	return len(results) > 0 && p.epoch.OnResults(results, p.server.now)
}

// runFor drives the epoch until it is open, or d has passed. It returns how long that took.
func (p *process) runFor(d time.Duration) time.Duration {
	s := p.server
	began := s.now
	for range 100 {
		switch {
		case p.step():
		case p.epoch.IsOpen():
			return s.now.Sub(began)
		case p.epoch.Due().After(began.Add(d)):
			s.now = began.Add(d)
			return d
		case p.epoch.Due().After(s.now):
			s.now = p.epoch.Due()
		}
	}
	s.t.Fatal("the epoch makes no progress")
	return 0
}

// finish returns for how long the process still has to wait.
func (p *process) finish() time.Duration {
	s := p.server
	waited := p.runFor(time.Hour)
	expect(s.t, "the marker is stored before a grant", s.markers[wire.OpenMarker(p.epoch.id)], true)
	return waited
}

// lock returns for how long the first lock in an epoch waits.
func (p *process) lock(history wire.History) time.Duration { return p.meet(history).finish() }

var promoted = wire.History{Promoted: true}

func TestEpochThatIsOpenDelaysNobody(t *testing.T) {
	s := newServer(t)
	s.process(Config{Period: time.Second, Explicit: true}).lock(promoted)
	expect(t, "the wait", s.process(defaults).lock(promoted), 0)
}

func TestEpochCountsFromWhenAnyProcessFirstMetIt(t *testing.T) {
	// The first process comes 100 ms into a slot of 500 ms, and the period is taken to begin at the end of that slot.
	for later, want := range map[time.Duration]time.Duration{
		0:           DefaultPeriod,
		time.Second: 2400 * ms,
		3300 * ms:   100 * ms,
		3400 * ms:   0,
		time.Hour:   0,
	} {
		s := newServer(t)
		s.now = start.Add(100 * ms)
		s.process(defaults).meet(promoted).runFor(0)
		s.now = s.now.Add(later)
		// This process sees no sign itself.
		expect(t, later.String(), s.process(defaults).lock(wire.History{}), want)
	}
}

func TestEpochTakesNothingFromAShortPeriodForAFullOne(t *testing.T) {
	s := newServer(t)
	s.process(defaults).meet(wire.History{}).runFor(0)
	s.now = start.Add(time.Minute)
	expect(t, "the wait", s.process(defaults).lock(promoted), DefaultPeriod)
}

func TestEpochWaitsInFullIfItCannotTellWhenThePeriodBegan(t *testing.T) {
	for name, test := range map[string]struct {
		disturb func(*process)
		want    time.Duration
	}{
		"another server answers": {disturb: func(p *process) { p.server.id = "b" }, want: DefaultPeriod},
		"the process is too slow to look at each slot": {disturb: func(p *process) {
			p.step()
			p.epoch.clockAsked = p.epoch.clockAsked.Add(-time.Minute)
		}, want: DefaultPeriod},
		"nothing goes wrong": {disturb: func(*process) {}},
	} {
		s := newServer(t)
		s.process(defaults).meet(promoted).runFor(0)
		s.now = start.Add(time.Minute)
		p := s.process(defaults).meet(promoted)
		p.step()
		test.disturb(p)
		expect(t, name, p.finish(), test.want)
	}
}

func sends(op wire.Op) func(*process) {
	return func(p *process) { observe(p.tracker, op, report(p.server.id, wire.History{}), p.server.now) }
}

func TestEpochTakesItsOwnSurveyForNoSign(t *testing.T) {
	p := newServer(t).process(defaults).meet(wire.History{})
	sends(&wire.Survey{Channel: defaults.Channel})(p)
	expect(t, "the wait", p.finish(), ShortPeriod)
}

func TestEpochExtendsAShortPeriodAtASign(t *testing.T) {
	for name, sign := range map[string]func(*process){
		"a holder subscribes":            func(p *process) { p.server.subscribers = 1 },
		"this client reclaims":           sends(&wire.Reclaim{}),
		"this client renews":             sends(&wire.Renew{}),
		"this client records":            sends(&wire.Record{}),
		"this client has holds to watch": sends(&wire.Survey{}),
		"another client has a sign":      func(p *process) { p.server.process(defaults).meet(promoted).runFor(0) },
	} {
		p := newServer(t).process(defaults).meet(wire.History{})
		p.runFor(100 * ms)
		sign(p)
		expect(t, name, p.finish(), DefaultPeriod-100*ms)
	}
}

func TestEpochTellsOthersOfASignAtOnce(t *testing.T) {
	s := newServer(t)
	holder := s.process(defaults).meet(wire.History{})
	holder.runFor(0)
	sends(&wire.Reclaim{})(holder)
	holder.runFor(0)
	expect(t, "the wait of a rival", s.process(defaults).lock(wire.History{}), DefaultPeriod)
}

func TestEpochHurriesOnlyAShortPeriod(t *testing.T) {
	for name, test := range map[string]struct {
		history   wire.History
		deadlines []time.Duration
		want      time.Duration
	}{
		"half of the time":      {deadlines: []time.Duration{200 * ms}, want: 100 * ms},
		"the earliest deadline": {deadlines: []time.Duration{300 * ms, 100 * ms, 200 * ms}, want: 50 * ms},
		"a late deadline":       {deadlines: []time.Duration{time.Second}, want: ShortPeriod},
		"a full period":         {history: promoted, deadlines: []time.Duration{200 * ms}, want: DefaultPeriod},
	} {
		p := newServer(t).process(defaults).meet(test.history)
		for _, d := range test.deadlines {
			p.epoch.Hurry(start, start.Add(d))
		}
		expect(t, name, p.finish(), test.want)
	}
}

func TestEpochAsksOneStepAtATime(t *testing.T) {
	e := newServer(t).process(defaults).meet(promoted).epoch
	expect(t, "calls", len(e.Next(start)), 1)
	expect(t, "asking", e.IsAsking(), true)
	expect(t, "further calls", len(e.Next(start)), 0)
}

func TestEpochRepeatsAStepThatHasFailed(t *testing.T) {
	s := newServer(t)
	p := s.process(defaults).meet(wire.History{Uptime: time.Hour})
	s.failure = wire.Result{Err: errors.New("i/o timeout")}
	expect(t, "the step succeeds", p.step(), false)
	expect(t, "open without its marker", p.epoch.IsOpen(), false)
	s.failure = wire.Result{}
	expect(t, "the wait", p.finish(), ShortPeriod)
}

func TestEpochOpensOnAServerThatRefusesMarkers(t *testing.T) {
	s := newServer(t)
	s.failure = wire.Result{Err: errors.New("NOPERM"), Permanent: true}
	expect(t, "the wait", s.process(defaults).meet(promoted).runFor(time.Hour), DefaultPeriod)
}
