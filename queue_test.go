package interlock_test

import (
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestWaitersAreServedInOrder(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		nodes := []*locktest.Node{w.Node(longTTL), w.Node(longTTL), w.Node(longTTL)}
		lease := w.Lock(kind(nodes[0], "job"))
		var line []*locktest.Call
		for i := range 9 {
			// With a maximum hold, a Mutex is not taken over, and so keeps the order too.
			line = append(line, nodes[i%3].Enqueue(kind(nodes[i%3], "job", interlock.WithMaxHold(time.Hour))))
			position := nodes[i%3].Await(interlock.EventQueued, i/3+1).Position
			w.Assert(position == i+1, "waiter %d has the position %d", i+1, position)
		}
		for _, next := range line {
			next.StillWaiting()
			w.Unlock(lease)
			w.Taken(kind(nodes[0], "job"))
			lease = next.Granted()
		}
		w.Unlock(lease)
		w.Empty()
	})
}

func TestWaiterKeepsItsPlaceForAnHour(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		a := w.Node()
		b := w.Node()
		lease := w.Lock(a.Queue("job"))
		first := b.Enqueue(b.Queue("job"))
		since := b.State("job").Waiters[0].Since
		time.Sleep(time.Hour)
		second := a.Enqueue(a.Queue("job"))
		w.Assert(b.State("job").Waiters[0].Since.Equal(since), "the waiter rejoined")
		w.Unlock(lease)
		w.Assert(time.Until(first.Granted().Deadline()) > time.Second, "the lease has no time to work with")
		second.StillWaiting()
	})
}

func TestQueueFull(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		a := w.Ready(longTTL, interlock.WithMaxWaiters(2))
		b := w.Ready(longTTL)
		w.Lock(kind(a, "job"))
		w.Is(errorOf(kind(a, "job", interlock.WithMaxWaiters(0)).Lock(background)), interlock.ErrQueueFull)
		a.Enqueue(kind(a, "job"))
		b.Enqueue(kind(b, "job"))
		w.Is(errorOf(kind(a, "job").Lock(background)), interlock.ErrQueueFull)

		b.Crash()
		w.Until("the dead waiter expires", func() bool { return len(a.State("job").Waiters) == 1 })
		a.Enqueue(kind(a, "job"))
		w.Is(errorOf(kind(a, "job").Lock(background)), interlock.ErrQueueFull)
	})
}
