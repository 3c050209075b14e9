package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// A fleet runs workers on the partitions "p", and records which worker works on each.
type fleet struct {
	w *locktest.World
	n int
	// stopDelay, unless nil, says how long the work on a partition takes to stop.
	stopDelay func(partition int) time.Duration

	mu      sync.Mutex
	owners  map[int]*fleetWorker
	stopped map[int]time.Time
	starts  int
	// longestGap is the longest that a partition has been between two owners.
	longestGap time.Duration
}

type fleetWorker struct{ *locktest.Call }

func newFleet(w *locktest.World, n int) *fleet {
	return &fleet{w: w, n: n, owners: map[int]*fleetWorker{}, stopped: map[int]time.Time{}}
}

func (f *fleet) locked(fn func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	fn()
}

func (f *fleet) join(n *locktest.Node, opts ...interlock.Option) *fleetWorker {
	return f.run(n.Partitions("p", f.n, opts...))
}

func (f *fleet) run(p *interlock.Partitions) *fleetWorker {
	worker := &fleetWorker{}
	worker.Call = f.w.Do(func(ctx context.Context) error {
		return p.Run(ctx, func(ctx context.Context, partition int) error {
			f.onStart(worker, partition)
			<-ctx.Done()
			if f.stopDelay != nil {
				time.Sleep(f.stopDelay(partition))
			}
			f.locked(func() {
				delete(f.owners, partition)
				f.stopped[partition] = time.Now()
			})
			return ctx.Err()
		})
	})
	f.w.Cleanup(func() {
		worker.Cancel()
		f.w.Wait(worker.Done, "Run to return")
	})
	return worker
}

func (f *fleet) onStart(worker *fleetWorker, partition int) {
	f.locked(func() {
		if f.owners[partition] != nil {
			f.w.Errorf("partition %d has two owners", partition)
		}
		f.owners[partition] = worker
		f.starts++
		if stopped, ok := f.stopped[partition]; ok {
			f.longestGap = max(f.longestGap, time.Since(stopped))
		}
	})
}

func (f *fleet) shareOf(worker *fleetWorker) (share []int) {
	f.locked(func() {
		for partition, owner := range f.owners {
			if owner == worker {
				share = append(share, partition)
			}
		}
	})
	slices.Sort(share)
	return share
}

// awaitEven waits until these workers own all partitions, and their shares differ by at most one.
func (f *fleet) awaitEven(workers ...*fleetWorker) {
	f.w.Helper()
	f.w.Until("the shares are even", func() (even bool) {
		f.locked(func() {
			counts := map[*fleetWorker]int{}
			for _, owner := range f.owners {
				counts[owner]++
			}
			total := 0
			even = true
			for _, worker := range workers {
				total += counts[worker]
				extra := counts[worker] - f.n/len(workers)
				even = even && extra >= 0 && extra <= 1
			}
			even = even && total == f.n
		})
		return even
	})
}

// takeChanges returns how often work was started, and the longest gap, since the last call.
func (f *fleet) takeChanges() (starts int, longestGap time.Duration) {
	f.locked(func() {
		starts = f.starts
		longestGap = f.longestGap
		f.starts = 0
		f.longestGap = 0
	})
	return starts, longestGap
}

func (worker *fleetWorker) leave(w *locktest.World) {
	w.Helper()
	worker.Cancel()
	w.Is(worker.Result(), context.Canceled)
}

func untilStopped(ctx context.Context, _ int) error {
	<-ctx.Done()
	return ctx.Err()
}

func TestPartitionsFollowTheWorkers(t *testing.T) {
	onEachDeployment(t, func(w *locktest.World, newNode func(...interlock.ClientOption) *locktest.Node) {
		f := newFleet(w, 24)
		var workers []*fleetWorker
		for range 4 {
			workers = append(workers, f.join(newNode(longTTL)))
			f.awaitEven(workers...)
		}
		for len(workers) > 1 {
			workers[0].leave(w)
			workers = workers[1:]
			f.awaitEven(workers...)
		}
		workers[0].leave(w)
		n := newNode()
		w.Until("everything is released", func() bool { return len(n.Names("p:*")) == 0 })
	})
}

func TestPartitionsWorkThroughAShardingProxy(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w := locktest.ShardedWorld(t)
	f := newFleet(w, 8)
	first := f.join(w.Node(longTTL))
	f.awaitEven(first)
	second := f.join(w.Node(longTTL))
	f.awaitEven(first, second)
	first.leave(w)
	f.awaitEven(second)
}

func TestPartitionsMoveQuicklyAndRarely(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		const roundTrip = 4 * ms
		const ttl = 15 * time.Second
		f := newFleet(w, 30)
		var nodes []*locktest.Node
		var workers []*fleetWorker
		for count := 1; count <= 6; count++ {
			n := w.Node(interlock.WithTTL(ttl))
			n.Proxy.Delay(roundTrip / 2)
			nodes = append(nodes, n)
			started := time.Now()
			workers = append(workers, f.join(n))
			f.awaitEven(workers...)
			w.Took(started, 0, 2*time.Second)
			time.Sleep(1100 * ms)
			starts, gap := f.takeChanges()
			w.Assert(starts == f.n/count, "worker %d moved %d partitions", count, starts)
			w.Assert(gap <= 5*roundTrip, "a partition had no owner for %v", gap)
		}

		time.Sleep(2 * ttl)
		starts, _ := f.takeChanges()
		w.Assert(starts == 0, "%d partitions moved without a change", starts)

		workers[1].leave(w)
		workers = slices.Delete(workers, 1, 2)
		f.awaitEven(workers...)
		time.Sleep(2 * time.Second)
		starts, gap := f.takeChanges()
		w.Assert(starts <= 2*5, "a leave moved %d partitions", starts)
		w.Assert(gap < 2*time.Second, "a partition had no owner for %v", gap)

		crashed := time.Now()
		nodes[0].Crash()
		w.Is(workers[0].Result(), interlock.ErrClosed)
		f.awaitEven(workers[1:]...)
		w.Took(crashed, ttl/2, ttl+2*time.Second)
		time.Sleep(2 * time.Second)
		starts, _ = f.takeChanges()
		w.Assert(starts <= 2*6, "a crash moved %d partitions", starts)
	})
}

func TestAJoinIsNoticedWithoutMessages(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		f := newFleet(w, 6)
		var workers []*fleetWorker
		for range 3 {
			n := w.Node(longTTL)
			n.Proxy.LoseMessages(true)
			started := time.Now()
			workers = append(workers, f.join(n))
			f.awaitEven(workers...)
			w.Took(started, 0, 2*time.Second)
		}
	})
}

func TestIdleWorkersRarelyListEachOther(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		f := newFleet(w, 3)
		n := w.Node()
		f.awaitEven(f.join(n), f.join(w.Node()), f.join(w.Node()))
		time.Sleep(2 * time.Second)
		before := n.Commands.Load()
		time.Sleep(30 * time.Second)
		// 60 of these read the header, and about 12 are renewals.
		sent := n.Commands.Load() - before
		w.Assert(sent <= 80, "an idle worker sent %d commands in 30 s", sent)
	})
}

func TestWorkRunsUnderThePartitionsMutex(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL, interlock.WithTurn(time.Second))
		outer := w.Lock(n.Mutex("outer"))
		w.OK(n.Partitions("p", 1).Run(outer.Context(), func(ctx context.Context, _ int) error {
			_, errFence := interlock.Fence(ctx, "p:0")
			_, errOuter := interlock.Fence(ctx, "outer")
			if _, err := n.Mutex("p:0").TryLock(background); !errors.Is(err, interlock.ErrLocked) {
				return fmt.Errorf("TryLock returned %w", err)
			}
			return errors.Join(errFence, errOuter, interlock.FromContext(ctx).Do(ctx, "SET", "data", "1").Err())
		}))
		w.Assert(w.Admin.Get(background, "data").Val() == "1", "the guarded write is missing")

		// A nested Run must not become a second owner of its caller's partition.
		nested := n.Partitions("q", 1, interlock.WithReentry(interlock.ReentryShare))
		w.Is(nested.Run(w.Lock(n.Mutex("q:0")).Context(), untilStopped), interlock.ErrDeadlock)
	})
}

func TestEachRunIsAWorker(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		f := newFleet(w, 2)
		p := w.Node(longTTL).Partitions("p", 2)
		first := f.run(p)
		f.awaitEven(first)
		others := []*fleetWorker{f.run(p), f.run(p)}
		f.awaitEven(first, others[0], others[1])
		first.leave(w)
		f.awaitEven(others...)
	})
}

func TestOptionsDoNotKeepAPartitionFromItsNextOwner(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		defaults := []interlock.ClientOption{
			longTTL,
			interlock.WithMaxWait(0),
			interlock.WithMaxWaiters(0),
			interlock.WithMinHold(time.Hour),
			interlock.WithStopTime(time.Hour),
			interlock.WithPriority(time.Hour),
			interlock.WithMetadata(map[string]string{"position": "x"}),
		}
		f := newFleet(w, 4)
		n := w.Node(defaults...)
		first := f.join(n)
		f.awaitEven(first)
		w.Assert(n.State("p:0").Holders[0].Metadata["position"] == "x", "the partition lacks the metadata")
		started := time.Now()
		second := f.join(w.Node(defaults...))
		f.awaitEven(first, second)
		first.leave(w)
		f.awaitEven(second)
		w.Took(started, 0, 2*time.Second)
	})
}

func TestWorkIsCalledAgainAtTheEndOfItsLease(t *testing.T) {
	for name, limits := range map[string][]interlock.Option{
		"maximum hold": {interlock.WithMaxHold(3 * time.Second)},
		"renewal off":  {interlock.WithTTL(3 * time.Second), interlock.WithRenewal(false)},
	} {
		t.Run(name, func(t *testing.T) {
			locktest.InVirtualTime(t, func(w *locktest.World) {
				f := newFleet(w, 2)
				first := f.join(w.Node(), limits...)
				second := f.join(w.Node(), limits...)
				f.awaitEven(first, second)
				share := f.shareOf(first)
				f.takeChanges()
				time.Sleep(10 * time.Second)
				starts, gap := f.takeChanges()
				w.Assert(starts == 6, "work was called %d times", starts)
				w.Assert(gap < 100*ms, "a partition had no owner for %v", gap)
				w.Assert(slices.Equal(f.shareOf(first), share), "the partitions moved")
			})
		})
	}
}

func TestSlowWorkDelaysOnlyItsOwnPartition(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		f := newFleet(w, 4)
		f.stopDelay = func(partition int) time.Duration {
			if partition == 3 {
				return 40 * time.Second
			}
			return 0
		}
		first := f.join(w.Node())
		f.awaitEven(first)
		second := f.join(w.Node())
		time.Sleep(2 * time.Second)
		w.Assert(slices.Equal(f.shareOf(second), []int{2}), "the new worker has %v", f.shareOf(second))
		f.awaitEven(first, second)

		second.Cancel()
		time.Sleep(2 * time.Second)
		second.StillWaiting()
		w.Assert(slices.Equal(f.shareOf(first), []int{0, 1, 2}), "the worker that stays has %v", f.shareOf(first))
		w.Is(second.Result(), context.Canceled)
		f.awaitEven(first)
	})
}

func TestAWorkerRecoversFromLostLeases(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		f := newFleet(w, 1)
		n := w.Node(longTTL)
		worker := f.join(n)
		f.awaitEven(worker)
		for _, name := range []string{"p:0", "p:members"} {
			w.Until("the worker has its position", func() bool {
				holders := n.State("p:members").Holders
				return len(holders) == 1 && holders[0].Metadata["position"] == "0"
			})
			fence := n.State(name).Holders[0].Fence
			_, err := n.BreakAll(background, name)
			w.OK(err)
			w.Until("the worker has it again", func() bool {
				holders := n.State(name).Holders
				return len(holders) == 1 && holders[0].Fence > fence
			})
		}
		w.OK(w.Admin.Del(background, "interlock:p:members").Err())
		w.Until("the worker has a new entry", func() bool { return len(n.State("p:members").Holders) == 1 })
		f.awaitEven(worker)
		starts, _ := f.takeChanges()
		w.Assert(starts == 2, "work was called %d times, and its lease was lost once", starts)
	})
}

func TestRunKeepsTryingThroughAnOutage(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		f := newFleet(w, 4)
		n := w.Node(interlock.WithTTL(6 * time.Second))
		n.Proxy.Refuse(true)
		first := f.join(n)
		time.Sleep(20 * time.Second)
		first.StillWaiting()
		n.Proxy.Refuse(false)
		second := f.join(w.Node())
		f.awaitEven(first, second)
		time.Sleep(2 * time.Second)

		for _, cut := range []func(bool){n.Proxy.Refuse, n.Proxy.BlackHole} {
			started := time.Now()
			cut(true)
			f.awaitEven(second)
			w.Took(started, 0, 8*time.Second)
			time.Sleep(10 * time.Second)
			cut(false)
			f.awaitEven(first, second)
			time.Sleep(10 * time.Second)
		}
	})
}

func TestNoPartitionMovesWhenRedisRestartsEmpty(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w := locktest.RealWorld(t)
	f := newFleet(w, 12)
	var workers []*fleetWorker
	for range 4 {
		workers = append(workers, f.join(w.Node()))
		f.awaitEven(workers...)
	}
	observer := w.Ready()
	f.takeChanges()
	w.Server.Restart()
	w.Lock(observer.Mutex("granted after the grace period", interlock.WithMaxWait(time.Minute)))
	time.Sleep(2 * time.Second) // Any change would be acted on by now.
	starts, _ := f.takeChanges()
	w.Assert(starts == 0, "work was started %d times", starts)
	f.awaitEven(workers...)
}

func TestWorkersThatDisagreeAboutTheNumberOfPartitions(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		f := newFleet(w, 4)
		old := f.join(w.Node(longTTL))
		f.awaitEven(old)
		f.n = 8
		updated := f.join(w.Node(longTTL))
		w.Until("each partition has a worker that knows of it", func() bool {
			return slices.Equal(f.shareOf(old), []int{0, 1}) && slices.Equal(f.shareOf(updated), []int{2, 3, 4, 5, 6, 7})
		})
		old.leave(w)
		f.awaitEven(updated, f.join(w.Node(longTTL)))
	})
}

// runUntil runs three partitions, and calls end in one of them when all have started. It returns what Run returned or panicked with.
func runUntil(w *locktest.World, n *locktest.Node, end func(context.Context) error) (panicked any, err error) {
	var started sync.WaitGroup
	started.Add(3)
	stopped := make(chan int, 2)
	defer func() {
		panicked = recover()
		w.Assert(len(stopped) == 2, "Run did not wait for the other partitions")
		left := w.Node().Names("p:*")
		w.Assert(len(left) == 0, "these are still held: %v", left)
	}()
	return nil, n.Partitions("p", 3).Run(background, func(ctx context.Context, partition int) error {
		started.Done()
		if partition == 0 {
			started.Wait()
			return end(ctx)
		}
		<-ctx.Done()
		time.Sleep(50 * ms)
		stopped <- partition
		return errors.New("this is ignored")
	})
}

func TestRunEndsWithItsWork(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		failure := errors.New("the work failed")
		_, err := runUntil(w, n, func(context.Context) error { return failure })
		w.Is(err, failure)
		_, err = runUntil(w, n, noWork)
		w.OK(err)
		_, err = runUntil(w, n, func(ctx context.Context) error { return interlock.FromContext(ctx).Unlock(ctx) })
		w.OK(err)
		_, err = runUntil(w, n, func(context.Context) error {
			runtime.Goexit()
			return nil
		})
		w.ErrorContains(err, "Goexit")

		panicked, _ := runUntil(w, n, func(context.Context) error { panic(failure) })
		err, _ = panicked.(error)
		w.Is(err, failure)
		w.ErrorContains(err, "TestRunEndsWithItsWork")
	})
}

func TestShutdownWaitsForThePartitions(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		f := newFleet(w, 4)
		f.stopDelay = func(int) time.Duration { return 100 * ms }
		n := w.Node(longTTL)
		first := f.join(n)
		second := f.join(w.Node(longTTL))
		f.awaitEven(first, second)
		w.OK(n.Shutdown(w.Timeout(time.Minute)))
		w.Assert(len(f.shareOf(first)) == 0, "work still runs on %v", f.shareOf(first))
		w.Is(first.Result(), interlock.ErrClosed)
		f.awaitEven(second)
		w.Is(n.Partitions("p", 4).Run(background, untilStopped), interlock.ErrClosed)
	})
}

func TestRunReturnsAPermanentError(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		for _, key := range []string{"interlock:p:members", "interlock:p:2"} {
			w.OK(w.Admin.HSet(background, key, "a", "b").Err())
			w.Is(n.Partitions("p", 4).Run(background, untilStopped), interlock.ErrWrongKey)
			w.OK(w.Admin.Del(background, key).Err())
			w.Empty()
		}
	})
}

func TestPartitionsRefusesBadArguments(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		run := func(p *interlock.Partitions) error { return p.Run(background, untilStopped) }
		w.Invalid(run(n.Partitions("p", 0)), "is 0, want 1 to 4096")
		w.Invalid(run(n.Partitions("p", 4097)), "is 4097, want 1 to 4096")
		w.Invalid(run(n.Partitions("", 1)), "is 0, want 1 to 1016")
		w.Invalid(run(n.Partitions(strings.Repeat("x", 1017), 1)), "is 1017, want 1 to 1016")
		w.Invalid(run(n.Partitions("p", 1, interlock.WithMinHold(-1))), "minimum hold")
		w.Invalid(run(n.Partitions("p", 1, nil)), "option")
		w.Invalid(run(&interlock.Partitions{}), "New")
		w.Invalid(n.Partitions("p", 1).Run(background, nil), "function")
		var noContext context.Context
		w.Invalid(n.Partitions("p", 1).Run(noContext, untilStopped), "context")
		w.Is(n.Partitions("p", 1).Run(w.Timeout(0), untilStopped), context.DeadlineExceeded)
		w.Assert(n.Commands.Load() == 0, "it sent %d commands", n.Commands.Load())

		w.OK(n.Partitions(strings.Repeat("x", 1016), 11).Run(background, func(context.Context, int) error { return nil }))
	})
}
