package interlock_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// waitWhileHolding makes a caller that holds a lease wait for another lock.
func waitWhileHolding(n *locktest.Node, lease *interlock.Lease, l interlock.Locker) *locktest.Call {
	return n.EnqueueCall(func(ctx context.Context) (*interlock.Lease, error) {
		nested, cancel := context.WithCancel(lease.Context())
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		return l.Lock(nested)
	})
}

// hasDeadlocks checks the cycles and returns them. A cycle is written like "a>b b>a", starting at its smallest name.
func hasDeadlocks(w *locktest.World, n *locktest.Node, want ...string) []interlock.Deadlock {
	w.Helper()
	deadlocks, err := n.Deadlocks(background)
	w.OK(err)
	var got []string
	for _, d := range deadlocks {
		var waits []string
		for i, wait := range d {
			w.Assert(wait.Wants == d[(i+1)%len(d)].Holds, "%+v is not a cycle", d)
			waits = append(waits, wait.Holds+">"+wait.Wants)
		}
		first := slices.Index(waits, slices.Min(waits))
		got = append(got, strings.Join(slices.Concat(waits[first:], waits[:first]), " "))
	}
	slices.Sort(got)
	w.Assert(slices.Equal(got, want), "got the deadlocks %q, want %q", got, want)
	return deadlocks
}

func TestDeadlockBetweenProcessesIsFoundAndBroken(t *testing.T) {
	locktest.DirectContract(t, func(w *locktest.World, kind locktest.Kind) {
		alice, bob, operator := w.Ready(longTTL, interlock.WithOwner("alice")), w.Ready(longTTL, interlock.WithOwner("bob")), w.Node()
		hasDeadlocks(w, operator)
		a, b := w.Lock(kind(alice, "a")), w.Lock(kind(bob, "b"))
		waitWhileHolding(alice, a, kind(alice, "b"))
		bob.Enqueue(kind(bob, "b")) // This caller is stuck, but is not part of the cycle.
		hasDeadlocks(w, operator)
		bobs := waitWhileHolding(bob, b, kind(bob, "a"))
		cycle := hasDeadlocks(w, operator, "a>b b>a")[0]
		w.Assert(slices.Contains(cycle, interlock.Wait{Owner: "alice", Holds: "a", Wants: "b", Fence: a.Fence()}) &&
			slices.Contains(cycle, interlock.Wait{Owner: "bob", Holds: "b", Wants: "a", Fence: b.Fence()}), "got %+v", cycle)
		w.Assert(operator.State("a").Waiters[0].Metadata == nil, "the waiter's holds show as metadata")

		_, err := operator.Break(background, "a", a.Fence())
		w.OK(err)
		bobs.Granted()
		hasDeadlocks(w, operator)
	})
}

func TestDeadlocksChangesNothing(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL, interlock.WithReentry(interlock.ReentryWait))
		waitWhileHolding(n, w.Lock(n.Mutex("a")), n.Mutex("a"))
		before := w.Stored("a")
		hasDeadlocks(w, n, "a>a")
		w.Assert(w.Stored("a") == before, "%s became %s", before, w.Stored("a"))
	})
}

func TestDeadlockAcrossShards(t *testing.T) {
	t.Parallel()
	w, c := &locktest.World{T: t}, redistest.StartCluster(t, false)
	var nodes []*locktest.Node
	var leases []*interlock.Lease
	names, shards := []string{"{a}", "{b}", "{c}"}, map[int]bool{}
	for i, name := range names {
		_, shard := c.Locate(name)
		shards[shard], nodes = true, append(nodes, locktest.ClusterNode(w, c, longTTL))
		leases = append(leases, w.Lock(nodes[i].Mutex(name)))
	}
	w.Assert(len(shards) == 3, "the names share a shard")
	for i, n := range nodes {
		hasDeadlocks(w, n)
		waitWhileHolding(n, leases[i], n.Mutex(names[(i+1)%3]))
	}
	hasDeadlocks(w, nodes[0], "{a}>{b} {b}>{c} {c}>{a}")
}

func TestDeadlockThroughTheOrderOfAQueue(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b, c := w.Ready(longTTL), w.Ready(longTTL), w.Ready(longTTL)
		read, job := w.Lock(a.RWMutex("doc").RLocker()), w.Lock(b.Mutex("job"))
		waitWhileHolding(a, read, a.Mutex("job"))
		writer := c.Enqueue(c.RWMutex("doc"))
		reader := waitWhileHolding(b, job, b.RWMutex("doc").RLocker()) // Only the writer keeps it out.
		hasDeadlocks(w, c, "doc>job job>doc")
		writer.Cancel()
		reader.Granted()
		hasDeadlocks(w, c)
	})
}

func TestDeadlockOfPermitsNeedsEveryHolderStuck(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		pool := n.Semaphore("pool", 2)
		first, second, job := w.Lock(pool), w.Lock(pool), w.Lock(n.Mutex("job"))
		waitWhileHolding(n, job, pool)
		waitWhileHolding(n, first, n.Mutex("job"))
		hasDeadlocks(w, n)
		waitWhileHolding(n, second, n.Mutex("job"))
		hasDeadlocks(w, n, "job>pool pool>job")
	})
}

func TestDeadlockThroughEveryKindOfWait(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL, longTurn), w.Ready(longTTL, longTurn)
		w.Unlock(w.Lock(a.Mutex("turn1"))) // The next lease has a fence that Redis has not seen.
		mine, theirs := w.Lock(a.Mutex("turn1")), w.Lock(b.Mutex("turn2"))
		waitWhileHolding(a, mine, a.Mutex("turn2"))
		waitWhileHolding(b, theirs, b.Mutex("turn1"))

		runner, job := w.Runner(a.Once("once", time.Hour)), w.Lock(b.Queue("job"))
		waitWhileHolding(a, interlock.FromContext(runner.Work), a.Queue("job"))
		b.EnqueueCall(func(context.Context) (*interlock.Lease, error) {
			_, _, err := b.Once("once", time.Hour).Do(job.Context(), returning(""))
			return nil, err
		})

		// All holds its first part while it waits for the second.
		second := w.Lock(b.Queue("part2"))
		a.Enqueue(interlock.All(a.Queue("part1"), a.Queue("part2")))
		waitWhileHolding(b, second, b.Queue("part1"))
		hasDeadlocks(w, a, "job>once once>job", "part1>part2 part2>part1", "turn1>turn2 turn2>turn1")
	})
}

func TestDeadlockOfAnUpgrade(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		job := w.Lock(a.Mutex("job"))
		read := w.Must(a.RWMutex("doc").RLock(job.Context()))
		waitWhileHolding(b, w.Lock(b.RWMutex("doc").RLocker()), b.Mutex("job"))
		hasDeadlocks(w, b)
		a.Upgrading(read)
		hasDeadlocks(w, b, "doc>job job>doc")
	})
}

func TestDeadlocksSeesTheInnermostSixteenLeases(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		innermost := w.Lock(a.Mutex("0"))
		for i := 1; i <= 16; i++ {
			innermost = w.Must(a.Mutex(fmt.Sprint(i)).Lock(innermost.Context()))
		}
		job := w.Lock(b.Mutex("job"))
		waitWhileHolding(a, innermost, a.Mutex("job"))
		waitWhileHolding(b, job, b.Mutex("0"))
		hasDeadlocks(w, b)
		waitWhileHolding(b, job, b.Mutex("1"))
		hasDeadlocks(w, b, "1>job job>1")
	})
}

func TestNoDeadlockWithoutACallerThatHoldsAndWaits(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		for name, wait := range map[string]func(held *interlock.Lease, wanted interlock.Locker){
			"unrelated goroutines": func(_ *interlock.Lease, wanted interlock.Locker) { a.Enqueue(wanted) },
			"released under a minimum hold": func(held *interlock.Lease, wanted interlock.Locker) {
				a.EnqueueCall(outliving(w, held, wanted))
				w.Unlock(held)
			},
			"detached": func(held *interlock.Lease, wanted interlock.Locker) {
				a.EnqueueCall(outliving(w, held, wanted))
				w.Detach(held)
			},
			"dead": func(held *interlock.Lease, wanted interlock.Locker) {
				waitWhileHolding(a, held, wanted)
				a.Proxy.Refuse(true)
				time.Sleep(3 * time.Second)
				hasDeadlocks(w, b)
				a.Crash()
				a = w.Ready(longTTL)
			},
		} {
			mine, theirs := w.Lock(a.Mutex(name, interlock.WithMinHold(time.Hour))), w.Lock(b.Mutex(name+" too"))
			waitWhileHolding(b, theirs, b.Mutex(name))
			wait(mine, a.Mutex(name+" too"))
			hasDeadlocks(w, b)
		}
	})
}

// outliving is a call under a lease that goes on waiting when that lease ends.
func outliving(w *locktest.World, lease *interlock.Lease, l interlock.Locker) func(context.Context) (*interlock.Lease, error) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(lease.Context()))
	w.Cleanup(cancel)
	return func(context.Context) (*interlock.Lease, error) { return l.Lock(ctx) }
}

func TestDeadlocksReportsOnlyWhatASecondScanConfirms(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n, operator := w.Ready(longTTL), w.Ready()
		a, b := w.Lock(n.Mutex("a")), w.Lock(n.Mutex("b"))
		waitWhileHolding(n, a, n.Mutex("b"))
		leaving := waitWhileHolding(n, b, n.Mutex("a"))
		hasDeadlocks(w, operator, "a>b b>a")

		operator.Proxy.Delay(10 * ms)
		firstScan := operator.Proxy.Trap(locktest.Page, redistest.StallReply)
		firstScan.Release()
		change := w.Do(func(context.Context) error {
			<-firstScan.Answered
			time.Sleep(ms)
			leaving.Cancel()
			return nil
		})
		hasDeadlocks(w, operator)
		w.OK(change.Result())
	})
}

func TestDeadlocksRefusesBadInputAndAClosedClient(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		_, err := n.Deadlocks(nil) //nolint:staticcheck // That is the bad input.
		w.Invalid(err, "context")
		_, err = new(interlock.Client).Deadlocks(background)
		w.Invalid(err, "Client")
		w.OK(n.Close())
		_, err = n.Deadlocks(background)
		w.Is(err, interlock.ErrClosed)
		w.Assert(n.Commands.Load() == 0, "a refused call reached Redis")
	})
}

func TestDeadlocksDoesNotCountTheWaitsOfAny(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		locks := mutexes(n, 3)
		held := lockEach(w, locks)
		waiter := w.Begin(func(context.Context) (*interlock.Lease, error) {
			return interlock.Any(locks[1], locks[2]).Lock(held[0].Context())
		})
		rival := w.Begin(func(context.Context) (*interlock.Lease, error) { return locks[0].Lock(held[1].Context()) })
		awaitWaiters(w, n, 1, locks...)
		deadlocks, err := n.Deadlocks(background)
		w.OK(err)
		w.Assert(len(deadlocks) == 0, "got %v", deadlocks)
		w.Unlock(held[2])
		w.Unlock(waiter.Granted(), held[0])
		rival.Granted()
	})
}

// The reader waits only for the writer in front of it, which leaves the queue when its Any gets the other lock.
func TestDeadlocksDoesNotCountAnAnyThatIsAheadInAQueue(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		data := n.RWMutex("data")
		spare := n.Mutex("spare")
		index := n.Mutex("index")
		held := lockEach(w, []interlock.Locker{data.RLocker(), spare, index})
		writer := w.Begin(interlock.Any(data, spare).Lock)
		awaitWaiters(w, n, 1, data, spare)
		reader := w.Begin(func(context.Context) (*interlock.Lease, error) { return data.RLocker().Lock(held[2].Context()) })
		indexer := w.Begin(func(context.Context) (*interlock.Lease, error) { return index.Lock(held[0].Context()) })
		awaitWaiters(w, n, 2, data)
		awaitWaiters(w, n, 1, index)

		deadlocks, err := n.Deadlocks(background)
		w.OK(err)
		w.Assert(len(deadlocks) == 0, "got %v", deadlocks)
		w.Unlock(held[1])
		w.Unlock(writer.Granted(), reader.Granted(), held[2])
		indexer.Granted()
	})
}
