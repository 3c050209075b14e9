package interlock_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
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

func TestBreak(t *testing.T) {
	locktest.DirectContract(t, func(w *locktest.World, kind locktest.Kind) {
		n, operator := w.Ready(longTTL), w.Ready()
		lease := w.Lock(kind(n, "job"))
		first, second := n.Enqueue(kind(n, "job")), n.Enqueue(kind(n, "job"))
		broken, err := operator.Break(background, "job", lease.Fence()+1)
		w.Assert(!broken && err == nil, "a wrong fence gave %v, %v", broken, err)
		_, err = operator.Break(background, "job", 0)
		w.Is(err, interlock.ErrInvalid)

		start := time.Now()
		broken, err = operator.Break(background, "job", lease.Fence())
		w.Assert(broken && err == nil, "got %v, %v", broken, err)
		w.Lost(lease)
		w.ErrorContains(lease.Unlock(background), "broken")
		first.Granted()
		w.Took(start, 0, 0)

		// The repeat of a BreakAll must spare the successor.
		operator.Proxy.Trap(locktest.Break, redistest.LoseReply)
		count, err := operator.BreakAll(background, "job")
		w.Assert(count == 1 && err == nil, "got %v, %v", count, err)
		w.Lost(first.Lease)
		w.HeldInRedis(operator, second.Granted())
	})
}

func TestBreakBeforeTheHolderSubscribes(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		subscription := n.Proxy.Trap("subscribe", redistest.StallRequest)
		lease := w.Lock(n.Mutex("job"))
		_, err := w.Node().BreakAll(background, "job")
		w.OK(err)
		subscription.Release()
		w.Lost(lease)
	})
}

func TestBreakFollowsAResumedHold(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n, operator := w.Ready(longTTL), w.Ready()
		lease := w.Lock(n.Mutex("job"))
		handle := w.Detach(lease)
		page := operator.Proxy.Trap(locktest.Page, redistest.StallReply)
		call := w.Do(func(ctx context.Context) error {
			_, err := operator.Break(ctx, "job", lease.Fence())
			return err
		})
		w.Wait(page.Answered, "the operator to have read the lock")
		resumed := w.Must(n.Resume(background, handle))
		page.Release()
		w.OK(call.Result())
		w.Lost(resumed)
	})
}

func TestEventsReportEveryStep(t *testing.T) {
	type key struct{}
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		var story []string
		var log bytes.Buffer
		rival := w.Ready(longTTL)
		n := w.Node(longTTL,
			interlock.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))),
			interlock.WithObserver(func(ctx context.Context, e interlock.Event) {
				story = append(story, fmt.Sprint(e.Kind, " ", e.Name, " ", e.Mode, " ", e.Fence > 0, e.Position, e.Waited, e.Held, e.Err != nil, ctx.Value(key{})))
			}))
		rw, ctx := n.RWMutex("doc"), context.WithValue(background, key{}, 7)

		blocker := w.Lock(rival.Mutex("doc"))
		w.Is(errorOf(rw.TryLock(ctx)), interlock.ErrLocked)
		call := n.EnqueueCall(func(context.Context) (*interlock.Lease, error) { return rw.RLock(ctx) })
		time.Sleep(2 * time.Second)
		w.Unlock(blocker)
		lease := call.Granted()
		w.OK(lease.Extend(ctx, 2*time.Hour))
		time.Sleep(time.Second)
		w.OK(rw.Upgrade(ctx, lease))
		time.Sleep(3 * time.Second)
		w.Unlock(lease)
		lease = w.Must(rw.Lock(ctx))
		w.OK(w.Admin.Del(ctx, "interlock:doc").Err())
		w.Is(lease.Unlock(ctx), interlock.ErrLeaseLost)
		w.OK(n.Close())

		const want = `failed doc exclusive false 0 0s 0s true 7
queued doc read false 1 0s 0s false 7
acquired doc read true 0 2s 0s false 7
extended doc read true 0 0s 0s false 7
released doc read true 0 0s 1s false 7
acquired doc exclusive true 0 0s 0s false 7
released doc exclusive true 0 0s 3s false 7
acquired doc exclusive true 0 0s 0s false 7
lost doc exclusive true 0 0s 0s true 7`
		w.Assert(strings.Join(story, "\n") == want, "got\n%s", strings.Join(story, "\n"))
		w.Assert(strings.Count(log.String(), "level=DEBUG") == 8 && strings.Contains(log.String(), `level=WARN msg="interlock: lost" lock=doc`), "got\n%s", &log)
	})
}

func TestBadObserverCostsNoLease(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		stuck := make(chan struct{})
		defer close(stuck)
		opts := []interlock.ClientOption{interlock.WithTTL(1500 * ms)}
		for _, misbehave := range []func(){func() { panic("observer") }, runtime.Goexit, func() { <-stuck }} {
			opts = append(opts,
				interlock.WithObserver(func(context.Context, interlock.Event) { misbehave() }),
				interlock.WithLogger(slog.New(slog.NewTextHandler(locktest.WriterFunc(func([]byte) { misbehave() }), nil))))
		}
		n := w.Ready(opts...)
		first := w.Lock(n.Mutex("job"))
		waiter := n.Enqueue(n.Mutex("job"))
		w.Unlock(first)
		n.Await(interlock.EventExtended, 4)
		w.HeldInRedis(n, waiter.Granted())
		n.Proxy.BlackHole(true)
		w.Lost(waiter.Lease)
	})
}
