package wire_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/redistest"
	"github.com/interlock/interlock/internal/wire"
)

// A fastHistory runs operations in a lab, and records all that they cause, including the hints that the model leaves open.
type fastHistory struct {
	*lab
	t      *testing.T
	record []string
}

func fastToken(i int) string { return fmt.Sprintf("%016d%06d", i, i) }

func (h *fastHistory) do(op wire.Op) {
	h.pass(h.t, time.Millisecond)
	reply := h.run(h.t, h.encode(op), allSteps)
	reply.Now = 0 // The short reply to a release does not have it.
	h.load(h.t)
	h.checkExpiry(h.t)
	h.record = append(h.record, fmt.Sprintf("%T: %+v\n\tmessages %q\n\tmembers %q\n\tkept %v", op, reply,
		h.rdb.LRange(background, "messages", 0, -1).Val(), h.rdb.ZRange(background, labKey, 0, -1).Val(), h.expires == never))
}

func (h *fastHistory) acquire(i int, mode wire.Mode, ttl time.Duration) {
	params := wire.Params{Mode: mode, Prefix: len("p:"), Client: fmt.Sprint("client", i), TTL: ttl}
	h.do(&wire.Acquire{Token: fastToken(i), Params: params.Encode(), TTL: ttl, Limit: 100})
}

// fill sends a request for each mode, with the tokens 0, 1, and so on.
func (h *fastHistory) fill(modes ...wire.Mode) {
	for i, mode := range modes {
		h.acquire(i, mode, time.Minute)
	}
}

// upgrade makes the first holder ask for exclusive access.
func (h *fastHistory) upgrade() {
	reader := h.lock.Holders[0]
	h.do(&wire.Renew{Token: reader.Token, Grant: wire.Grant{Stamp: reader.Stamp, Fence: reader.Fence, Sequence: 1, Mode: wire.Exclusive}})
}

// The random histories of the model check seldom reach these cases, or accept more than one result for them.
var fastCases = map[string]func(h *fastHistory){
	"a release whose fence is ahead of the clock": func(h *fastHistory) {
		h.fill(wire.Exclusive, wire.Exclusive)
		h.do(&wire.Release{Token: fastToken(0), Fence: h.now + 1500})
	},
	"a hand-over that ends before the next heartbeat": func(h *fastHistory) {
		h.fill(wire.Exclusive)
		h.acquire(1, wire.Exclusive, 500*time.Millisecond)
		h.acquire(2, wire.Exclusive, time.Minute)
		h.do(&wire.Release{Token: fastToken(0)})
	},
	"a hand-over when memory is nearly full": func(h *fastHistory) {
		h.fill(wire.Exclusive, wire.Exclusive)
		h.epoch.KeepsKeys = true
		h.do(&wire.Release{Token: fastToken(0)})
		h.acquire(2, wire.Exclusive, time.Minute)
	},
	"joining behind a short hold when memory fills and empties": func(h *fastHistory) {
		h.acquire(0, wire.Exclusive, 2*time.Second)
		h.epoch.KeepsKeys = true
		h.acquire(1, wire.Exclusive, time.Minute)
		h.epoch.KeepsKeys = false
		h.acquire(2, wire.Exclusive, time.Minute)
	},
	"joining behind a short hold and a long one": func(h *fastHistory) {
		h.acquire(0, wire.Read, 2*time.Second)
		h.acquire(1, wire.Read, time.Minute)
		h.acquire(2, wire.Exclusive, time.Minute)
	},
	"a release by an upgrader that has become the only reader in the grace period": func(h *fastHistory) {
		h.fill(wire.Read, wire.Read, wire.Exclusive)
		h.upgrade()
		h.epoch.InGrace = true
		h.do(&wire.Release{Token: fastToken(1)})
		h.epoch.InGrace = false
		h.do(&wire.Release{Token: fastToken(0)})
	},
	"joining while a reader waits to upgrade": func(h *fastHistory) {
		h.fill(wire.Read, wire.Read)
		h.upgrade()
		h.acquire(2, wire.Read, time.Minute)
	},
	"joining with a token that has a tombstone": func(h *fastHistory) {
		h.fill(wire.Exclusive)
		h.do(&wire.Release{Token: fastToken(1), Tombstone: true})
		h.acquire(1, wire.Exclusive, time.Minute)
		h.acquire(2, wire.Exclusive, time.Minute)
	},
	"joining behind a writer whose death would let readers in": func(h *fastHistory) {
		h.fill(wire.Read, wire.Exclusive, wire.Read)
	},
}

func TestFastPathsDoWhatTheEngineDoes(t *testing.T) {
	rdb := redistest.Start(t).Admin
	for name, play := range fastCases {
		t.Run(name, func(t *testing.T) {
			recordWith := func(fast bool) []string {
				h := &fastHistory{lab: newLab(t, rdb, false), t: t}
				h.fast = fast
				play(h)
				return h.record
			}
			got := recordWith(true)
			want := recordWith(false)
			if !slices.Equal(got, want) {
				t.Fatalf("with the fast paths:\n%s\nwithout them:\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
			}
		})
	}
}
