package releasetest

import (
	"fmt"
	"time"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// format1Scenarios check how the format 1 release treats what only a newer build can store.
// They run in one direction: the first build is the format 1 release.
var format1Scenarios = map[string]scenario{
	"turn/idle":        idleTurn,
	"turn/in a queue":  turnInAQueue,
	"record/excludes":  recordExcludes,
	"record/expires":   recordExpires,
	"record/broken":    brokenRecord,
	"election":         electionWithPlainHolder,
	"priority":         priorityOrder,
	"capacity/ignored": capacityIsIgnored,
	"capacity/waiters": capacityAdmitsFormat1Waiters,
}

// format1ThinScenarios are like format1Scenarios, but need thin locks, which a Cluster does not have.
var format1ThinScenarios = map[string]scenario{
	"thin/foreign":       thinLockIsForeign,
	"thin/becomes a set": rivalMakesThinLockVisible,
	"thin/retaken":       retakenLockIsASet,
}

// expectExcluded checks that the worker cannot take the lock with any kind.
func (w *worker) expectExcluded() {
	w.Helper()
	for _, kind := range []string{"mutex", "queue", "write", "read", "permits:1"} {
		w.expect("try "+kind, "locked")
	}
}

func thinLockIsForeign(f *fleet, format1, current build) {
	holder, old := f.start(current), f.start(format1)
	fence := holder.send("lock mutex").granted(0)
	old.expectExcluded()
	old.expectHolder(holder, fence)
	old.waitBehind(holder, "queue")
	f.expectThin(true)
	holder.expect("unlock", "ok")
	old.granted(fence)
	holder.expectExcluded()
}

func rivalMakesThinLockVisible(f *fleet, format1, current build) {
	holder, rival, old := f.start(current), f.start(current), f.start(format1)
	fence := holder.send("lock mutex").granted(0)
	old.waitBehind(holder, "queue")
	rival.send("lock queue")
	holder.awaitWaiters(2) // The polling waiter joins the queue at its next attempt, behind the rival.
	holder.expectSoleHolder(f.expectSameState("list", holder, f.start(format1)), fence)
	holder.expect("unlock", "ok")
	fence = rival.granted(fence)
	rival.expect("unlock", "ok")
	old.granted(fence)
}

// retakenLockIsASet checks that a process that takes the lock again without a pause stores it as a set.
// The format 1 release can only poll for a thin lock, and would almost never find it free.
func retakenLockIsASet(f *fleet, format1, current build) {
	retaker, old := f.start(current), f.start(format1)
	retaker.expect("retake mutex 50ms", "ok")
	var fence int64
	for range 3 {
		// A waiter also turns a thin lock into a set, so the holds are counted while nobody waits.
		setFences := map[int64]bool{}
		redistest.Until(f, "five holds in a row are sets", func() bool {
			for _, holder := range old.state("inspect").Holders {
				if holder.Fence == 0 { // The format 1 release sees no fence in a thin lock.
					clear(setFences)
				} else {
					setFences[holder.Fence] = true
				}
			}
			return len(setFences) >= 5
		})
		fence = old.send("lock mutex").granted(fence)
		old.expect("unlock", "ok")
	}
	retaker.expect("finish", "ok")
}

func recordExcludes(f *fleet, format1, current build) {
	runner, waiter, old, inspector := f.start(current), f.start(current), f.start(format1), f.start(format1)
	fence := runner.send("once 1h").granted(0)
	result := resultOf(fence)
	old.expectExcluded()
	waiter.waitBehind(runner, "mutex") // The waiter turns a thin lock into a set, so the format 1 release can queue.
	old.send("lock read")
	runner.awaitWaiters(2)
	runner.expect("finish", result)

	inspector.expectExcluded()
	runner.expectSoleHolder(f.expectSameState("list", runner, inspector), fence)
	if _, noted := inspector.state("inspect").Holders[0].Metadata["!done"]; !noted {
		f.Fatal("the format 1 release does not show the note of a record")
	}
	runner.awaitWaiters(2)
	runner.expect("once 1h", result) // The calls of the format 1 release have not damaged the record.

	runner.expect("forget", "ok")
	fence = waiter.granted(fence)
	waiter.expect("unlock", "ok")
	old.granted(fence)
}

func recordExpires(f *fleet, format1, current build) {
	const retention = 300 * time.Millisecond
	runner, old := f.start(current), f.start(format1)
	start := time.Now()
	fence := runner.runOnce(retention)
	fence = old.send("lock mutex").granted(fence)
	f.expectElapsed(start, retention)
	runner.expectRunAfter(old, fence)
}

func brokenRecord(f *fleet, format1, current build) {
	runner, old, breaker := f.start(current), f.start(format1), f.start(format1)
	fence := runner.runOnce(time.Hour)
	old.waitBehind(runner, "mutex")
	breaker.expect(fmt.Sprint("break ", fence), "true")
	runner.expectRunAfter(old, old.granted(fence))
}

// expectRunAfter checks that a Once waits for a holder and then runs, although the format 1 release
// has left the result of the earlier run in the key.
func (w *worker) expectRunAfter(holder *worker, fence int64) {
	w.Helper()
	w.send("once 1h")
	holder.awaitWaiters(1)
	holder.expect("unlock", "ok")
	result := resultOf(w.granted(fence))
	w.expect("finish", result)
	w.expect("once 1h", result)
}

func electionWithPlainHolder(f *fleet, format1, current build) {
	first, second, old, inspector := f.start(current), f.start(current), f.start(format1), f.start(format1)
	term := first.send("campaign").granted(0)
	old.expectExcluded()
	old.expectHolder(first, term)
	second.send("campaign")
	first.awaitWaiters(1)
	old.send("lock queue")
	first.awaitWaiters(2)
	inspector.expectExcluded()
	first.expect("leader", first.asLeader(term))

	first.expect("finish", "ok")
	term = second.granted(term)
	first.expect("leader", second.asLeader(term))
	second.expect("finish", "ok")
	fence := old.granted(term)
	first.expect("leader", noLeader) // A holder that is not a candidate is not a leader.

	first.send("campaign")
	old.awaitWaiters(1)
	old.expect("unlock", "ok")
	second.expect("leader", first.asLeader(first.granted(fence)))
}

func capacityIsIgnored(f *fleet, format1, current build) {
	operator, old := f.start(current), f.start(format1)
	isSet := func() bool { return operator.state("inspect").Capacity != nil }
	operator.expect("capacity 0", "ok")
	old.expect("list", "none")
	if state := old.state("inspect"); len(state.Holders)+len(state.Waiters) > 0 || !isSet() {
		f.Fatalf("the format 1 release sees %v, and then the working tree sees %v", state, operator.state("inspect"))
	}

	fence := old.send("try permits:1").granted(0)
	operator.expect("try permits:1", "locked")
	old.expect("unlock", "ok") // The format 1 release deletes a key that has no holders and no waiters.
	if isSet() {
		f.Fatal("the capacity is still set after the last hold was released")
	}
	operator.send("try permits:1").granted(fence)
}

func capacityAdmitsFormat1Waiters(f *fleet, format1, current build) {
	operator, holder, waiter := f.start(current), f.start(format1), f.start(format1)
	fence := holder.send("lock permits:3").granted(0)
	waiter.waitBehind(holder, "permits:3")
	operator.expect("capacity 6", "ok")
	waiter.granted(fence)
	waiter.expect("extend", "ok")
	holder.expect("unlock", "ok")
	holder.expect("try permits:1", "locked") // The format 1 release uses the capacity in its own request.
	operator.send("try permits:3").granted(fence)
}
