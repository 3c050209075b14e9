package interlock

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/interlock/interlock/internal/memredis"
	"github.com/interlock/interlock/internal/redistest"
)

// laboratory goes before the script. It gives it the test's clock, and records
// its expiries and messages instead of letting the server act on them.
const laboratory = `
local function intercept(run)
  return function(command, ...)
    if command == 'TIME' then return { ARGV[#KEYS + 1], ARGV[#KEYS + 2] } end
    if command == 'PEXPIRE' then return run('HSET', 'expiries', ...) end
    if command == 'PUBLISH' then return run('RPUSH', 'messages', ...) end
    return run(command, ...)
  end
end
local redis = { call = intercept(redis.call), pcall = intercept(redis.pcall) }
`

// TestModel compares the script with the model on random histories.
// For a longer run, add -rapid.checks=5000 -rapid.steps=200.
func TestModel(t *testing.T) {
	engine := joinScripts("format", "store", "admission", "operations", "dispatch")
	check := func(rdb *redis.Client, source string) func(*testing.T) {
		return func(t *testing.T) {
			rapid.Check(t, func(t *rapid.T) { newLab(t, rdb, source).explore(t) })
		}
	}
	t.Run("miniredis", func(t *testing.T) {
		server := memredis.New()
		defer server.Close()
		rdb := redis.NewClient(memredis.Options(server.Connect))
		defer rdb.Close()
		check(rdb, script)(t)
	})
	t.Run("redis", func(t *testing.T) {
		rdb := redistest.Start(t).Admin
		t.Run("whole", check(rdb, script))
		t.Run("without shortcuts", check(rdb, engine))
	})
}

const labKey = "p:lock"

// A lab runs the script under a clock of its own.
type lab struct {
	rdb     *redis.Client
	script  *redis.Script
	model   *model
	expires int64 // of the key
	fence   int64 // the highest seen
	asked   []party
	history []operation
}

// An operation is a request, and the same for the model.
type operation struct {
	line  string
	apply func(*model) status
}

func newLab(t rapid.TB, rdb *redis.Client, source string) *lab {
	if err := rdb.FlushAll(context.Background()).Err(); err != nil {
		t.Fatal(err)
	}
	return &lab{
		rdb: rdb, script: redis.NewScript(laboratory + source),
		model: &model{now: 1_800_000_000_000_000, sessions: map[string]int64{}},
	}
}

// run makes one call. Padding with another key leaves the operations few steps.
func (l *lab) run(t rapid.TB, padding int, lines ...string) []reply {
	var keys []string
	var args []any
	for _, line := range lines {
		keys, args = append(keys, labKey), append(args, line)
	}
	for range padding {
		keys, args = append(keys, "padding"), append(args, settleLine)
	}
	ctx, now := context.Background(), l.model.now
	texts, err := l.script.Run(ctx, l.rdb, keys, append(args, now/1e6, now%1e6)...).StringSlice()
	if err != nil {
		t.Fatalf("%q: %v", lines, err)
	}
	if ms, err := l.rdb.HGet(ctx, "expiries", labKey).Int64(); err == nil {
		l.expires = now + 1000*ms
		l.rdb.Del(ctx, "expiries")
	}
	replies := make([]reply, len(lines))
	for i := range replies {
		replies[i] = parseReply(texts[i])
	}
	return replies
}

func (l *lab) pass(d time.Duration) {
	l.model.pass(d.Microseconds())
	if l.model.now >= l.expires {
		l.rdb.Del(context.Background(), labKey)
	}
}

func (l *lab) explore(t *rapid.T) {
	// Some histories keep to one mode, or they would seldom reach its deeper states.
	modes := rapid.SampledFrom([][]Mode{
		{ModeExclusive}, {ModePermits}, {ModeRead, ModeRead, ModeExclusive}, {ModeExclusive, ModeRead, ModePermits},
	}).Draw(t, "modes")
	draw := func(t *rapid.T) operation {
		l.pass(pick(t, "pause", 0, time.Microsecond, time.Millisecond, time.Millisecond))
		op := l.draw(t, modes)
		l.history = append(l.history, op)
		return op
	}
	one := func(t *rapid.T) { l.step(t, 0, draw(t)) }
	t.Repeat(map[string]func(*rapid.T){
		"one": one, "another": one, "a third": one,
		"two in a call":  func(t *rapid.T) { l.step(t, 0, draw(t), draw(t)) },
		"short of steps": func(t *rapid.T) { l.step(t, 31, draw(t)) },
		"settling, short of steps": func(t *rapid.T) {
			l.step(t, 31, operation{settleLine, (*model).settle})
		},
		"late copy": func(t *rapid.T) {
			if len(l.history) > 0 {
				l.step(t, 0, pick(t, "copy", l.history...))
			}
		},
		"time passes": func(t *rapid.T) {
			l.pass(pick(t, "time", 100*time.Millisecond, 500*time.Millisecond, time.Second, 3*time.Second))
		},
	})
}

func pick[V party | operation | Mode | string | int | int64 | time.Duration](t *rapid.T, label string, values ...V) V {
	return rapid.SampledFrom(values).Draw(t, label)
}

// newParty returns a fresh token of some client, and the lock that it asks through.
func (l *lab) newParty(t *rapid.T, mode Mode) (party, *lock) {
	k := &lock{mode: mode, settings: defaultSettings(), client: &Client{prefix: "p:", id: pick(t, "client", "a", "b", "c")}}
	k.ttl = pick(t, "ttl", 15*time.Second, 2*time.Second, 500*time.Millisecond)
	if mode == ModePermits {
		k.permits, k.capacity = pick[int64](t, "permits", 1, 2, 3), pick[int64](t, "capacity", 3, 5)
	}
	p := party{
		token: fmt.Sprintf("%022d", len(l.asked)), client: k.client.id,
		mode: mode, permits: k.permits, capacity: k.capacity, ttl: k.ttl.Microseconds(),
	}
	l.asked = append(l.asked, p)
	return p, k
}

func (l *lab) draw(t *rapid.T, modes []Mode) operation {
	name := pick(t, "operation", "acquire", "acquire", "acquire", "release", "release", "keep", "change", "beat", "transfer", "evict")
	if name == "acquire" || len(l.asked) == 0 {
		p, k := l.newParty(t, pick(t, "mode", modes...))
		limit := pick(t, "limit", 100, 100, 2, 0)
		return operation{acquireLine(k, p.token, limit), func(m *model) status { return m.acquire(p, limit) }}
	}
	p := pick(t, "party", slices.Concat(l.model.holders, l.model.holders, l.model.waiters, []party{pick(t, "earlier", l.asked...)})...)
	switch name {
	case "release":
		notBefore := pick(t, "not before", 0, 0, 0, p.stamp+700_000)
		return operation{releaseLine(p.token, notBefore), func(m *model) status { return m.release(p.token, notBefore) }}
	case "beat":
		return operation{beatLine(&Client{id: p.client}, false), func(m *model) status { return m.beat(p.client) }}
	case "transfer":
		to, k := l.newParty(t, p.mode)
		return operation{transferLine(k, p.token, to.token), func(m *model) status { return m.transfer(p.token, to) }}
	case "evict":
		fence := pick(t, "fence", 0, p.fence, 1)
		return operation{evictLine(p.token, fence), func(m *model) status { return m.evict(p.token, fence) }}
	}
	asked := terms{mode: p.mode}
	if p.fence != 0 {
		asked = terms{p.stamp, p.fence, p.sequence, p.mode}
		if name == "change" && p.mode != ModePermits {
			asked.sequence, asked.mode = p.sequence+1, pick(t, "new mode", ModeExclusive, ModeRead)
		}
	}
	extension, maxHold := pick(t, "extension", 0, time.Second, 15*time.Second, time.Minute), pick(t, "maximum hold", Forever, 20*time.Second)
	return operation{keepLine(p.token, asked, extension, maxHold), func(m *model) status {
		return m.keep(p.token, asked, extension.Microseconds(), maxHold.Microseconds())
	}}
}

// step runs operations in one call. The result must be the model's for some order of them,
// unless one had to act before the dead were cleared: the model has no bound on work.
func (l *lab) step(t *rapid.T, padding int, ops ...operation) {
	var lines []string
	for _, op := range ops {
		lines = append(lines, op.line)
	}
	t.Logf("at %d: %q", l.model.now, lines)
	replies := l.run(t, padding, lines...)
	cutShort := slices.ContainsFunc(replies, func(r reply) bool { return r.more })
	for more := cutShort; more; {
		more = l.run(t, padding, settleLine)[0].more
	}
	stored := l.read(t)
	l.checkInvariants(t, stored, !slices.ContainsFunc(lines, isTransfer))

	var statuses []status
	for _, r := range replies {
		statuses = append(statuses, r.status)
	}
	got, want := fmt.Sprint(statuses, stored, l.messages()), ""
	for first := range ops {
		m := l.model.clone()
		for i := range ops {
			i = (first + i) % len(ops)
			statuses[i] = ops[i].apply(m)
		}
		slices.Sort(m.messages)
		if want = fmt.Sprint(statuses, m.entries(), m.messages); got == want {
			m.messages, l.model = nil, m
			if len(ops) == 1 {
				l.checkReply(t, strings.Fields(lines[0]), replies[0])
			}
			return
		}
	}
	// Other single operations settle last, so a later call completes them.
	actsEarly := len(ops) > 1 || strings.HasPrefix(lines[0], "acquire") || strings.HasPrefix(lines[0], "keep")
	if !cutShort || !actsEarly {
		t.Fatalf("the script and the model differ:\n got %s\nwant %s", got, want)
	}
	after := l.storedModel(stored)
	l.checkBystanders(t, after, lines)
	l.model = after
}

// A sighting is what Inspect can see of an entry.
type sighting struct {
	token                          string
	mode                           Mode
	permits, stamp, fence, expires int64
}

func sortSightings(s []sighting) []sighting {
	slices.SortStableFunc(s, func(a, b sighting) int { return cmp.Compare(a.fence, b.fence) }) // Waiters keep their order.
	return s
}

func (m *model) entries() (s []sighting) {
	for _, p := range slices.Concat(m.holders, m.waiters) {
		s = append(s, sighting{p.token, p.mode, p.permits, p.stamp, p.fence, m.expiry(p)})
	}
	return sortSightings(s)
}

func (l *lab) read(t rapid.TB) (s []sighting) {
	for cursor := firstCursor; cursor != ""; {
		lines := strings.Split(l.run(t, 15, pageLine(cursor))[0].text, "\n")
		cursor = lines[0]
		for _, line := range lines[1:] {
			e, err := parseEntry(line)
			if err != nil {
				t.Fatalf("%q: %v", line, err)
			}
			s = append(s, sighting{e.token, e.Mode, e.Permits, e.Since.UnixMicro(), e.Fence, e.Expires.UnixMicro()})
		}
	}
	return sortSightings(s)
}

func (l *lab) messages() (messages []string) {
	words := l.rdb.LRange(context.Background(), "messages", 0, -1).Val()
	l.rdb.Del(context.Background(), "messages")
	for pair := range slices.Chunk(words, 2) {
		token, text, _ := strings.Cut(pair[1], " ")
		if s := parseReply(text).status; s != statusQueued { // Those are only hints.
			messages = append(messages, strings.TrimPrefix(pair[0], "p:")+" "+token+" "+string(s))
		}
	}
	slices.Sort(messages)
	return messages
}

// checkReply checks the numbers that the client acts on.
func (l *lab) checkReply(t *rapid.T, words []string, r reply) {
	m, subject := l.model, words[1] // a token, or a client
	if words[0] == "transfer" {
		subject = words[2]
	}
	if h := find(m.holders, subject); h != nil && r.holds() && (r.now != m.now || r.stamp != h.stamp || r.fence != h.fence || r.deadline != h.deadline) {
		t.Fatalf("the reply %+v is not about %+v", r, h)
	}
	if r.status == statusQueued && r.stamp != find(m.waiters, subject).stamp {
		t.Fatalf("the reply %+v has the wrong ticket", r)
	}
	// A reply that was cut short cannot know of the holders that a later call admits.
	if (r.status == statusQueued || r.status == statusBeat) && !r.more {
		for _, h := range m.holders {
			if r.deadline <= m.now || r.deadline > h.deadline {
				t.Fatalf("told to look again at %d, though a holder expires at %d", r.deadline, h.deadline)
			}
		}
	}
	for _, w := range m.waiters {
		if r.status == statusBeat && w.client == subject && (r.stamp == 0 || w.stamp < r.stamp) {
			t.Fatalf("the heartbeat says that %+v has left the queue", w)
		}
	}
}
