package wire_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/interlock/interlock/internal/testing/model"
	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

// scriptPrelude is put in front of a script. It gives the script the test's clock and work limit, and
// records its expiries and messages instead of letting the server act on them. Its string.format
// behaves like that of Lua 5.4, which raises an error on a fraction.
const scriptPrelude = `
local lab_keeps_key = table.remove(ARGV) == '1'
local lab_in_grace = table.remove(ARGV) == '1'
local fast = table.remove(ARGV) == '1'
local steps = tonumber(table.remove(ARGV))
local microseconds = table.remove(ARGV)
local seconds = table.remove(ARGV)
local function intercept(run)
  return function(command, ...)
    local args = { ... }
    if command == 'TIME' then return { seconds, microseconds } end
    if command == 'PEXPIRE' then return run('SET', 'expiry', args[2]) end
    -- A batch may delete the key and write it again. It then has no expiry, unless it is given one.
    if command == 'DEL' then run('SET', 'expiry', '-1') end
    if command == 'PERSIST' then return run('SET', 'expiry', '-1') and 1 end
    if command == 'PTTL' then return 1000 end
    if command == 'PUBLISH' then return run('RPUSH', 'messages', ...) end
    if command == 'SET' then
      if args[3] == 'NX' and run('EXISTS', args[1]) == 1 then return false end
      run('SET', 'expiry', args[#args])
      return run('SET', args[1], args[2])
    end
    return run(command, ...)
  end
end
local redis = { call = intercept(redis.call), pcall = intercept(redis.pcall) }
local lenient = string
local string = setmetatable({ format = function(pattern, ...)
  for _, value in ipairs({ ... }) do
    assert(type(value) ~= 'number' or value == math.floor(value), 'number has no integer representation')
  end
  return lenient.format(pattern, ...)
end }, { __index = lenient })
`

// instrumented has each script behind the prelude, with its switches set by the prelude's arguments.
var instrumented = func() map[*scripts.Script]*redis.Script {
	hasFastPaths := []*scripts.Script{scripts.Acquire, scripts.Renew, scripts.Release, scripts.Batch}
	neverAdvances := []*scripts.Script{scripts.Transfer, scripts.Page, scripts.Announce, scripts.Survey}

	all := map[*scripts.Script]*redis.Script{}
	for _, script := range scripts.All {
		source := script.Source
		times := 1
		if script == scripts.Batch { // It has the scripts acquire and release inside it.
			times = 2
		}
		if slices.Contains(hasFastPaths, script) {
			source = mustReplace(source, "local use_fast_paths = true", "local use_fast_paths = fast", times)
		}
		if !slices.Contains(neverAdvances, script) {
			source = mustReplace(source, "local max_steps = 32", "local max_steps = steps", times)
		}
		if script.Checked != nil {
			source = mustReplace(source, "local in_grace = false", "local in_grace = lab_in_grace", 1)
			source = mustReplace(source, "local keeps_key = false", "local keeps_key = lab_keeps_key", 1)
		}
		all[script] = redis.NewScript(scriptPrelude + source)
	}
	return all
}()

// mustReplace panics unless the source has old exactly so many times. Otherwise a change
// to the scripts could leave the model check running without one of its switches.
func mustReplace(source, old, replacement string, times int) string {
	if count := strings.Count(source, old); count != times {
		panic(fmt.Sprintf("a script has %q %d times, and must have it %d times", old, count, times))
	}
	return strings.ReplaceAll(source, old, replacement)
}

const (
	labKey = "p:lock"
	never  = math.MaxInt64
)

var background = context.Background()

// A lab runs the scripts under a clock of its own.
type lab struct {
	rdb     *redis.Client
	server  wire.ServerInfo
	fast    bool // the scripts use their fast paths
	epoch   wire.Epoch
	now     int64
	expires int64 // of the key, or never
	fence   int64 // the highest seen

	// The contents of the key. An expired tombstone may still be there, and the script then writes no new one.
	lock      *model.Lock
	lingering map[string]bool

	asked   []*wire.Acquire
	history []request
	// granted has each holder in each state in which it has been, for reclaims.
	granted []model.Entry
}

// A request is one attempt of an operation, as it was sent.
type request struct {
	op       wire.Op
	args     []any
	notAfter int64
}

func newLab(t rapid.TB, rdb *redis.Client, thin bool) *lab {
	if err := rdb.FlushAll(background).Err(); err != nil {
		t.Fatal(err)
	}
	l := &lab{rdb: rdb, fast: true, server: wire.ServerInfo{InCluster: !thin}, now: 1_800_000_000_000_000}
	l.server.Observe(&wire.Reply{Standalone: thin}, time.Time{})
	l.load(t)
	return l
}

func (l *lab) encode(op wire.Op) request {
	var args wire.Args
	now := time.UnixMicro(l.now)
	op.Encode(&args, wire.Attempt{Key: labKey, Server: &l.server, Now: now})
	r := request{op: op, args: []any{op.Script().Name}, notAfter: l.server.NotAfter(now)}
	for _, arg := range args.List() {
		data, _ := arg.MarshalBinary() // It does not fail.
		r.args = append(r.args, string(data))
	}
	return r
}

// eval runs a script with the lock's key, given that many times, and returns its reply as text.
func (l *lab) eval(t rapid.TB, script *scripts.Script, keys int, args []any, steps int) string {
	all := slices.Concat(args, []any{l.now / 1e6, l.now % 1e6, steps, l.fast, l.epoch.InGrace, l.epoch.KeepsKeys})
	isNew := l.rdb.Exists(background, labKey).Val() == 0
	value, err := instrumented[script].Run(background, l.rdb, slices.Repeat([]string{labKey}, keys), all...).Result()
	if err != nil {
		t.Fatalf("%q: %v", args, err)
	}
	switch ms, err := l.rdb.GetDel(background, "expiry").Int64(); {
	case ms > 0:
		l.expires = l.now + 1000*ms
	case err == nil, isNew:
		l.expires = never
	}
	return fmt.Sprint(value)
}

func (l *lab) run(t rapid.TB, req request, steps int) wire.Reply {
	return l.parse(t, req.op, l.eval(t, req.op.Script(), 1, req.args, steps))
}

func (l *lab) parse(t rapid.TB, op wire.Op, text string) wire.Reply {
	reply, err := wire.ParseReply(op, text, nil)
	if err != nil {
		t.Fatal(err)
	}
	l.server.Observe(&reply, time.UnixMicro(l.now))
	return reply
}

func (l *lab) pass(t rapid.TB, d time.Duration) {
	l.now += d.Microseconds()
	if l.now >= l.expires {
		l.rdb.Del(background, labKey)
	}
	l.load(t)
}

// messages returns what was published, except for the hints on when to poll.
func (l *lab) messages() (messages []model.Message) {
	words := l.rdb.LRange(background, "messages", 0, -1).Val()
	l.rdb.Del(background, "messages")
	for pair := range slices.Chunk(words, 2) {
		if token, m := wire.ParseMessage(pair[1]); m.Status != wire.Queued || token == "" {
			messages = append(messages, model.Message{Client: strings.TrimPrefix(strings.TrimPrefix(pair[0], labKey), "p:"), Token: token, Reply: m})
		}
	}
	return messages
}

// load reads the key as docs/format.md describes it, and checks that its members add up.
func (l *lab) load(t rapid.TB) {
	k := &model.Lock{Sessions: map[string]int64{}, Tombstones: map[string]int64{}}
	l.lock = k
	l.lingering = map[string]bool{}
	value, err := l.rdb.Get(background, labKey).Result()
	if err == nil {
		words := strings.SplitN(value, " ", 6)
		p := model.NewEntry(words[2], words[5])
		p.Stamp = integer(words[3])
		p.Fence = integer(words[3])
		p.Deadline = integer(words[4])
		k.Holders = []model.Entry{p}
		k.Last = p.Stamp
		return
	}
	members := l.rdb.ZRange(background, labKey, 0, -1).Val()
	if len(members) == 0 {
		return
	}
	counts := map[byte]int{}
	for _, member := range members[1:] {
		counts[member[0]]++
		l.loadMember(t, member, members)
	}
	slices.SortFunc(k.Holders, model.ByStamp)
	var permits int64
	for _, h := range k.Holders {
		permits += h.Permits
	}
	header := strings.Split(members[0], " ")
	k.Last = integer(header[2])
	k.Upgrader = header[7]
	isExclusive := len(k.Holders) > 0 && k.Holders[0].Mode == wire.Exclusive
	lacksSession := func(w model.Entry) bool { return k.Sessions[w.Client] == 0 }
	for fact, holds := range map[string]bool{
		"the header says whether the holder is exclusive": (header[3] == "1") == isExclusive,
		"the header counts the holders":                   integer(header[4]) == int64(counts['d']),
		"the header counts the permits":                   integer(header[5]) == permits,
		"the header counts the waiters":                   integer(header[6]) == int64(counts['q']),
		"there is a pointer for each entry":               counts['t'] == counts['d']+counts['q'],
		"there is one header":                             counts['#'] == 0,
		"there is at most one trailer":                    counts['u'] <= 1,
		"there is at most one result":                     counts['x'] <= 1,
		"there is at most one failure":                    counts['y'] <= 1,
		"each tombstone has both of its members":          counts['v'] == counts['w'],
		"each waiter has a session":                       !slices.ContainsFunc(k.Waiters, lacksSession),
	} {
		if !holds {
			t.Fatalf("it is not true that %s: %q", fact, members)
		}
	}
}

func (l *lab) loadMember(t rapid.TB, member string, members []string) {
	k := l.lock
	words := strings.SplitN(member, " ", 6)
	switch member[0] {
	case 'd', 'q':
		p := model.NewEntry(member[17:39], words[5])
		if !slices.Contains(members, "t"+p.Token+" "+member[:17]) {
			t.Fatalf("no pointer to %q", member)
		}
		if member[0] == 'q' {
			p.Stamp = integer(member[1:17])
			k.Waiters = append(k.Waiters, p)
			return
		}
		p.Deadline = integer(member[1:17])
		p.Released = words[1] == "r"
		p.Stamp = integer(words[2])
		p.Fence = integer(words[3])
		p.Sequence = integer(words[4])
		k.Holders = append(k.Holders, p)
	case 's':
		client := words[0][1:]
		own := slices.DeleteFunc(slices.Clone(k.Waiters), func(w model.Entry) bool { return w.Client != client })
		k.Sessions[client] = integer(words[1])
		if len(own) == 0 || integer(words[3]) != int64(len(own)) {
			t.Fatalf("the session %q does not cover its waiters: %q", member, members)
		}
	case 'u':
		k.Capacity = integer(words[2])
		k.CapacityEnds = integer(words[3])
		k.Overtaken = integer(words[4])
		k.OvertakenAt = integer(words[5])
	case 'w':
		trailer := members[slices.IndexFunc(members, func(member string) bool { return member[0] == 'u' })]
		deadline := integer(member[1:17])
		tombstonesEnd := integer(strings.Fields(trailer)[1])
		l.lingering[member[17:]] = deadline <= l.now
		if deadline > tombstonesEnd {
			t.Fatalf("the trailer does not cover %q", member)
		}
		if tombstonesEnd > l.now {
			k.Tombstones[member[17:]] = deadline
		}
	case 'x':
		k.Result = model.Record{At: integer(member[1:17]), Text: member[17:]}
	case 'y':
		k.Failure = model.Record{At: integer(member[1:17]), Text: member[17:]}
	}
}

func integer(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		panic(err)
	}
	return n
}
