//go:build unix

package main_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

var binary string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "interlock")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	binary = filepath.Join(dir, "interlock")
	if out, err := exec.Command("go", "build", "-race=false", "-o", binary, ".").CombinedOutput(); err != nil {
		panic(string(out))
	}
	locktest.Main(m.Run)
}

// A shell runs the built binary with REDIS_URL set to a server of the test's own.
type shell struct {
	*testing.T
	address string
}

func onBothServers(t *testing.T, test func(shell)) {
	t.Parallel()
	t.Run("miniredis", func(t *testing.T) { test(shell{t, miniredis.RunT(t).Addr()}) })
	t.Run("redis", func(t *testing.T) { test(shell{t, "redis://" + redistest.Start(t).Addr}) })
}

// awaitSubscribers must be called before a break. A holder that misses the message knows only that its
// lease is lost, and not why.
func (s shell) awaitSubscribers(n int) {
	s.Helper()
	rdb := redis.NewClient(&redis.Options{Addr: strings.TrimPrefix(s.address, "redis://")})
	defer rdb.Close()
	redistest.Until(s, "a subscription", func() bool { return len(rdb.PubSubChannels(s.Context(), "*").Val()) >= n })
}

type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.text.String()
}

type process struct {
	shell
	cmd      *exec.Cmd
	limit    context.Context
	stdin    io.WriteCloser
	out, err output
}

func (s shell) start(args ...string) *process {
	s.Helper()
	return s.startProgram(binary, args...)
}

func (s shell) startProgram(program string, args ...string) *process {
	s.Helper()
	ctx, cancel := context.WithTimeout(s.Context(), redistest.WaitLimit)
	s.Cleanup(cancel)
	p := &process{shell: s, cmd: exec.CommandContext(ctx, program, args...), limit: ctx}
	p.cmd.Env = append(os.Environ(), "REDIS_URL="+s.address)
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = &p.out, &p.err, redistest.WaitLimit
	var err error
	p.stdin, err = p.cmd.StdinPipe()
	if err = errors.Join(err, p.cmd.Start()); err != nil {
		s.Fatal(err)
	}
	s.Cleanup(func() { _ = p.cmd.Wait() }) // The end of the test's context has killed it.
	return p
}

func (p *process) prints(text string) *process {
	p.Helper()
	redistest.Until(p, "the command prints "+text, func() bool { return strings.Contains(p.out.String(), text) })
	return p
}

// exits also waits for every descendant, since they share the output.
func (p *process) exits(code int) *process {
	p.Helper()
	err := p.cmd.Wait()
	if p.limit.Err() != nil { // Wait reports a surviving descendant only if the exit code is 0.
		p.Fatalf("%v: it or a descendant did not end\n%s%s", p.cmd.Args[1:], &p.out, &p.err)
	}
	if p.cmd.ProcessState.ExitCode() != code {
		p.Fatalf("%v: got %v, want the exit code %d\n%s%s", p.cmd.Args[1:], err, code, &p.out, &p.err)
	}
	return p
}

func (p *process) printsError(text string) {
	p.Helper()
	if line := p.err.String(); strings.Count(line, "\n") != 1 || !strings.Contains(line, text) || strings.Contains(line, "hunter") {
		p.Fatalf("%v: got %q, want one line with %q and no password", p.cmd.Args[1:], line, text)
	}
}

func (s shell) matches(text, pattern string) {
	s.Helper()
	if !regexp.MustCompile(pattern).MatchString(text) {
		s.Fatalf("want %s, got\n%s", pattern, text)
	}
}

func (s shell) run(args ...string) string {
	s.Helper()
	return s.start(args...).exits(0).out.String()
}

func (s shell) inspect(name string) (state interlock.State) {
	s.Helper()
	if err := json.Unmarshal([]byte(s.run("inspect", name, "--json")), &state); err != nil {
		s.Fatal(err)
	}
	return state
}

func (s shell) awaitWaiters(name string, n int) (state interlock.State) {
	s.Helper()
	redistest.Until(s, "the queue has its length", func() bool {
		state = s.inspect(name)
		return len(state.Waiters) == n
	})
	return state
}

// holding starts a command that keeps the lock until its input ends.
func (s shell) holding(args ...string) *process {
	s.Helper()
	return s.start(append(append([]string{"run"}, args...), "--", "sh", "-c", "echo in; cat")...).prints("in")
}

func TestTwoTerminals(t *testing.T) {
	onBothServers(t, func(s shell) {
		first := s.start("run", "--owner", "alice", "deploy", "--", "sh", "-c", "sleep 600 & echo fence $INTERLOCK_FENCE; wait").prints("fence")
		second := s.start("run", "--owner", "bob", "deploy", "--", "echo", "$second")
		s.awaitSubscribers(2)
		fence := s.awaitWaiters("deploy", 1).Holders[0].Fence
		first.prints(fmt.Sprint(fence))
		s.matches(s.run("inspect", "deploy"), `^ROLE +OWNER +MODE +FENCE +AGE +LEFT +METADATA
holder    alice  exclusive  \d{16}  \S+s +\S+s +command=sh
waiter 1  bob    exclusive  - +\S+s +- +command=echo
key "interlock:deploy"\n$`)
		s.matches(s.run("ls"), `\ndeploy +exclusive +1 +1 +alice `)

		s.start("break", "deploy", "--owner", "bob").exits(1).printsError("no such holder")
		s.matches(s.run("break", "deploy", "--fence", fmt.Sprint(fence)), `\nbroken +alice `)
		first.exits(76).printsError("broken")
		s.matches(second.exits(0).out.String(), `^\$second\n$`)
		s.matches(s.run("inspect", "deploy"), "free")
		s.matches(s.run("ls", "--json"), `^\[\]\n$`)
	})
}

func TestRunPassesStreamsStatusAndSignals(t *testing.T) {
	onBothServers(t, func(s shell) {
		p := s.start("run", "job", "--", "sh", "-c", "cat; echo to stderr >&2; exit 7")
		_, _ = io.WriteString(p.stdin, "to stdin")
		_ = p.stdin.Close()
		p.prints("to stdin").exits(7).printsError("to stderr")

		p = s.holding("job")
		waiter := s.start("run", "job", "--", "echo", "ran")
		s.awaitWaiters("job", 1)
		_ = waiter.cmd.Process.Signal(syscall.SIGTERM)
		s.matches(waiter.exits(128+15).out.String(), "^$")
		_ = p.cmd.Process.Signal(syscall.SIGUSR1)
		p.exits(128 + int(syscall.SIGUSR1))
		s.run("run", "--wait", "0", "job", "--", "true")
	})
}

func TestRunKindsAndLimits(t *testing.T) {
	onBothServers(t, func(s shell) {
		busy := func(args ...string) {
			s.Helper()
			s.start(append(append([]string{"run"}, args...), "--", "true")...).exits(75).printsError("locked")
		}
		s.holding("--read", "doc", "--owner", "one")
		other := s.holding("--read", "doc", "--owner", "two")
		busy("--wait", "0", "doc")
		busy("--wait", "1s", "doc")
		s.run("--prefix", "other:", "run", "--wait=0", "doc", "--", "true")
		s.matches(s.run("break", "--json", "--owner", "two", "doc"), `^\[\s+\{\s+"owner": "two"[^\]]+\]\n$`)
		other.exits(76)

		s.holding("--capacity", "3", "--permits", "2", "pool")
		busy("--capacity", "3", "--permits", "2", "--wait", "0", "pool")
		s.holding("--capacity", "3", "pool")
		s.matches(s.run("break", "pool", "--all"), `permits:2.*\n.*permits:1`)

		s.run("run", "--min-hold", "1h", "tick", "--", "true")
		busy("--wait", "0", "tick")
		s.start("run", "--max-hold", "1s", "--kill-after", "100ms", "hung", "--", "sh", "-c", "trap '' TERM; sleep 600 & wait").
			exits(76).printsError("maximum hold")
	})
}

func TestCommandDiesWithInterlock(t *testing.T) {
	onBothServers(t, func(s shell) {
		// Once interlock passes a signal on, its guard knows the job.
		p := s.start("run", "job", "--", "sh", "-c", "trap 'sleep 600 & echo forked' WINCH; echo in; while :; do sleep 0.01; done").prints("in")
		_ = p.cmd.Process.Signal(syscall.SIGWINCH)
		p.prints("forked")
		_ = p.cmd.Process.Kill()
		p.exits(-1)
	})
}

const controlText = "a\x1b[2J\n\t\x7f\u009b\u202eb"

// checkPrintable checks that the outputs contain no terminal control characters.
func (s shell) checkPrintable(outputs ...string) {
	s.Helper()
	for _, text := range outputs {
		s.matches(text, `^[ -~\n]+$`)
	}
}

func TestOtherPeoplesTextIsEscaped(t *testing.T) {
	t.Parallel()
	s := shell{t, miniredis.RunT(t).Addr()}
	locks := interlock.New(redis.NewClient(&redis.Options{Addr: s.address}), interlock.WithOwner(controlText+"\xff"))
	defer locks.Close()
	if _, err := locks.Mutex(controlText, interlock.WithMetadata(map[string]string{controlText: controlText})).Lock(t.Context()); err != nil {
		t.Fatal(err)
	}
	refused := s.start("run", "--wait", "0", controlText, "--", "true").exits(75).err.String()
	for _, text := range []string{
		refused, s.run("capacity", controlText, "1", "--for", "1h"), s.run("ls"), s.run("ls", "--json"),
		s.run("inspect", controlText), s.run("break", controlText, "--all"), s.run("inspect", controlText),
	} {
		s.checkPrintable(text)
		s.matches(text, `\[2J\\n\\t`)
	}
}

func TestMistakesGetOneClearLine(t *testing.T) {
	t.Parallel()
	s := shell{t, miniredis.RunT(t).Addr()}
	nobody := "127.0.0.1:" + redistest.FreePort(t)
	for _, c := range []struct {
		args, says string
		code       int
	}{
		{"", "no command", 64},
		{"lock", `unknown command "lock"`, 64},
		{"run --wiat 1s job -- true", "unknown flag --wiat", 64},
		{"run --ttl 30 job -- true", "such as 30s", 64},
		{"run --ttl 1ms job -- true", "10ms", 64},
		{"run job ls -l", "NAME -- COMMAND", 64},
		{"break job --fence abc", "whole number", 64},
		{"run --permits 2 job -- true", "needs --capacity", 64},
		{"run --capacity 2 --permits 3 job -- true", "1 to 2", 64},
		{"run --capacity 2 --read job -- true", "exclude", 64},
		{"run --once 0 job -- true", "10ms", 64},
		{"run --once 1h --min-hold 1s job -- true", "excludes", 64},
		{"run --priority 25h job -- true", "24h", 64},
		{"run --kill-after 25h job -- true", "--kill-after is 25h0m0s, want at most 20h", 64},
		{"run job -- no-such-command", "no-such-command", 127},
		{"run job -- /dev/null", "/dev/null", 126},
		{"break job", "--fence", 64},
		{"break job --all --owner x", "one of", 64},
		{"inspect", "NAME", 64},
		{"ls --sort size", "name, waiters or age", 64},
		{"ls --waiting=maybe", "--waiting: it needs no value", 64},
		{"ls --watch", "terminal", 64},
		{"ls --watch --json", "exclude", 64},
		{"leader", "NAME", 64},
		{"deadlocks job", "no NAME", 64},
		{"capacity pool 3", "--for DURATION", 64},
		{"capacity pool 3 --reset", "NAME --reset", 64},
		{"capacity pool --reset --for 1h", "NAME --reset", 64},
		{"capacity pool many --for 1h", "whole number", 64},
		{"capacity pool -1 --for 1h", "negative", 64},
		{"capacity pool 2000000000 --for 1h", "0 to 1000000000", 64},
		{"capacity pool 3 --for 0", "10ms", 64},
		{"capacity pool 3 --for 7d", "m or h", 64},
		{"ls --redis redis://user:hunter2@" + nobody, nobody, 69},
		{"ls --redis redis://user:hunter/2@" + nobody, "percent-encode", 64},
		{"ls --redis http://user:hunter2@" + nobody, "scheme", 64},
		{"redis://user:hunter2@" + nobody + "?password=hunter2", "unknown command", 64},
	} {
		s.start(strings.Fields(c.args)...).exits(c.code).printsError(c.says)
	}
	s.address = "redis://:hunter2@" + nobody
	for _, args := range [][]string{{"--help"}, {"run", "-h"}, {"help"}} {
		s.matches(s.run(args...), `(?s)^interlock runs.*Examples:.*75 +the lock stayed busy`)
	}
}
