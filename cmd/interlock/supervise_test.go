//go:build unix

package main_test

import (
	"errors"
	"fmt"
	"io"
	"syscall"
	"testing"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// slowWorker survives the signals of these tests, and ends when it has read a line.
const slowWorker = `trap '' TERM USR1; echo in; read line; echo stopped`

// nested runs a worker under a shell that does not wait for it after a signal. It returns the shell's id too.
func (s shell) nested(worker string, flags ...string) (p *process, pid int) {
	s.Helper()
	args := append(append([]string{"run", "job"}, flags...), "--", "sh", "-c", `trap 'exit 0' TERM; echo $$; exec 3<&0; sh -c "$0" <&3 & wait`, worker)
	p = s.start(args...).prints("in")
	if _, err := fmt.Sscan(p.out.String(), &pid); err != nil {
		s.Fatal(err)
	}
	return p, pid
}

func (s shell) awaitEnd(pid int) {
	s.Helper()
	redistest.Until(s, "the command has ended", func() bool { return errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) })
}

// awaitRenewal fails if the lock is released instead.
func (s shell) awaitRenewal(waiters int) {
	s.Helper()
	before := s.inspect("job")
	redistest.Until(s, "the lease is renewed", func() bool {
		state := s.inspect("job")
		if len(before.Holders) != 1 || len(state.Holders) != 1 || len(state.Waiters) != waiters {
			s.Fatalf("the lock was given up while the worker ran: %v", state)
		}
		return state.Holders[0].Expires.After(before.Holders[0].Expires)
	})
}

func TestLockIsKeptUntilTheGroupIsGone(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		signal syscall.Signal
		direct bool // as from a terminal that the command has borrowed
		code   int
	}{
		"passed on and trapped": {signal: syscall.SIGTERM},
		"passed on":             {signal: syscall.SIGUSR1, code: 128 + int(syscall.SIGUSR1)},
		"direct":                {signal: syscall.SIGUSR1, direct: true, code: 128 + int(syscall.SIGUSR1)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := shell{t, redistest.Start(t).Addr}
			p, pid := s.nested(slowWorker, "--ttl", "3s", "--kill-after", "1h")
			next := s.start("run", "job", "--", "echo", "next")
			s.awaitWaiters("job", 1)
			if c.direct {
				_ = syscall.Kill(-pid, c.signal)
			} else {
				_ = p.cmd.Process.Signal(c.signal)
			}
			s.awaitEnd(pid)
			s.awaitRenewal(1)
			_, _ = io.WriteString(p.stdin, "\n")
			p.exits(c.code).prints("stopped")
			next.exits(0).prints("next")
		})
	}
}

// endless runs for longer than redistest.WaitLimit, so the test fails unless something kills it.
const endless = `trap '' TERM; echo in; sleep 90`

func TestWhatRemainsOfTheGroupIsEnded(t *testing.T) {
	t.Parallel()
	remains := func(t *testing.T, worker, killAfter string) (shell, *process) {
		t.Parallel()
		s := shell{t, redistest.Start(t).Addr}
		p, pid := s.nested(worker, "--kill-after", killAfter)
		_ = p.cmd.Process.Signal(syscall.SIGTERM)
		s.awaitEnd(pid)
		return s, p
	}
	t.Run("by the limit", func(t *testing.T) {
		s, p := remains(t, endless, "100ms")
		p.exits(0).printsError("killing")
		s.matches(s.run("inspect", "job"), "free")
	})
	t.Run("by a further signal", func(t *testing.T) {
		_, p := remains(t, endless, "1h")
		_ = p.cmd.Process.Signal(syscall.SIGUSR1)
		p.exits(0)
	})
	t.Run("by the guard", func(t *testing.T) {
		_, p := remains(t, endless, "1h")
		_ = p.cmd.Process.Kill()
		p.exits(-1)
	})
	t.Run("by the loss of the lease", func(t *testing.T) {
		s, p := remains(t, `exec 2>&-; trap 'trap - TERM; echo once' TERM; echo in; i=0; while [ $((i+=1)) -lt 900 ]; do sleep 0.1; done`, "1h")
		p.prints("once")
		s.awaitSubscribers(1)
		s.run("break", "job", "--all")
		p.exits(76).printsError("broken")
	})
}

func TestChildOutlivesACommandThatEndsNormally(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	p := s.start("run", "--kill-after", "0", "job", "--", "sh", "-c", `exec 3<&0; (read line <&3; echo alive) & echo in; exit 1`).prints("in")
	s.run("run", "job", "--", "true")
	_, _ = io.WriteString(p.stdin, "\n")
	p.prints("alive").exits(1)
}
