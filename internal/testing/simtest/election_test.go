package simtest

import (
	"errors"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/leader"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

// settled is how long after the faults the network and the queue of a lock are certainly quiet.
const settled = 100 * time.Second

// An election is on the first lock of the first server. Its last candidate leads long after
// the faults have stopped, and every observer must see it come and go.
type election struct {
	lock     *lock
	terms    map[int64]bool // of the candidates that took office
	lastTerm int64
	over     bool
}

func (w *world) startElection() {
	e := &election{lock: w.locks[0], terms: map[int64]bool{}}
	clients := e.lock.server.clients
	for range 1 + w.IntN(3) {
		c := pick(w, clients...)
		c.after(w.within(w.faultsEnd), func() { e.run(c, w.span(ms, 4*time.Second), func() {}) })
	}
	observer := pick(w, clients...)
	observer.after(w.within(w.faultsEnd), func() { e.observe(observer) })

	last := pick(w, clients...)
	w.after(w.faultsEnd+settled, func() {
		e.over = last.dead || last.draining
		last.after(0, func() { e.run(last, 3*time.Second, func() { e.checkObserved(observer) }) })
	})
}

// run is one term of Election.Run. beforeResigning is called at its end.
func (e *election) run(c *client, length time.Duration, beforeResigning func()) {
	w := c.w
	candidate := c.newCaller(e.lock.key, hold.Spec{Mode: wire.Exclusive, TTL: pick(w, time.Second, 5*time.Second), Renewal: true, FullTTL: true, MaxWaiters: 1000})
	if e.lastTerm == 0 && w.chance(0.3) && w.now < w.faultsEnd {
		candidate.request.Spec.Replicas = wire.Replicas{Count: 1, Timeout: time.Second} // It may be granted the lock, and never lead.
	}
	candidate.request.Wait = hold.WaitForHolders
	announce := func(error) { c.table.Query(wire.Call{Key: e.lock.key, Op: &wire.Announce{}}) }
	candidate.onReturn = func(err error) {
		if err != nil {
			return
		}
		w.note(candidate.name, "takes office")
		e.terms[candidate.fence] = true
		e.lastTerm = candidate.fence
		candidate.enterWithLock()
		candidate.lease.TakeOffice(candidate.name)
		c.after(length, func() {
			beforeResigning()
			candidate.unlock(announce)
		})
	}
	candidate.acquire()
}

// checkObserved is called at the end of the last term.
func (e *election) checkObserved(c *client) {
	w := c.w
	expect := func(term int64) {
		if !c.dead && !c.draining && c.watch.shown != term {
			w.fail("%s shows the term %s, and not %s", c.name, since(c.watch.shown), since(term))
		}
	}
	expect(e.lastTerm)
	w.after(leader.ReadInterval+time.Second, func() {
		expect(0)
		e.over = true
	})
}

// A watch drives a leader.Watch with one observer, as package interlock does.
type watch struct {
	election *election
	client   *client
	state    leader.Watch
	observer *leader.Observer
	step     leader.Step

	reads             int
	reading, prompted bool
	shown, highest    int64
}

func (e *election) observe(c *client) {
	c.watch = &watch{election: e, client: c, step: leader.Step{ReadAfter: leader.ReadInterval}}
	c.watch.observer = c.watch.state.NewObserver()
	c.watch.readNow()
}

// readNow makes a watch, which may be nil, read its election.
func (w *watch) readNow() {
	if w != nil {
		w.prompted = true
		w.read()
	}
}

func (w *watch) read() {
	c, key := w.client, w.election.lock.key
	if w.reading || w.election.over || c.draining {
		return
	}
	w.state.StartRead(c.clock(), w.prompted)
	w.reading, w.prompted = true, false
	w.reads++
	task := c.table.Query(leader.Read(key))
	c.await(task, 0, func() {
		w.reading = false
		if r := leader.Parse(key, task.Result()); r.Err == nil || errors.Is(r.Err, lockerr.ErrWrongKey) {
			w.step = w.state.OnRead(c.clock(), r)
			c.table.ExpectMessage(w.step.MessageSince, leader.ReadInterval)
		}
		if r, ok := w.state.Next(w.observer); ok {
			w.checkYielded(r)
		}
		reads := w.reads
		c.after(w.step.ReadAfter, func() {
			if reads == w.reads {
				w.read()
			}
		})
		if w.prompted {
			w.read()
		}
	})
}

func (w *watch) checkYielded(r leader.Reading) {
	c, term := w.client, r.Leader.Term
	c.w.log(c.name, func() string { return "observes the term " + since(term) })
	if term != 0 {
		c.w.seen["observes a leader"]++
	}
	if term != 0 && !w.election.terms[term] {
		c.w.fail("%s observes the term %s, which nobody has led in", c.name, since(term))
	}
	if r.Err != nil || term != 0 && term < w.highest && !c.server.steppedBack {
		c.w.fail("%s observes the term %s after %s: %v", c.name, since(term), since(w.highest), r.Err)
	}
	w.shown, w.highest = term, max(w.highest, term)
}
