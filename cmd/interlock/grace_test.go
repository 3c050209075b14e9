//go:build unix

package main_test

import (
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestRunThatDoesNotWaitStillWaitsForTheGracePeriod(t *testing.T) {
	w, s := world(t)
	start := time.Now()
	s.start("run", "--wait", "0", "--grace-period", "1s", "job", "--", "echo", "ran").prints("ran").exits(0)
	w.Took(start, time.Second, redistest.WaitLimit)
}

// With 75, a script would believe that another machine runs the job.
func TestWaitThatEndsInTheGracePeriodIsNotABusyLock(t *testing.T) {
	_, s := world(t)
	s.start("run", "--wait", "1s", "--grace-period", "10m", "job", "--", "true").exits(69).printsError("grace period")
	s.start("run", "--wait", "1s", "--grace-period", "10m", "--once", "1h", "job", "--", "true").exits(69).printsError("grace period")
}

func TestServerThatEvictsAnyKeyNeedsAPeriodOfZero(t *testing.T) {
	w, s := world(t)
	w.Server.Do("config", "set", "maxmemory", "100mb")
	w.Server.Do("config", "set", "maxmemory-policy", "allkeys-lru")
	s.start("run", "job", "--", "true").exits(69).printsError("--grace-period 0")
	s.start("--grace-period", "0", "run", "job", "--", "echo", "ran").prints("ran").exits(0)
}

func TestEveryCommandTakesAGracePeriod(t *testing.T) {
	_, s := world(t)
	s.matches(s.run("check", "--grace-period", "7s"), `INFO +grace .* 7s`)
	s.matches(s.run("check"), `INFO +grace .* 3s`)
	s.start("run", "--grace-period", "1ms", "job", "--", "true").exits(64).printsError("grace period")
	s.start("break", "--grace-period", "-1s", "job", "--all").exits(64).printsError("grace period")
	s.start("capacity", "--grace-period", "11m", "job", "--reset").exits(64).printsError("grace period")
	s.start("ls", "--grace-period", "3").exits(64).printsError("want a duration")
}
