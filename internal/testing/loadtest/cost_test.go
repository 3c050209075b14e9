package loadtest_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestUncontendedIsOneRoundTripEachWay(t *testing.T) {
	locktest.EachKind(t, locktest.Alone, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready()
		sent := n.Commands.Load()
		lease := w.Lock(kind(n, "job"))
		w.Assert(n.Commands.Load() == sent+1, "Lock sent %d commands", n.Commands.Load()-sent)
		w.Unlock(lease)
		w.Assert(n.Commands.Load() == sent+2, "the pair sent %d commands", n.Commands.Load()-sent)
	})
}

func TestHandOverNeedsNoRequestFromTheWaiter(t *testing.T) {
	locktest.DirectContract(t, func(w *locktest.World, kind locktest.Kind) {
		a := w.Ready()
		b := w.Ready()
		lease := w.Lock(kind(a, "job"))
		waiter := b.Enqueue(kind(b, "job"))
		sent := b.Commands.Load()
		b.Proxy.Trap(locktest.Renew, redistest.SwallowRequest)
		b.Proxy.Trap(locktest.Acquire, redistest.SwallowRequest)
		w.Unlock(lease)
		w.HeldInRedis(a, waiter.Granted())
		// In real time a heartbeat or the claim may fall due. There, the traps show that the grant needed neither.
		if w.Mem != nil {
			w.Assert(b.Commands.Load() == sent, "the waiter sent %d commands", b.Commands.Load()-sent)
		}
	})
}

func TestAThousandWaitersAreQuiet(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		w.Lock(w.Ready().Mutex("job"))
		nodes := []*locktest.Node{w.Ready(), w.Ready(), w.Ready(), w.Ready()}
		for i := range 1000 {
			w.Begin(locktest.Kinds[i/4%4].Make(nodes[i%4], "job").Lock)
		}
		for _, n := range nodes {
			n.Await(interlock.EventQueued, 250)
		}
		total := func() (sum int64) {
			for _, n := range nodes {
				sum += n.Commands.Load()
			}
			return sum
		}
		start := time.Now()
		sent := total()
		time.Sleep(2 * time.Second)
		rate := float64(total()-sent) / time.Since(start).Seconds()
		w.Assert(rate > 0, "no command was counted")
		w.Assert(rate <= 40, "%.0f commands a second", rate)
	})
}

func TestIdleClientKeepsNothing(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		n := w.NodeOn(redis.NewClient(w.Admin.Options()))
		use := func(first, count int) {
			for i := first; i < first+count; i++ {
				l := locktest.Kinds[i%4].Make(n, fmt.Sprint(i))
				lease := w.Lock(l)
				waiter := n.Enqueue(l)
				w.Unlock(lease)
				w.Unlock(waiter.Granted())
			}
			w.Until("the client keeps nothing", func() bool { return n.Gauges().Footprint == 0 })
		}
		use(0, 10)
		goroutines := runtime.NumGoroutine()
		use(10, 100)
		w.Until("the goroutines end", func() bool { return runtime.NumGoroutine() <= goroutines+10 })
		w.Empty()
		if w.Mem != nil {
			sent := n.Commands.Load()
			time.Sleep(time.Hour)
			w.Assert(n.Commands.Load() == sent, "an idle client sent %d commands", n.Commands.Load()-sent)
		}
	})
}

func TestManyNamesOnTwoConnections(t *testing.T) {
	locktest.OnlyIfLong(t)
	const names = 2000
	w := locktest.RealWorld(t)
	w.Tune = func(o *redis.Options) {
		o.PoolSize = 2
		o.PipelinePoolSize = -1
	}
	holder := w.Ready(interlock.WithTTL(6 * time.Second))
	waiter := w.Ready()
	leases := make([]*interlock.Lease, names)
	waits := make([]*locktest.Call, names)
	w.Together(names, func(i int) (err error) {
		l := locktest.Kinds[i%4].Make(waiter, fmt.Sprint(i))
		leases[i], err = locktest.Kinds[i%4].Make(holder, l.Name()).Lock(background)
		waits[i] = w.Do(func(ctx context.Context) error { return l.WithLock(ctx, locktest.NoWork) })
		return err
	})
	waiter.Await(interlock.EventQueued, names)
	time.Sleep(6 * time.Second) // By now every lease is alive only because it was renewed.
	w.Together(names, func(i int) error { return leases[i].Unlock(background) })
	for _, wait := range waits {
		w.OK(wait.Result())
	}
	w.Empty()
}

func BenchmarkUncontendedPair(b *testing.B) {
	locks := interlock.New(redistest.Start(b).Admin)
	defer locks.Close()
	b.ReportAllocs()
	for b.Loop() {
		lease, err := locks.Mutex("job").Lock(b.Context())
		if err == nil {
			err = lease.Unlock(b.Context())
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
