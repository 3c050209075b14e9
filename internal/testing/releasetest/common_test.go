package releasetest

import (
	"fmt"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// commonScenarios use only what every release has. Each runs with the two builds in both roles.
func commonScenarios() map[string]scenario {
	scenarios := map[string]scenario{"sharing": sharing, "queued": queued, "upgrade": upgrade}
	for _, kind := range []string{"mutex", "queue", "write", "read", "permits:2"} {
		scenarios["held/"+kind] = held(kind)
		scenarios["minimum hold/"+kind] = minimumHold(kind)
		scenarios["detached/"+kind] = detached(kind)
		scenarios["broken/"+kind] = broken(kind)
	}
	return scenarios
}

// rivalOf returns a kind that cannot hold the lock at the same time as the given kind.
func rivalOf(kind string) string {
	if kind == "read" {
		return "write"
	}
	return kind
}

// expectHolder checks how this idle worker sees the only holder of the lock.
func (w *worker) expectHolder(holder *worker, fence int64) {
	w.Helper()
	if !w.seesForeignLock() {
		holder.expectSoleHolder(w.expectSameState("inspect", holder, w), fence)
		return
	}
	holder.expectSoleHolder(holder.state("inspect"), fence)
	if h := w.state("inspect").Holders; len(h) != 1 || h[0].Mode != interlock.ModeExclusive || h[0].Owner != "" {
		w.Fatalf("got the holders %+v, want one without an owner", h)
	}
	w.expect(fmt.Sprint("break ", fence), "false")
	w.expect("list", "none")
}

// waitBehind asks for the lock that an idle holder has, and returns when the worker is waiting.
func (w *worker) waitBehind(holder *worker, kind string) {
	w.Helper()
	if !w.seesForeignLock() {
		w.send("lock " + kind)
		holder.awaitWaiters(1)
		return
	}
	// A waiter that polls stores nothing, so only the command statistics show it.
	// The lock is thin, so the server is no Cluster node, and no other test uses it.
	w.server.Do("config", "resetstat")
	w.send("lock " + kind)
	redistest.Until(w, "the waiter polls", func() bool { return w.server.ReplyContains("cmdstat_eval", "info", "commandstats") })
}

func held(kind string) scenario {
	return func(f *fleet, a, b build) {
		holder, rival := f.start(a), f.start(b)
		fence := holder.send("lock " + kind).granted(0)
		rival.expect("try "+rivalOf(kind), "locked")
		rival.expectHolder(holder, fence)

		rival.waitBehind(holder, rivalOf(kind))
		holder.expect("extend", "ok")
		holder.expect("unlock", "ok")
		fence = rival.granted(fence)
		holder.expect("try "+kind, "locked")
		rival.expect("unlock", "ok")
		holder.send("try " + kind).granted(fence)
	}
}

func sharing(f *fleet, a, b build) {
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
	if state := f.expectSameState("inspect", first, second); len(state.Holders) != 2 || state.Holders[0].Metadata["job"] != "a b&c=d" {
		f.Fatalf("got the holders %+v, want two with metadata", state.Holders)
	}
}

func queued(f *fleet, a, b build) {
	holder, inspector := f.start(a), f.start(b)
	fence := holder.send("lock queue").granted(0)
	// The first waiter has the holder's build, so it can turn a thin lock into a set for the other waiters.
	var waiters []*worker
	for i, kind := range []string{"queue", "queue", "read", "write", "permits:3", "permits:1", "write", "read"} {
		waiters = append(waiters, f.start([]build{a, b}[i%2]).send("lock "+kind))
		holder.awaitWaiters(i + 1)
	}
	holder.expectSoleHolder(f.expectSameState("list", holder, inspector), fence)

	for i, next := range waiters {
		holder.expect("unlock", "ok")
		holder, fence = next, next.granted(fence)
		if left := len(waiters) - i - 1; left > 0 {
			state := f.expectSameState("inspect", holder, inspector)
			holder.expectSoleHolder(state, fence)
			if len(state.Waiters) != left || state.Waiters[0].Owner != waiters[i+1].owner {
				f.Fatalf("got the waiters %+v, want %d from %s on", state.Waiters, left, waiters[i+1].owner)
			}
		}
	}
}

func upgrade(f *fleet, a, b build) {
	upgrader, reader, late := f.start(a), f.start(b), f.start(b)
	fence := upgrader.send("lock read").granted(0)
	fence = reader.send("lock read").granted(fence)
	upgrader.send("upgrade")
	// Inspect does not show a waiting upgrade. But new readers are refused while it waits.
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
	f.expectSameState("inspect", f.start(a), reader)

	reader.expect("unlock", "ok")
	fence = upgrader.granted(fence)
	reader.expectHolder(upgrader, fence)
	upgrader.expect("downgrade", "ok")
	late.granted(fence)
	reader.expect("try write", "locked")
}

func minimumHold(kind string) scenario {
	return func(f *fleet, a, b build) {
		const minHold = 200 * time.Millisecond
		holder, rival := f.start(a), f.start(b)
		start := time.Now()
		fence := holder.send(fmt.Sprint("lock ", kind, " ", minHold)).granted(0)
		holder.expect("unlock", "ok")
		fence = rival.send("lock " + rivalOf(kind)).granted(fence)
		f.expectElapsed(start, minHold)
		rival.expect("unlock", "ok")

		fence = holder.send("lock " + kind + " 1h").granted(fence)
		holder.expect("unlock", "ok")
		rival.expect("try "+rivalOf(kind), "locked")
		rival.expectHolder(holder, fence)
	}
}

func detached(kind string) scenario {
	return func(f *fleet, a, b build) {
		first, second := f.start(a), f.start(b)
		fence := first.send("lock " + kind).granted(0)
		for _, pair := range [][2]*worker{{first, second}, {second, first}} {
			from, to := pair[0], pair[1]
			handle := from.send("detach").answer()
			to.expect("try "+rivalOf(kind), "locked")
			from.expectSoleHolder(f.expectSameState("inspect", from, to), fence)
			to.expect("resume "+handle, fmt.Sprint(fence))
			from.expect("resume "+handle, "lost")
			from.expectHolder(to, fence)
		}
		first.expect("unlock", "ok")
		second.send("try " + rivalOf(kind)).granted(fence)
	}
}

func broken(kind string) scenario {
	return func(f *fleet, a, b build) {
		holder, waiter, breaker := f.start(a), f.start(a), f.start(b)
		fence := holder.send("lock " + kind).granted(0)
		waiter.waitBehind(holder, rivalOf(kind)) // A waiter of the holder's build turns a thin lock into a set.
		breaker.expect(fmt.Sprint("break ", fence+1), "false")
		breaker.expect(fmt.Sprint("break ", fence), "true")
		waiter.granted(fence)
		holder.expect("await-end", "lost") // The next renewal is far away, so only a message can tell the holder.
	}
}
