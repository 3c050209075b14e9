package interlock

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"

	"pgregory.net/rapid"
)

// checkInvariants looks at Redis alone, in case the model shares a mistake with the script.
func (l *lab) checkInvariants(t *rapid.T, stored []sighting, settled bool) {
	members := l.rdb.ZRange(context.Background(), labKey, 0, -1).Val()
	if len(members) == 0 {
		return
	}
	header, counts, capacities := strings.Split(members[0], " "), map[byte]int{}, map[string]int64{}
	for _, member := range members[1:] {
		if counts[member[0]]++; member[0] == 'd' || member[0] == 'q' {
			capacities[member[17:39]] = integer(strings.Fields(member)[7])
			if !slices.Contains(members, "t"+member[17:39]+" "+member[:17]) {
				t.Fatalf("no pointer to %q", member)
			}
		}
	}
	last := integer(header[2])
	if header[4] != strconv.Itoa(counts['d']) || header[6] != strconv.Itoa(counts['q']) ||
		counts['t'] != counts['d']+counts['q'] || counts['s'] > counts['q'] || counts['#'] > 0 {
		t.Fatalf("the members do not add up: %q", members)
	}
	if settled && len(stored) == 0 && last < l.model.now {
		t.Fatalf("a free lock keeps its key: %q", members)
	}

	// Holders are in order of their fences, so each must fit beside those before it.
	seen, latest := &model{}, max(last+1, l.model.now+sessionTTL.Microseconds())
	var waiters []party
	for _, s := range stored {
		p := party{token: s.token, mode: s.mode, permits: s.permits, capacity: capacities[s.token], stamp: s.stamp}
		if latest = max(latest, s.expires); l.expires < max(s.expires, last+1) {
			t.Fatalf("the key expires at %d, before %+v", l.expires, s)
		}
		if s.fence == 0 {
			waiters = append(waiters, p)
			continue
		}
		if !seen.fits(p) {
			t.Fatalf("conflicting holders, or too many permits: %+v", stored)
		}
		if !slices.ContainsFunc(l.model.holders, func(h party) bool { return h.stamp == s.stamp }) && s.stamp <= l.fence {
			t.Fatalf("a grant has the fence %d after %d", s.stamp, l.fence)
		}
		seen.holders, l.fence = append(seen.holders, p), max(l.fence, s.fence)
	}
	if l.expires > latest+1000 {
		t.Fatalf("the key outlives its entries by %d µs", l.expires-latest)
	}
	if !slices.IsSortedFunc(waiters, func(a, b party) int { return cmp.Compare(a.stamp, b.stamp) }) {
		t.Fatalf("the queue is out of order: %+v", stored)
	}
	if seen.upgrader = header[7]; settled && len(waiters) > 0 && seen.fits(waiters[0]) {
		t.Fatalf("the head of the queue could be admitted: %+v", stored)
	}
}

// checkBystanders is what still holds for a call that was cut short: those whom it
// does not name keep their holds and places, and none of them is overtaken.
func (l *lab) checkBystanders(t *rapid.T, after *model, lines []string) {
	named := func(p party) bool { return strings.Contains(strings.Join(lines, " "), p.token) }
	for _, h := range l.model.holders {
		if kept := find(after.holders, h.token); !named(h) && (kept == nil || kept.stamp != h.stamp || kept.deadline != h.deadline) {
			t.Fatalf("the hold %+v became %+v", h, kept)
		}
	}
	for i, w := range l.model.waiters {
		if named(w) || find(after.holders, w.token) != nil {
			continue
		}
		if kept := find(after.waiters, w.token); kept == nil || kept.stamp != w.stamp {
			t.Fatalf("the waiter %+v became %+v", w, kept)
		}
		if slices.ContainsFunc(lines, isTransfer) {
			continue // A waiter that was admitted may have a new token by now.
		}
		for _, h := range after.holders {
			if h.stamp > l.model.last && find(l.model.waiters[:i], h.token) == nil {
				t.Fatalf("%+v overtook %+v", h, w)
			}
		}
	}
}

func isTransfer(line string) bool { return strings.HasPrefix(line, "transfer") }

// storedModel returns a model of the live entries that Redis has.
func (l *lab) storedModel(stored []sighting) *model {
	m := &model{now: l.model.now, last: l.model.last, sessions: map[string]int64{}}
	members := l.rdb.ZRange(context.Background(), labKey, 0, -1).Val()
	if len(members) > 0 {
		header := strings.Split(members[0], " ")
		m.last, m.upgrader = integer(header[2]), header[7]
	}
	for _, s := range stored {
		fields := strings.Fields(members[slices.IndexFunc(members, func(member string) bool { return strings.Index(member, s.token+" ") == 17 })])
		p := party{
			token: s.token, client: fields[10], mode: s.mode, permits: s.permits, capacity: integer(fields[7]),
			ttl: 1000 * integer(fields[8]), stamp: s.stamp, fence: s.fence, sequence: integer(fields[4]), released: fields[1] == "r",
		}
		if s.fence == 0 {
			m.waiters, m.sessions[p.client] = append(m.waiters, p), s.expires
		} else {
			p.deadline = s.expires
			m.holders = append(m.holders, p)
		}
	}
	return m
}

func integer(text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		panic(err)
	}
	return n
}
