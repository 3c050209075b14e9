package hold_test

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

var errCanceled = errors.New("context canceled")

// A client drives a table as package interlock does. It prints the effects instead of carrying them out.
type client struct {
	t        *testing.T
	out      *strings.Builder
	table    *hold.Table
	now      time.Time
	tokens   int
	callers  map[string]*caller
	requests []*request
	// epoch is the one that replies show.
	epoch wire.Epoch
	// ready has the goroutines that were woken, and run after the present event.
	ready []func()
	// prefix goes before each effect, to show its time while time passes.
	prefix string
}

// newClient returns a client whose subscription works.
func newClient(t *testing.T, out *strings.Builder) *client {
	c := &client{t: t, out: out, callers: map[string]*caller{}}
	c.table = hold.NewTable(hold.Config{
		ClientID: "me", Observed: true,
		NewToken: func() string {
			c.tokens++
			return fmt.Sprint("t", c.tokens)
		},
		OnTransition: func(token string, from, to hold.State) { c.print("%s: %v -> %v", token, from, to) },
	})
	c.setTime(start.Add(-time.Millisecond))
	c.table.OnSubscribed()
	c.table.OnMessage("", wire.Reply{})
	c.setTime(start)
	return c
}

func (c *client) setTime(now time.Time) {
	c.now = now
	c.table.SetTime(now)
}

func (c *client) print(format string, args ...any) {
	fmt.Fprintln(c.out, strings.TrimRight("    "+c.prefix+fmt.Sprintf(format, args...), " "))
}

func (c *client) run(e event) {
	switch e.words[0] {
	case "wait":
		c.wait(e.parseDuration(e.words[1]))
	case "pause":
		c.setTime(c.now.Add(e.parseDuration(e.words[1])))
	case "reply":
		c.reply(e)
	case "unsent":
		c.findRequest(e).unsent = true
	case "message":
		c.table.OnMessage(e.words[1], c.readReply(e, e.words[2], wire.Grant{}, 3*time.Second))
	case "echo":
		c.table.OnMessage("", wire.Reply{})
	case "subscribed":
		c.table.OnSubscribed()
	case "unsubscribed":
		c.table.OnUnsubscribed(errors.New("the connection was cut"))
	case "unreachable":
		c.table.OnUnreachable()
	case "server":
		c.epoch = wire.Epoch{ID: e.text("epoch"), InGrace: e.has("in-grace"), KeepsKeys: e.has("keeps-keys")}
	case "broken":
		c.table.OnBroken(e.words[1])
	case "query":
		c.caller(e.words[1]).await("Query", c.table.Query(wire.Call{Key: "job", Op: &wire.Advance{}}))
	case "shutdown":
		c.caller("client").await("Drain", c.table.Drain())
	case "close":
		c.caller("client").await("Close", c.table.Close())
	case "status":
		c.printStatus()
	default:
		c.caller(e.words[1]).run(e)
	}
	c.settle()
}

// wait lets time pass, with the timer firing whenever it is due.
func (c *client) wait(d time.Duration) {
	end := c.now.Add(d)
	for at, ok := c.table.NextTick(); ok && !at.After(end); at, ok = c.table.NextTick() {
		if at.After(c.now) {
			c.setTime(at)
		}
		c.prefix = fmt.Sprintf("at %v: ", c.now.Sub(start))
		c.table.Tick()
		c.settle()
	}
	c.setTime(end)
	c.prefix = ""
}

// settle prints the effects of an event, and runs the goroutines that it woke.
func (c *client) settle() {
	for c.printEffects(); len(c.ready) > 0; c.printEffects() {
		next := c.ready[0]
		c.ready = c.ready[1:]
		next()
	}
}

func (c *client) printEffects() {
	effects := c.table.Flush(c.send)
	for _, e := range effects.Events {
		e.Holder.Report(e)
	}
	for _, stop := range effects.Stop {
		stop.Holder.Stop(stop.Cause)
	}
	for _, waker := range effects.Wake {
		waker.Wake()
	}
	for _, w := range effects.Warnings {
		if errors.Is(w.Err, hold.ErrIllegalTransition) {
			c.t.Fatalf("%v, after\n%s", w.Err, c.out)
		}
		c.print("warn that waiters poll: %v", w.Err)
	}
	if effects.Resubscribe {
		c.print("subscribe again")
	}
}

func (c *client) printStatus() {
	f := fields{"the table"}
	f.flag("is empty", c.table.Size() == 0)
	f.flag("is in use", c.table.Size() > 0)
	if at, ok := c.table.NextTick(); ok {
		f = append(f, fmt.Sprint("with a timer at ", at.Sub(start)))
	}
	f.flag("and holds to reclaim", c.table.WatchesEpochs())
	f.flag("and gets no messages", !c.table.Listening())
	c.print("%v", f)
}

// A caller is a goroutine that asks for one lease, and then uses it.
type caller struct {
	*client
	name  string
	lease *hold.Lease
	// latest is the goroutine that blocked last. slow is one that runs only at the event "run".
	latest, slow *blocked
}

func (c *client) caller(name string) *caller {
	if c.callers[name] == nil {
		c.callers[name] = &caller{client: c, name: name}
	}
	return c.callers[name]
}

func (c *caller) run(e event) {
	l := c.lease
	switch e.words[0] {
	case "lock":
		c.begin(e, c.table.Acquire(c.describeCall(e)))
		c.take()
	case "resume":
		call := c.describeCall(e)
		stamp := e.serverTime("stamp", start.UnixMicro())
		c.begin(e, c.table.Resume(call, wire.Handle{Token: "handle", Grant: wire.Grant{Stamp: stamp, Fence: stamp, Mode: call.Spec.Mode}}))
		c.take()
	case "nest":
		nested, err := c.caller(e.text("in")).lease.Reenter(c.describeCall(e), e.has("reentrant"))
		if nested != nil {
			c.begin(e, nested)
		}
		c.print("%s: shares the hold: %t, %v", c.name, nested != nil, err)
	case "end":
		l.End()
	case "run":
		c.slow.resume(nil)
	case "cancel":
		c.latest.resume(errCanceled)
	case "check":
		c.printLease(l.Err())
	case "unlock":
		c.await("Unlock", l.Unlock(2*time.Second))
	case "extend":
		c.await("Extend", l.Extend(e.parseDuration(e.words[2])))
	case "upgrade":
		c.upgrade(e.wait())
	case "downgrade":
		c.await("Downgrade", l.Downgrade())
	case "detach":
		c.await("Detach", l.Detach())
	case "record":
		c.await("Record", l.Record(hold.Outcome{Text: e.words[2], Failed: e.has("failed")}, e.duration("for", time.Minute)))
	case "lead":
		c.await("TakeOffice", l.TakeOffice(c.name))
	case "write":
		c.write(e)
	case "lose":
		l.MarkLost(errors.New("another part was lost"))
	default:
		c.t.Fatalf("unknown event %v", e.words)
	}
	if e.has("slow") {
		c.slow = c.latest
	}
}

func (c *caller) begin(e event, l *hold.Lease) {
	c.lease = l
	l.SetDelivered(!e.has("undelivered"))
	if e.has("withlock") {
		l.EnterWithLock()
	}
}

func (c *caller) describeCall(e event) hold.Call {
	spec := &hold.Spec{
		Key: "job", Mode: wire.Exclusive, TTL: e.duration("ttl", 15*time.Second), Renewal: !e.has("norenew"),
		MinHold: e.duration("minhold", 0), MaxHold: e.duration("maxhold", 0), HeadStart: e.duration("headstart", 0),
		MaxWaiters: 100, Turn: e.duration("turn", 0), Once: e.has("once"), FullTTL: e.has("fullttl"),
	}
	spec.StopTime = e.duration("stop", 0)
	if e.has("key") {
		spec.Key = e.text("key")
	}
	if e.has("read") {
		spec.Mode = wire.Read
	} else if e.has("permits") {
		spec.Mode = wire.Permits
	}
	if e.has("replicas") {
		spec.Replicas = wire.Replicas{Count: 1, Timeout: time.Second}
	}
	call := hold.Call{
		Spec:         spec,
		Holder:       c,
		Wait:         e.wait(),
		Note:         e.text("note"),
		TokenPrefix:  e.text("tokenprefix"),
		Ticket:       e.serverTime("ticket", 0),
		InBackground: e.has("background"),
		MayTakeOver:  e.has("mutex"),
	}
	if e.has("deadline") {
		call.Deadline = start.Add(e.duration("deadline", 0))
		call.WorkDeadline = call.Deadline
	}
	return call
}

// A blocked is a goroutine of a caller that waits for a task.
type blocked struct {
	caller *caller
	task   *hold.Task
	then   func(canceled error)
}

// block makes a goroutine wait for a task, and then continue.
func (c *caller) block(task *hold.Task, then func(canceled error)) {
	b := &blocked{c, task, then}
	c.latest = b
	if task.Done() {
		b.Wake()
	} else {
		task.WakeWhenDone(b)
	}
}

// Wake implements [hold.Waker].
func (b *blocked) Wake() {
	if c := b.caller; c.slow == b {
		c.print("%s is woken, but does not run yet", c.name)
	} else {
		c.ready = append(c.ready, func() { b.resume(nil) })
	}
}

func (b *blocked) resume(canceled error) {
	b.task.WakeWhenDone(nil)
	b.then(canceled)
}

// await waits for the task of a method, and prints what the method returns.
func (c *caller) await(method string, task *hold.Task) {
	c.block(task, func(canceled error) {
		if canceled != nil {
			task.Abandon(canceled)
		}
		f := fields{fmt.Sprintf("%s: %s returns %v", c.name, method, task.Err())}
		f.flag("with "+task.Left().String()+" left", method == "Extend" && task.Err() == nil)
		if task.Result() != nil {
			f.flag("with the reply "+string(task.Result().Status), task.Result().Status != "")
			f.flag("and may have run", task.Result().MayHaveRun)
		}
		c.print("%v", f)
	})
}

func (c *caller) take() {
	c.block(c.lease.Task(), func(canceled error) {
		if canceled != nil {
			c.lease.Cancel(canceled)
		}
		switch state, err := c.lease.Take(); state {
		case hold.Waiting:
			c.take()
		case hold.Live:
			c.printLease(nil)
		case hold.Recorded:
			c.print("%s gets the result %q", c.name, c.lease.Status().Result)
		default:
			c.block(c.lease.Task(), func(error) { c.print("%s: Lock returns %v", c.name, err) })
		}
	})
}

func (c *caller) upgrade(wait hold.Wait) {
	task, err := c.lease.Upgrade(wait)
	if err != nil {
		c.print("%s: Upgrade returns %v", c.name, err)
		return
	}
	c.block(task, func(canceled error) { c.await("Upgrade", c.lease.EndUpgrade(canceled)) })
}

// write asks for the guard of a write. With the option unanswered, that write then gets no answer.
func (c *caller) write(e event) {
	guard, sync, err := c.lease.Guard()
	switch {
	case sync != nil:
		c.await("The wait for Redis", sync)
	case err != nil:
		c.print("%s may not write: %v", c.name, err)
	default:
		c.print("%s writes with fence=%v number=%d", c.name, sinceStart(guard.Fence), guard.Number)
	}
	if e.has("unanswered") {
		c.lease.OnGuardUnanswered(guard)
	}
	if e.has("absent") {
		c.lease.OnGuardFailed(&wire.Result{Epoch: wire.Epoch{ID: e.text("epoch")}})
	} else if e.has("changed") {
		c.lease.OnGuardFailed(nil)
	}
}

func (c *caller) printLease(err error) {
	if err != nil {
		c.print("%s has no lease: %v", c.name, err)
		return
	}
	c.print("%s has a lease with fence=%v, valid until %v", c.name, sinceStart(c.lease.Status().Fence), c.lease.Status().ValidUntil.Sub(start))
}

// Stop implements [hold.Holder].
func (c *caller) Stop(cause error) { c.print("%s must stop: %v", c.name, cause) }

// Report implements [hold.Holder].
func (c *caller) Report(e hold.Event) {
	f := fields{"event", c.name, string(e.Kind)}
	f.flag("read", e.Mode == wire.Read)
	f.number("position", int64(e.Position))
	f.flag("after-queuing", e.Queued)
	f.duration("waited", e.Waited)
	f.duration("held", e.Held)
	f.flag(fmt.Sprintf("(%v)", e.Err), e.Err != nil)
	f.flag("at the wrong time", e.Time.After(c.now) || e.Time.Before(start))
	c.print("%v", f)
}
