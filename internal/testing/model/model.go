// Package model is what the scripts must do, written as simply as possible: two lists, no
// limits on work, and no thin form. The model check compares the scripts with it, and the
// simulation runs clients against it. Times are in microseconds.
package model

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// A Lock is the state of one key. The zero value is a free lock.
type Lock struct {
	Last       int64
	Holders    []Entry // in order of their stamps
	Waiters    []Entry // in order of their tickets
	Upgrader   string
	Sessions   map[string]int64 // by client: until when its waiters live
	Tombstones map[string]int64 // by token

	Capacity, CapacityEnds int64
	Overtaken, OvertakenAt int64
	// Result and Failure are the latest records of a Once. They stay after their entries have expired.
	Result, Failure Record

	// InGrace is for the caller to set before each call. It means that nothing is granted.
	InGrace bool

	now      int64
	messages []Message
}

// A Record is the outcome of a run of a Once. The zero value is none.
type Record struct {
	Text string
	At   int64
}

// An Entry is a holder or a waiter, whose Stamp is its ticket. Only a holder has a Fence.
type Entry struct {
	Token, Client                     string
	Mode                              wire.Mode
	Permits, Capacity, TTL, Turn      int64
	Stamp, Fence, Deadline, Sequence  int64
	Office                            string // its notes about an election
	StopTime, Writes                  int64
	Released, Done, Failed, Forgotten bool
	Broken                            bool
	// Reclaimed is for the simulation's checks. Redis does not store it.
	Reclaimed  bool
	Detachment wire.Detachment
}

// A Message is published to a client. One without a token is an echo. One without a client is for the observers of an election.
type Message struct {
	Client, Token string
	wire.Reply
}

var officeNotes = regexp.MustCompile(`(&!leader=[^&]*)?&!office=.`)

// NewEntry returns the entry that encoded params describe.
func NewEntry(token, params string) Entry {
	words := strings.SplitN(params, " ", 8)
	p := Entry{Token: token, Client: words[5], Mode: wire.Mode(params[0])}
	p.Permits = number(words[1])
	p.Capacity = number(words[2])
	p.TTL = 1000 * number(words[3])
	p.Turn = noteValue(words[7], "turn")
	p.StopTime = noteValue(words[7], "stop")
	p.Writes = noteValue(words[7], "writes")
	p.Detachment = wire.Detachment(noteValue(words[7], "detachment"))
	has := func(note string) bool { return strings.Contains(words[7], "&!"+note) }
	p.Broken = has("broken=")
	p.Done = has("done=")
	p.Failed = has("failed=")
	p.Forgotten = has("forgotten=")
	p.Office = officeNotes.FindString(words[7])
	return p
}

// noteValue returns the number in a note, or 0 if there is no such note.
func noteValue(metadata, name string) int64 {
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
	c.Holders = slices.Clone(k.Holders)
	c.Waiters = slices.Clone(k.Waiters)
	c.Sessions = maps.Clone(k.Sessions)
	c.Tombstones = maps.Clone(k.Tombstones)
	return &c
}

// Find returns the entry with a token, or nil.
func Find(entries []Entry, token string) *Entry {
	for i := range entries {
		if entries[i].Token == token {
			return &entries[i]
		}
	}
	return nil
}

// Expiry is until when an entry lives, unless it is renewed.
func (k *Lock) Expiry(p Entry) int64 {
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
	for _, deadline := range k.Tombstones {
		until = max(until, deadline)
	}
	return until
}

// Apply runs one attempt of an operation. An attempt that can take the lock does nothing from the time notAfter.
func (k *Lock) Apply(op wire.Op, notAfter, now int64) (r wire.Reply, published []Message) {
	k.now = now
	k.messages = nil
	if k.Sessions == nil {
		k.Sessions = map[string]int64{}
		k.Tombstones = map[string]int64{}
	}
	switch op := op.(type) {
	case *wire.Acquire:
		r = k.acquire(op, notAfter)
	case *wire.Renew:
		r = k.renew(op)
	case *wire.Release:
		r = k.release(op)
	case *wire.Heartbeat:
		r = k.heartbeat(op)
	case *wire.Transfer:
		r = k.transfer(op, notAfter)
	case *wire.Break:
		r = k.breakHold(op)
	case *wire.Record:
		r = k.record(op)
	case *wire.Forget:
		r = k.forget(op)
	case *wire.Capacity:
		r = k.setCapacity(op, notAfter)
	case *wire.Reclaim:
		r = k.reclaim(op, notAfter)
	case *wire.Advance:
		r = k.advanceAndReply(wire.Done)
	default:
		panic(fmt.Sprintf("the model lacks %T", op))
	}
	k.Tidy(now)
	r.Now = now
	return r, k.messages
}

// Tidy removes what has expired and has no further effect.
func (k *Lock) Tidy(now int64) {
	maps.DeleteFunc(k.Tombstones, func(_ string, deadline int64) bool { return deadline <= now })
	if k.CapacityEnds <= now {
		k.Capacity = 0
		k.CapacityEnds = 0
	}
	if len(k.Waiters) == 0 {
		k.Overtaken = 0
		k.OvertakenAt = 0
	}
}

func (k *Lock) remove(token string) {
	gone := func(p Entry) bool { return p.Token == token }
	k.Holders = slices.DeleteFunc(k.Holders, gone)
	k.Waiters = slices.DeleteFunc(k.Waiters, gone)
	if k.Upgrader == token {
		k.Upgrader = ""
	}
	maps.DeleteFunc(k.Sessions, func(client string, _ int64) bool {
		return !slices.ContainsFunc(k.Waiters, func(p Entry) bool { return p.Client == client })
	})
}

// live returns the entry with a token. If that has expired, it is removed instead.
func (k *Lock) live(token string) *Entry {
	p := Find(k.Holders, token)
	if p == nil {
		p = Find(k.Waiters, token)
	}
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
func (k *Lock) Fits(p Entry, now int64) bool {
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
		// A request that is larger than a set capacity runs alone, or it would block the queue.
		fits := used == 0 || used+p.Permits <= k.Capacity
		return k.Capacity > 0 && fits
	}
	return used+p.Permits <= p.Capacity
}

func (k *Lock) grant(p Entry, limit int64) *Entry {
	p.Stamp = k.stamp()
	p.Fence = p.Stamp
	p.Deadline = min(k.now+p.TTL, limit)
	k.Holders = append(k.Holders, p)
	return &k.Holders[len(k.Holders)-1]
}

func (p *Entry) reply(status wire.Status) wire.Reply {
	return wire.Reply{Status: status, Stamp: p.Stamp, Fence: p.Fence, Deadline: p.Deadline}
}

func (k *Lock) publish(p Entry, r wire.Reply) {
	r.Now = k.now
	k.messages = append(k.messages, Message{Client: p.Client, Token: p.Token, Reply: r})
}

func (k *Lock) advance() {
	for _, h := range slices.Clone(k.Holders) {
		k.live(h.Token) // This removes it if it has expired.
	}
	if k.InGrace {
		return
	}
	if k.Upgrader != "" && len(k.Holders) == 1 {
		h := &k.Holders[0]
		h.Mode = wire.Exclusive
		h.Fence = k.stamp()
		k.Upgrader = ""
		k.publish(*h, h.reply(wire.Held))
	}
	// A dead waiter stays until it could be granted the lock, so that a late heartbeat can keep its place.
	for len(k.Waiters) > 0 && !k.exclusive() {
		head := k.Waiters[0]
		session := k.Sessions[head.Client]
		if session > k.now && !k.Fits(head, k.now) {
			return
		}
		k.remove(head.Token)
		if session > k.now {
			k.publish(head, k.grant(head, session).reply(wire.Held))
		}
	}
}

func (k *Lock) advanceAndReply(status wire.Status) wire.Reply {
	k.advance()
	return wire.Reply{Status: status}
}

// nextChange is the next time at which an expiry could let someone in, or 0.
func (k *Lock) nextChange() int64 {
	at := int64(math.MaxInt64)
	for _, h := range k.Holders {
		at = min(at, h.Deadline)
	}
	if len(k.Waiters) > 0 && !k.exclusive() && !k.InGrace {
		at = min(at, k.Expiry(k.Waiters[0]))
	}
	if k.CapacityEnds > k.now {
		at = min(at, k.CapacityEnds)
	}
	if at == math.MaxInt64 {
		return 0
	}
	return at
}

func (k *Lock) addTombstone(token string, on bool) {
	if on && k.Tombstones[token] == 0 {
		k.Tombstones[token] = k.now + wire.TombstoneTTL.Microseconds()
	}
}

func (k *Lock) late(token string, notAfter int64) bool {
	return k.now >= notAfter || k.Tombstones[token] > 0
}

// ByStamp is the order of holders, and of waiters.
func ByStamp(a, b Entry) int {
	if a.Stamp != b.Stamp {
		return cmp.Compare(a.Stamp, b.Stamp)
	}
	return cmp.Compare(a.Token, b.Token)
}

func micros(d time.Duration) int64 { return d.Microseconds() }
