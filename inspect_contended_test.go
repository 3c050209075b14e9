package interlock_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// contendedNames returns the sorted names that ListContended yields.
func contendedNames(w *locktest.World, n *locktest.Node, pattern string) string {
	w.Helper()
	var names []string
	for state, err := range n.ListContended(w.Context(), pattern) {
		w.OK(err)
		names = append(names, state.Name)
	}
	slices.Sort(names)
	return fmt.Sprint(names)
}

func TestListContendedYieldsOnlyLocksWithWaiters(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(locktest.LongTTL)
		for _, name := range []string{"job:1", "job:2", "report"} {
			w.Lock(n.Queue(name))
		}
		n.Enqueue(n.Queue("job:2"))
		n.Enqueue(n.Queue("report"))
		// A reader that waits to upgrade is listed as a holder, so this lock has no waiter.
		w.Lock(n.RWMutex("document").RLocker())
		n.Upgrading(w.Lock(n.RWMutex("document").RLocker()))

		all := contendedNames(w, n, "")
		w.Assert(all == "[job:2 report]", "got %s", all)
		jobs := contendedNames(w, n, "job:*")
		w.Assert(jobs == "[job:2]", "got %s", jobs)
		for state, err := range n.ListContended(w.Context(), "") {
			w.OK(err)
			w.Assert(len(state.Holders) == 1, "got %v", state)
			break // The sequence must stop, or range panics.
		}
	})
}

func TestListContendedAfterClose(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		w.OK(n.Close())
		var last error
		for _, err := range n.ListContended(w.Context(), "") {
			last = err
		}
		w.Is(last, interlock.ErrClosed)
	})
}

func TestEntryHasTheCapacityThatItAskedFor(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(locktest.LongTTL)
		w.Lock(n.Semaphore("pool", 5))
		n.Enqueue(n.Semaphore("pool", 1))
		n.Enqueue(n.Queue("pool"))

		state := n.State("pool")
		w.Assert(state.Holders[0].Capacity == 5, "the holder is %+v", state.Holders[0])
		w.Assert(state.Waiters[0].Capacity == 1, "the waiter for permits is %+v", state.Waiters[0])
		w.Assert(state.Waiters[1].Capacity == 0, "the exclusive waiter is %+v", state.Waiters[1])
		text, err := json.Marshal(state)
		w.OK(err)
		w.Assert(strings.Count(string(text), `"capacity"`) == 2, "got %s", text)
	})
}
