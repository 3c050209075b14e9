package wire_test

import (
	"fmt"
	"maps"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/testing/model"
	"github.com/interlock/interlock/internal/testing/redistest"
	"github.com/interlock/interlock/internal/wire"
)

// TestModel compares the scripts with the model on random histories.
// For a longer run, add -rapid.checks=5000 -rapid.steps=200.
func TestModel(t *testing.T) {
	check := func(t *testing.T, rdb *redis.Client) {
		for _, fast := range []bool{true, false} {
			t.Run(fmt.Sprint("fast paths=", fast), func(t *testing.T) {
				rapid.Check(t, func(t *rapid.T) {
					l := newLab(t, rdb, rapid.Bool().Draw(t, "thin locks"))
					l.fast = fast
					l.explore(t)
				})
			})
		}
	}
	t.Run("miniredis", func(t *testing.T) {
		server := memredis.New()
		defer server.Close()
		rdb := redis.NewClient(memredis.Options(server.Connect))
		defer rdb.Close()
		check(t, rdb)
	})
	t.Run("redis", func(t *testing.T) { check(t, redistest.Start(t).Admin) })
}

// The model's clock never goes back, so this case has a test of its own.
func TestKeyOutlivesAHandOverAfterTheClockGoesBack(t *testing.T) {
	rdb := redistest.Start(t).Admin
	rapid.Check(t, func(t *rapid.T) {
		l := newLab(t, rdb, false)
		after := func(d time.Duration, op wire.Op) {
			l.pass(t, d)
			l.run(t, l.encode(op), allSteps)
			l.load(t)
			for _, holder := range l.lock.Holders {
				if holder.Deadline > l.expires {
					t.Fatalf("the key expires at %d, and is held until %d", l.expires, holder.Deadline)
				}
			}
		}
		for range 3 {
			op := l.newRequest(t, wire.Exclusive)
			op.Limit = 100
			after(time.Millisecond, op)
		}
		after(2*time.Second, &wire.Heartbeat{Client: l.lock.Waiters[0].Client, Prefix: len("p:")})
		after(-time.Second, &wire.Release{Token: l.asked[0].Token})
	})
}

// The model check would still pass if its limit on steps had no effect, so this shows that it has one.
func TestLabCanRunShortOfSteps(t *testing.T) {
	rdb := redistest.Start(t).Admin
	rapid.Check(t, func(t *rapid.T) {
		l := newLab(t, rdb, false)
		for i, mode := range []wire.Mode{wire.Exclusive, wire.Read, wire.Read} {
			op := l.newRequest(t, mode)
			op.Token = fmt.Sprintf("%016d%06d", i, i) // No two have the same prefix.
			op.Limit = 100
			l.run(t, l.encode(op), allSteps)
		}

		reply := l.run(t, l.encode(&wire.Release{Token: l.asked[0].Token}), 1)
		if !reply.More {
			t.Fatal("a release with one step did not ask for an Advance")
		}
		l.load(t)
		if len(l.lock.Holders) != 1 {
			t.Fatalf("one step admitted %d readers", len(l.lock.Holders))
		}
	})
}

const allSteps = 32

func (l *lab) explore(t *rapid.T) {
	// Some histories keep to one mode, or they would seldom reach its deeper states.
	modes := rapid.SampledFrom([][]wire.Mode{
		{wire.Exclusive}, {wire.Permits}, {wire.Read, wire.Read, wire.Exclusive}, {wire.Exclusive, wire.Read, wire.Permits},
	}).Draw(t, "modes")
	hot := rapid.Bool().Draw(t, "hot")
	one := func(steps int) func(*rapid.T) {
		return func(t *rapid.T) {
			l.pass(t, pick(t, "pause", 0, time.Microsecond, time.Millisecond, time.Millisecond))
			req := l.encode(l.draw(t, modes, hot))
			l.history = append(l.history, req)
			l.step(t, req, steps)
		}
	}
	t.Repeat(map[string]func(*rapid.T){
		// rapid picks each action equally often, so an action has several names to be picked more often.
		"one":                  one(allSteps),
		"another":              one(allSteps),
		"a third":              one(allSteps),
		"short of steps":       one(1),
		"short of steps again": one(1),
		"late attempt": func(t *rapid.T) {
			if len(l.history) > 0 {
				l.step(t, pick(t, "attempt", l.history...), allSteps)
			}
		},
		"batch":              func(t *rapid.T) { l.stepBatch(t, modes) },
		"the server changes": l.changeEpoch,
		"time passes": func(t *rapid.T) {
			l.pass(t, pick(t, "time", 100*time.Millisecond, 500*time.Millisecond, time.Second, 3*time.Second, 7*time.Second))
		},
	})
}

// changeEpoch begins or ends a grace period, or fills or empties the server's memory.
func (l *lab) changeEpoch(t *rapid.T) {
	l.epoch.InGrace = !l.epoch.InGrace && rarely(t, "grace period")
	l.epoch.KeepsKeys = rarely(t, "full memory")
	if l.epoch.InGrace && rapid.Bool().Draw(t, "the lock is lost") {
		l.rdb.Del(background, labKey)
		l.fence = 0
		l.load(t)
	}
}

func (l *lab) mayReclaim(t *rapid.T) bool {
	if l.epoch.InGrace {
		return true
	}
	return rarely(t, "too late") && rarely(t, "too late, second draw")
}

// drawReclaim returns the reclaim of any earlier holder, which need not be one that still has a right to the lock.
func (l *lab) drawReclaim(t *rapid.T) wire.Op {
	h := pick(t, "earlier holder", l.granted...)
	asked := l.asked[slices.IndexFunc(l.asked, func(op *wire.Acquire) bool { return op.Token == h.Token })]
	params := wire.Params{Mode: h.Mode, Permits: h.Permits, Capacity: h.Capacity, TTL: asked.TTL, Prefix: len("p:"), Client: h.Client}
	return &wire.Reclaim{
		Token:    h.Token,
		Params:   params.Encode(),
		Grant:    wire.Grant{Stamp: h.Stamp, Fence: h.Fence, Sequence: h.Sequence, Mode: h.Mode},
		Deadline: h.Deadline,
		Least:    pick(t, "least", time.Millisecond, 2*time.Second),
		Broken:   rarely(t, "broken"),
	}
}

func pick[V any](t *rapid.T, label string, values ...V) V {
	return rapid.SampledFrom(values).Draw(t, label)
}

func rarely(t *rapid.T, label string) bool { return pick(t, label, false, false, false, true) }

// newRequest returns a request with a new token. Occasionally the token has the same prefix as the previous one.
func (l *lab) newRequest(t *rapid.T, mode wire.Mode) *wire.Acquire {
	r := wire.Params{Mode: mode, Prefix: len("p:"), Client: pick(t, "client", "a", "b", "c"), TTL: pick(t, "ttl", 15*time.Second, 2*time.Second, 500*time.Millisecond)}
	if mode == wire.Permits {
		r.Permits = pick[int64](t, "permits", 1, 2, 3)
		r.Capacity = pick[int64](t, "capacity", 3, 5)
	}
	tokenPrefix := len(l.asked)
	if tokenPrefix > 0 && rarely(t, "same prefix") && rarely(t, "same prefix, second draw") {
		tokenPrefix--
	}
	op := &wire.Acquire{Token: fmt.Sprintf("%016d%06d", tokenPrefix, len(l.asked)), Params: r.Encode(), TTL: r.TTL}
	l.asked = append(l.asked, op)
	return op
}

func (l *lab) drawAcquire(t *rapid.T, mode wire.Mode) wire.Op {
	op := l.newRequest(t, mode)
	op.Limit = pick(t, "limit", 100, 100, 2, 0)
	op.Echo = rarely(t, "echo")
	op.HeadStart = pick(t, "head start", 0, 0, 0, time.Millisecond, time.Minute)
	op.Ticket = pick(t, "ticket", 0, 0, 0, 0, l.now-1000, l.now+1000)
	op.Once = mode == wire.Exclusive && rarely(t, "once")
	if !op.Once && rarely(t, "turn") {
		op.Params += wire.Note(wire.NoteTurn, "2000")
	}
	if rarely(t, "stop time") {
		op.Params += wire.Note(wire.NoteStop, "300000")
	}
	return op
}

// drawHot returns an operation on a heavily contended lock, for which the scripts have fast paths.
func (l *lab) drawHot(t *rapid.T, mode wire.Mode) wire.Op {
	if len(l.lock.Holders) > 0 && pick(t, "releases", false, false, true) {
		h := pick(t, "holder", l.lock.Holders...)
		return &wire.Release{Token: h.Token, Fence: h.Fence}
	}
	op := l.newRequest(t, mode)
	op.Limit = pick(t, "limit", 100, 100, 2)
	return op
}

func (l *lab) draw(t *rapid.T, modes []wire.Mode, hot bool) wire.Op {
	if len(l.granted) > 0 && rapid.Bool().Draw(t, "reclaim") && l.mayReclaim(t) {
		return l.drawReclaim(t)
	}
	if hot && !rarely(t, "another step") {
		return l.drawHot(t, pick(t, "mode", modes...))
	}
	name := pick(t, "operation", "acquire", "acquire", "acquire", "acquire", "release", "release", "release", "renew", "change",
		"rejoin", "heartbeat", "transfer", "break", "record", "forget", "capacity", "advance")
	if name == "acquire" || len(l.asked) == 0 {
		return l.drawAcquire(t, pick(t, "mode", modes...))
	}
	earlier := pick(t, "earlier", l.asked...)
	p := pick(t, "entry", slices.Concat(l.lock.Holders, l.lock.Holders, l.lock.Waiters, []model.Entry{model.NewEntry(earlier.Token, earlier.Params)})...)
	grant := wire.Grant{Mode: p.Mode}
	if p.Fence != 0 {
		grant = wire.Grant{Stamp: p.Stamp, Fence: p.Fence, Sequence: p.Sequence, Mode: p.Mode}
	}
	switch name {
	case "rejoin":
		again := *earlier
		again.Limit = 100
		again.Ticket = l.now - pick[int64](t, "waited", 1000, 5_000_000)
		again.Since = l.now - pick[int64](t, "since", 0, 5_000_000)
		return &again
	case "release":
		return &wire.Release{
			Token: p.Token, Fence: grant.Fence + min(p.Turn, pick[int64](t, "fences used", 0, 1500)),
			NotBefore: pick(t, "not before", 0, 0, 0, p.Stamp+700_000), Tombstone: rarely(t, "tombstone"),
		}
	case "heartbeat":
		return &wire.Heartbeat{Client: p.Client, Prefix: len("p:"), Echo: rarely(t, "echo")}
	case "transfer":
		to := l.newRequest(t, p.Mode)
		return &wire.Transfer{From: []string{earlier.Token, p.Token}[pick(t, "sources", 1, 0):], To: to.Token, Params: to.Params, Back: rarely(t, "back"), Tombstone: rarely(t, "tombstone")}
	case "break":
		return &wire.Break{Token: p.Token, Fence: pick(t, "fence", 0, p.Fence, 1), Again: p.Broken && rarely(t, "again")}
	case "record":
		if p.Mode == wire.Exclusive {
			return &wire.Record{Token: p.Token, Stamp: grant.Stamp, TTL: pick(t, "keep", 10*time.Millisecond, 5*time.Second), Tombstone: rarely(t, "tombstone"), Failed: rarely(t, "failed"), Text: pick(t, "result", "", "a b\n\xff", p.Token)}
		}
	case "forget":
		return &wire.Forget{Token: p.Token, Stamp: pick(t, "stamp", p.Stamp, p.Stamp, 1), Rewrite: rarely(t, "rewrite")}
	case "capacity":
		return &wire.Capacity{Token: l.newRequest(t, p.Mode).Token, Capacity: pick[int64](t, "set", 0, 1, 2, 9), Length: pick(t, "length", 0, 300*time.Millisecond, 10*time.Second)}
	case "advance":
		return &wire.Advance{}
	case "renew":
		if p.Fence != 0 && p.Sequence == 0 && p.Mode == wire.Exclusive {
			grant.Fence = p.Stamp + min(p.Turn, pick[int64](t, "fences used", 0, 700))
		}
	case "change":
		if p.Fence != 0 && p.Mode != wire.Permits {
			grant.Sequence = p.Sequence + 1
			grant.Mode = pick(t, "new mode", wire.Exclusive, wire.Read)
		}
	}
	return &wire.Renew{
		Token: p.Token, Grant: grant, Tombstone: rarely(t, "tombstone"),
		Extension: pick(t, "extension", 0, time.Second, 15*time.Second, time.Minute), MaxHold: pick(t, "maximum hold", 0, 20*time.Second),
		Office:     pick(t, "office", "", "", wire.InOffice(p.Token), wire.OutOfOffice),
		Writes:     pick[int64](t, "writes", 0, 0, 0, 1, 2),
		Detachment: pick[wire.Detachment](t, "detachment", 0, 0, 0, 0, 1, 2, 3),
	}
}

// step runs a request. The result must be the model's, unless the script had to act
// before the dead were cleared: the model has no bound on work.
func (l *lab) step(t *rapid.T, req request, steps int) {
	t.Logf("at %d: %q", l.now, req.args)
	before := l.lock
	after := l.lock.Clone()
	after.InGrace = l.epoch.InGrace
	lingering := l.lingering
	wanted, published := after.Apply(req.op, req.notAfter, l.now)
	reply := l.run(t, req, steps)
	if _, reclaims := req.op.(*wire.Reclaim); reclaims {
		for reply.Status == wire.Locked { // Its sender repeats it.
			reply = l.run(t, req, allSteps)
		}
	}
	for more := reply.More; more; {
		more = l.run(t, l.encode(&wire.Advance{}), steps).More
	}
	l.load(t)
	l.checkInvariants(t, before, req.op, reply)
	l.checkPages(t)
	l.granted = append(l.granted, l.lock.Holders...)

	got := l.outcome(reply, l.lock.Clone(), l.messages(), lingering)
	want := l.outcome(wanted, after, published, lingering)
	switch req.op.(type) {
	case *wire.Acquire, *wire.Renew, *wire.Heartbeat: // The other operations admit waiters last, so a later call completes them.
		if reply.More {
			l.checkUnaffected(t, before, req.op)
			return
		}
	}
	if got != want {
		t.Fatalf("the script and the model differ:\n got %s\nwant %s", got, want)
	}
}

// outcome formats everything on which the script and the model must agree. checkAdvice checks the time to poll.
func (l *lab) outcome(r wire.Reply, k *model.Lock, messages []model.Message, lingering map[string]bool) string {
	r.Now = 0
	r.NextChange = 0
	r.More = false
	r.Standalone = false
	if r.Status == wire.Alive && r.Text == "" {
		r.Overtaken = 0
		r.OvertakenAt = 0
	}
	var told []string
	for _, m := range messages {
		told = append(told, fmt.Sprint(m.Client, m.Token, m.Status, m.Stamp, m.Fence, m.Deadline))
	}
	slices.Sort(told)
	k.Tidy(l.now)
	maps.DeleteFunc(k.Tombstones, func(token string, _ int64) bool { return lingering[token] })
	if k.Needed() <= l.now {
		k = &model.Lock{} // Whether the key is still there makes no difference.
	}
	for i := range k.Holders {
		k.Holders[i].Reclaimed = false // Only the model knows that.
	}
	return fmt.Sprintf("%+v\n%q\n%+v", r, told, []any{
		max(k.Last+1, l.now), k.Holders, k.Waiters, k.Upgrader, k.Sessions, k.Tombstones, k.Capacity, k.CapacityEnds, k.Overtaken, k.OvertakenAt, k.Result, k.Failure,
	})
}
