package simtest

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/quorum"
	"github.com/interlock/interlock/internal/wire"
)

// A combinedCaller is one call to All or Majority. It drives package quorum as package interlock does.
type combinedCaller struct {
	*process
	name     string
	spec     hold.Spec
	call     quorum.Call
	try      func(*combinedLease)
	size     int
	need     int
	ctxErr   error
	lease    *combinedLease // of the latest try
	phase    phase
	majority bool
	// hadGap means that Redis had too few of its parts at some moment while it was holding.
	hadGap bool
}

// A combinedLease is one try of a call.
type combinedLease struct {
	caller    *combinedCaller
	state     quorum.Lease
	parts     []*caller
	calls     []*caller // for parts, whatever became of them
	stopCause error
	onCancel  func()
}

func (p *process) startCombinedCall() {
	w, like := p.w, pick(p.w, p.w.specs...)
	c := &combinedCaller{process: p, name: fmt.Sprint(p.name, "+", len(w.combined)), call: quorum.Call{Waits: w.chance(0.8)}}
	c.spec = hold.Spec{Mode: pick(w, wire.Exclusive, wire.Exclusive, wire.Read), TTL: like.TTL, Renewal: true, MaxWaiters: like.MaxWaiters, StopTime: like.StopTime}
	w.combined = append(w.combined, c)
	if len(w.servers) > 1 && w.chance(0.8) {
		w.note(c.name, "asks for a majority")
		key, prefix, ticket := pick(w, w.keys...), fmt.Sprintf("majority%08d", len(w.combined)), int64(0)
		if c.call.Waits {
			ticket = p.clock().UnixMicro()
		}
		c.size, c.need, c.majority = len(w.servers), len(w.servers)/2+1, true
		c.try = func(l *combinedLease) { l.vote(key, prefix, ticket) }
	} else {
		w.note(c.name, "asks for all")
		c.size, c.need = len(w.keys), len(w.keys)
		c.try = func(l *combinedLease) { l.takeInOrder(pick(w, p.clients...), w.keys) }
	}
	if deadline := w.someDeadline(); deadline > 0 {
		p.after(deadline-w.now, func() {
			c.ctxErr = errCanceled
			if c.phase == waiting {
				c.lease.onCancel()
			}
		})
	}
	c.start()
}

func (c *combinedCaller) start() {
	c.lease = &combinedLease{caller: c, state: quorum.Lease{Size: c.size, Need: c.need}}
	c.lease.onCancel = c.lease.cancelCalls
	c.try(c.lease)
}

// finishTry delivers the lease, starts again, or fails the call.
func (c *combinedCaller) finishTry(err error) {
	w, l := c.w, c.lease
	if err == nil {
		w.note(c.name, map[bool]string{false: "has all", true: "has a majority"}[c.majority])
		c.phase = holding
		c.after(w.span(us, 4*time.Second), func() {
			c.phase = finished
			l.unlock()
		})
		c.after(w.span(us, 4*time.Second), l.extend)
		return
	}
	l.unlock()
	if err = c.call.Check(err, c.ctxErr); err != nil {
		w.log(c.name, func() string { return "fails: " + err.Error() })
		w.checkHealthy(c.name, "the call", err)
		c.phase = finished
		return
	}
	w.note(c.name, "starts again")
	l.onCancel = func() {}
	c.after(hold.CleanupWait, func() {
		c.start()
		if c.ctxErr != nil {
			c.lease.onCancel()
		}
	})
}

func (l *combinedLease) newCall(client *client, key string) *caller {
	spec := l.caller.spec
	spec.TTL = pick(client.w, spec.TTL, spec.TTL, 3*spec.TTL) // Parts then expire at different times.
	part := client.newCaller(key, spec)
	if l.caller.call.Waits {
		part.request.Wait = hold.WaitForHolders
	}
	l.calls = append(l.calls, part)
	return part
}

func (l *combinedLease) cancelCalls() {
	for _, call := range l.calls {
		call.cancel()
	}
}

func (l *combinedLease) takeInOrder(client *client, keys []string) {
	c, part := l.caller, l.newCall(client, keys[0])
	part.onReturn = func(err error) {
		if err == nil && l.add(part) && len(keys) > 1 && c.ctxErr == nil {
			l.takeInOrder(client, keys[1:])
			return
		}
		c.finishTry(c.call.FinishAll(cmp.Or(err, c.ctxErr), cmp.Or(l.err(), l.stopCause), c.ctxErr))
	}
	part.acquire()
}

func (l *combinedLease) vote(key, tokenPrefix string, ticket int64) {
	c, w, over := l.caller, l.caller.w, false
	vote := quorum.NewVote(&c.call, c.size, quorum.Env[*caller]{
		StopCause:   func(part *caller) error { return part.stopCause },
		Silence:     func(int) time.Duration { return 0 },
		IsPermanent: func(err error) bool { return errors.Is(err, lockerr.ErrClosed) || errors.Is(err, errPassword) },
		Jitter:      func(d time.Duration) time.Duration { return d/2 + w.within(d/2) },
	})
	vote.AwaitAll = w.chance(0.5)
	var step func()
	stepSoon := func() { c.after(w.within(w.jitter), step) }
	l.onCancel = stepSoon

	callServer := func(i int) {
		part := l.newCall(c.clients[i], key)
		part.request.TokenPrefix, part.request.Ticket = tokenPrefix, ticket
		part.onQueued = func() {
			vote.OnQueued(i)
			stepSoon()
		}
		part.onStop = func(error) { stepSoon() }
		part.onReturn = func(err error) {
			granted := map[bool]*caller{true: part}[err == nil]
			release, late := vote.OnReturn(c.clock(), i, granted, err)
			if late != nil && l.add(late) {
				w.note(c.name, "gets a late vote")
			}
			if release != nil {
				release.unlock(func(error) {})
			}
			stepSoon()
		}
		part.acquire()
		if l.stopCause != nil {
			part.cancel()
		}
	}
	steps := 0
	step = func() {
		if over {
			return
		}
		s := quorum.Step[*caller]{Outcome: quorum.Lost}
		if c.ctxErr != nil {
			s.Err = vote.Canceled(c.ctxErr)
		} else {
			s = vote.Step(c.clock())
		}
		for _, action := range s.Actions {
			call := func(error) {
				if action.Call {
					callServer(action.Server)
				}
			}
			if action.Release != nil {
				w.note(c.name, "gives up a part of its vote")
				action.Release.unlock(call)
			} else {
				call(nil)
			}
		}
		steps++
		if this := steps; s.Outcome == quorum.Pending {
			c.at(s.WakeAt, func() {
				if this == steps {
					step()
				}
			})
			return
		}
		over = true
		for _, part := range vote.Finish() {
			l.add(part)
		}
		if cause := cmp.Or(l.err(), l.stopCause); s.Err == nil && cause != nil {
			s.Err = quorum.Restart(cause)
		}
		c.finishTry(s.Err)
	}
	step()
}

func (l *combinedLease) partErrors() (errs []error) {
	for _, part := range l.parts {
		errs = append(errs, part.err())
	}
	return errs
}

func (l *combinedLease) err() error { return l.state.Err(l.partErrors()) }

func (l *combinedLease) add(part *caller) bool {
	index, ok := 0, false
	if l.stopCause == nil {
		index, ok = l.state.Add(l.partErrors())
	}
	if !ok {
		part.unlock(func(error) {})
		return false
	}
	l.parts = append(l.parts, part)
	part.onStop = func(cause error) { l.onPartStopped(index, cause) }
	if part.stopCause != nil {
		part.onStop(part.stopCause)
	}
	return true
}

func (l *combinedLease) stop(cause error) {
	l.stopCause = cmp.Or(l.stopCause, cause)
	l.cancelCalls()
}

func (l *combinedLease) onPartStopped(index int, cause error) {
	if l.stopCause != nil {
		return
	}
	switch reaction, cause := l.state.OnPartStopped(index, cause); reaction {
	case quorum.StopWork:
		l.stop(cause)
	case quorum.LoseAll:
		l.caller.w.note(l.caller.name, "loses its combined lease")
		l.state.MarkLost(cause)
		l.stop(cause)
		for _, part := range l.parts {
			part.lease.MarkLost(cause)
		}
	case quorum.ReleasePart:
		l.caller.after(0, func() {
			l.partErrors()
			l.caller.carryOut()
			if l.stopCause == nil {
				l.parts[index].unlock(func(error) {})
			}
		})
	}
}

// deadline is Lease.Deadline: a part that has ended has none in the future.
func (l *combinedLease) deadline() time.Time {
	var deadlines []time.Time
	for _, part := range l.parts {
		deadlines = append(deadlines, map[bool]time.Time{true: part.status().ValidUntil}[part.status().State == hold.Live])
	}
	return l.state.Deadline(deadlines)
}

func (l *combinedLease) extend() {
	const d = 5 * time.Second
	c, started := l.caller, l.caller.clock()
	tally := quorum.Extension{Need: c.need, Pending: len(l.parts)}
	for _, part := range l.parts {
		task := part.lease.Extend(d + hold.SafetyMargin(2*d))
		part.await(task, func() {
			if tally.Outcome() != quorum.Pending {
				return
			}
			tally.Add(task.Err())
			for _, other := range l.parts {
				if other.stopCause != nil || other.phase != holding {
					return
				}
			}
			if tally.Outcome() == quorum.Won && l.deadline().Before(started.Add(d)) {
				c.w.fail("%s was extended, and its deadline is too early", c.name)
			}
		})
	}
}

func (l *combinedLease) unlock() {
	c := l.caller
	loss := l.err()
	l.stop(lockerr.ErrNotHeld)
	tally, pending := l.state.Unlock(), len(l.parts)
	for _, part := range l.parts {
		part.unlock(func(err error) {
			tally.Add(err)
			pending--
			if pending == 0 && loss != nil && tally.Err() == nil {
				c.w.fail("%s had lost its lease, and Unlock does not say so", c.name)
			}
		})
	}
}

// checkHeld is exclusion for a combined lease: Redis has had enough of its parts for all of the time that it is relied on.
func (c *combinedCaller) checkHeld() {
	if c.phase != holding || c.dead {
		return
	}
	l, held := c.lease, 0
	for _, part := range l.parts {
		if part.isExempt() || part.lock.isMissing(part.status().Stamp) || part.lock.holder(part.status().Stamp) != nil {
			held++
		}
	}
	c.hadGap = c.hadGap || held < c.need
	if c.hadGap && l.stopCause == nil && l.state.Err(nil) == nil && (c.isRunning() || c.clock().Before(l.deadline())) {
		c.w.fail("%s relies on a combined lease that has lacked a part", c.name)
	}
}
