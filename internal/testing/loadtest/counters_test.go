package loadtest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// These tests read what operators read: the server's counters of errors and of commands.

func TestHealthyUseRaisesNoErrorCounter(t *testing.T) {
	t.Parallel()
	for _, rule := range []string{"+asking", "-asking"} {
		w := locktest.RealWorld(t)
		w.Server.Do("acl", "setuser", "default", rule)
		a := w.Ready()
		b := w.Ready()
		before := w.Server.Stat("total_error_replies:")
		for i := range 200 {
			name := fmt.Sprint(i)
			lease := w.Lock(a.Mutex(name))
			w.Taken(b.Mutex(name))
			waiter := b.Enqueue(b.Mutex(name))
			w.OK(lease.Extend(background, time.Minute))
			w.Unlock(lease)
			w.Unlock(waiter.Granted())
		}
		errors := w.Server.Stat("total_error_replies:") - before
		w.Assert(errors <= 4, "with %s: %s", rule, w.Server.Do("info", "errorstats"))
	}
}

// commandsOf returns how many commands Redis runs for fn, those of scripts included.
func commandsOf(w *locktest.World, fn func()) float64 {
	before := w.Server.Stat("total_commands_processed:")
	fn()
	return w.Server.Stat("total_commands_processed:") - before
}

func TestTombstoneLeavesAHotLockCheap(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	nodes := []*locktest.Node{w.Ready(locktest.LongTTL), w.Ready(locktest.LongTTL)}
	lease := w.Lock(nodes[0].Mutex("hot"))
	passOn := func() {
		for i := range 100 {
			n := nodes[1-i%2]
			waiter := n.Enqueue(n.Mutex("hot"))
			w.Unlock(lease)
			lease = waiter.Granted()
		}
	}
	healthy := commandsOf(w, passOn)
	n := w.Ready()
	trap := n.Proxy.Trap("acquire", redistest.SwallowReply)
	call := w.Begin(n.Mutex("hot").Lock)
	w.Wait(trap.Answered, "the acquire")
	call.Cancel()
	w.Until("there is a tombstone", func() bool { return w.Admin.ZLexCount(background, "interlock:hot", "[v", "(w").Val() > 0 })
	after := commandsOf(w, passOn)
	w.Assert(after < 1.2*healthy, "100 hand-overs took %.0f commands, and %.0f before the tombstone", after, healthy)
}

func TestDeadlocksDoesNotReadRecords(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	n := w.Ready()
	for i := range 50 {
		w.Once(n.Once(fmt.Sprint(i), time.Hour), locktest.Returning("result")).Made("result")
	}
	before := w.Server.Calls("zrangebylex")
	_, err := n.Deadlocks(background)
	w.OK(err)
	w.Assert(w.Server.Calls("zrangebylex") == before, "it has read the entries of %d records", w.Server.Calls("zrangebylex")-before)
}
