package simtest

import (
	"container/heap"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/hold"
)

const (
	us, ms = time.Microsecond, time.Millisecond
	// recovery is how long everything has to finish after the faults have stopped.
	recovery = 20 * time.Minute
)

var epoch = time.Unix(1_800_000_000, 0)

// A world is one history.
type world struct {
	*rand.Rand
	now       time.Duration // the true time, which no client or server can read
	steps     stepHeap
	scheduled int

	// Callers start, and faults happen, until faultsEnd.
	faultsEnd time.Duration
	latency   time.Duration
	jitter    time.Duration // how late goroutines and timers run
	faults    faults
	grace     grace.Config
	specs     []hold.Spec // without their keys and params
	keys      []string

	servers   []*server
	locks     []*lock // of all servers
	processes []*process
	callers   []*caller
	combined  []*combinedCaller
	tokens    []*token

	trace   *strings.Builder // nil unless wanted
	finding string
	seen    tally
}

// faults has the probabilities of what may happen to a request, a reply or a message, and the other faults that are on.
type faults struct {
	lose, delay, refuse, repeat float64
	outages, breaks, restarts   bool
}

// A tally counts what happened, to show that the histories reach it.
type tally map[string]int

func newWorld(seed uint64, seen tally) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), seen: seen}
	w.faultsEnd, w.latency, w.jitter = w.span(2*ms, 10*time.Second), w.span(20*us, 20*ms), pick(w, 0, maxJitter)
	if w.chance(0.85) {
		some := func() float64 { return pick(w, 0, 0.02, 0.1, 0.3) }
		w.faults = faults{some(), some(), some(), pick(w, 0, 0, 0, 0.1), w.chance(0.6), w.chance(0.3), w.chance(0.3)}
	}
	if w.chance(0.1) {
		w.faults = faults{restarts: true}
	}
	w.grace = pick(w, grace.Config{}, grace.Config{Period: grace.DefaultPeriod}, grace.Config{Period: 2 * time.Second, Explicit: true})
	if w.faults.restarts {
		w.grace.Period = max(w.grace.Period, 2*time.Second)
	}
	w.grace.Channel = "holders"
	// Most histories have one lock, so that its callers meet often.
	w.keys = []string{"a", "b"}[:pick(w, 1, 1, 1, 1, 2)]
	for range pick(w, 1, 1, 1, 1, 3) {
		w.servers = append(w.servers, newServer(w))
	}
	for range 1 + w.IntN(4) {
		w.specs = append(w.specs, w.newSpec())
	}
	for range 1 + w.IntN(4) {
		w.processes = append(w.processes, newProcess(w))
	}
	for range 2 + w.IntN(10) {
		p := pick(w, w.processes...)
		p.after(w.within(w.faultsEnd), p.startCall)
	}
	if w.chance(0.15) {
		w.startOnceCrowd()
	}
	if w.chance(0.05) {
		w.startElection()
	}
	for range w.IntN(5) {
		w.after(w.within(w.faultsEnd), w.intervene)
	}
	if w.faults.restarts {
		w.planRestarts()
	}
	w.after(w.faultsEnd, w.breakAbandoned)
	return w
}

// run returns the first broken promise, if any.
func (w *world) run() (finding string) {
	defer func() {
		if r := recover(); r != nil {
			finding = fmt.Sprint("panic: ", r)
		}
	}()
	for len(w.steps) > 0 && w.steps[0].at < w.faultsEnd+recovery && w.finding == "" {
		next := heap.Pop(&w.steps).(*step)
		w.now = next.at
		w.checkLeases() // Time alone can end a grant.
		next.do()
		w.checkLeases()
		w.checkLeftovers()
	}
	w.checkFinished()
	return w.finding
}

// intervene is one act of an operator, or one fault.
func (w *world) intervene() {
	p, k, length := pick(w, w.processes...), pick(w, w.locks...), w.span(ms, 13*time.Second)
	c, s := pick(w, p.clients...), k.server
	switch act := w.IntN(10); {
	case act == 0:
		p.after(0, c.close)
	case act == 1:
		k.setCapacity()
	case w.faults.breaks && act < 5:
		k.breakSomeHold()
	case w.faults.outages:
		pick(w, p.pause, p.pause, c.partition, p.crash, c.loseSubscription, s.stall, s.stall, s.restart, s.stepClock, k.lockByOtherLibrary)(length)
	}
}

// breakAbandoned saves waiting for an hour-long hold that nobody has to release.
func (w *world) breakAbandoned() {
	for _, k := range w.locks {
		k.breakAbandoned()
	}
	if len(w.steps) > 0 {
		w.after(5*time.Second, w.breakAbandoned)
	}
}

func (w *world) healthy() bool { return w.faults == faults{} }

func (w *world) hasOnlyRestarts() bool { return w.faults == faults{restarts: true} }

func (w *world) chance(p float64) bool { return p > 0 && w.Float64() < p }

// faultChance is chance while faults happen, and false after that.
func (w *world) faultChance(p float64) bool { return w.now < w.faultsEnd && w.chance(p) }

func (w *world) within(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d) + 1)) }

// span returns a duration that is equally likely to be of each order of magnitude.
func (w *world) span(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), w.Float64()))
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

// someDeadline returns a true time at which a caller gives up, or more often 0 for never.
func (w *world) someDeadline() time.Duration {
	if w.chance(0.7) {
		return 0
	}
	return w.now + w.span(w.latency/4, 5*time.Second)
}

// log adds a line to the trace. The text is built only if there is a trace.
func (w *world) log(who string, text func() string) {
	if w.trace != nil {
		fmt.Fprintf(w.trace, "%11.6f %-7s %s\n", w.now.Seconds(), who, text())
	}
}

// note counts and logs something that happened.
func (w *world) note(who, what string) {
	w.seen[what]++
	w.log(who, func() string { return what })
}

func (w *world) fail(format string, args ...any) {
	if w.finding == "" {
		w.finding = fmt.Sprintf(format, args...)
		w.log("FINDING", func() string { return w.finding })
	}
}

type step struct {
	at     time.Duration
	serial int
	do     func()
}

func (w *world) after(d time.Duration, do func()) {
	w.scheduled++
	heap.Push(&w.steps, &step{w.now + max(d, 0), w.scheduled, do})
}

// stepHeap is a [heap.Interface].
type stepHeap []*step

func (h stepHeap) Len() int      { return len(h) }
func (h stepHeap) Swap(i, j int) { h[i], h[j] = h[j], h[i] }
func (h *stepHeap) Push(s any)   { *h = append(*h, s.(*step)) }

func (h stepHeap) Less(i, j int) bool {
	return h[i].at < h[j].at || h[i].at == h[j].at && h[i].serial < h[j].serial
}

func (h *stepHeap) Pop() any {
	last := (*h)[len(*h)-1]
	*h = (*h)[:len(*h)-1]
	return last
}
