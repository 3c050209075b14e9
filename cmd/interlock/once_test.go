//go:build unix

package main_test

import (
	"io"
	"syscall"
	"testing"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// once starts a script under --once.
func (s shell) once(script string, flags ...string) *process {
	s.Helper()
	return s.start(append(append([]string{"run", "--once", "1h", "job"}, flags...), "--", "sh", "-c", script)...)
}

func (p *process) skips() {
	p.Helper()
	p.exits(0).printsError("skipped")
	p.matches(p.out.String(), "^$")
}

func TestOnceRecordsOnlyASuccess(t *testing.T) {
	onBothServers(t, func(s shell) {
		failing := s.once("echo in; read line; exit 3").prints("in")
		s.once("echo ran", "--wait", "0").exits(75).printsError("locked")
		second := s.once("echo fence $INTERLOCK_FENCE; read line")
		s.awaitWaiters("job", 1)
		third := s.once("echo ran")
		s.awaitWaiters("job", 2)
		interrupted := s.once("echo ran")
		s.awaitWaiters("job", 3)
		_ = interrupted.cmd.Process.Signal(syscall.SIGTERM)
		interrupted.exits(128 + 15)

		_ = failing.stdin.Close()
		s.matches(failing.exits(3).err.String(), "^$")
		_, _ = io.WriteString(second.prints("fence 1").stdin, "\n")
		s.matches(second.exits(0).err.String(), "^$")
		third.skips()
		s.once("echo ran", "--wait", "0").skips()

		s.run("break", "job", "--all")
		s.once("echo ran").exits(0).prints("ran")
	})
}

func TestRetryAfterSharesAFailure(t *testing.T) {
	onBothServers(t, func(s shell) {
		s.start("run", "--retry-after", "1h", "job", "--", "true").exits(64).printsError("needs --once")
		stopped := s.once("echo in; cat", "--retry-after", "1h").prints("in")
		_ = stopped.cmd.Process.Signal(syscall.SIGTERM)
		stopped.exits(128 + 15)

		failing := s.once("echo in; read line; exit 3", "--retry-after", "1h").prints("in")
		waiting := s.once("echo ran")
		s.awaitWaiters("job", 1)
		_ = failing.stdin.Close()
		failing.exits(3)
		for _, p := range []*process{waiting, s.once("echo ran")} {
			p.exits(75).printsError(`has failed recently: run failed: "exit status 3"`)
			s.matches(p.out.String(), "^$")
		}
		s.run("break", "job", "--all")
		s.once("echo ran").exits(0).prints("ran")
	})
}

func TestOnceThatIsStoppedRecordsNothing(t *testing.T) {
	onBothServers(t, func(s shell) {
		p := s.once("trap 'exit 0' TERM; echo in; sleep 600 & wait").prints("in")
		s.awaitSubscribers(1)
		s.run("break", "job", "--all")
		p.exits(76).printsError("broken")

		p = s.once("echo in; cat").prints("in")
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		p.exits(128 + 15)
		s.once("echo ran").exits(0).prints("ran")
	})
}

func TestOnceThatCannotRecordSaysSo(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	s, proxy := shell{t, server.Addr}, server.Proxy()
	proxy.LoseMessages(true)
	p := s.once("echo in; cat", "--ttl", "1h", "--redis", proxy.Addr).prints("in")
	s.run("break", "job", "--all")
	_ = p.stdin.Close()
	p.exits(76).printsError("may not be on record")

	// A signal ends the retries, which would go on for the whole TTL.
	p = s.once("echo in; cat", "--ttl", "1h", "--redis", proxy.Addr).prints("in")
	trap := proxy.Trap("record\r\n", redistest.StallRequest)
	_ = p.stdin.Close()
	<-trap.Caught
	proxy.Refuse(true)
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	p.exits(69).printsError("may not be on record")
}

func TestPriorityPassesThoseWhoWaitedLess(t *testing.T) {
	onBothServers(t, func(s shell) {
		holder := s.holding("job")
		batch := s.start("run", "job", "--", "true")
		s.awaitWaiters("job", 1)
		urgent := s.start("run", "--priority", "1h", "job", "--", "sh", "-c", "echo in; cat")
		s.awaitWaiters("job", 2)
		_ = holder.stdin.Close()
		urgent.prints("in")
		s.awaitWaiters("job", 1)
		_ = urgent.stdin.Close()
		batch.exits(0)
	})
}
