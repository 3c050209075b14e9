package interlock_test

import (
	"context"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestFiniteMaxWaitCoversAnOutage(t *testing.T) {
	t.Parallel()
	limit := interlock.WithMaxWait(time.Minute)
	for name, call := range map[string]func(context.Context, *locktest.Node, *interlock.Lease) error{
		"Mutex": func(ctx context.Context, n *locktest.Node, _ *interlock.Lease) error {
			return n.Mutex("job", limit).WithLock(ctx, noWork)
		},
		"turn": func(ctx context.Context, n *locktest.Node, _ *interlock.Lease) error {
			return n.Mutex("job", limit, interlock.WithTurn(ms)).WithLock(ctx, noWork)
		},
		"Once": func(ctx context.Context, n *locktest.Node, _ *interlock.Lease) error {
			_, _, err := n.Once("job", time.Hour, limit).Do(ctx, locktest.Returning(""))
			return err
		},
		"All": func(ctx context.Context, n *locktest.Node, _ *interlock.Lease) error {
			return interlock.All(n.Mutex("a"), n.Mutex("b", limit)).WithLock(ctx, noWork)
		},
		"Majority": func(ctx context.Context, n *locktest.Node, _ *interlock.Lease) error {
			return interlock.Majority(n.Mutex("job", limit)).WithLock(ctx, noWork)
		},
		"Upgrade": func(ctx context.Context, n *locktest.Node, reading *interlock.Lease) error {
			return n.RWMutex("read", limit).Upgrade(ctx, reading)
		},
	} {
		t.Run(name, func(t *testing.T) {
			locktest.RunVirtual(t, func(w *locktest.World) {
				n := w.Ready(longTTL)
				reading := w.Lock(n.RWMutex("read").RLocker())
				n.Proxy.Refuse(true)
				waiting := w.Do(func(ctx context.Context) error { return call(ctx, n, reading) })
				time.Sleep(20 * time.Second)
				waiting.StillWaiting()
				n.Proxy.Refuse(false)
				w.OK(waiting.Result())
			})
		})
	}
}

func TestFiniteMaxWaitEndsInAnOutageWithItsCause(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready()
		n.Proxy.Refuse(true)
		start := time.Now()
		_, err := n.Mutex("job", interlock.WithMaxWait(10*time.Second)).Lock(background)
		w.Took(start, 10*time.Second, 10*time.Second+50*ms)
		w.Is(err, context.DeadlineExceeded)
		w.IsNot(err, interlock.ErrLocked)
		w.Assert(!strings.HasSuffix(err.Error(), context.DeadlineExceeded.Error()), "the cause is missing from %q", err)
	})
}

// It measures the allocations of the whole process, so it does not run in parallel.
func TestSizesAreCheckedBeforeAnythingIsCopied(t *testing.T) {
	huge := strings.Repeat("%", 32<<20)
	handle := "interlock.1." + strings.Repeat("A", len(huge)) + ".0"
	locktest.RunVirtual(t, func(w *locktest.World) {
		n := w.Node()
		for what, call := range map[string]func() error{
			"handle": func() error { return errorOf(n.Resume(background, handle)) },
			"metadata": func() error {
				return errorOf(n.Mutex("job", interlock.WithMetadata(map[string]string{"a": huge})).Lock(background))
			},
			"name":            func() error { return errorOf(n.Mutex(huge).Lock(background)) },
			"name in an All":  func() error { return errorOf(interlock.All(n.Mutex(huge)).Lock(background)) },
			"name to inspect": func() error { _, err := n.Inspect(background, huge); return err },
			"owner":           func() error { return errorOf(w.Node(interlock.WithOwner(huge)).Mutex("job").Lock(background)) },
			"value":           func() error { return n.Election("job").Run(background, huge, noWork) },
		} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			w.Invalid(call(), "in bytes")
			runtime.ReadMemStats(&after)
			allocated := after.TotalAlloc - before.TotalAlloc
			w.Assert(allocated < uint64(len(huge)/4), "%d bytes were allocated to refuse the %s", allocated, what)
		}
	})
}
