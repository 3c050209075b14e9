package interlock_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

func TestInspect(t *testing.T) {
	everywhere(t, func(w *world) {
		const owner = "web 1\n\xff"
		metadata := map[string]string{"a key": "a&b=c\n\xff", "": ""}
		n := w.ready(never, interlock.WithOwner(owner))
		w.assert(n.state("pool").String() == `"pool": free`, "got %v", n.state("pool"))
		start := time.Now().Truncate(time.Microsecond)
		w.lock(n.Semaphore("pool", 5, interlock.WithTTL(100*ms), interlock.WithRenewal(false)))
		lease := w.must(n.Semaphore("pool", 5, interlock.WithMetadata(metadata)).Acquire(background, 3))
		w.until("the short hold is not shown", func() bool { return len(n.state("pool").Holders) == 1 })
		w.assert(w.admin.ZLexCount(background, "interlock:pool", "[d", "(e").Val() == 2, "Inspect changed the lock")
		n.queue(n.Mutex("pool"))
		n.queue(n.RWMutex("pool").RLocker())

		s := n.state("pool")
		h := s.Holders[0]
		w.assert(h.Owner == owner && h.Mode == interlock.ModePermits && h.Permits == 3 && h.Fence == lease.Fence() &&
			maps.Equal(h.Metadata, metadata) && !h.Since.Before(start) && h.Expires.Sub(h.Since) == time.Hour, "got %+v", h)
		w.assert(len(s.Waiters) == 2 && s.Waiters[0].Mode == interlock.ModeExclusive && s.Waiters[1].Mode == interlock.ModeRead &&
			s.Waiters[0].Fence == 0 && s.Waiters[0].Expires.After(s.Waiters[0].Since), "got %+v", s.Waiters)
		want := fmt.Sprintf(`"pool": held by "web 1\n\xff" (permits: 3, fence %d); 2 waiting`, h.Fence)
		w.assert(s.String() == want, "got %v", s)
		text, err := json.Marshal(s)
		w.assert(err == nil && strings.Contains(string(text), `"mode":"permits","permits":3`), "got %s, %v", text, err)
	})
}

func (n *node) list(pattern string) (names []string) {
	n.w.Helper()
	for s, err := range n.List(background, pattern) {
		n.w.ok(err)
		names = append(names, s.Name)
	}
	slices.Sort(names)
	return names
}

func TestList(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.node(never, interlock.WithPrefix("a[*]:"))
		for _, name := range []string{"job:1", "job:2", "report"} {
			w.lock(n.Mutex(name))
		}
		w.lock(w.node(interlock.WithPrefix("a*:")).Mutex("job:3"))
		w.ok(errors.Join(w.admin.Set(background, "a[*]:job:cache", "data", time.Hour).Err(),
			w.admin.ZAdd(background, "a[*]:job:scores", redis.Z{Member: "alice"}).Err(),
			w.admin.ZAdd(background, "a[*]:", redis.Z{Member: "alice"}).Err()))
		w.assert(fmt.Sprint(n.list("job:*")) == "[job:1 job:2]", "got %v", n.list("job:*"))
		w.assert(fmt.Sprint(n.list("")) == "[job:1 job:2 report]", "got %v", n.list(""))
		for _, err := range n.List(background, "*") {
			w.ok(err)
			break // The sequence must stop, or range panics.
		}
	})
}

func TestBreak(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n, operator := w.ready(never), w.ready()
		lease := w.lock(kind(n, "job"))
		first, second := n.queue(kind(n, "job")), n.queue(kind(n, "job"))
		broken, err := operator.Break(background, "job", lease.Fence()+1)
		w.assert(!broken && err == nil, "a wrong fence gave %v, %v", broken, err)
		_, err = operator.Break(background, "job", 0)
		w.is(err, interlock.ErrInvalid)

		start := time.Now()
		broken, err = operator.Break(background, "job", lease.Fence())
		w.assert(broken && err == nil, "got %v, %v", broken, err)
		w.lost(lease)
		w.says(lease.Unlock(background), "broken")
		first.granted()
		w.took(start, 0, 0)

		// The repeat of a BreakAll must spare the successor.
		operator.proxy.Trap("evict ", redistest.LoseReply)
		count, err := operator.BreakAll(background, "job")
		w.assert(count == 1 && err == nil, "got %v, %v", count, err)
		w.lost(first.lease)
		w.agrees(operator, second.granted())
	})
}

func TestBreakBeforeTheHolderSubscribes(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.node(never)
		subscription := n.proxy.Trap("subscribe", redistest.StallRequest)
		lease := w.lock(n.Mutex("job"))
		_, err := w.node().BreakAll(background, "job")
		w.ok(err)
		subscription.Release()
		w.lost(lease)
	})
}

func TestBreakFollowsAResumedHold(t *testing.T) {
	everywhere(t, func(w *world) {
		n, operator := w.ready(never), w.ready()
		lease := w.lock(n.Mutex("job"))
		handle := w.detach(lease)
		page := operator.proxy.Trap("page ", redistest.StallReply)
		call := w.do(func(ctx context.Context) error {
			_, err := operator.Break(ctx, "job", lease.Fence())
			return err
		})
		w.wait(page.Answered, "the operator to have looked")
		resumed := w.must(n.Resume(background, handle))
		page.Release()
		w.ok(call.result())
		w.lost(resumed)
	})
}
