package simtest

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

const readTimeout = 3 * time.Second

var (
	errTimeout   = errors.New("timeout")
	errLoading   = errors.New("LOADING")
	errPassword  = errors.New("WRONGPASS")
	errLate      = errors.New("late")
	errWithdrawn = errors.New("withdrawn")
)

// A carrier keeps the transport's promises for one request, and no more than those:
// it sends copies, and reports each as answered, never run, or in doubt.
type carrier struct {
	p       *process
	request *hold.Request
	id      int
	started time.Duration

	copies, flying  int
	doubt           bool
	withdrawn, over bool
}

// A packet is one copy of a request.
type packet struct {
	*carrier
	number   int
	sent     time.Time // by the sender's clock
	left     time.Duration
	void     int64
	repeated bool // by a proxy, and unknown to the sender
	landed   bool // its sender has had its outcome
}

func (p *process) send(req *hold.Request) {
	p.requests++
	c := &carrier{p: p, request: req, id: p.requests, started: p.w.now}
	req.Carrier = c
	p.w.checkRequest(req.Op)
	c.copyAfter(pick(p.w, 0, 0, p.w.within(p.w.latency)))
}

// Withdraw implements [hold.Carrier].
func (c *carrier) Withdraw() wire.Result {
	if c.over {
		return wire.Result{Err: errWithdrawn}
	}
	c.withdrawn, c.over = true, c.flying == 0
	return wire.Result{Err: errWithdrawn, Final: c.over, Doubt: c.doubt}
}

// copyAfter sends a copy after d, unless another has gone by then.
func (c *carrier) copyAfter(d time.Duration) {
	copies := c.copies
	c.p.after(d, func() {
		if !c.over && !c.withdrawn && c.copies == copies {
			c.copy()
		}
	})
}

func (c *carrier) copy() {
	p, w := c.p, c.p.w
	c.copies++
	c.flying++
	k := &packet{carrier: c, number: c.copies, sent: p.clock(), left: w.now, void: p.server.Void(p.clock())}
	w.log(p.name, func() string { return "sends " + k.String() })
	silence := 500 * ms
	if c.request.Resend > 0 {
		silence = min(silence, max(c.request.Resend, 20*ms, 8*w.latency))
	}
	c.copyAfter(silence << min(c.copies-1, 3))
	p.after(readTimeout, func() { k.land(wire.Result{Err: errTimeout, Doubt: true}) })
	if d, arrives := w.travel(); arrives && w.now >= p.cutOff {
		w.after(d, k.arrive)
	}
	if w.befalls(w.faults.repeat) {
		repeat := *k
		repeat.repeated, repeat.landed = true, true
		w.after(w.span(w.latency, 12*time.Second), repeat.arrive)
	}
}

func (k *packet) arrive() {
	w := k.p.w
	if w.now < w.redis.stalled {
		w.after(w.redis.stalled-w.now+w.within(w.latency), k.arrive)
		return
	}
	r := wire.Result{Sent: k.sent, Replicated: k.request.Replicas.Count == 0 || !w.befalls(w.faults.refuse)}
	switch {
	case w.now < w.redis.down:
		r.Err = errLoading
	case w.befalls(w.faults.refuse / 2):
		r.Err = pick(w, errLoading, errLoading, errPassword)
		r.Permanent = errors.Is(r.Err, errPassword)
	default:
		r.Reply = w.runChecked(k)
		w.log("redis", func() string { return "runs " + k.String() + ": " + describeReply(&r.Reply) })
		if w.befalls(w.faults.refuse / 2) {
			r = wire.Result{Err: errTimeout, Doubt: true} // from a proxy
		}
	}
	if d, arrives := w.travel(); arrives && w.now >= k.p.cutOff {
		k.p.after(d, func() { k.land(r) })
	}
}

func (k *packet) land(r wire.Result) {
	if k.landed {
		return
	}
	p, c := k.p, k.carrier
	p.server.Observe(&r.Reply, p.clock())
	if r.Status == wire.Late {
		p.w.note(p.name, "is told that a copy was late")
		r.Err = errLate
	}
	k.landed, c.doubt = true, c.doubt || r.Doubt
	if c.flying--; c.over {
		return
	}
	patience := c.request.Patience
	givesUp := r.Permanent && patience != wire.Stubborn || patience == wire.Brief && p.w.now-c.started >= time.Second
	if c.over = r.Err == nil || c.withdrawn && c.flying == 0 || !c.withdrawn && givesUp; c.over {
		r.Final, r.Doubt = true, c.doubt || c.flying > 0
	} else if k.number == c.copies {
		c.copyAfter(min(5*ms<<min(c.copies, 10), time.Second))
	}
	if op, ok := c.request.Op.(*wire.Acquire); ok && r.Status == wire.Queued {
		p.w.tokens[op.Token].ticket, p.w.tokens[op.Token].queued = r.Ticket, r.Now
	}
	p.w.log(p.name, func() string {
		return fmt.Sprintf("gets #%d.%d: %s, error %v, final %t, doubt %t", c.id, k.number, r.Status, r.Err, r.Final, r.Doubt)
	})
	p.table.Answer(p.clock(), c.request, &r)
}

func (k *packet) String() string {
	text := fmt.Sprintf("%s#%d.%d %T%+[4]v", k.p.name, k.id, k.number, k.request.Op)
	if k.repeated {
		text += ", repeated by a proxy"
	}
	return strings.NewReplacer("*wire.", "", "&{", "{").Replace(text)
}
