//go:build unix

package main_test

import (
	"encoding/json"
	"fmt"
	"io"
	"testing"
	"time"

	"github.com/interlock/interlock"
)

// Breaking the other reader completes the upgrade, which changes the fence of the upgrader.
func TestBreakFollowsAReaderThatUpgrades(t *testing.T) {
	t.Parallel()
	for _, selector := range []string{"--all", "--owner=web"} {
		t.Run(selector, func(t *testing.T) {
			w, s := world(t)
			reader := owner(w, "web")
			upgrader := owner(w, "web")
			w.Must(reader.RWMutex("job").RLock(t.Context()))
			upgrader.Upgrading(w.Must(upgrader.RWMutex("job").RLock(t.Context())))

			var broken []interlock.Entry
			w.OK(json.Unmarshal([]byte(s.run("break", "job", selector, "--json")), &broken))
			w.Assert(len(s.inspect("job").Holders) == 0, "a holder is left: %v", s.inspect("job"))
			w.Assert(len(broken) == 2, "got %v, want both readers", broken)
		})
	}
}

func TestBreakLeavesTheStopTimeAndTheSuccessorAlone(t *testing.T) {
	w, s := world(t)
	w.Must(owner(w, "web").Semaphore("job", 2, interlock.WithStopTime(time.Hour)).Acquire(t.Context(), 1))
	w.Must(owner(w, "web").Semaphore("job", 2).Acquire(t.Context(), 1))
	next := owner(w, "web")
	waiting := next.EnqueuePermits(next.Semaphore("job", 2), 1)

	s.run("break", "job", "--all")
	waiting.Granted()
	s.matches(s.run("inspect", "job"), `^ROLE.*\nstopping .*\nholder .*\nordinary`)
}

func TestBrokenCommandKeepsTheLockWhileItStops(t *testing.T) {
	t.Parallel()
	for _, end := range []string{"stops", "is broken again"} {
		t.Run(end, func(t *testing.T) {
			w, s := world(t)
			p := s.start("run", "--owner", "alice", "--kill-after", "1h", "job", "--", "sh", "-c", slowWorker).prints("in")
			next := s.start("run", "job", "--", "echo", "next")
			fence := s.awaitWaiters("job", 1).Holders[0].Fence

			s.start("break", "job", "--all").exits(0).printsError(`"alice" keeps the lock until it has stopped`)
			s.matches(s.run("inspect", "job"), `\nstopping +alice .*\nwaiter 1 .*\nkey `)
			s.matches(s.run("inspect", "job", "--json"), fmt.Sprintf(`"stopping": \[\s+%d\s+\]`, fence))
			if end == "stops" {
				_, _ = io.WriteString(p.stdin, "\n")
				p.exits(76)
			} else {
				said := s.start("break", "job", "--owner", "alice").exits(0).err.String()
				w.Assert(said == "", "the second break said %q", said)
			}
			next.exits(0).prints("next")
		})
	}
}
