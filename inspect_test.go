package interlock_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestInspect(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		const owner = "web 1\n\xff"
		metadata := map[string]string{"a key": "a&b=c\n\xff", "": ""}
		n := w.Ready(longTTL, interlock.WithOwner(owner))
		w.Assert(n.State("pool").String() == `"pool": free`, "got %v", n.State("pool"))
		start := time.Now().Truncate(time.Microsecond)
		w.Lock(n.Semaphore("pool", 5, interlock.WithTTL(2*time.Second), interlock.WithRenewal(false)))
		lease := w.Must(n.Semaphore("pool", 5, interlock.WithMetadata(metadata)).Acquire(background, 3))
		w.Until("the short hold is not shown", func() bool { return len(n.State("pool").Holders) == 1 })
		w.Assert(w.Admin.ZLexCount(background, "interlock:pool", "[d", "(e").Val() == 2, "Inspect changed the lock")
		n.Enqueue(n.Mutex("pool"))
		n.Enqueue(n.RWMutex("pool").RLocker())

		s := n.State("pool")
		h := s.Holders[0]
		w.Assert(h.Owner == owner && h.Mode == interlock.ModePermits && h.Permits == 3 && h.Fence == lease.Fence() &&
			maps.Equal(h.Metadata, metadata) && !h.Since.Before(start) && h.Expires.Sub(h.Since).Round(ms) == time.Hour, "got %+v", h)
		w.Assert(len(s.Waiters) == 2 && s.Waiters[0].Mode == interlock.ModeExclusive && s.Waiters[1].Mode == interlock.ModeRead &&
			s.Waiters[0].Fence == 0 && s.Waiters[0].Expires.After(s.Waiters[0].Since), "got %+v", s.Waiters)
		want := fmt.Sprintf(`"pool": held by "web 1\n\xff" (permits: 3, fence %d); 2 waiting`, h.Fence)
		w.Assert(s.String() == want, "got %v", s)
		text, err := json.Marshal(s)
		w.Assert(err == nil && strings.Contains(string(text), `"mode":"permits","permits":3`), "got %s, %v", text, err)
	})
}

func TestList(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL, interlock.WithPrefix("a[*]:"))
		for _, name := range []string{"job:1", "job:2", "report"} {
			w.Lock(n.Mutex(name))
		}
		w.Lock(w.Node(interlock.WithPrefix("a*:")).Mutex("job:3"))
		w.OK(errors.Join(w.Admin.Set(background, "a[*]:job:cache", "data", time.Hour).Err(),
			w.Admin.ZAdd(background, "a[*]:job:scores", redis.Z{Member: "alice"}).Err(),
			w.Admin.ZAdd(background, "a[*]:", redis.Z{Member: "alice"}).Err()))
		w.Assert(fmt.Sprint(n.Names("job:*")) == "[job:1 job:2]", "got %v", n.Names("job:*"))
		w.Assert(fmt.Sprint(n.Names("")) == "[job:1 job:2 report]", "got %v", n.Names(""))
		for _, err := range n.List(background, "*") {
			w.OK(err)
			break // The sequence must stop, or range panics.
		}
	})
}
