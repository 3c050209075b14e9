package loadtest_test

import (
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func without(t *testing.T, command string, test func(*locktest.World, locktest.Kind)) {
	t.Parallel()
	locktest.EachKind(t, func(t *testing.T, run func(*locktest.World)) {
		t.Parallel()
		run(locktest.RealWorld(t, "--rename-command", command, ""))
	}, test)
}

func namesCommand(w *locktest.World, err error, command string) {
	w.Helper()
	w.IsNot(err, interlock.ErrLocked)
	// Redis repeats a command as it was sent. "runtime" or "waiting" in some other error must not count.
	for word := range strings.FieldsSeq(err.Error()) {
		if strings.EqualFold(strings.Trim(word, "'`\",.:;()"), command) {
			return
		}
	}
	w.Fatalf("got the error %v, want it to name %s", err, command)
}

func TestAServerWithoutWaitRefusesAtOnce(t *testing.T) {
	without(t, "WAIT", func(w *locktest.World, kind locktest.Kind) {
		// A call that waited for this timeout, or for its context, would outlast the test.
		replicated := interlock.WithReplicas(1, 2*redistest.WaitLimit)
		a, b := w.Ready(locktest.LongTTL), w.Ready(locktest.LongTTL)
		namesCommand(w, w.Begin(kind(b, "free", replicated).Lock).Result(), "WAIT")
		w.Unlock(w.Lock(kind(a, "free")))

		// A client that has not been refused yet may join the queue, or be refused while it tries.
		lease, c := w.Lock(kind(a, "job")), w.Ready(locktest.LongTTL)
		first := w.Begin(kind(c, "job", replicated).Lock)
		w.Until("the call has joined the queue or returned", func() bool {
			select {
			case <-first.Done:
				return true
			default:
				return len(a.State("job").Waiters) == 1
			}
		})
		next := a.Enqueue(kind(a, "job"))
		w.Unlock(lease)
		namesCommand(w, first.Result(), "WAIT")
		w.Unlock(next.Granted())
		w.Empty()
	})
}

func TestAServerWithoutTimeRefusesAtOnce(t *testing.T) {
	without(t, "TIME", func(w *locktest.World, kind locktest.Kind) {
		n := w.Node(locktest.LongTTL)
		namesCommand(w, locktest.ErrorOf(kind(n, "job").Lock(w.Timeout(10*time.Second))), "TIME")
		w.Assert(n.Commands.Load() < 6, "it sent %d commands: the refusal was retried", n.Commands.Load())
		w.Empty()
	})
}
