package interlock_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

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
		rw := n.RWMutex("doc")
		ctx := context.WithValue(background, key{}, 7)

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
		w.Assert(strings.Count(log.String(), "level=DEBUG") == 8, "want 8 debug lines in\n%s", &log)
		w.Assert(strings.Contains(log.String(), `level=WARN msg="interlock: lost" lock=doc`), "no warning of the loss in\n%s", &log)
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
