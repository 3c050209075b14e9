package simtest

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/interlock/interlock/internal/testing/model"
	"github.com/interlock/interlock/internal/wire"
)

// A server has a clock, outages, and a lock for each key.
type server struct {
	w       *world
	number  string
	locks   map[string]*lock
	clients []*client

	tick   time.Duration // the resolution of its clock
	offset time.Duration // of its clock from the true time
	// steppedAt is the true time of its clock's latest step, or 0.
	steppedAt   time.Duration
	steppedBack bool

	stalledUntil, downUntil time.Duration
	epoch                   serverEpoch
}

func newServer(w *world) *server {
	s := &server{w: w, number: strconv.Itoa(len(w.servers)), tick: pick(w, us, us, us, 500*us), locks: map[string]*lock{}}
	for _, key := range w.keys {
		s.locks[key] = &lock{server: s, w: w, key: key, name: key + "@" + s.number, canceled: map[int64]cancellation{}, brokenAt: map[int64]time.Duration{}, lateReclaims: map[int64]int{}, records: map[string]*recordLife{}}
		w.locks = append(w.locks, s.locks[key])
	}
	s.beginEpoch(wire.History{})
	s.epoch.began = -w.span(ms, time.Hour)
	return s
}

func (s *server) clock() int64 { return epoch.Add(s.offset + s.w.now.Truncate(s.tick)).UnixMicro() }

func (s *server) isDown() bool { return s.w.now < s.downUntil }

func (s *server) stall(d time.Duration) {
	s.w.note(s.number, "stalls")
	s.stalledUntil = max(s.stalledUntil, s.w.now+d)
}

func (s *server) goDown(d time.Duration) {
	s.downUntil = max(s.downUntil, s.w.now+d)
	for _, c := range s.clients {
		c.loseSubscription(d)
	}
}

func (s *server) loseTombstones() {
	for _, t := range s.w.tokens {
		t.tombstoneLost = t.tombstoneLost || t.owner.server == s
	}
}

// stepClock promotes a replica that has all the data, but whose clock shows another time.
func (s *server) stepClock(d time.Duration) {
	s.beginEpoch(wire.History{Promoted: true})
	for _, k := range s.locks {
		k.dropIfExpired() // A step back does not bring back a key that has expired.
		k.fences = nil
	}
	step := s.w.span(ms, time.Minute).Truncate(us)
	if s.w.chance(0.5) {
		s.w.note(s.number, "its clock steps forward")
		s.offset += step
	} else {
		s.w.note(s.number, "its clock steps back")
		s.offset, s.steppedBack = s.offset-step, true
	}
	s.steppedAt = s.w.now
	s.loseTombstones()
	s.goDown(d)
}

// A lock is the model, and what the model leaves out: pages, other libraries and operators.
type lock struct {
	server    *server
	w         *world
	key, name string
	state     model.Lock
	// foreignUntil is until when another library's lock is at the key.
	foreignUntil time.Duration

	// The rest is for the checks. canceled has the stamps of the grants that promise nothing any more.
	canceled map[int64]cancellation
	// restored means that the lock has been set back to an earlier state.
	restored     bool
	lateReclaims map[int64]int           // by stamp: the epoch in which it was reclaimed too late
	brokenAt     map[int64]time.Duration // by stamp
	records      map[string]*recordLife  // by the name of their runner
	// forgotten has the stamps of the grants that were running when a Forget returned.
	forgotten []int64
	fences    []fenceUse
}

type cancellation int

const (
	broken cancellation = iota + 1
	// dataLost means that the server has lost the grant, and its holder did not come back in time.
	dataLost
)

// holder returns the live grant with a stamp, or nil.
func (k *lock) holder(stamp int64) *model.Entry {
	for i := range k.state.Holders {
		if h := &k.state.Holders[i]; h.Stamp == stamp && h.Deadline > k.server.clock() {
			return h
		}
	}
	return nil
}

// isLive reports whether a token has a holder or waiter that has not expired.
func (k *lock) isLive(token string) bool {
	for _, entries := range [][]model.Entry{k.state.Holders, k.state.Waiters} {
		if e := model.Find(entries, token); e != nil {
			return k.state.Expiry(*e) > k.server.clock()
		}
	}
	return false
}

func (k *lock) dropIfExpired() (absent bool) {
	absent = k.server.clock() >= k.state.Needed()
	if absent {
		k.state = model.Lock{}
	}
	return absent
}

// apply runs one attempt of an operation.
func (k *lock) apply(op wire.Op, notAfter int64, inGrace bool) wire.Reply {
	now := k.server.clock()
	k.dropIfExpired()
	if k.w.now < k.foreignUntil {
		return wire.Reply{Status: wire.Foreign, Now: now, NextChange: now + (k.foreignUntil - k.w.now).Microseconds()}
	}
	if r, ok := k.applyOutsideModel(op, now); ok {
		return r
	}
	before := slices.Clone(k.state.Holders)
	k.state.InGrace = inGrace
	r, messages := k.state.Apply(op, notAfter, now)
	k.checkGrants(before)
	k.trackRecords()
	for _, m := range messages {
		if m.Client == "" {
			k.announce()
			continue
		}
		if m.Status == wire.Held && k.w.faults.breaks && k.w.faultChance(0.2) {
			k.w.after(k.w.within(k.w.latency), func() { k.breakBeforeClaim(m.Token) })
		}
		clients := k.server.clients
		clients[slices.IndexFunc(clients, func(c *client) bool { return c.name == m.Client })].publish(m.Token, m.Reply, func() {})
	}
	return r
}

// applyOutsideModel runs the operations that only read or publish.
func (k *lock) applyOutsideModel(op wire.Op, now int64) (r wire.Reply, ok bool) {
	var h model.Entry
	if len(k.state.Holders) > 0 {
		h = k.state.Holders[0]
	}
	switch op.(type) {
	case *wire.Page:
		r = wire.Reply{Status: wire.Paged, Now: now}
		if h.Deadline > now {
			state := map[bool]wire.EntryState{false: wire.StateHolding, true: wire.StateReleased}[h.Released]
			r.Text = fmt.Sprintf("\n%s %c %d %d %d %s", h.Token, state, h.Stamp, h.Fence, h.Deadline, k.w.token(h.Token).params+h.Office)
		}
		return r, true
	case *wire.Announce:
		k.announce()
		return wire.Reply{Status: wire.Done}, true
	}
	return r, false
}

func (k *lock) announce() {
	for _, c := range k.server.clients {
		if c.watch != nil && k == c.watch.election.lock {
			c.publish("", wire.Reply{Status: wire.Queued}, c.watch.readNow)
		}
	}
}

func (k *lock) lockByOtherLibrary(d time.Duration) {
	if k.dropIfExpired() {
		k.w.note(k.name, "another library takes the lock")
		k.cancelMissing() // It knows of no grace period.
		k.foreignUntil = k.w.now + min(d, 2*time.Second)
	}
}

func (k *lock) setCapacity() {
	if !k.server.isDown() {
		k.w.note(k.name, "a capacity is set")
		k.apply(&wire.Capacity{Capacity: k.w.Int64N(5), Length: k.w.span(10*ms, 3*time.Second)}, math.MaxInt64, k.server.isInGrace())
	}
}

func (k *lock) breakSomeHold() {
	if len(k.state.Holders) > 0 && !k.server.isDown() {
		k.w.note(k.name, "a hold is broken")
		k.breakHold(pick(k.w, k.state.Holders...))
	}
}

func (k *lock) breakHold(h model.Entry) {
	k.w.log(k.name, func() string { return "breaks " + h.Token })
	if k.canceled[h.Stamp] == 0 {
		k.brokenAt[h.Stamp] = k.w.now
	}
	k.canceled[h.Stamp] = broken
	k.apply(&wire.Break{Token: h.Token}, 0, k.server.isInGrace())
}

// breakBeforeClaim breaks a hold whose grant message may still be on its way.
func (k *lock) breakBeforeClaim(token string) {
	if h := model.Find(k.state.Holders, token); h != nil && !k.server.isDown() {
		k.breakHold(*h)
	}
}

func (k *lock) breakAbandoned() {
	for _, h := range slices.Clone(k.state.Holders) {
		if h.Deadline > k.server.clock()+(10*time.Second).Microseconds() && k.w.token(h.Token).isAbandoned() && !k.server.isDown() {
			k.breakHold(h)
		}
	}
}
