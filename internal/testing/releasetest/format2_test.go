package releasetest

import (
	"fmt"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// format2Scenarios use what format 2 adds. Each runs with the two builds in both roles.
var format2Scenarios = map[string]scenario{
	"once/record":           onceSharesRecord,
	"once/wait":             onceWaitsForRun,
	"once/failed run":       onceTakesOverFailedRun,
	"once/forget":           onceForgetsRecord,
	"election/hand-over":    electionHandOver,
	"election/announcement": electionAnnouncement,
	"capacity/obeyed":       capacityIsObeyed,
	"capacity/raised":       raisedCapacityAdmitsWaiters,
	"turn/idle":             idleTurn,
	"turn/in a queue":       turnInAQueue,
	"turn/broken":           brokenTurn,
	"priority/order":        priorityOrder,
	"priority/both builds":  priorityInBothBuilds,
	"thin/visible":          thinLockIsVisible,
	"thin/broken":           brokenThinLock,
}

// resultOf returns the answer of a once command that gets the result of the run with this fence.
func resultOf(fence int64) string { return fmt.Sprint("result ", fence) }

// runOnce runs a Once to its end, and returns the fence of the run.
func (w *worker) runOnce(retention time.Duration) int64 {
	w.Helper()
	fence := w.send(fmt.Sprint("once ", retention)).granted(0)
	w.expect("finish", resultOf(fence))
	return fence
}

// waitForRun calls the Once while an idle runner runs it, and returns when the call is waiting.
func (w *worker) waitForRun(runner *worker) {
	w.Helper()
	w.send("once 1h")
	runner.awaitWaiters(1)
}

func onceSharesRecord(f *fleet, a, b build) {
	runner, caller := f.start(a), f.start(b)
	fence := runner.runOnce(time.Hour)
	caller.expect("once 1h", resultOf(fence))
	caller.expectExcluded()
	state := f.expectSameState("inspect", runner, caller)
	runner.expectSoleHolder(state, fence)
	if got := state.Holders[0].Status; got != interlock.StatusDone {
		f.Fatalf("got the status %q, want %q", got, interlock.StatusDone)
	}
}

func onceWaitsForRun(f *fleet, a, b build) {
	runner, caller := f.start(a), f.start(b)
	fence := runner.send("once 1h").granted(0)
	caller.waitForRun(runner)
	runner.expect("finish", resultOf(fence))
	caller.expectAnswer(resultOf(fence))
}

func onceTakesOverFailedRun(f *fleet, a, b build) {
	first, second := f.start(a), f.start(b)
	fence := first.send("once 1h").granted(0)
	second.waitForRun(first)
	first.expect("fail", "failed")
	fence = second.granted(fence)
	first.waitForRun(second)
	second.expect("finish", resultOf(fence))
	first.expectAnswer(resultOf(fence))
}

func onceForgetsRecord(f *fleet, a, b build) {
	runner, operator := f.start(a), f.start(b)
	fence := runner.runOnce(time.Hour)
	operator.expect("forget", "ok")
	fence = runner.send("once 1h").granted(fence)
	operator.expect("forget", "ok") // This covers a run in progress only if neither side is the format 2 release.
	runner.expect("finish", resultOf(fence))
	operator.expect("once 1h", resultOf(fence))
}

// noLeader is the answer of the commands leader and observe when nobody leads.
const noLeader = "none"

// asLeader returns the answer of the commands leader and observe when this worker leads.
func (w *worker) asLeader(term int64) string {
	return fmt.Sprintf("%s, term %d, value of %[1]s", w.owner, term)
}

// expectNewLeader checks that Leader and Observe both show a change of the leader.
func (w *worker) expectNewLeader(want string) {
	w.Helper()
	w.expect("leader", want)
	got := w.send("observe").answer()
	if got == noLeader && want != noLeader { // Observe may show that nobody leads between two terms.
		got = w.send("observe").answer()
	}
	if got != want {
		w.Fatalf("%s: observe: got %s, want %s", w.owner, got, want)
	}
}

// electionHandOver passes the leadership from a to b and back. An observer of each build sees every term.
func electionHandOver(f *fleet, a, b build) {
	observers := []*worker{f.start(a), f.start(b)}
	expectNewLeader := func(want string) {
		f.Helper()
		for _, observer := range observers {
			observer.expectNewLeader(want)
		}
	}
	expectNewLeader(noLeader)

	leader, candidate := f.start(a), f.start(b)
	term := leader.send("campaign").granted(0)
	expectNewLeader(leader.asLeader(term))
	for range 2 {
		candidate.send("campaign")
		leader.awaitWaiters(1)
		leader.expect("finish", "ok")
		leader, candidate = candidate, leader
		term = leader.granted(term)
		expectNewLeader(leader.asLeader(term))
	}
	leader.expect("finish", "ok")
	expectNewLeader(noLeader)
}

// electionAnnouncement checks that a leader publishes on the channel that an observer subscribes to.
// electionHandOver would pass without that, because Observe also reads the lock every second.
func electionAnnouncement(f *fleet, a, b build) {
	leader, observer := f.start(a), f.start(b)
	observer.expect("observe", noLeader)
	redistest.Until(f, "the observer subscribes to the key", func() bool {
		var subscribers int64
		for _, server := range f.servers {
			subscribers += server.Admin.PubSubNumSub(f.Context(), f.key()).Val()[f.key()]
		}
		return subscribers > 0
	})

	subscription := f.server.Admin.Subscribe(f.Context(), f.key())
	defer subscription.Close()
	receive := func() {
		f.Helper()
		_, err := subscription.ReceiveTimeout(f.Context(), timeout)
		must(f.T, err)
	}
	receive() // Redis confirms the subscription.
	leader.send("campaign").granted(0)
	receive()
	leader.expect("finish", "ok")
	receive()
}

// expectCapacity checks that two workers show the same capacity, with Inspect and with List.
func (f *fleet) expectCapacity(want int64, a, b *worker) {
	f.Helper()
	for _, command := range []string{"inspect", "list"} {
		state := f.expectSameState(command, a, b)
		if state.Capacity == nil || *state.Capacity != want {
			f.Fatalf("%s: got %v, want the capacity %d", command, state, want)
		}
	}
}

func capacityIsObeyed(f *fleet, a, b build) {
	operator, first, second := f.start(a), f.start(b), f.start(b)
	operator.expect("capacity 1", "ok")
	f.expectCapacity(1, operator, first)
	fence := first.send("try permits:1").granted(0)
	second.expect("try permits:1", "locked")
	first.expect("unlock", "ok")
	f.expectCapacity(1, operator, first) // The capacity stays when the last hold is released.

	operator.expect("capacity 0", "ok")
	f.expectCapacity(0, operator, first)
	first.expect("try permits:1", "locked")
	first.expect("reset-capacity", "ok")
	operator.expect("list", "none")
	operator.send("try permits:3").granted(fence)
}

func raisedCapacityAdmitsWaiters(f *fleet, a, b build) {
	operator, holder, first, second := f.start(a), f.start(b), f.start(b), f.start(b)
	fence := holder.send("lock permits:3").granted(0)
	first.waitBehind(holder, "permits:2")
	second.send("lock permits:2")
	holder.awaitWaiters(2)

	operator.expect("capacity 5", "ok")
	fence = first.granted(fence)
	holder.awaitWaiters(1) // There is no room for the second waiter yet.
	operator.expect("capacity 7", "ok")
	second.granted(fence)
	holder.expect("try permits:1", "locked")
}

// useTurn takes and releases the lock a few times, and returns the last fence.
func (w *worker) useTurn() (fence int64) {
	w.Helper()
	for range 3 {
		fence = w.send("lock mutex").granted(fence)
		w.expect("unlock", "ok")
	}
	return fence
}

// idleTurn checks that a turn excludes others until it ends, even if no lease uses it. Only b needs format 2.
func idleTurn(f *fleet, a, b build) {
	const turn = 500 * time.Millisecond
	rival, holder := f.start(a), f.start(b.with(fmt.Sprint("turn ", turn)))
	start := time.Now()
	fence := holder.useTurn()
	rival.send("lock mutex").granted(fence)
	f.expectElapsed(start, turn)
	holder.expectExcluded()
}

// turnInAQueue checks that a turn can start from the queue, and passes the lock to the next waiter. Only b needs format 2.
func turnInAQueue(f *fleet, a, b build) {
	first, turnHolder, last := f.start(a), f.start(b.with("turn 200ms")), f.start(a)
	fence := first.send("lock mutex").granted(0)
	turnHolder.waitBehind(first, "mutex")
	last.send("lock mutex")
	first.awaitWaiters(2)
	first.expect("unlock", "ok")
	fence = turnHolder.granted(fence)
	first.expectHolder(turnHolder, fence)
	first.expectExcluded()
	turnHolder.expect("unlock", "ok")

	// The turn ends even if it is in constant use, and then the next waiter gets the lock.
	turnHolder.send("retake mutex 1ms")
	last.granted(fence)
	last.expect("unlock", "ok")
	turnHolder.expectAnswer("ok")
	turnHolder.expect("finish", "ok")
}

// brokenTurn breaks a turn by the fence of a later lease. Redis does not store that fence,
// so the breaker finds the hold only if it understands the note of the turn.
func brokenTurn(f *fleet, a, b build) {
	holder, breaker := f.start(a.with("turn 1s")), f.start(b)
	fence := holder.useTurn()
	fence = holder.send("lock mutex").granted(fence)
	breaker.expect(fmt.Sprint("break ", fence), "true")
	holder.expect("await-end", "lost")
	breaker.send("lock mutex").granted(fence)
}

// enqueue starts a worker of each build, and lets them join the queue behind the holder in that order.
func (f *fleet) enqueue(holder *worker, arrivals ...build) (waiters []*worker) {
	f.Helper()
	for _, b := range arrivals {
		waiters = append(waiters, f.start(b).send("lock queue"))
		holder.awaitWaiters(len(waiters))
	}
	return waiters
}

// expectGrantOrder releases the holder's lock, and checks that the waiters get it in the given order.
func (f *fleet) expectGrantOrder(holder *worker, fence int64, waiters ...*worker) {
	f.Helper()
	for _, next := range waiters {
		holder.expect("unlock", "ok")
		holder, fence = next, next.granted(fence)
	}
}

// priorityOrder lets waiters of b overtake waiters of both builds. Only b needs format 2.
func priorityOrder(f *fleet, a, b build) {
	holder, inspector := f.start(a), f.start(b)
	fence := holder.send("lock queue").granted(0)
	w := f.enqueue(holder, a, b, b.with("priority 1h"), a, b.with("priority 2h"), a)
	// The first waiter now has earlier tickets in front of it. Its heartbeat must not conclude that it has left the queue.
	expires := inspector.state("inspect").Waiters[2].Expires
	redistest.Until(f, "the overtaken waiter has sent a heartbeat", func() bool {
		return inspector.state("inspect").Waiters[2].Expires.After(expires)
	})
	f.expectSameState("inspect", holder, inspector)
	f.expectGrantOrder(holder, fence, w[4], w[2], w[0], w[1], w[3], w[5])
}

// priorityInBothBuilds checks that the two builds measure a head start in the same way.
func priorityInBothBuilds(f *fleet, a, b build) {
	holder := f.start(a)
	fence := holder.send("lock queue").granted(0)
	w := f.enqueue(holder, a.with("priority 1h"), a.with("priority 3h"), b.with("priority 2h"))
	f.expectGrantOrder(holder, fence, w[1], w[2], w[0])
}

// thinLockIsVisible checks that one build can read the other's thin lock, and turn it into a set.
// On a Cluster, it checks that the lock is a set from the start.
func thinLockIsVisible(f *fleet, a, b build) {
	holder, rival := f.start(a), f.start(b)
	fence := holder.send("lock mutex").granted(0)
	rival.expectExcluded()
	holder.expect("extend", "ok")
	rival.expectHolder(holder, fence)
	holder.expectSoleHolder(f.expectSameState("list", holder, rival), fence)
	f.expectThin(!f.isCluster())

	rival.waitBehind(holder, "mutex")
	f.expectThin(false)
	holder.expect("unlock", "ok") // The holder does not know yet that the lock has become a set.
	rival.granted(fence)
}

func brokenThinLock(f *fleet, a, b build) {
	holder, breaker := f.start(a), f.start(b)
	fence := holder.send("lock mutex").granted(0)
	f.expectThin(!f.isCluster())
	breaker.expect(fmt.Sprint("break ", fence+1), "false")
	breaker.expect(fmt.Sprint("break ", fence), "true")
	fence = breaker.send("try mutex").granted(fence)
	holder.expect("extend", "lost")
	holder.expectHolder(breaker, fence)
}
