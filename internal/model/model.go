// Package model is what the scripts must do, written as plainly as it can be: two lists, no
// bounds on work, and no thin form. The model check compares the scripts with it, and the
// simulation runs clients against it. Times are in microseconds.
package model

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A Lock is the state of one key. The zero value is a free lock.
type Lock struct {
	Last     int64
	Holders  []Party // in order of their stamps
	Waiters  []Party // in order of their tickets
	Upgrader string
	Sessions map[string]int64 // by client: until when its waiters live
	Marks    map[string]int64 // by token

	Capacity, CapacityEnds int64
	Overtaken, OvertakenAt int64
	Result                 string
	RecordedAt             int64

	now      int64
	messages []Message
}

// A Party is a holder or a waiter, whose Stamp is its ticket.
type Party struct {
	Token, Client                    string
	Mode                             wire.Mode
	Permits, Capacity, TTL, Turn     int64
	Stamp, Fence, Deadline, Sequence int64
	Released, Record, Detached       bool
	Detachment                       wire.Detachment
}

// A Message is published to a client. One without a token is an echo.
type Message struct {
	Client, Token string
	wire.Reply
}

// NewParty reads a request.
func NewParty(token, request string) Party {
	words := strings.SplitN(request, " ", 8)
	p := Party{Token: token, Client: words[5], Mode: wire.Mode(request[0])}
	p.Permits, p.Capacity, p.TTL = number(words[1]), number(words[2]), 1000*number(words[3])
	p.Turn, p.Detachment = noted(words[7], "turn"), wire.Detachment(noted(words[7], "detachment"))
	p.Record, p.Detached = strings.Contains(words[7], "&!done="), strings.Contains(words[7], "&!detached="+p.Client)
	return p
}

// noted returns the number in a note, or 0 if there is no such note.
func noted(metadata, name string) int64 {
	if _, rest, found := strings.Cut(metadata, "&!"+name+"="); found {
		return number(strings.Split(rest, "&")[0])
	}
	return 0
}

func number(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		panic(err)
	}
	return n
}

// Clone returns a copy that shares nothing.
func (k *Lock) Clone() *Lock {
	c := *k
	c.Holders, c.Waiters, c.Sessions, c.Marks = slices.Clone(k.Holders), slices.Clone(k.Waiters), maps.Clone(k.Sessions), maps.Clone(k.Marks)
	return &c
}

// Find returns the party with a token, or nil.
func Find(parties []Party, token string) *Party {
	for i := range parties {
		if parties[i].Token == token {
			return &parties[i]
		}
	}
	return nil
}

// Expiry is until when a party lives, unless it is renewed.
func (k *Lock) Expiry(p Party) int64 {
	if p.Fence == 0 {
		return k.Sessions[p.Client]
	}
	return p.Deadline
}

// Needed is until when the key must stay. From then on, Redis may forget it.
func (k *Lock) Needed() int64 {
	until := max(k.Last+1, k.CapacityEnds)
	for _, p := range slices.Concat(k.Holders, k.Waiters) {
		until = max(until, k.Expiry(p))
	}
	for _, deadline := range k.Marks {
		until = max(until, deadline)
	}
	return until
}

// Apply runs a copy of an operation that is void from the time given.
func (k *Lock) Apply(op wire.Op, void, now int64) (r wire.Reply, published []Message) {
	if k.now, k.messages = now, nil; k.Sessions == nil {
		k.Sessions, k.Marks = map[string]int64{}, map[string]int64{}
	}
	switch op := op.(type) {
	case *wire.Acquire:
		r = k.acquire(op, void)
	case *wire.Keep:
		r = k.keep(op)
	case *wire.Release:
		r = k.release(op)
	case *wire.Beat:
		r = k.beat(op)
	case *wire.Transfer:
		r = k.transfer(op, void)
	case *wire.Evict:
		r = k.evict(op)
	case *wire.Record:
		r = k.record(op)
	case *wire.Capacity:
		r = k.setCapacity(op, void)
	case *wire.Settle:
		r = k.settled(wire.Done)
	default:
		panic(fmt.Sprintf("the model lacks %T", op))
	}
	k.Tidy(now)
	r.Now = now
	return r, k.messages
}

// Tidy drops what has served its time and has no further effect.
func (k *Lock) Tidy(now int64) {
	maps.DeleteFunc(k.Marks, func(_ string, deadline int64) bool { return deadline <= now })
	if k.CapacityEnds <= now {
		k.Capacity, k.CapacityEnds = 0, 0
	}
	if len(k.Waiters) == 0 {
		k.Overtaken, k.OvertakenAt = 0, 0
	}
}

func (k *Lock) remove(token string) {
	gone := func(p Party) bool { return p.Token == token }
	k.Holders, k.Waiters = slices.DeleteFunc(k.Holders, gone), slices.DeleteFunc(k.Waiters, gone)
	if k.Upgrader == token {
		k.Upgrader = ""
	}
	maps.DeleteFunc(k.Sessions, func(client string, _ int64) bool {
		return !slices.ContainsFunc(k.Waiters, func(p Party) bool { return p.Client == client })
	})
}

// live returns the party with a token, unless it is dead: then it is removed.
func (k *Lock) live(token string) *Party {
	p := cmp.Or(Find(k.Holders, token), Find(k.Waiters, token))
	if p != nil && k.Expiry(*p) <= k.now {
		k.remove(token)
		return nil
	}
	return p
}

func (k *Lock) stamp() int64 {
	k.Last = max(k.Last+1, k.now)
	return k.Last
}

func (k *Lock) exclusive() bool { return len(k.Holders) > 0 && k.Holders[0].Mode == wire.Exclusive }

// Fits is the rule of admission.
func (k *Lock) Fits(p Party, now int64) bool {
	var used int64
	for _, h := range k.Holders {
		if h.Mode == wire.Exclusive || p.Mode == wire.Exclusive {
			return false
		}
		used += h.Permits
	}
	switch {
	case k.Upgrader != "":
		return false
	case p.Mode != wire.Permits:
		return true
	case k.CapacityEnds > now:
		return k.Capacity > 0 && (used == 0 || used+p.Permits <= k.Capacity)
	}
	return used+p.Permits <= p.Capacity
}

func (k *Lock) grant(p Party, limit int64) *Party {
	p.Stamp = k.stamp()
	p.Fence, p.Deadline = p.Stamp, min(p.Stamp+p.TTL, limit)
	k.Holders = append(k.Holders, p)
	return &k.Holders[len(k.Holders)-1]
}

func (p *Party) reply(status wire.Status) wire.Reply {
	return wire.Reply{Status: status, Stamp: p.Stamp, Fence: p.Fence, Deadline: p.Deadline}
}

func (k *Lock) tell(p Party, r wire.Reply) {
	r.Now = k.now
	k.messages = append(k.messages, Message{p.Client, p.Token, r})
}

func (k *Lock) settle() {
	for _, h := range slices.Clone(k.Holders) {
		k.live(h.Token)
	}
	if k.Upgrader != "" && len(k.Holders) == 1 {
		h := &k.Holders[0]
		h.Mode, h.Fence, k.Upgrader = wire.Exclusive, k.stamp(), ""
		k.tell(*h, h.reply(wire.Held))
	}
	// A dead waiter stays until the lock could be its, so that it can come back to life in its place.
	for len(k.Waiters) > 0 && !k.exclusive() {
		head, session := k.Waiters[0], k.Sessions[k.Waiters[0].Client]
		if session > k.now && !k.Fits(head, k.now) {
			return
		}
		if k.remove(head.Token); session > k.now {
			k.tell(head, k.grant(head, session).reply(wire.Held))
		}
	}
}

func (k *Lock) settled(status wire.Status) wire.Reply {
	k.settle()
	return wire.Reply{Status: status}
}

// look is when the passing of time could next let someone in.
func (k *Lock) look() int64 {
	at := int64(math.MaxInt64)
	for _, h := range k.Holders {
		at = min(at, h.Deadline)
	}
	if len(k.Waiters) > 0 && !k.exclusive() {
		at = min(at, k.Expiry(k.Waiters[0]))
	}
	if k.CapacityEnds > k.now {
		at = min(at, k.CapacityEnds)
	}
	return at % math.MaxInt64
}

func (k *Lock) mark(token string, on bool) {
	if on && k.Marks[token] == 0 {
		k.Marks[token] = k.now + wire.MarkTTL.Microseconds()
	}
}

func (k *Lock) late(token string, void int64) bool { return k.now >= void || k.Marks[token] > 0 }

func inLine(a, b Party) int {
	return cmp.Or(cmp.Compare(a.Stamp, b.Stamp), cmp.Compare(a.Token, b.Token))
}

func micros(d time.Duration) int64 { return d.Microseconds() }
