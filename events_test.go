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
)

func TestEventsTellTheWholeStory(t *testing.T) {
	type key struct{}
	t.Parallel()
	virtually(t, func(w *world) {
		var story []string
		var log bytes.Buffer
		rival := w.ready(never)
		n := w.node(never,
			interlock.WithLogger(slog.New(slog.NewTextHandler(&log, &slog.HandlerOptions{Level: slog.LevelDebug}))),
			interlock.WithObserver(func(ctx context.Context, e interlock.Event) {
				story = append(story, fmt.Sprint(e.Kind, " ", e.Name, " ", e.Mode, " ", e.Fence > 0, e.Position, e.Waited, e.Held, e.Err != nil, ctx.Value(key{})))
			}))
		rw, ctx := n.RWMutex("doc"), context.WithValue(background, key{}, 7)

		blocker := w.lock(rival.Mutex("doc"))
		w.is(failure(rw.TryLock(ctx)), interlock.ErrLocked)
		call := n.queueCall(func(context.Context) (*interlock.Lease, error) { return rw.RLock(ctx) })
		time.Sleep(2 * time.Second)
		w.unlock(blocker)
		lease := call.granted()
		w.ok(lease.Extend(ctx, 2*time.Hour))
		time.Sleep(time.Second)
		w.ok(rw.Upgrade(ctx, lease))
		time.Sleep(3 * time.Second)
		w.unlock(lease)
		lease = w.must(rw.Lock(ctx))
		w.ok(w.admin.Del(ctx, "interlock:doc").Err())
		w.is(lease.Unlock(ctx), interlock.ErrLeaseLost)
		w.ok(n.Close())

		const want = `failed doc exclusive false 0 0s 0s true 7
queued doc read false 1 0s 0s false 7
acquired doc read true 0 2s 0s false 7
extended doc read true 0 0s 0s false 7
released doc read true 0 0s 1s false 7
acquired doc exclusive true 0 0s 0s false 7
released doc exclusive true 0 0s 3s false 7
acquired doc exclusive true 0 0s 0s false 7
lost doc exclusive true 0 0s 0s true 7`
		w.assert(strings.Join(story, "\n") == want, "got\n%s", strings.Join(story, "\n"))
		w.assert(strings.Count(log.String(), "level=DEBUG") == 8 && strings.Contains(log.String(), `level=WARN msg="interlock: lost" lock=doc`), "got\n%s", &log)
	})
}

type writerFunc func([]byte)

func (f writerFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}

func TestBadObserverCostsNoLease(t *testing.T) {
	everywhere(t, func(w *world) {
		stuck := make(chan struct{})
		defer close(stuck)
		opts := []interlock.ClientOption{interlock.WithTTL(1500 * ms)}
		for _, misbehave := range []func(){func() { panic("observer") }, runtime.Goexit, func() { <-stuck }} {
			opts = append(opts,
				interlock.WithObserver(func(context.Context, interlock.Event) { misbehave() }),
				interlock.WithLogger(slog.New(slog.NewTextHandler(writerFunc(func([]byte) { misbehave() }), nil))))
		}
		n := w.ready(opts...)
		first := w.lock(n.Mutex("job"))
		waiter := n.queue(n.Mutex("job"))
		w.unlock(first)
		n.await(interlock.EventExtended, 4)
		w.agrees(n, waiter.granted())
		n.proxy.BlackHole(true)
		w.lost(waiter.lease)
	})
}
