package faulttest

import (
	"fmt"
	"slices"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// lockMany takes enough locks, of every kind, to have some on each shard. It returns their names in order.
func lockMany(w *locktest.World, n *locktest.Node) (names []string) {
	w.Helper()
	for i := range 20 {
		name := fmt.Sprintf("lock %02d", i)
		w.Lock(locktest.Kinds[i%len(locktest.Kinds)].Make(n, name, longTTL))
		names = append(names, name)
	}
	return names
}

// list returns the names that List yields, in order, and its errors.
func list(c *interlock.Client) (names []string, errs []error) {
	for state, err := range c.List(background, "*") {
		if err != nil {
			errs = append(errs, err)
		} else {
			names = append(names, state.Name)
		}
	}
	slices.Sort(names)
	return names, errs
}

func listsAllOrFails(w *locktest.World, c *interlock.Client, want []string) {
	w.Helper()
	names, errs := list(c)
	w.Assert(len(errs) > 0 || slices.Equal(names, want), "listed %d of %d locks, and no error", len(names), len(want))
}

func TestStrayMemberAffectsOnlyItsOwnLock(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		want := lockMany(w, n)
		// These sort among the holders, between holders and waiters, and among the waiters.
		strays := []string{"dirt", "junk", "quirk"}
		for _, stray := range strays {
			w.Lock(n.RWMutex(stray).RLocker())
			w.OK(w.Admin.ZAdd(background, "interlock:"+stray, redis.Z{Member: stray}).Err())
		}
		names, errs := list(n.Client)
		for _, err := range errs {
			w.Is(err, interlock.ErrWrongKey)
		}
		w.Assert(slices.Equal(names, want), "listed %v", names)
		for _, stray := range strays {
			_, err := n.Inspect(background, stray)
			w.Is(err, interlock.ErrWrongKey)
		}
	})
}
