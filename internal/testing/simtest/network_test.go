package simtest

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

var (
	errLoading  = errors.New("LOADING")
	errPassword = errors.New("WRONGPASS")
)

// A packet is an attempt on its way through the network.
type packet struct {
	*attempt
	from     *client
	left     time.Duration
	notAfter int64
	rules    *wire.Rules // nil without a grace period
	repeated bool        // by a proxy, without the sender's knowledge
}

// A batch is the fate of the attempts that a client has sent last.
type batch struct {
	left, travel time.Duration
	arrives      bool
}

// travel returns the time that a packet takes, if it arrives.
func (c *client) travel() (d time.Duration, arrives bool) {
	w := c.w
	d = w.latency + w.within(w.latency)
	if w.faultChance(w.faults.delay) {
		d += w.span(ms, 15*time.Second)
	}
	return d, !w.faultChance(w.faults.lose) && w.now >= c.cutOffUntil
}

func (c *client) send(req *hold.Request) hold.Carrier {
	w := c.w
	carrier := &carrier{link: c, call: req.Call(), started: c.clock(), roundTrip: 4 * w.latency}
	carrier.report = func(a *attempt, r *wire.Result) {
		if op, ok := req.Call().Op.(*wire.Acquire); ok && r.Status == wire.Queued {
			w.token(op.Token).ticket, w.token(op.Token).queuedAt = r.Ticket, r.Now
		}
		w.log(c.name, func() string {
			return fmt.Sprintf("gets for %s: %s, error %v, final %t, may have run %t", a, r.Status, r.Err, r.Final, r.MayHaveRun)
		})
		c.table.OnResult(req, r)
	}
	w.checkRequest(req.Call().Op)
	carrier.attemptAfter(pick(w, 0, 0, w.within(w.latency)))
	return carrier
}

func (c *client) transmit(a *attempt) {
	w := c.w
	p := &packet{attempt: a, from: c, left: w.now, notAfter: c.info.NotAfter(c.clock())}
	if c.epochs != nil && a.call.Op.Script().Checked != nil {
		rules := c.epochs.Rules(a.call.Op, c.clock())
		p.rules = &rules
	}
	w.log(c.name, func() string { return "sends " + a.String() })
	// Attempts that leave together may be in one batch. They are then lost together, or run at one moment.
	// The model check shows that the script of a batch does what its calls would do one after another.
	if c.batch.left == w.now && w.chance(0.7) {
		w.seen["is in a batch"]++
	} else {
		c.batch.left = w.now
		c.batch.travel, c.batch.arrives = c.travel()
	}
	if c.batch.arrives {
		w.after(c.batch.travel, p.arrive)
	}
	if w.faultChance(w.faults.repeat) {
		repeat := *p
		repeat.repeated = true
		w.after(w.span(w.latency, 12*time.Second), repeat.arrive)
	}
}

func (p *packet) arrive() {
	c, s, w := p.from, p.from.server, p.from.w
	if w.now < s.stalledUntil {
		w.after(s.stalledUntil-w.now+w.within(w.latency), p.arrive)
		return
	}
	r := wire.Result{Replicated: p.call.Replicas.Count == 0 || !w.faultChance(w.faults.refuse)}
	var report wire.Report
	switch {
	case s.isDown():
		r.Err = errLoading
	case w.faultChance(w.faults.refuse / 2):
		r.Err = pick(w, errLoading, errLoading, errPassword)
		r.Permanent = errors.Is(r.Err, errPassword)
	default:
		k := s.locks[p.call.Key]
		report, r.Reply = k.runInFrame(p)
		w.log(k.name, func() string {
			return fmt.Sprintf("runs %s (repeated: %t): %s", p, p.repeated, describeReply(&r.Reply))
		})
		if r.Status == wire.Late {
			w.note(k.name, "refuses a late attempt")
		}
		if w.faultChance(w.faults.refuse / 2) {
			r = wire.Result{Err: errTimeout, MayHaveRun: true} // from a proxy
		}
	}
	if d, arrives := c.travel(); arrives && !p.repeated {
		c.after(d, func() {
			if !p.ended {
				c.info.Observe(&r.Reply, c.clock())
			}
			c.finishInEpoch(p, r, report)
		})
	}
}

// publish takes a message to the client, if that is subscribed. A fault may lose, delay or repeat it.
func (c *client) publish(token string, m wire.Reply, then func()) {
	w := c.w
	for again := c.subscribed; again; again = w.faultChance(w.faults.repeat) {
		if d, arrives := c.travel(); arrives {
			c.after(d, func() {
				w.log(c.name, func() string { return "gets the message " + token + " " + describeReply(&m) })
				c.table.OnMessage(token, m)
				then()
			})
		}
	}
}

func (a *attempt) String() string {
	if marker, ok := a.call.Op.(*wire.Marker); ok {
		return fmt.Sprintf("attempt %d for the marker %q (set: %t)", a.number, marker.Name, marker.Set)
	}
	text := fmt.Sprintf("attempt %d of %T%+[2]v", a.number, a.call.Op)
	return strings.NewReplacer("*wire.", "", "&{", "{").Replace(text)
}

// since shortens a time of the server's clock, for the trace.
func since(t int64) string {
	if t == 0 {
		return "-"
	}
	return fmt.Sprintf("%.6f", float64(t-epoch.UnixMicro())/1e6)
}

func describeReply(r *wire.Reply) string {
	switch {
	case r.Holds():
		return fmt.Sprintf("%s at %s: stamp %s, fence %s, until %s", r.Status, since(r.Now), since(r.Stamp), since(r.Fence), since(r.Deadline))
	case r.Status == wire.Queued:
		return fmt.Sprintf("queued at %s: ticket %s", since(r.Now), since(r.Ticket))
	}
	return fmt.Sprintf("%s at %s %q", r.Status, since(r.Now), r.Text)
}
