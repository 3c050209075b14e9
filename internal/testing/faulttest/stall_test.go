//go:build unix

package faulttest

import (
	"fmt"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// stall stops Redis until resume is called. In virtual time it stops the nodes' traffic instead.
func stall(w *locktest.World, nodes ...*locktest.Node) (resume func()) {
	set := func(on bool, signal syscall.Signal) {
		switch {
		case w.Mem != nil:
			for _, n := range nodes {
				n.Proxy.Stall(on)
			}
		case w.Shards != nil:
			for _, shard := range w.Shards {
				w.OK(shard.Process().Signal(signal))
			}
		default:
			w.OK(w.Server.Process().Signal(signal))
		}
	}
	set(true, syscall.SIGSTOP)
	return func() { set(false, syscall.SIGCONT) }
}

func TestStallWithACancelledAcquireInTheSocket(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, virtualOrLong, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(interlock.WithTTL(4 * time.Second))
		request := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		request.Release()
		for range 100 { // A clean-up in another socket could run first or last, by luck.
			n.Proxy.Trap(locktest.Release, redistest.SwallowRequest)
		}
		resume := stall(w, n)
		call := w.Begin(kind(n, "job").Lock)
		w.Wait(request.Caught, "the request")
		call.Cancel()
		time.Sleep(12 * time.Second)
		resume()
		w.Wait(request.Answered, "the request to run")
		w.Free(kind(w.Node(), "job"))
	})
}

// twemproxy gives up on the shard with an error reply, and the shard runs the script when it resumes.
func TestStallOfTheShardsBehindAProxy(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, throughTwemproxy, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		request := n.Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		request.Release()
		resume := stall(w)
		call := w.Begin(kind(n, "job").TryLock)
		w.Wait(request.Answered, "the proxy to give up")
		resume()
		if call.Result() == nil {
			w.HeldInRedis(n, call.Lease)
			w.Unlock(call.Lease)
		}
		for _, shard := range w.Shards {
			shard.Do("ping") // What was in its sockets has run by now.
		}
		w.Empty()
	})
}

func TestStallAfterHandOvers(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(interlock.WithTTL(5*time.Minute))
		var leases []*interlock.Lease
		var waiters []*locktest.Call
		for i := range 20 {
			kind := locktest.Kinds[i%len(locktest.Kinds)].Make
			leases = append(leases, w.Lock(kind(a, fmt.Sprint(i))))
			waiters = append(waiters, b.Enqueue(kind(b, fmt.Sprint(i))))
		}
		for i, lease := range leases {
			time.Sleep(49 * ms)
			w.Unlock(lease)
			waiters[i].Granted()
		}
		time.Sleep(11 * ms)
		resume := stall(w, a, b)
		time.Sleep(2500 * ms)
		resume()
		time.Sleep(5 * time.Second)
		lost, _ := b.Seen(interlock.EventLost)
		w.Assert(len(lost) == 0, "%d of %d leases were lost", len(lost), len(leases))
		for _, waiter := range waiters {
			w.HeldInRedis(a, waiter.Lease)
		}
	})
}

// A waitQueue is a holder, and waiters that each have their own client.
type waitQueue struct {
	w       *locktest.World
	holder  *locktest.Node
	lease   *interlock.Lease
	nodes   []*locktest.Node
	waiters []*locktest.Call
	owners  []string
}

func newWaitQueue(w *locktest.World, kind locktest.Kind, length int) *waitQueue {
	l := &waitQueue{w: w, holder: w.Ready(longTTL)}
	l.lease = w.Lock(kind(l.holder, "job"))
	for range length {
		l.join(kind)
		// Their heartbeats arrive in a different order from the one in which they joined.
		time.Sleep(1700 * ms / time.Duration(length))
	}
	return l
}

func (l *waitQueue) join(kind locktest.Kind) {
	owner := fmt.Sprint(len(l.nodes))
	n := l.w.Node(longTTL, interlock.WithOwner(owner))
	l.nodes, l.owners, l.waiters = append(l.nodes, n), append(l.owners, owner), append(l.waiters, n.Enqueue(kind(n, "job")))
}

// waiting returns the owners in the queue, once there are count of them.
func (l *waitQueue) waiting(count int) (owners []string) {
	l.w.Helper()
	l.w.Until(fmt.Sprint(count, " are waiting"), func() bool {
		owners = nil
		for _, waiter := range l.holder.State("job").Waiters {
			owners = append(owners, waiter.Owner)
		}
		if len(owners) != count {
			time.Sleep(100 * ms) // miniredis is too slow to be asked more often.
		}
		return len(owners) == count
	})
	return owners
}

// serve checks that everyone is in the queue in the order of arrival, and is served in it.
func (l *waitQueue) serve() {
	l.w.Helper()
	order := l.waiting(len(l.waiters))
	l.w.Assert(slices.Equal(order, l.owners), "the order is %v", order)
	for _, waiter := range l.waiters {
		l.w.Unlock(l.lease)
		l.lease = waiter.Granted()
	}
}

func TestStallKeepsTheOrderOfWaiters(t *testing.T) {
	t.Parallel()
	for _, length := range []time.Duration{2700 * ms, 5 * time.Second} {
		t.Run(length.String(), func(t *testing.T) {
			t.Parallel()
			locktest.EachKind(t, virtualOrLong, func(w *locktest.World, kind locktest.Kind) {
				waiters := 40
				if w.Mem != nil {
					waiters = 6
				}
				l := newWaitQueue(w, kind, waiters)
				resume := stall(w, l.nodes...)
				time.Sleep(length)
				resume()
				l.serve()
			})
		})
	}
}

func TestOutageKeepsTheOrderOfWaiters(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, virtualOrLong, func(w *locktest.World, kind locktest.Kind) {
		l := newWaitQueue(w, kind, 3)
		cutOff := slices.Clone(l.nodes)
		for _, n := range cutOff {
			n.Proxy.Refuse(true)
		}
		l.waiting(0)
		l.join(kind) // A new caller makes Redis remove the expired waiters.
		if w.Mem != nil {
			time.Sleep(20 * time.Second)
		}
		for i, n := range slices.Backward(cutOff) {
			n.Proxy.Refuse(false)
			l.waiting(len(l.nodes) - i)
		}
		l.serve()
	})
}
