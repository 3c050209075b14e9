package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock"
)

func gpuPool(s *stage) string {
	var inUse sync.Map
	for i := range 5 {
		s.startActor(fmt.Sprint("job ", i+1), func(a *actor) error {
			return interlock.Any(a.Mutex("gpu-0"), a.Mutex("gpu-1")).WithLock(context.Background(), func(ctx context.Context) error {
				gpu := interlock.FromContext(ctx).Name()
				a.note = "ran on " + gpu
				_, taken := inUse.LoadOrStore(gpu, a)
				defer inUse.Delete(gpu)
				s.require(!taken, "%s has two jobs", gpu)
				return a.hold(ctx, busy(time.Duration(150+30*i)*ms))
			})
		})
		time.Sleep(15 * ms)
	}
	s.end(2)
	return "each job took the first GPU that was free"
}

func partitions(s *stage) string {
	const shards = 6
	var inUse sync.Map
	var shares [3]atomic.Int32
	var leave [3]context.CancelFunc
	join := func(i int) {
		ctx, cancel := context.WithCancel(context.Background())
		leave[i] = cancel
		s.startActor(fmt.Sprint("worker ", i+1), func(a *actor) error {
			var first sync.Once
			err := a.Partitions("shard", shards).Run(ctx, func(ctx context.Context, shard int) error {
				first.Do(func() { a.entered = time.Now() })
				_, taken := inUse.LoadOrStore(shard, a)
				defer inUse.Delete(shard)
				s.require(!taken, "shard %d has two owners", shard)
				shares[i].Add(1)
				defer shares[i].Add(-1)
				<-ctx.Done()
				return ctx.Err()
			})
			a.left = time.Now()
			if errors.Is(err, context.Canceled) {
				return nil
			}
			return err
		})
	}
	// expect waits for the workers to have these shares, and adds each to its worker's note.
	expect := func(want [3]int32) {
		present := func() [3]int32 { return [3]int32{shares[0].Load(), shares[1].Load(), shares[2].Load()} }
		for deadline := time.Now().Add(20 * time.Second); present() != want && time.Now().Before(deadline); {
			time.Sleep(10 * ms)
		}
		got := present()
		s.require(got == want, "the shares are %v, and not %v", got, want)
		for i, a := range s.actors {
			if a.note == "" {
				a.note = fmt.Sprint("had ", got[i])
			} else {
				a.note += fmt.Sprint(", then ", got[i])
			}
		}
	}

	join(0)
	expect([3]int32{6, 0, 0})
	join(1)
	expect([3]int32{3, 3, 0})
	join(2)
	expect([3]int32{2, 2, 2})
	leave[0]()
	expect([3]int32{0, 3, 3})
	leave[1]()
	leave[2]()
	s.end(3)
	return "one owner for each shard, and even shares after each change"
}
