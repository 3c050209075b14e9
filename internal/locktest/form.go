package locktest

import (
	"fmt"
)

// Thin reports whether a lock is stored as a string.
func (w *World) Thin(name string) bool {
	w.Helper()
	kind, err := w.Admin.Type(background, "interlock:"+name).Result()
	w.OK(err)
	return kind == "string"
}

// Stored returns all that Redis has of a lock, in either form. The key must exist.
func (w *World) Stored(name string) string {
	w.Helper()
	if w.Thin(name) {
		value, err := w.Admin.Get(background, "interlock:"+name).Result()
		w.OK(err)
		return value
	}
	members, err := w.Admin.ZRange(background, "interlock:"+name, 0, -1).Result()
	w.Assert(err == nil && len(members) > 0, "Redis has nothing of %q: %v", name, err)
	return fmt.Sprint(members)
}

// Thicken turns a lock that is held exclusively into a set, by a waiter that comes and goes.
func (w *World) Thicken(name string) {
	w.Helper()
	n := w.Node(Never)
	waiter := n.Enqueue(n.Queue(name))
	waiter.Cancel()
	w.Wait(waiter.Done, "the waiter to give up")
	w.OK(n.Close())
	w.Assert(!w.Thin(name) && len(w.Node().State(name).Waiters) == 0, "Redis has %s", w.Stored(name))
}
