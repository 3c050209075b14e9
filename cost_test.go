package interlock_test

import (
	"context"
	"fmt"
	"runtime"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

func TestUncontendedIsOneRoundTripEachWay(t *testing.T) {
	eachKind(t, busily, func(w *world, kind kind) {
		n := w.ready()
		sent := n.commands.Load()
		lease := w.lock(kind(n, "job"))
		w.assert(n.commands.Load() == sent+1, "Lock sent %d commands", n.commands.Load()-sent)
		w.unlock(lease)
		w.assert(n.commands.Load() == sent+2, "the pair sent %d commands", n.commands.Load()-sent)
	})
}

func TestHandOverNeedsNoRequestFromTheWaiter(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.ready(), w.ready()
		lease := w.lock(kind(a, "job"))
		waiter := b.queue(kind(b, "job"))
		sent := b.commands.Load()
		b.proxy.Trap("keep ", redistest.SwallowRequest)
		b.proxy.Trap("acquire ", redistest.SwallowRequest)
		w.unlock(lease)
		w.agrees(a, waiter.granted())
		w.assert(b.commands.Load() == sent, "the waiter sent %d commands", b.commands.Load()-sent)
	})
}

func TestAThousandWaitersAreQuiet(t *testing.T) {
	busily(t, func(w *world) {
		w.lock(w.ready().Mutex("job"))
		nodes := []*node{w.ready(), w.ready(), w.ready(), w.ready()}
		for i := range 1000 {
			w.begin(kinds[i/4%4].make(nodes[i%4], "job").Lock)
		}
		for _, n := range nodes {
			n.await(interlock.EventQueued, 250)
		}
		total := func() (sum int64) {
			for _, n := range nodes {
				sum += n.commands.Load()
			}
			return sum
		}
		start, sent := time.Now(), total()
		time.Sleep(2 * time.Second)
		rate := float64(total()-sent) / time.Since(start).Seconds()
		w.assert(rate > 0 && rate <= 40, "%.0f commands a second", rate)
	})
}

func TestIdleClientKeepsNothing(t *testing.T) {
	busily(t, func(w *world) {
		n := w.nodeOn(redis.NewClient(w.admin.Options()))
		use := func(first, count int) {
			for i := first; i < first+count; i++ {
				l := kinds[i%4].make(n, fmt.Sprint(i))
				lease := w.lock(l)
				waiter := n.queue(l)
				w.unlock(lease)
				w.unlock(waiter.granted())
			}
			w.until("the client keeps nothing", func() bool { return interlock.Footprint(n.Client) == 0 })
		}
		use(0, 10)
		goroutines := runtime.NumGoroutine()
		use(10, 100)
		w.until("the goroutines end", func() bool { return runtime.NumGoroutine() <= goroutines+10 })
		w.empty()
		if w.mem != nil {
			sent := n.commands.Load()
			time.Sleep(time.Hour)
			w.assert(n.commands.Load() == sent, "an idle client sent %d commands", n.commands.Load()-sent)
		}
	})
}

func TestManyNamesOnTwoConnections(t *testing.T) {
	const names = 2000
	w := realWorld(t)
	w.tune = func(o *redis.Options) { o.PoolSize, o.PipelinePoolSize = 2, -1 }
	holder, waiter := w.ready(interlock.WithTTL(6*time.Second)), w.ready()
	leases, waits := make([]*interlock.Lease, names), make([]*attempt, names)
	w.together(names, func(i int) (err error) {
		l := kinds[i%4].make(waiter, fmt.Sprint(i))
		leases[i], err = kinds[i%4].make(holder, l.Name()).Lock(background)
		waits[i] = w.do(func(ctx context.Context) error { return l.WithLock(ctx, nothing) })
		return err
	})
	waiter.await(interlock.EventQueued, names)
	time.Sleep(6 * time.Second) // Every lease now stands on its renewals.
	w.together(names, func(i int) error { return leases[i].Unlock(background) })
	for _, wait := range waits {
		w.ok(wait.result())
	}
	w.empty()
}

func BenchmarkUncontendedPair(b *testing.B) {
	locks := interlock.New(redistest.Start(b).Admin)
	defer locks.Close()
	mutex := locks.Mutex("job")
	b.ReportAllocs()
	for b.Loop() {
		lease, err := mutex.Lock(b.Context())
		if err == nil {
			err = lease.Unlock(b.Context())
		}
		if err != nil {
			b.Fatal(err)
		}
	}
}
