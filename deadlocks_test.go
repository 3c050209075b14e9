package interlock_test

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/locktest"
	"github.com/interlock/interlock/internal/redistest"
)

// under has a caller that holds a lease wait for another lock.
func under(n *locktest.Node, lease *interlock.Lease, l interlock.Locker) *locktest.Attempt {
	return n.EnqueueCall(func(ctx context.Context) (*interlock.Lease, error) {
		nested, cancel := context.WithCancel(lease.Context())
		defer cancel()
		defer context.AfterFunc(ctx, cancel)()
		return l.Lock(nested)
	})
}

// hasDeadlocks checks the cycles, which are spelled like "a>b b>a" from their least name, and returns them.
func hasDeadlocks(w *locktest.World, n *locktest.Node, want ...string) []interlock.Deadlock {
	w.Helper()
	deadlocks, err := n.Deadlocks(background)
	w.OK(err)
	var got []string
	for _, d := range deadlocks {
		var waits []string
		for i, wait := range d {
			w.Assert(wait.Wants == d[(i+1)%len(d)].Holds, "%+v is no cycle", d)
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
		alice, bob, operator := w.Ready(never, interlock.WithOwner("alice")), w.Ready(never, interlock.WithOwner("bob")), w.Node()
		hasDeadlocks(w, operator)
		a, b := w.Lock(kind(alice, "a")), w.Lock(kind(bob, "b"))
		under(alice, a, kind(alice, "b"))
		bob.Enqueue(kind(bob, "b")) // It is stuck, but no part of the cycle.
		hasDeadlocks(w, operator)
		bobs := under(bob, b, kind(bob, "a"))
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
	locktest.Quickly(t, func(w *locktest.World) {
		n := w.Ready(never, interlock.WithReentry(interlock.ReentryWait))
		under(n, w.Lock(n.Mutex("a")), n.Mutex("a"))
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
		shards[shard], nodes = true, append(nodes, locktest.ClusterNode(w, c, never))
		leases = append(leases, w.Lock(nodes[i].Mutex(name)))
	}
	w.Assert(len(shards) == 3, "the names share a shard")
	for i, n := range nodes {
		hasDeadlocks(w, n)
		under(n, leases[i], n.Mutex(names[(i+1)%3]))
	}
	hasDeadlocks(w, nodes[0], "{a}>{b} {b}>{c} {c}>{a}")
}

func TestDeadlockThroughTheOrderOfAQueue(t *testing.T) {
	locktest.Everywhere(t, func(w *locktest.World) {
		a, b, c := w.Ready(never), w.Ready(never), w.Ready(never)
		read, job := w.Lock(a.RWMutex("doc").RLocker()), w.Lock(b.Mutex("job"))
		under(a, read, a.Mutex("job"))
		writer := c.Enqueue(c.RWMutex("doc"))
		reader := under(b, job, b.RWMutex("doc").RLocker()) // Only the writer keeps it out.
		hasDeadlocks(w, c, "doc>job job>doc")
		writer.Cancel()
		reader.Granted()
		hasDeadlocks(w, c)
	})
}

func TestDeadlockOfPermitsNeedsEveryWayOutClosed(t *testing.T) {
	locktest.Quickly(t, func(w *locktest.World) {
		n := w.Ready(never)
		pool := n.Semaphore("pool", 2)
		first, second, job := w.Lock(pool), w.Lock(pool), w.Lock(n.Mutex("job"))
		under(n, job, pool)
		under(n, first, n.Mutex("job"))
		hasDeadlocks(w, n)
		under(n, second, n.Mutex("job"))
		hasDeadlocks(w, n, "job>pool pool>job")
	})
}

func TestDeadlockThroughEveryKindOfWait(t *testing.T) {
	locktest.Quickly(t, func(w *locktest.World) {
		a, b := w.Ready(never, longTurn), w.Ready(never, longTurn)
		w.Unlock(w.Lock(a.Mutex("turn1"))) // The next lease has a fence that Redis has not seen.
		mine, theirs := w.Lock(a.Mutex("turn1")), w.Lock(b.Mutex("turn2"))
		under(a, mine, a.Mutex("turn2"))
		under(b, theirs, b.Mutex("turn1"))

		runner, job := w.Runner(a.Once("once", time.Hour)), w.Lock(b.Queue("job"))
		under(a, interlock.FromContext(runner.Work), a.Queue("job"))
		b.EnqueueCall(func(context.Context) (*interlock.Lease, error) {
			_, _, err := b.Once("once", time.Hour).Do(job.Context(), returning(""))
			return nil, err
		})

		// All holds its first part while it waits for the second.
		second := w.Lock(b.Queue("part2"))
		a.Enqueue(interlock.All(a.Queue("part1"), a.Queue("part2")))
		under(b, second, b.Queue("part1"))
		hasDeadlocks(w, a, "job>once once>job", "part1>part2 part2>part1", "turn1>turn2 turn2>turn1")
	})
}

func TestDeadlockOfAnUpgrade(t *testing.T) {
	locktest.Quickly(t, func(w *locktest.World) {
		a, b := w.Ready(never), w.Ready(never)
		job := w.Lock(a.Mutex("job"))
		read := w.Must(a.RWMutex("doc").RLock(job.Context()))
		under(b, w.Lock(b.RWMutex("doc").RLocker()), b.Mutex("job"))
		hasDeadlocks(w, b)
		a.Upgrading(read)
		hasDeadlocks(w, b, "doc>job job>doc")
	})
}

func TestDeadlocksSeesTheInnermostSixteenLeases(t *testing.T) {
	locktest.Quickly(t, func(w *locktest.World) {
		a, b := w.Ready(never), w.Ready(never)
		innermost := w.Lock(a.Mutex("0"))
		for i := 1; i <= 16; i++ {
			innermost = w.Must(a.Mutex(fmt.Sprint(i)).Lock(innermost.Context()))
		}
		job := w.Lock(b.Mutex("job"))
		under(a, innermost, a.Mutex("job"))
		under(b, job, b.Mutex("0"))
		hasDeadlocks(w, b)
		under(b, job, b.Mutex("1"))
		hasDeadlocks(w, b, "1>job job>1")
	})
}

func TestNoDeadlockWithoutACallerThatHoldsAndWaits(t *testing.T) {
	locktest.Quickly(t, func(w *locktest.World) {
		a, b := w.Ready(never), w.Ready(never)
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
				under(a, held, wanted)
				a.Proxy.Refuse(true)
				time.Sleep(3 * time.Second)
				hasDeadlocks(w, b)
				a.Die()
				a = w.Ready(never)
			},
		} {
			mine, theirs := w.Lock(a.Mutex(name, interlock.WithMinHold(time.Hour))), w.Lock(b.Mutex(name+" too"))
			under(b, theirs, b.Mutex(name))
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

func TestDeadlocksReportsOnlyWhatASecondLookConfirms(t *testing.T) {
	locktest.Quickly(t, func(w *locktest.World) {
		n, operator := w.Ready(never), w.Ready()
		a, b := w.Lock(n.Mutex("a")), w.Lock(n.Mutex("b"))
		under(n, a, n.Mutex("b"))
		quitter := under(n, b, n.Mutex("a"))
		hasDeadlocks(w, operator, "a>b b>a")

		operator.Proxy.Delay(10 * ms)
		firstLook := operator.Proxy.Trap(locktest.Page, redistest.StallReply)
		firstLook.Release()
		change := w.Do(func(context.Context) error {
			<-firstLook.Answered
			time.Sleep(ms)
			quitter.Cancel()
			return nil
		})
		hasDeadlocks(w, operator)
		w.OK(change.Result())
	})
}

func TestDeadlocksRefusesBadInputAndAClosedClient(t *testing.T) {
	locktest.Quickly(t, func(w *locktest.World) {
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
