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
	p        *process
	left     time.Duration
	void     int64
	repeated bool // by a proxy, and unknown to the sender
}

func (p *process) send(req *hold.Request) hold.Carrier {
	w := p.w
	c := &carrier{link: p, call: &req.Call, started: p.clock(), roundTrip: 4 * w.latency}
	c.report = func(a *attempt, r *wire.Result) {
		if op, ok := req.Call.Op.(*wire.Acquire); ok && r.Status == wire.Queued {
			w.tokens[op.Token].ticket, w.tokens[op.Token].queued = r.Ticket, r.Now
		}
		w.log(p.name, func() string {
			return fmt.Sprintf("gets for %s: %s, error %v, final %t, may have run %t", a, r.Status, r.Err, r.Final, r.MayHaveRun)
		})
		p.table.OnResult(req, r)
	}
	w.checkRequest(req.Call.Op)
	c.attemptAfter(pick(w, 0, 0, w.within(w.latency)))
	return c
}

func (p *process) transmit(a *attempt) {
	w := p.w
	k := &packet{attempt: a, p: p, left: w.now, void: p.server.NotAfter(p.clock())}
	w.log(p.name, func() string { return "sends " + a.String() })
	if d, arrives := w.travel(); arrives && w.now >= p.cutOff {
		w.after(d, k.arrive)
	}
	if w.befalls(w.faults.repeat) {
		repeat := *k
		repeat.repeated = true
		w.after(w.span(w.latency, 12*time.Second), repeat.arrive)
	}
}

func (k *packet) arrive() {
	p, w := k.p, k.p.w
	if w.now < w.redis.stalled {
		w.after(w.redis.stalled-w.now+w.within(w.latency), k.arrive)
		return
	}
	r := wire.Result{Replicated: k.call.Replicas.Count == 0 || !w.befalls(w.faults.refuse)}
	switch {
	case w.now < w.redis.down:
		r.Err = errLoading
	case w.befalls(w.faults.refuse / 2):
		r.Err = pick(w, errLoading, errLoading, errPassword)
		r.Permanent = errors.Is(r.Err, errPassword)
	default:
		r.Reply = w.runChecked(k)
		w.log("redis", func() string {
			return fmt.Sprintf("runs %s (repeated: %t): %s", k, k.repeated, describeReply(&r.Reply))
		})
		if r.Status == wire.Late {
			w.note("redis", "refuses a late attempt")
		}
		if w.befalls(w.faults.refuse / 2) {
			r = wire.Result{Err: errTimeout, MayHaveRun: true} // from a proxy
		}
	}
	if d, arrives := w.travel(); arrives && w.now >= p.cutOff && !k.repeated {
		p.after(d, func() {
			if !k.ended {
				p.server.Observe(&r.Reply, p.clock())
			}
			k.finish(r)
		})
	}
}

func (a *attempt) String() string {
	text := fmt.Sprintf("attempt %d of %T%+[2]v", a.number, a.call.Op)
	return strings.NewReplacer("*wire.", "", "&{", "{").Replace(text)
}
