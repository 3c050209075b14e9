package wire_test

import (
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/interlock/interlock/internal/testing/model"
	"github.com/interlock/interlock/internal/testing/redistest"
	"github.com/interlock/interlock/internal/wire"
)

// drawPlain returns an operation that a batch may have.
func (l *lab) drawPlain(t *rapid.T, modes []wire.Mode) wire.Op {
	kind := pick(t, "plain operation", "acquire", "acquire", "acquire", "release", "release", "repeat", "release of any")
	switch {
	case kind == "release" && len(l.lock.Holders) > 0:
		h := pick(t, "holder", l.lock.Holders...)
		return &wire.Release{Token: h.Token, Fence: h.Fence + min(h.Turn, pick[int64](t, "fences used", 0, 1500))}
	case kind == "release of any" && len(l.asked) > 0:
		return &wire.Release{Token: pick(t, "earlier", l.asked...).Token}
	case kind == "repeat" && len(l.asked) > 0:
		earlier := pick(t, "earlier", l.asked...)
		// A tombstone that has expired may refuse a token until it is removed, and the model does not say which call does that.
		if !l.lingering[earlier.Token] {
			return &wire.Acquire{Token: earlier.Token, Params: earlier.Params, TTL: earlier.TTL, Limit: 100}
		}
	}
	op := l.newRequest(t, pick(t, "mode", modes...))
	op.Limit = pick(t, "limit", 100, 100, 2, 0)
	op.Echo = rarely(t, "echo")
	return op
}

// drawBatch returns the calls of a batch. A token has only one release in flight.
func (l *lab) drawBatch(t *rapid.T, modes []wire.Mode) (releases, acquires []wire.Op) {
	released := map[string]bool{}
	for range rapid.IntRange(2, 6).Draw(t, "calls") {
		switch op := l.drawPlain(t, modes).(type) {
		case *wire.Acquire:
			acquires = append(acquires, op)
		case *wire.Release:
			if !released[op.Token] {
				releases = append(releases, op)
			}
			released[op.Token] = true
		}
	}
	return releases, acquires
}

// stepBatch runs a batch. The result must be the model's for the same calls one after another.
func (l *lab) stepBatch(t *rapid.T, modes []wire.Mode) {
	l.pass(t, pick(t, "pause", 0, time.Microsecond, time.Millisecond, time.Millisecond))
	at := wire.Attempt{Key: labKey, Server: &l.server, Now: time.UnixMicro(l.now)}
	notAfter := at.NotAfter()
	if rarely(t, "late") && rarely(t, "late, second draw") {
		notAfter = l.now
	}
	releases, acquires := l.drawBatch(t, modes)
	ops := slices.Concat(releases, acquires)
	var batch wire.Batch
	batch.Reset(notAfter, len(releases))
	for _, op := range ops {
		batch.Add(op, at)
	}
	args := batchArgs(&batch)
	t.Logf("at %d: %q", l.now, args)

	after := l.lock.Clone()
	after.InGrace = l.epoch.InGrace
	lingering := l.lingering
	// The limit on steps is so high that no call stops at it. The other steps of the check test that.
	replies := l.eval(t, batch.Script(), pick(t, "keys", 1, len(ops)), args, 10_000)
	l.load(t)
	var published []model.Message
	for i, op := range ops {
		text, rest, err := wire.CutBatchReply(replies)
		if err != nil {
			t.Fatalf("call %d: %v", i+1, err)
		}
		replies = rest
		wanted, messages := after.Apply(op, notAfter, l.now)
		published = append(published, messages...)
		got := l.outcome(l.parse(t, op, text), &model.Lock{}, nil, nil)
		if want := l.outcome(wanted, &model.Lock{}, nil, nil); got != want {
			t.Fatalf("call %d: the script and the model differ:\n got %s\nwant %s", i+1, got, want)
		}
		if after.Needed() <= l.now {
			after = &model.Lock{InGrace: l.epoch.InGrace}
		}
	}

	got := l.outcome(wire.Reply{}, l.lock.Clone(), l.messages(), lingering)
	if want := l.outcome(wire.Reply{}, after, published, lingering); got != want {
		t.Fatalf("the script and the model differ:\n got %s\nwant %s", got, want)
	}
	l.checkExpiry(t)
	l.granted = append(l.granted, l.lock.Holders...)
}

// A call that must wait takes several times as long as one that is granted, and a batch blocks the server.
func TestBatchSkipsSlowCallsAboveItsLimit(t *testing.T) {
	const limit = 16
	l := newLab(t, redistest.Start(t).Admin, false)
	at := wire.Attempt{Key: labKey, Server: &l.server, Now: time.UnixMicro(l.now)}
	params := wire.Params{Mode: wire.Exclusive, Client: "a", TTL: time.Minute}
	var batch wire.Batch
	batch.Reset(at.NotAfter(), 0)
	for i := range wire.MaxBatchCalls {
		batch.Add(&wire.Acquire{Token: fastToken(i), Params: params.Encode(), TTL: params.TTL, Limit: 1000}, at)
	}

	counts := map[wire.Status]int{}
	for line := range strings.SplitSeq(l.eval(t, batch.Script(), 1, batchArgs(&batch), allSteps), "\n") {
		counts[l.parse(t, &wire.Acquire{}, line).Status]++
	}
	want := map[wire.Status]int{wire.Held: 1, wire.Queued: limit, wire.Skipped: wire.MaxBatchCalls - 1 - limit}
	if !maps.Equal(counts, want) {
		t.Fatalf("the replies are %v, want %v", counts, want)
	}
	l.load(t)
	if len(l.lock.Waiters) != limit {
		t.Fatalf("the lock has %d waiters", len(l.lock.Waiters))
	}
}

func batchArgs(batch *wire.Batch) []any {
	args := []any{batch.Script().Name}
	for _, arg := range batch.List() {
		data, _ := arg.MarshalBinary() // It does not fail.
		args = append(args, string(data))
	}
	return args
}
