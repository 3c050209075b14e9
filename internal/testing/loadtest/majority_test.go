package loadtest_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// A process has a node on each of three independent servers.
type process [3]*locktest.Node

func processes(w *locktest.World, count int) []process {
	all := make([]process, count)
	for i := range len(process{}) {
		server := w
		if i > 0 && w.Mem != nil {
			server = locktest.VirtualWorld(w.T)
		} else if i > 0 {
			server = locktest.RealWorld(w.T)
		}
		for p := range all {
			all[p][i] = server.Ready()
			all[p][i].Proxy.Delay(ms / 2)
		}
	}
	return all
}

func (p process) majority(part func(*locktest.Node) interlock.Locker) interlock.Locker {
	return interlock.Majority(part(p[0]), part(p[1]), part(p[2]))
}

func TestMajorityServesACrowd(t *testing.T) {
	t.Run("miniredis/20", func(t *testing.T) {
		locktest.RunVirtual(t, func(w *locktest.World) { crowd(w, 20) })
	})
	for _, contenders := range []int{20, 200} {
		t.Run(fmt.Sprint("redis/", contenders), func(t *testing.T) {
			locktest.OnlyIfLong(t)
			crowd(locktest.RealWorld(t), contenders)
		})
	}
}

// crowd gives a Majority twice the time that a Mutex on one server takes for the same sections.
func crowd(w *locktest.World, contenders int) {
	all := processes(w, 4)
	sections := 2 * contenders
	if w.Mem == nil {
		sections = max(sections, 150) // so that a stall of the machine is a small part of the time
	}
	mutex := func(n *locktest.Node) interlock.Locker { return n.Mutex("job") }

	start := time.Now()
	contend(background, w, contenders, sections, func(i int) interlock.Locker { return all[i%4][0].Mutex("alone") })
	limit := w.Timeout(2 * time.Since(start))
	done, served := contend(limit, w, contenders, sections, func(i int) interlock.Locker { return all[i%4].majority(mutex) })
	w.Assert(done >= sections && served == contenders, "%d of %d sections were done, and %d of %d contenders served", done, sections, served, contenders)
}

// contend makes all contenders take the lock repeatedly, until the given number of sections is done or
// ctx ends. A contender counts as served if it got the lock within the first two sections per
// contender.
func contend(ctx context.Context, w *locktest.World, contenders, sections int, locker func(i int) interlock.Locker) (done, served int) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var total, inside, everServed atomic.Int64
	w.Together(contenders, func(i int) error {
		for first := true; ; first = false {
			lease, err := locker(i).Lock(ctx)
			if err != nil && ctx.Err() != nil {
				return nil
			} else if err != nil {
				return err
			}
			if inside.Add(1) > 1 {
				err = errors.New("two held the lock")
			}
			time.Sleep(15 * ms)
			inside.Add(-1)
			section := total.Add(1)
			if first && section <= 2*int64(contenders) {
				everServed.Add(1)
			}
			if section == int64(sections) {
				stop()
			}
			if err := errors.Join(err, lease.Unlock(background)); err != nil {
				return err
			}
		}
	})
	return int(total.Load()), int(everServed.Load())
}

func TestMajorityReadersDoNotStarveAWriter(t *testing.T) {
	t.Run("miniredis", func(t *testing.T) { locktest.RunVirtual(t, writerAmongReaders) })
	t.Run("redis", func(t *testing.T) { onRedis(t, writerAmongReaders) })
}

func writerAmongReaders(w *locktest.World) {
	const readers, reading, overtakers = 4, 200 * ms, 40
	all := processes(w, 2)
	ctx, stop := context.WithCancel(background)
	var wg sync.WaitGroup
	defer wg.Wait()
	defer stop()

	// The readers start apart, so that one of them always holds the lock.
	var reads atomic.Int64
	for range readers {
		reader := all[0].majority(func(n *locktest.Node) interlock.Locker { return n.RWMutex("doc").RLocker() })
		wg.Go(func() {
			for ctx.Err() == nil {
				err := reader.WithLock(ctx, func(context.Context) error {
					if reads.Add(1) > readers+overtakers {
						stop()
					}
					time.Sleep(reading)
					return nil
				})
				if err != nil && ctx.Err() == nil {
					w.Errorf("a reader: %v", err)
					stop()
				}
			}
		})
		time.Sleep(reading / readers)
	}
	w.Until("the readers have begun", func() bool { return reads.Load() >= readers })

	lease, err := all[1].majority(func(n *locktest.Node) interlock.Locker { return n.RWMutex("doc") }).Lock(ctx)
	w.Assert(err == nil, "the writer was not served in %d reads: %v", reads.Load(), err)
	w.Unlock(lease)
}
