package releasetest

import (
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/redistest"
)

// features show the first release what only the working tree can store.
var features = map[string]func(f *fleet, released, current release){
	"a retaken lock has a queue": retakenLockHasAQueue,
	"thin/seen":                  thinLockIsForeign,
	"thin/made a set":            rivalMakesThinLockVisible,
	"turn/idle":                  idleTurn,
	"turn/handed over":           turnInAQueue,
	"record/excludes":            recordExcludes,
	"record/ends":                recordEnds,
	"record/broken":              brokenRecord,
	"election":                   election,
	"priority":                   priority,
	"capacity/ignored":           capacityIsIgnored,
	"capacity/waiters":           capacityServesOldWaiters,
}

// staysOut checks that the lock is taken for every kind.
func (w *worker) staysOut() {
	w.Helper()
	for _, kind := range []string{"mutex", "queue", "write", "read", "permits:1"} {
		w.expect("try "+kind, "locked")
	}
}

func thinLockIsForeign(f *fleet, released, current release) {
	holder, old := f.start(current), f.start(released)
	fence := holder.send("lock mutex").granted(0)
	old.staysOut()
	old.seesHolder(holder, fence)
	old.waitBehind(holder, "queue")
	if !f.lockIsThin() {
		f.Fatal("the lock is not thin")
	}
	holder.expect("unlock", "ok")
	old.granted(fence)
	holder.staysOut()
}

func rivalMakesThinLockVisible(f *fleet, released, current release) {
	holder, rival, old := f.start(current), f.start(current), f.start(released)
	fence := holder.send("lock mutex").granted(0)
	old.waitBehind(holder, "queue")
	rival.send("lock queue")
	holder.awaitWaiters(2) // The one that polled joins at its next try, behind the rival.
	holder.isSoleHolder(f.agree("list", holder, f.start(released)), fence)
	holder.expect("unlock", "ok")
	fence = rival.granted(fence)
	rival.expect("unlock", "ok")
	old.granted(fence)
}

// useTurn takes and releases the lock a few times, and returns the last fence.
func (w *worker) useTurn(fence int64) int64 {
	w.Helper()
	for range 3 {
		fence = w.send("lock mutex").granted(fence)
		w.expect("unlock", "ok")
	}
	return fence
}

func idleTurn(f *fleet, released, current release) {
	const turn = 500 * time.Millisecond
	holder, old := f.start(current.with(fmt.Sprint("turn ", turn))), f.start(released)
	began := time.Now()
	fence := holder.useTurn(0)
	old.send("lock mutex").granted(fence)
	if waited := time.Since(began); waited < turn {
		f.Fatalf("granted after %v, within a turn of %v", waited, turn)
	}
	holder.staysOut()
}

func turnInAQueue(f *fleet, released, current release) {
	first, turner, last := f.start(released), f.start(current.with("turn 200ms")), f.start(released)
	fence := first.send("lock mutex").granted(0)
	turner.waitBehind(first, "mutex")
	last.send("lock mutex")
	first.awaitWaiters(2)
	first.expect("unlock", "ok")
	fence = turner.granted(fence)
	first.seesHolder(turner, fence)
	first.staysOut()
	turner.expect("unlock", "ok")

	// However eagerly the turn is used, it ends and the queue is served.
	turner.send("retake mutex 1ms")
	last.granted(fence)
	last.expect("unlock", "ok")
	if answer := turner.answer(); answer != "ok" {
		f.Fatalf("%s: retake: %s", turner.owner, answer)
	}
	turner.expect("finish", "ok")
}

// record runs a Once to its end, and returns its fence.
func (w *worker) record(keep time.Duration) int64 {
	w.Helper()
	fence := w.send(fmt.Sprint("once ", keep)).granted(0)
	w.expect("finish", fmt.Sprint("result ", fence))
	return fence
}

func recordExcludes(f *fleet, released, current release) {
	runner, waiter, old, onlooker := f.start(current), f.start(current), f.start(released), f.start(released)
	fence := runner.send("once 1h").granted(0)
	result := fmt.Sprint("result ", fence)
	old.staysOut()
	waiter.waitBehind(runner, "mutex") // That makes it a set, so that the first release can queue.
	old.send("lock read")
	runner.awaitWaiters(2)
	runner.expect("finish", result)

	onlooker.staysOut()
	runner.isSoleHolder(f.agree("list", runner, onlooker), fence)
	if _, noted := onlooker.state("inspect").Holders[0].Metadata["!done"]; !noted {
		f.Fatal("the first release does not show the note of a record")
	}
	runner.awaitWaiters(2)
	runner.expect("once 1h", result) // The calls of the first release have left it whole.

	runner.expect("forget", "ok")
	fence = waiter.granted(fence)
	waiter.expect("unlock", "ok")
	old.granted(fence)
}

func recordEnds(f *fleet, released, current release) {
	const keep = 300 * time.Millisecond
	runner, old := f.start(current), f.start(released)
	began := time.Now()
	fence := runner.record(keep)
	fence = old.send("lock mutex").granted(fence)
	if waited := time.Since(began); waited < keep {
		f.Fatalf("granted after %v, within a record of %v", waited, keep)
	}
	runner.runsBehind(old, fence)
}

func brokenRecord(f *fleet, released, current release) {
	runner, old, breaker := f.start(current), f.start(released), f.start(released)
	fence := runner.record(time.Hour)
	old.waitBehind(runner, "mutex")
	breaker.expect(fmt.Sprint("break ", fence), "true")
	runner.runsBehind(old, old.granted(fence))
}

// runsBehind checks that a Once waits for a holder and then runs, though the first release left its old result in the key.
func (w *worker) runsBehind(holder *worker, fence int64) {
	w.Helper()
	w.send("once 1h")
	holder.awaitWaiters(1)
	holder.expect("unlock", "ok")
	result := fmt.Sprint("result ", w.granted(fence))
	w.expect("finish", result)
	w.expect("once 1h", result)
}

func election(f *fleet, released, current release) {
	first, second, old, onlooker := f.start(current), f.start(current), f.start(released), f.start(released)
	term := first.send("stand").granted(0)
	old.staysOut()
	old.seesHolder(first, term)
	second.send("stand")
	first.awaitWaiters(1)
	old.send("lock queue")
	first.awaitWaiters(2)
	onlooker.staysOut()
	first.expect("leader", fmt.Sprint(term))

	first.expect("finish", "ok")
	term = second.granted(term)
	first.expect("leader", fmt.Sprint(term))
	second.expect("finish", "ok")
	fence := old.granted(term)
	first.expect("leader", "0") // A plain holder is no leader.

	first.send("stand")
	old.awaitWaiters(1)
	old.expect("unlock", "ok")
	second.expect("leader", fmt.Sprint(first.granted(fence)))
}

func priority(f *fleet, released, current release) {
	holder, onlooker := f.start(released), f.start(current)
	fence := holder.send("lock queue").granted(0)
	var arrivals []*worker
	for i, r := range []release{released, current, current.with("priority 1h"), released, current.with("priority 2h"), released} {
		arrivals = append(arrivals, f.start(r).send("lock queue"))
		holder.awaitWaiters(i + 1)
	}
	// A heartbeat of the first release must not take the earlier tickets for a sign that its waiter has left.
	expires := onlooker.state("inspect").Waiters[2].Expires
	redistest.Until(f, "the overtaken waiter has sent a heartbeat", func() bool {
		return onlooker.state("inspect").Waiters[2].Expires.After(expires)
	})
	f.agree("inspect", holder, onlooker)
	for _, i := range []int{4, 2, 0, 1, 3, 5} {
		holder.expect("unlock", "ok")
		holder, fence = arrivals[i], arrivals[i].granted(fence)
	}
}

func capacityIsIgnored(f *fleet, released, current release) {
	operator, old := f.start(current), f.start(released)
	isSet := func() bool { return operator.state("inspect").Capacity != nil }
	operator.expect("capacity 0", "ok")
	old.expect("list", "none")
	if state := old.state("inspect"); len(state.Holders)+len(state.Waiters) > 0 || !isSet() {
		f.Fatalf("the first release sees %v, and then the working tree %v", state, operator.state("inspect"))
	}

	fence := old.send("try permits:1").granted(0)
	operator.expect("try permits:1", "locked")
	old.expect("unlock", "ok") // It deletes a key without holders and waiters.
	if isSet() {
		f.Fatal("the capacity outlasted the last holder")
	}
	operator.send("try permits:1").granted(fence)
}

func capacityServesOldWaiters(f *fleet, released, current release) {
	operator, holder, waiter := f.start(current), f.start(released), f.start(released)
	fence := holder.send("lock permits:3").granted(0)
	waiter.waitBehind(holder, "permits:3")
	operator.expect("capacity 6", "ok")
	waiter.granted(fence)
	waiter.expect("extend", "ok")
	holder.expect("unlock", "ok")
	holder.expect("try permits:1", "locked") // Its own request goes by its own capacity.
	operator.send("try permits:3").granted(fence)
}
