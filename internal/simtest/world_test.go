package simtest

import (
	"container/heap"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/hold"
)

const (
	us, ms = time.Microsecond, time.Millisecond
	// recovery is how long everything has to finish, once the faults have stopped.
	recovery = 20 * time.Minute
)

var epoch = time.Unix(1_800_000_000, 0)

// A world is one history.
type world struct {
	*rand.Rand
	now    time.Duration // true time, which no party can read
	agenda agenda
	posted int

	// Callers start, and faults happen, until calm.
	calm    time.Duration
	latency time.Duration
	jitter  time.Duration // of goroutines and timers
	faults  faults
	specs   []hold.Spec // without their requests

	redis     *server
	processes []*process
	callers   []*caller
	tokens    map[string]*token
	fences    []fenced

	trace   *strings.Builder // nil unless wanted
	finding string
	seen    tally
}

// faults are the chances of what may befall a request, a reply or a message, and the other faults that are on.
type faults struct {
	lose, delay, refuse, repeat float64
	outages, breaks             bool
}

// A tally counts what happened, to show that the histories reach it.
type tally map[string]int

func newWorld(seed uint64, seen tally) *world {
	w := &world{Rand: rand.New(rand.NewPCG(seed, 0)), tokens: map[string]*token{}, seen: seen}
	w.calm, w.latency, w.jitter = w.span(2*ms, 10*time.Second), w.span(20*us, 20*ms), pick(w, 0, lateness)
	if w.chance(0.85) {
		some := func() float64 { return pick(w, 0, 0.02, 0.1, 0.3) }
		w.faults = faults{some(), some(), some(), pick(w, 0, 0, 0, 0.1), w.chance(0.6), w.chance(0.3)}
	}
	w.redis = newServer(w)
	for range 1 + w.IntN(4) {
		w.specs = append(w.specs, w.newSpec())
	}
	for range 1 + w.IntN(4) {
		w.processes = append(w.processes, newProcess(w))
	}
	for range 2 + w.IntN(10) {
		p := pick(w, w.processes...)
		p.after(w.within(w.calm), func() { p.newCaller(pick(w, w.specs...)).acquire() })
	}
	for range w.IntN(5) {
		w.after(w.within(w.calm), w.intervene)
	}
	w.after(w.calm, w.redis.clearAbandoned)
	return w
}

// run returns the first broken promise, if any.
func (w *world) run() (finding string) {
	defer func() {
		if r := recover(); r != nil {
			finding = fmt.Sprint("panic: ", r)
		}
	}()
	for len(w.agenda) > 0 && w.agenda[0].at < w.calm+recovery && w.finding == "" {
		next := heap.Pop(&w.agenda).(*step)
		w.now = next.at
		w.checkLeases() // Time alone can end a grant.
		next.do()
		w.checkLeases()
		w.checkGhosts()
	}
	w.checkFinished()
	return w.finding
}

// intervene is one act of an operator, or of fate.
func (w *world) intervene() {
	p, outage := pick(w, w.processes...), w.span(ms, 13*time.Second)
	switch act := w.IntN(10); {
	case act == 0:
		p.after(0, p.close)
	case act == 1:
		w.redis.setCapacity()
	case w.faults.breaks && act < 5:
		w.redis.breakHold()
	case !w.faults.outages:
	default:
		pick(w, p.pause, p.pause, p.partition, p.die, p.loseSubscription, w.redis.stall, w.redis.stall, w.redis.restart, w.redis.lockForeign)(outage)
	}
}

func (w *world) healthy() bool { return w.faults == faults{} }

func (w *world) chance(p float64) bool { return p > 0 && w.Float64() < p }

// befalls is chance for a fault.
func (w *world) befalls(p float64) bool { return w.now < w.calm && w.chance(p) }

func (w *world) within(d time.Duration) time.Duration { return time.Duration(w.Int64N(int64(d) + 1)) }

// span is as likely to be of any order of magnitude as of another.
func (w *world) span(least, most time.Duration) time.Duration {
	return time.Duration(float64(least) * math.Pow(float64(most)/float64(least), w.Float64()))
}

func pick[T any](w *world, choices ...T) T { return choices[w.IntN(len(choices))] }

// travel is the time that a packet takes, if it arrives.
func (w *world) travel() (d time.Duration, arrives bool) {
	if d = w.latency + w.within(w.latency); w.befalls(w.faults.delay) {
		d += w.span(ms, 15*time.Second)
	}
	return d, !w.befalls(w.faults.lose)
}

// log adds a line to the trace. The text is made only if that is wanted.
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
	w.posted++
	heap.Push(&w.agenda, &step{w.now + max(d, 0), w.posted, do})
}

// agenda is a [heap.Interface].
type agenda []*step

func (a agenda) Len() int      { return len(a) }
func (a agenda) Swap(i, j int) { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(s any)   { *a = append(*a, s.(*step)) }

func (a agenda) Less(i, j int) bool {
	return a[i].at < a[j].at || a[i].at == a[j].at && a[i].serial < a[j].serial
}

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}
