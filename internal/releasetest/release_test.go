package releasetest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/locktest"
	"github.com/interlock/interlock/internal/redistest"
)

func TestMain(m *testing.M) { locktest.Main(m.Run) }

// A scenario has workers of release a store a lock, and workers of release b open it.
type scenario func(f *fleet, a, b release)

func TestTwoReleases(t *testing.T) {
	locktest.OnlyIfLong(t)
	redistest.Binary(t) // Without a server, skip before building.
	released, current := buildReleases(t)
	run := func(name string, test func(*fleet)) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(newFleet(t))
		})
	}

	run("builds", func(f *fleet) {
		f.start(current).expect("current", "ok")
		f.start(released).expect("current", "unknown command")
	})
	scenarios := map[string]scenario{"sharing": sharing, "queued": queued, "upgrade": upgrade}
	for _, kind := range []string{"mutex", "queue", "write", "read", "permits:2"} {
		scenarios["held/"+kind] = held(kind)
		scenarios["minimum hold/"+kind] = minimumHold(kind)
		scenarios["detached/"+kind] = detached(kind)
		scenarios["broken/"+kind] = broken(kind)
	}
	for name, test := range scenarios {
		run(name+"/released first", func(f *fleet) { test(f, released, current) })
		run(name+"/current first", func(f *fleet) { test(f, current, released) })
	}
	for name, test := range features {
		run(name, func(f *fleet) { test(f, released, current) })
	}
	for name, test := range map[string]struct {
		setUp string
		kinds []string
	}{
		"turns":    {"turn 5ms", []string{"mutex", "mutex", "read", "read"}},
		"priority": {"priority 20ms", []string{"queue", "permits:1", "permits:2"}},
	} {
		eager := current.with(test.setUp)
		run("contention/"+name, func(f *fleet) { contend(f, test.kinds, released, eager, released, eager) })
	}
	for _, kinds := range [][]string{
		{"mutex"}, {"queue"}, {"write", "read", "read"}, {"permits:1", "permits:2"},
		{"mutex", "read", "queue", "permits:2", "write"},
	} {
		name := "contention/" + strings.Join(kinds, ",")
		// With no rival of its own release, a process keeps the lock thin for as long as it can.
		run(name+"/one each", func(f *fleet) { contend(f, kinds, released, current) })
		run(name+"/two each", func(f *fleet) { contend(f, kinds, released, current, released, current) })
	}
}

// rivalOf returns a kind that cannot hold the lock beside the one given.
func rivalOf(kind string) string {
	if kind == "read" {
		return "write"
	}
	return kind
}

// seesHolder checks what an idle worker of the other release makes of a sole holder.
func (w *worker) seesHolder(holder *worker, fence int64) {
	w.Helper()
	if !w.seesForeignLock() {
		holder.isSoleHolder(w.agree("inspect", holder, w), fence)
		return
	}
	holder.isSoleHolder(holder.state("inspect"), fence)
	if h := w.state("inspect").Holders; len(h) != 1 || h[0].Mode != interlock.ModeExclusive || h[0].Owner != "" {
		w.Fatalf("got the holders %+v, want one without an owner", h)
	}
	w.expect(fmt.Sprint("break ", fence), "false")
	w.expect("list", "none")
}

// waitBehind returns once the worker has asked for the lock of an idle holder, and been told to wait.
func (w *worker) waitBehind(holder *worker, kind string) {
	w.Helper()
	if !w.seesForeignLock() {
		w.send("lock " + kind)
		holder.awaitWaiters(1)
		return
	}
	// A waiter that polls leaves no trace but its calls.
	w.server.Do("config", "resetstat")
	w.send("lock " + kind)
	redistest.Until(w, "it polls", func() bool { return w.server.Says("cmdstat_eval", "info", "commandstats") })
}

func held(kind string) scenario {
	return func(f *fleet, a, b release) {
		holder, rival := f.start(a), f.start(b)
		fence := holder.send("lock " + kind).granted(0)
		rival.expect("try "+rivalOf(kind), "locked")
		rival.seesHolder(holder, fence)

		rival.waitBehind(holder, rivalOf(kind))
		holder.expect("extend", "ok")
		holder.expect("unlock", "ok")
		fence = rival.granted(fence)
		holder.expect("try "+kind, "locked")
		rival.expect("unlock", "ok")
		holder.send("try " + kind).granted(fence)
	}
}

func sharing(f *fleet, a, b release) {
	first, second, third := f.start(a), f.start(b), f.start(b)
	fence := first.send("lock read").granted(0)
	fence = second.send("try read").granted(fence)
	first.expect("unlock", "ok")
	first.expect("try write", "locked")
	second.expect("unlock", "ok")

	fence = first.send("try permits:2").granted(fence)
	second.expect("try permits:2", "locked")
	second.send("try permits:1").granted(fence)
	third.expect("try permits:1", "locked")
	if state := f.agree("inspect", first, second); len(state.Holders) != 2 || state.Holders[0].Metadata["job"] != "a b&c=d" {
		f.Fatalf("got the holders %+v, want two with metadata", state.Holders)
	}
}

func queued(f *fleet, a, b release) {
	holder, onlooker := f.start(a), f.start(b)
	fence := holder.send("lock queue").granted(0)
	// The first waiter is of the holder's release, so that the lock is not thin for the rest.
	var waiters []*worker
	for i, kind := range []string{"queue", "queue", "read", "write", "permits:3", "permits:1", "write", "read"} {
		waiters = append(waiters, f.start([]release{a, b}[i%2]).send("lock "+kind))
		holder.awaitWaiters(i + 1)
	}
	holder.isSoleHolder(f.agree("list", holder, onlooker), fence)

	for i, next := range waiters {
		holder.expect("unlock", "ok")
		holder, fence = next, next.granted(fence)
		if left := len(waiters) - i - 1; left > 0 {
			state := f.agree("inspect", holder, onlooker)
			holder.isSoleHolder(state, fence)
			if len(state.Waiters) != left || state.Waiters[0].Owner != waiters[i+1].owner {
				f.Fatalf("got the waiters %+v, want %d from %s on", state.Waiters, left, waiters[i+1].owner)
			}
		}
	}
}

func upgrade(f *fleet, a, b release) {
	upgrader, reader, late := f.start(a), f.start(b), f.start(b)
	fence := upgrader.send("lock read").granted(0)
	fence = reader.send("lock read").granted(fence)
	upgrader.send("upgrade")
	// Inspect does not show a waiting upgrade. It shows in keeping new readers out.
	redistest.Until(f, "the upgrade waits", func() bool {
		if late.send("try read").answer() == "locked" {
			return true
		}
		late.expect("unlock", "ok")
		return false
	})
	reader.expect("upgrade", "deadlock")
	late.send("lock read")
	reader.awaitWaiters(1)
	f.agree("inspect", f.start(a), reader)

	reader.expect("unlock", "ok")
	fence = upgrader.granted(fence)
	reader.seesHolder(upgrader, fence)
	upgrader.expect("downgrade", "ok")
	late.granted(fence)
	reader.expect("try write", "locked")
}

func minimumHold(kind string) scenario {
	return func(f *fleet, a, b release) {
		const brief = 200 * time.Millisecond
		holder, rival := f.start(a), f.start(b)
		began := time.Now()
		fence := holder.send(fmt.Sprint("lock ", kind, " ", brief)).granted(0)
		holder.expect("unlock", "ok")
		fence = rival.send("lock " + rivalOf(kind)).granted(fence)
		if waited := time.Since(began); waited < brief {
			f.Fatalf("granted after %v, within a minimum hold of %v", waited, brief)
		}
		rival.expect("unlock", "ok")

		fence = holder.send("lock " + kind + " 1h").granted(fence)
		holder.expect("unlock", "ok")
		rival.expect("try "+rivalOf(kind), "locked")
		rival.seesHolder(holder, fence)
	}
}

func detached(kind string) scenario {
	return func(f *fleet, a, b release) {
		first, second := f.start(a), f.start(b)
		fence := first.send("lock " + kind).granted(0)
		for _, pair := range [][2]*worker{{first, second}, {second, first}} {
			from, to := pair[0], pair[1]
			handle := from.send("detach").answer()
			to.expect("try "+rivalOf(kind), "locked")
			from.isSoleHolder(f.agree("inspect", from, to), fence)
			to.expect("resume "+handle, fmt.Sprint(fence))
			from.expect("resume "+handle, "lost")
			from.seesHolder(to, fence)
		}
		first.expect("unlock", "ok")
		second.send("try " + rivalOf(kind)).granted(fence)
	}
}

func broken(kind string) scenario {
	return func(f *fleet, a, b release) {
		holder, waiter, breaker := f.start(a), f.start(a), f.start(b)
		fence := holder.send("lock " + kind).granted(0)
		waiter.waitBehind(holder, rivalOf(kind)) // With a waiter of its own release, the lock is not thin.
		breaker.expect(fmt.Sprint("break ", fence+1), "false")
		breaker.expect(fmt.Sprint("break ", fence), "true")
		waiter.granted(fence)
		holder.expect("await-end", "lost") // Only a message can tell it this soon.
	}
}
