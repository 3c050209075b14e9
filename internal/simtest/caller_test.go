package simtest

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

var (
	errCancelled = errors.New("cancelled")
	errForfeit   = errors.New("forfeit")
)

// A caller is one call for a lease, and what is then done with it.
type caller struct {
	p     *process
	name  string
	lease hold.Lease
	outer *caller // whose use it shares
	// resumed means that the lease came from a handle.
	resumed bool

	phase                    phase
	started, queued, offered time.Duration
	deadline                 time.Duration
	mode                     wire.Mode // that it relies on
	stopped                  error
	fence                    int64 // 0 until it has a lease
	// pending counts its calls that have yet to return.
	pending int
	// reported counts the events "acquired" without an end.
	reported int
	upgrades int // begun
}

type phase int

const (
	waiting phase = iota
	holding
	finished
)

func (w *world) newSpec() hold.Spec {
	s := hold.Spec{
		Key: key, Mode: pick(w, wire.Exclusive, wire.Exclusive, wire.Read, wire.Read, wire.Permits), Renewal: true,
		TTL: pick(w, 30*ms, 300*ms, time.Second, 5*time.Second, 20*time.Second, time.Hour), MaxWaiters: pick(w, 1000, 1000, 1000, 2),
	}
	if w.healthy() {
		s.TTL = max(s.TTL, time.Second)
	}
	if w.chance(0.15) {
		s.Replicas = wire.Replicas{Count: 1, Timeout: time.Second}
	}
	if w.chance(0.15) {
		s.HeadStart = w.span(ms, 10*time.Second)
	}
	switch kind := w.IntN(10); {
	case kind < 3 && s.Mode != wire.Permits:
		s.Turn = w.span(100*us, time.Second).Truncate(us)
	case kind == 3:
		s.Mode, s.RecordTTL = wire.Exclusive, w.span(10*ms, 5*time.Second)
	case kind == 4:
		s.Renewal = false
	case kind == 5:
		s.MaxHold = w.span(time.Second, 10*time.Second).Truncate(ms)
	case kind == 6:
		s.MinHold = w.span(ms, 3*time.Second)
	case kind == 7:
		s.FullTTL = true
	}
	return s
}

func (p *process) newCaller(s hold.Spec) *caller {
	request := wire.Params{Mode: s.Mode, TTL: s.FirstTTL(), Client: p.name}
	if s.Mode == wire.Permits {
		request.Permits, request.Capacity = 1+p.w.Int64N(2), 3
	}
	if s.Params = request.Encode(); s.Turn > 0 {
		s.Params += wire.Note(wire.NoteTurn, strconv.FormatInt(s.Turn.Microseconds(), 10))
	}
	c := &caller{p: p, name: fmt.Sprintf("%s/%d", p.name, len(p.w.callers)), mode: s.Mode, started: p.w.now}
	c.lease.Spec, c.lease.Holder = &s, c
	p.w.callers = append(p.w.callers, c)
	return c
}

func (c *caller) log(what string, err error) {
	c.p.w.log(c.name, func() string { return fmt.Sprintf("%s: %v", what, err) })
}

func (c *caller) acquire() {
	p, w := c.p, c.p.w
	c.deadline, c.lease.Waits = w.someDeadline(), w.chance(0.8)
	if c.lease.Waits && w.chance(0.1) {
		c.lease.Note = wire.Note(wire.NoteHolds, "another")
	}
	w.log(c.name, func() string { return fmt.Sprintf("asks: waits %t, %+v", c.lease.Waits, *c.lease.Spec) })
	p.table.Acquire(&c.lease)
	c.take()
}

func (c *caller) take() {
	p, w, l := c.p, c.p.w, &c.lease
	c.offered = w.now
	p.await(&l.Task, c.deadline, func() {
		if c.deadline > 0 && w.now >= c.deadline {
			p.table.Cancel(l, errCancelled)
		}
		switch state, err := p.table.Take(l); state {
		case hold.Waiting:
			w.note(c.name, "finds that its grant has lapsed")
			c.take()
		case hold.Live:
			w.note(c.name, "has a lease")
			c.phase = holding
			w.checkTaken(c)
			c.work()
		case hold.Recorded:
			w.note(c.name, "has a record")
			c.phase = finished
			w.checkRecorded(c, l.Result)
		default:
			c.log("fails", err)
			w.checkHealthy(c.name, "the call", err)
			c.phase = finished
			c.pending++
			p.await(&l.Task, 0, func() { c.pending-- })
		}
	}).woke = &c.offered
}

// work does a few things to the lease, each as though on a goroutine of its own.
func (c *caller) work() {
	p, w := c.p, c.p.w
	length := w.span(us/10, min(3*c.lease.Spec.TTL, 4*time.Second))
	if !c.lease.Spec.Renewal && c.lease.Spec.TTL < time.Minute && w.chance(0.2) {
		length += c.lease.Spec.TTL
	}
	c.lease.InWithLock = w.chance(0.3) || c.lease.Spec.RecordTTL > 0
	for range w.IntN(4) {
		p.after(w.within(length), pick(w, c.extend, c.upgrade, c.upgrade, c.downgrade, c.detach, c.nest, c.poll, c.forfeit))
	}
	if c.lease.Spec.RecordTTL > 0 && w.chance(0.7) {
		p.after(length, c.record)
	} else {
		p.after(length, c.unlock)
	}
	if c.outer == nil && len(w.callers) < 24 && w.chance(0.4) {
		p.after(length+w.within(w.latency), func() { p.newCaller(*c.lease.Spec).acquire() })
	}
}

// call waits for an operation on the lease.
func (c *caller) call(what string, task *hold.Task, then func()) {
	c.log(what+" begins", nil)
	c.pending++
	c.p.finish(task, func(err error) {
		c.pending--
		c.log(what, err)
		if c.p.w.checkHealthy(c.name, what, err); err == nil {
			c.p.w.seen[what]++
			then()
		}
	})
}

func (c *caller) poll() {
	if c.p.table.Err(&c.lease) == nil && !c.p.clock().Before(c.lease.ValidUntil()) {
		c.p.w.fail("%s is told that its lease is live, after its deadline", c.name)
	}
}

func (c *caller) extend() {
	c.call("extends", c.p.table.Extend(&c.lease, c.p.w.span(10*ms, 8*time.Second)), func() {})
}

func (c *caller) upgrade() {
	p, w := c.p, c.p.w
	task, err := p.table.Upgrade(&c.lease, w.chance(0.8))
	if c.log("upgrade begins", err); err != nil {
		return
	}
	c.pending++
	c.upgrades++
	deadline := w.someDeadline()
	p.await(task, deadline, func() {
		var cause error
		if c.pending--; deadline > 0 && w.now >= deadline {
			cause = errCancelled
		}
		c.call("upgrades", p.table.EndUpgrade(&c.lease, cause), func() {
			c.mode = wire.Exclusive
			w.checkFence(c)
		})
	})
}

func (c *caller) downgrade() {
	task := c.p.table.Downgrade(&c.lease)
	if !task.Done {
		c.mode = wire.Read
	}
	upgrades := c.upgrades
	c.call("downgrades", task, func() {
		if h := c.p.w.redis.holder(c.lease.Stamp()); h != nil && h.Mode != wire.Read && c.upgrades == upgrades && c.phase == holding {
			c.p.w.fail("%s has downgraded, and Redis does not know", c.name)
		}
	})
}

func (c *caller) detach() {
	w := c.p.w
	c.call("detaches", c.p.table.Detach(&c.lease), func() {
		handle := c.lease.Handle()
		w.tokens[handle.Token].handle = true
		for range w.IntN(3) {
			p := pick(w, w.processes...)
			p.after(w.span(us, 2*time.Second), func() { p.resume(handle, 3) })
		}
	})
}

func (p *process) resume(handle wire.Handle, tries int) {
	s := hold.Spec{Key: key, Mode: handle.Mode, TTL: pick(p.w, p.w.specs...).TTL, MinHold: handle.MinHold, MaxHold: handle.MaxHold, Renewal: true}
	c := p.newCaller(s)
	c.resumed, c.deadline = true, p.w.someDeadline()
	p.w.note(c.name, "resumes")
	p.table.Resume(&c.lease, handle)
	c.take()
	if c.deadline > 0 && tries > 1 {
		p.after(c.deadline-p.w.now+p.w.span(us, time.Second), func() { p.resume(handle, tries-1) })
	}
}

// nest is a call under the lease, which shares its hold if it may.
func (c *caller) nest() {
	p := c.p
	inner := p.newCaller(hold.Spec{Key: key, Mode: pick(p.w, wire.Read, wire.Exclusive), TTL: c.lease.Spec.TTL})
	if shared, _ := p.table.Reenter(&c.lease, &inner.lease, true); !shared {
		inner.phase = finished
		return
	}
	p.w.note(inner.name, "is nested")
	inner.outer, inner.phase = c.root(), holding
	inner.work()
}

func (c *caller) root() *caller {
	if c.outer != nil {
		return c.outer
	}
	return c
}

func (c *caller) forfeit() {
	if !c.p.w.healthy() && c.phase == holding && c.p.w.chance(0.3) {
		c.p.w.note(c.name, "forfeits")
		c.p.table.MarkLost(&c.lease, errForfeit)
	}
}

func (c *caller) record() {
	p := c.p
	c.phase = finished
	c.pending++
	c.log("record begins", nil)
	task := p.table.Record(&c.lease, c.name)
	p.await(task, 0, func() {
		c.pending--
		c.log("record", task.Err)
		if p.w.checkHealthy(c.name, "the record", task.Err); task.Err == nil && p.w.redis.voided[c.lease.Stamp()] == 0 {
			p.w.checkRecorded(c, c.name)
		}
		c.unlock()
	})
}

func (c *caller) unlock() {
	p := c.p
	c.phase = finished
	c.pending++
	c.log("unlock begins", nil)
	task := p.table.Unlock(&c.lease, 2*time.Second)
	p.await(task, 0, func() {
		c.pending--
		c.log("unlock", task.Err)
		p.w.checkUnlocked(c, task.Err)
	})
}

// Stop implements [hold.Holder].
func (c *caller) Stop(cause error) {
	c.log("must stop", cause)
	if c.stopped == nil || errors.Is(c.stopped, hold.ErrClosed) {
		c.stopped = cause
	}
	if errors.Is(cause, hold.ErrLeaseLost) {
		c.p.w.seen["loses its lease"]++
	}
	c.p.w.checkHealthy(c.name, "the lease", cause)
}

// Report implements [hold.Holder].
func (c *caller) Report(e hold.Event) {
	c.log("event "+string(e.Kind), e.Err)
	if e.Kind == hold.EventQueued && c.queued == 0 {
		c.queued = c.p.w.now
	}
	c.p.w.checkEvent(c, e)
}
