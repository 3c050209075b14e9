package locktest

import (
	"fmt"
)

// Thin reports whether the lock is a thin lock, which is stored as a string.
func (w *World) Thin(name string) bool {
	w.Helper()
	kind, err := w.Admin.Type(background, "interlock:"+name).Result()
	w.OK(err)
	return kind == "string"
}

// Stored returns the contents of the lock's key as text, whether it is a string or a sorted set. The key must exist.
func (w *World) Stored(name string) string {
	w.Helper()
	if w.Thin(name) {
		value, err := w.Admin.Get(background, "interlock:"+name).Result()
		w.OK(err)
		return value
	}
	members, err := w.Admin.ZRange(background, "interlock:"+name, 0, -1).Result()
	w.Assert(err == nil && len(members) > 0, "Redis has no data for %q: %v", name, err)
	return fmt.Sprint(members)
}

// MakeSet converts an exclusively held lock from a string to a sorted set. It does so by adding a
// waiter and then cancelling it.
func (w *World) MakeSet(name string) {
	w.Helper()
	n := w.Node(LongTTL)
	waiter := n.Enqueue(n.Queue(name))
	waiter.Cancel()
	w.Wait(waiter.Done, "the waiter to give up")
	w.OK(n.Close())
	w.Assert(!w.Thin(name) && len(w.Node().State(name).Waiters) == 0, "Redis has %s", w.Stored(name))
}
