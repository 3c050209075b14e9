package simtest

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/model"
	"github.com/interlock/interlock/internal/wire"
)

const key = "lock"

// A server is the model, with what the model leaves out: a clock, thin locks, outages and operators.
type server struct {
	w    *world
	lock model.Lock
	thin bool
	tick time.Duration // of its clock

	stalled, down, foreign time.Duration // until when

	// voided has the stamps of the grants that were broken or forgotten, which promise nothing.
	voided   map[int64]voidance
	recorded map[string]bool // results
}

type voidance int

const (
	broken voidance = iota + 1
	forgotten
)

func newServer(w *world) *server {
	return &server{w: w, tick: pick(w, us, us, us, 500*us), voided: map[int64]voidance{}, recorded: map[string]bool{}}
}

func (s *server) clock() int64 { return epoch.Add(s.w.now.Truncate(s.tick)).UnixMicro() }

// holder returns the live grant with a stamp, or nil.
func (s *server) holder(stamp int64) *model.Entry {
	for i := range s.lock.Holders {
		if h := &s.lock.Holders[i]; h.Stamp == stamp && h.Deadline > s.clock() {
			return h
		}
	}
	return nil
}

// entry returns the holder or waiter with a token, or nil.
func (s *server) entry(token string) *model.Entry {
	if h := model.Find(s.lock.Holders, token); h != nil {
		return h
	}
	return model.Find(s.lock.Waiters, token)
}

func (s *server) absent() bool { return s.clock() >= s.lock.Needed() }

// apply runs one copy of an operation.
func (s *server) apply(op wire.Op, void int64) wire.Reply {
	now, absent := s.clock(), s.absent()
	if s.w.now < s.foreign {
		return wire.Reply{Status: wire.Foreign, Now: now, NextChange: now + (s.foreign - s.w.now).Microseconds()}
	}
	if absent {
		s.lock, s.thin = model.Lock{}, false
	}
	if r, ok := s.applyThin(op, now); ok {
		return r
	}
	var before model.Entry
	if s.thin {
		before = s.lock.Holders[0]
	}
	r, messages := s.lock.Apply(op, void, now)
	lone := len(s.lock.Holders) == 1 && len(s.lock.Waiters)+len(s.lock.Tombstones) == 0 && s.lock.CapacityEnds == 0
	switch op := op.(type) {
	case *wire.Acquire:
		lone = lone && (absent && !op.AsSet && s.lock.Holders[0].Mode == wire.Exclusive || s.lock.Holders[0] == before)
		r.Thin = lone && r.Holds()
	default:
		lone = lone && s.lock.Holders[0] == before && !r.Holds()
	}
	if s.thin && !lone {
		s.w.note("redis", "a thin lock becomes a set")
	}
	if s.thin = lone; s.lock.RecordedAt > 0 {
		s.recorded[s.lock.Result] = true
	}
	for _, m := range messages {
		s.publish(m)
	}
	return r
}

// applyThin is the first lines of the scripts release and keep.
func (s *server) applyThin(op wire.Op, now int64) (r wire.Reply, ok bool) {
	if !s.thin {
		return r, false
	}
	h := &s.lock.Holders[0]
	switch op := op.(type) {
	case *wire.Release:
		if op.StaysThin() && op.Token == h.Token && op.Stamp == h.Stamp && op.Fence < now {
			s.lock, s.thin = model.Lock{}, false
			s.w.note("redis", "a thin lock is released")
			return wire.Reply{Status: wire.Done}, true
		}
	case *wire.Renew:
		if op.StaysThin() && op.Token == h.Token && op.Stamp == h.Stamp && h.Deadline > now {
			limit := int64(math.MaxInt64)
			if op.MaxHold > 0 {
				limit = op.Stamp + op.MaxHold.Microseconds()
			}
			h.Deadline = max(h.Deadline, min(now+op.Extension.Microseconds(), limit))
			s.w.note("redis", "a thin lock is renewed")
			return wire.Reply{Status: wire.Held, Now: now, Stamp: h.Stamp, Fence: h.Stamp, Deadline: h.Deadline, Thin: true}, true
		}
	}
	return r, false
}

func (s *server) publish(m model.Message) {
	w := s.w
	p := w.processes[slices.IndexFunc(w.processes, func(p *process) bool { return p.name == m.Client })]
	for again := p.subscribed && w.now >= p.cutOff; again; again = w.befalls(w.faults.repeat) {
		if d, arrives := w.travel(); arrives {
			p.after(d, func() {
				w.log(p.name, func() string { return "hears " + m.Token + " " + describeReply(&m.Reply) })
				p.table.OnMessage(m.Token, m.Reply)
			})
		}
	}
}

func (s *server) stall(d time.Duration) {
	s.w.note("redis", "stalls")
	s.stalled = max(s.stalled, s.w.now+d)
}

func (s *server) restart(d time.Duration) {
	s.w.note("redis", "restarts")
	s.down = max(s.down, s.w.now+d)
	for _, p := range s.w.processes {
		p.loseSubscription(d)
	}
	if s.w.chance(0.5) {
		return
	}
	s.w.note("redis", "loses its data")
	for _, h := range s.lock.Holders {
		s.voided[h.Stamp] = forgotten
	}
	for _, t := range s.w.tokens {
		t.forgotten = true
	}
	s.lock, s.thin = model.Lock{}, false
}

func (s *server) lockForeign(d time.Duration) {
	if s.absent() {
		s.w.note("redis", "another library takes the lock")
		s.foreign = s.w.now + min(d, 2*time.Second)
	}
}

func (s *server) setCapacity() {
	if s.w.now >= s.down {
		s.w.note("redis", "a capacity is set")
		s.apply(&wire.Capacity{Capacity: s.w.Int64N(5), Length: s.w.span(10*ms, 3*time.Second)}, math.MaxInt64)
	}
}

func (s *server) breakHold() {
	if len(s.lock.Holders) > 0 && s.w.now >= s.down {
		s.w.note("redis", "a hold is broken")
		s.evict(pick(s.w, s.lock.Holders...))
	}
}

func (s *server) evict(h model.Entry) {
	s.w.log("redis", func() string { return "evicts " + h.Token })
	s.voided[h.Stamp] = broken
	s.apply(&wire.Break{Token: h.Token}, 0)
}

// clearAbandoned saves waiting for an hour's hold that nobody is obliged to release.
func (s *server) clearAbandoned() {
	for _, h := range slices.Clone(s.lock.Holders) {
		if h.Deadline > s.clock()+(10*time.Second).Microseconds() && s.w.tokens[h.Token].abandoned() && s.w.now >= s.down {
			s.evict(h)
		}
	}
	if len(s.w.agenda) > 0 {
		s.w.after(5*time.Second, s.clearAbandoned)
	}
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
	return fmt.Sprintf("%s at %s %s", r.Status, since(r.Now), r.Text)
}
