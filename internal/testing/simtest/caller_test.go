package simtest

import (
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

var (
	errCanceled   = errors.New("canceled")
	errMarkedLost = errors.New("marked as lost")
)

// A caller is one call for a lease on one lock, and what is then done with that lease.
type caller struct {
	client     *client
	w          *world
	lock       *lock
	name       string
	request    hold.Call
	lease      *hold.Lease // nil until the call starts
	inWithLock bool
	// sharedWhenMarked means that it was marked as lost while other leases were on its hold.
	sharedWhenMarked bool
	outer            *caller // the outermost caller whose hold it shares, if it is nested
	// resumed means that the lease came from a handle.
	resumed bool
	// onReturn, unless nil, gets the outcome of the call, and then the caller does no work by itself.
	onReturn, onStop func(error)
	onQueued         func()

	phase                          phase
	startedAt, queuedAt, offeredAt time.Duration
	deadline                       time.Duration
	waiting                        *goroutine
	mode                           wire.Mode // that it relies on
	stopCause                      error
	stoppedAt                      time.Duration // when it was first told to stop
	fence                          int64         // 0 until it has a lease
	// pending counts its method calls that have not returned yet.
	pending int
	// reported counts the events "acquired" that have had no event for their end.
	reported int
	upgrades int // that were started
}

type phase int

const (
	waiting phase = iota
	holding
	finished
)

func (w *world) newSpec() hold.Spec {
	s := hold.Spec{
		Mode: pick(w, wire.Exclusive, wire.Exclusive, wire.Read, wire.Read, wire.Permits), Renewal: true,
		TTL: pick(w, 30*ms, 300*ms, time.Second, 5*time.Second, 20*time.Second, time.Hour), MaxWaiters: pick(w, 1000, 1000, 1000, 2),
	}
	if w.healthy() {
		s.TTL = max(s.TTL, time.Second)
	}
	if w.hasOnlyRestarts() {
		s.TTL = max(s.TTL, 5*time.Second)
	}
	if w.chance(0.15) {
		s.Replicas = wire.Replicas{Count: 1, Timeout: time.Second}
	}
	if w.chance(0.15) {
		s.HeadStart = w.span(ms, 10*time.Second)
	}
	if w.chance(0.25) {
		s.StopTime = w.span(ms, 5*time.Second).Truncate(ms)
	}
	switch kind := w.IntN(10); {
	case kind < 3 && s.Mode != wire.Permits:
		s.Turn = w.span(100*us, time.Second).Truncate(us)
	case kind == 3:
		s.Mode, s.Once = wire.Exclusive, true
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

// startCall starts a call for one lock or, if there are several, perhaps for a combination.
func (p *process) startCall() {
	w := p.w
	if len(w.locks) > 1 && w.chance(0.6) {
		p.startCombinedCall()
		return
	}
	pick(w, p.clients...).newCaller(pick(w, w.keys...), pick(w, w.specs...)).acquireAtRandom()
}

func (c *client) newCaller(key string, s hold.Spec) *caller {
	w := c.w
	params := wire.Params{Mode: s.Mode, TTL: s.Stored(s.FirstTTL()), Client: c.name}
	if s.Mode == wire.Permits {
		params.Permits, params.Capacity = 1+w.Int64N(2), 3
	}
	s.Key, s.Params = key, params.Encode()
	if s.StopTime > 0 {
		s.Params += wire.Note(wire.NoteStop, strconv.FormatInt(s.StopTime.Microseconds(), 10))
	}
	if s.Turn > 0 {
		s.Params += wire.Note(wire.NoteTurn, strconv.FormatInt(s.Turn.Microseconds(), 10))
	}
	caller := &caller{client: c, w: w, lock: c.server.locks[key], name: fmt.Sprintf("%s/%d", c.name, len(w.callers)), mode: s.Mode, startedAt: w.now}
	caller.request = hold.Call{Spec: &s, Holder: caller}
	w.callers = append(w.callers, caller)
	return caller
}

func (c *caller) log(what string, err error) {
	c.w.log(c.name, func() string { return fmt.Sprintf("%s: %v", what, err) })
}

func (c *caller) acquireAtRandom() {
	c.deadline = c.w.someDeadline()
	c.request.Wait = c.w.someWait()
	if c.deadline > 0 {
		c.request.Deadline = c.client.clock().Add(c.deadline - c.w.now)
		c.request.WorkDeadline = c.request.Deadline
	}
	spec := c.request.Spec
	isMutex := spec.Mode == wire.Exclusive && spec.Turn == 0 && !spec.Once && !spec.FullTTL
	c.request.MayTakeOver = isMutex && c.waits() && spec.Renewal && spec.MinHold+spec.MaxHold == 0 && c.w.chance(0.8)
	c.request.InBackground = c.request.Spec.Once && c.w.chance(0.3)
	if c.waits() && c.w.chance(0.25) {
		c.request.Note = wire.Note(wire.NoteHolds, pick(c.w, "one", "another"))
	}
	c.acquire()
}

func (c *caller) acquire() {
	c.w.log(c.name, func() string { return fmt.Sprintf("asks: waits %t, %+v", c.waits(), *c.request.Spec) })
	c.lease = c.client.table.Acquire(c.request)
	c.take()
}

// cancel ends the context of a call that may still be waiting.
func (c *caller) cancel() {
	if c.phase == waiting {
		c.deadline = c.w.now
		c.client.after(0, func() { c.waiting.resume() })
	}
}

func (c *caller) take() {
	w := c.w
	l := c.lease
	c.offeredAt = w.now
	c.waiting = c.client.await(l.Task(), c.deadline, func() {
		if c.deadline > 0 && w.now >= c.deadline {
			l.Cancel(errCanceled)
		}
		switch state, err := l.Take(); state {
		case hold.Waiting:
			w.note(c.name, "finds that its grant has expired")
			c.take()
		case hold.Live:
			w.note(c.name, "has a lease")
			c.phase = holding
			c.checkTaken()
			if c.request.Spec.Once {
				c.checkMostTimeLeft()
			}
			if c.onReturn != nil {
				c.onReturn(nil)
			} else {
				c.work()
			}
		case hold.Recorded:
			w.note(c.name, "has a record")
			c.phase = finished
			c.checkFresh(l.Status().Result)
		default:
			c.log("fails", err)
			c.checkFailure(err)
			w.checkHealthy(c.name, "the call", err)
			c.phase = finished
			c.await(l.Task(), func() {
				if c.onReturn != nil {
					c.onReturn(err)
				}
			})
		}
	})
	c.waiting.onWake = func() { c.offeredAt = w.now }
}

// await waits for a task that the caller never abandons.
func (c *caller) await(task *hold.Task, then func()) {
	c.pending++
	c.client.await(task, 0, func() {
		c.pending--
		then()
	})
}

// work does a few things to the lease, each as if on a goroutine of its own.
func (c *caller) work() {
	p, w, spec := c.client, c.w, c.request.Spec
	length := w.span(us/10, min(3*spec.TTL, 4*time.Second))
	if !spec.Renewal && spec.TTL < time.Minute && w.chance(0.2) {
		length += spec.TTL
	}
	if w.chance(0.3) || spec.Once {
		c.enterWithLock()
	}
	for range w.IntN(4) {
		p.after(w.within(length), pick(w, c.extend, c.upgrade, c.upgrade, c.downgrade, c.detach, c.nest, c.poll, c.markLost))
	}
	if spec.Once && w.chance(0.8) {
		p.after(length, c.record)
	} else {
		p.after(length, func() { c.unlock(func(error) {}) })
	}
	if c.outer == nil && len(w.callers) < 24 && w.chance(0.4) {
		p.after(length+w.within(w.latency), func() { p.newCaller(spec.Key, *spec).acquireAtRandom() })
	}
}

// call waits for an operation on the lease, and runs onSuccess if that succeeds.
func (c *caller) call(what string, task *hold.Task, onSuccess func()) {
	c.log(what+" begins", nil)
	c.pending++
	c.client.complete(task, func(err error) {
		c.pending--
		c.log(what, err)
		c.w.checkHealthy(c.name, what, err)
		if err == nil {
			c.w.seen[what]++
			onSuccess()
		}
	})
}

func (w *world) someWait() hold.Wait {
	return pick(w, hold.NoWait, hold.WaitForHolders, hold.WaitForHolders, hold.WaitForHolders, hold.WaitThroughOutage)
}

func (c *caller) waits() bool { return c.request.Wait != hold.NoWait }

func (c *caller) enterWithLock() {
	c.inWithLock = true
	c.lease.EnterWithLock()
}

// status returns that of a call that has ended, if the call has never started.
func (c *caller) status() hold.Status {
	if c.lease == nil {
		return hold.Status{State: hold.Ended}
	}
	return c.lease.Status()
}

func (c *caller) err() error { return c.lease.Err() }

func (c *caller) poll() {
	if c.err() == nil && !c.client.clock().Before(c.status().ValidUntil) {
		c.w.fail("%s is told that its lease is live, after its deadline", c.name)
	}
}

func (c *caller) extend() {
	c.call("extends", c.lease.Extend(c.w.span(10*ms, 8*time.Second)), func() {})
}

func (c *caller) upgrade() {
	w := c.w
	task, err := c.lease.Upgrade(w.someWait())
	c.log("upgrade begins", err)
	if err != nil {
		return
	}
	c.pending++
	c.upgrades++
	deadline := w.someDeadline()
	c.client.await(task, deadline, func() {
		c.pending--
		var cause error
		if deadline > 0 && w.now >= deadline {
			cause = errCanceled
		}
		c.call("upgrades", c.lease.EndUpgrade(cause), func() {
			c.mode = wire.Exclusive
			c.checkFence()
		})
	})
}

func (c *caller) downgrade() {
	task := c.lease.Downgrade()
	if !task.Done() {
		c.mode = wire.Read
	}
	upgrades := c.upgrades
	c.call("downgrades", task, func() {
		if h := c.lock.holder(c.status().Stamp); h != nil && !c.lock.restored && h.Mode != wire.Read && c.upgrades == upgrades && c.phase == holding {
			c.w.fail("%s has downgraded, and Redis does not know", c.name)
		}
	})
}

func (c *caller) detach() {
	w := c.w
	c.call("detaches", c.lease.Detach(), func() {
		handle := c.lease.Handle()
		w.token(handle.Token).isHandle = true
		for range w.IntN(3) {
			next := pick(w, c.client.server.clients...)
			next.after(w.span(us, 2*time.Second), func() { next.resume(c.lock.key, handle, 3) })
		}
	})
}

func (c *client) resume(key string, handle wire.Handle, tries int) {
	w := c.w
	caller := c.newCaller(key, hold.Spec{Mode: handle.Mode, TTL: pick(w, w.specs...).TTL, MinHold: handle.MinHold, MaxHold: handle.MaxHold, Renewal: true})
	caller.resumed, caller.deadline = true, w.someDeadline()
	w.note(caller.name, "resumes")
	caller.lease = c.table.Resume(caller.request, handle)
	caller.take()
	if caller.deadline > 0 && tries > 1 {
		c.after(caller.deadline-w.now+w.span(us, time.Second), func() { c.resume(key, handle, tries-1) })
	}
}

// nest is a call under the lease, which shares its hold if it may.
func (c *caller) nest() {
	inner := c.client.newCaller(c.lock.key, hold.Spec{Mode: pick(c.w, wire.Read, wire.Exclusive), TTL: c.request.Spec.TTL})
	inner.lease, _ = c.lease.Reenter(inner.request, true)
	if inner.lease == nil {
		inner.phase = finished
		return
	}
	c.w.note(inner.name, "is nested")
	inner.outer, inner.phase = c.outermost(), holding
	inner.work()
}

func (c *caller) outermost() *caller {
	if c.outer != nil {
		return c.outer
	}
	return c
}

func (c *caller) markLost() {
	if !c.w.healthy() && c.phase == holding && c.w.chance(0.3) {
		c.w.note(c.name, "is marked as lost")
		c.sharedWhenMarked = c.sharedWhenMarked || !c.status().Alone
		c.lease.MarkLost(errMarkedLost)
	}
}

func (c *caller) unlock(then func(error)) {
	c.phase = finished
	c.log("unlock begins", nil)
	c.lease.End()
	task := c.lease.Unlock(2 * time.Second)
	c.await(task, func() {
		c.log("unlock", task.Err())
		c.checkUnlocked(task.Err())
		then(task.Err())
	})
}

// Stop implements [hold.Holder].
func (c *caller) Stop(cause error) {
	c.log("must stop", cause)
	if c.stopCause == nil {
		c.stoppedAt = c.w.now
	}
	if c.stopCause == nil || errors.Is(c.stopCause, lockerr.ErrClosed) {
		c.stopCause = cause
	}
	if errors.Is(cause, lockerr.ErrLeaseLost) {
		c.w.seen["loses its lease"]++
	}
	if c.request.InBackground && errors.Is(cause, lockerr.ErrClosed) && !c.client.closed {
		c.w.fail("Shutdown stops %s, which runs in the background", c.name)
	}
	c.w.checkHealthy(c.name, "the lease", cause)
	c.checkSurvives(cause)
	if c.onStop != nil {
		c.onStop(cause)
	}
}

// Report implements [hold.Holder].
func (c *caller) Report(e hold.Event) {
	c.log("event "+string(e.Kind), e.Err)
	if e.Kind == hold.EventQueued && c.queuedAt == 0 {
		c.queuedAt = c.w.now
	}
	if e.Kind == hold.EventQueued && c.onQueued != nil {
		c.onQueued()
	}
	c.checkEvent(e)
}
