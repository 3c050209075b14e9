package main_test

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/interlock/interlock/internal/testing/redistest"
)

// A step is a worker in a job's script, which has printed its id and that of the command's parent.
type step struct {
	*process
	pid, guard int
}

// startStep runs a script in which $0 is a worker. The worker runs the commands in setup, and then sleeps.
func (s shell) startStep(script, setup string, flags ...string) step {
	s.Helper()
	args := append([]string{"run", "job"}, flags...)
	args = append(args, "--", "sh", "-c", "echo $PPID; "+script, setup+"; echo $$ in; sleep 90 & wait")
	st := step{process: s.start(args...).prints("in")}
	if _, err := fmt.Sscan(st.out.String(), &st.guard, &st.pid); err != nil {
		s.Fatal(err)
	}
	return st
}

func isAlive(pid int) bool { return !errors.Is(syscall.Kill(pid, 0), syscall.ESRCH) }

func (s shell) awaitState(pid int, state string) {
	s.Helper()
	redistest.Until(s, "the process has the state "+state, func() bool {
		status, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/status"))
		return strings.Contains(string(status), "\nState:\t"+state)
	})
}

const (
	underTimeout = `timeout 90 sh -c "$0"; true`
	inNewSession = `setsid sh -c "$0" & wait`
	asDaemon     = `(setsid sh -c "$0" &); sleep 90`
	ignoreTerm   = `trap '' TERM`
)

func TestDescendantsThatLeaveTheGroupAreKilled(t *testing.T) {
	t.Parallel()
	scripts := map[string]string{"timeout": underTimeout, "session": inNewSession, "daemon": asDaemon}
	ends := map[string]struct {
		end  func(step)
		code int
	}{
		"signal":       {end: func(st step) { _ = st.cmd.Process.Signal(syscall.SIGTERM) }, code: 128 + 15},
		"killed":       {end: func(st step) { _ = st.cmd.Process.Kill() }, code: -1},
		"guard killed": {end: func(st step) { _ = syscall.Kill(st.guard, syscall.SIGKILL) }, code: 128 + 9},
		"break":        {end: func(st step) { st.run("break", "job", "--all") }, code: 76},
	}
	for scriptName, script := range scripts {
		for endName, c := range ends {
			t.Run(scriptName+"/"+endName, func(t *testing.T) {
				t.Parallel()
				s := shell{t, redistest.Start(t).Addr}
				st := s.startStep(script, ignoreTerm, "--kill-after", "100ms", "--ttl", "3s")
				c.end(st)
				st.exits(c.code)
				if isAlive(st.pid) {
					t.Fatal("the step is alive")
				}
			})
		}
	}
}

func TestLockIsKeptWhileAStepOutsideTheGroupStops(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	const stopSlowly = `trap 'echo stopping; read line <&3; kill -KILL 0' TERM`
	st := s.startStep("exec 3<&0; "+asDaemon, stopSlowly, "--kill-after", "1h", "--ttl", "3s")
	next := s.start("run", "job", "--", "sh", "-c", fmt.Sprint("! kill -0 ", st.pid))
	s.awaitWaiters("job", 1)
	_ = st.cmd.Process.Signal(syscall.SIGTERM)
	st.prints("stopping")
	s.awaitRenewal(1)
	_, _ = io.WriteString(st.stdin, "\n")
	st.exits(128 + 15)
	next.exits(0)
}

func TestJobThatKeepsStartingDaemonsIsKilled(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	st := s.startStep(underTimeout, `(for i in $(seq 200); do setsid sleep 90 & done) & true`)
	_ = st.cmd.Process.Kill()
	st.exits(-1)
}

func TestDaemonOutlivesACommandThatEndsNormally(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	p := s.start("run", "--kill-after", "0", "job", "--", "sh", "-c", `exec 3<&0; setsid sh -c 'read line <&3; echo alive' & echo in`).prints("in")
	s.run("run", "job", "--", "true")
	_, _ = io.WriteString(p.stdin, "\n")
	p.prints("alive").exits(0)
}

func TestJobIsKilledOnTimeWhileInterlockIsSuspended(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	st := s.startStep(inNewSession, `trap 'echo stopping; sleep 90' TERM`, "--kill-after", "2s")
	s.run("break", "job", "--all")
	st.prints("stopping")
	_ = st.cmd.Process.Signal(syscall.SIGSTOP)
	s.awaitEnd(st.pid)
	_ = st.cmd.Process.Signal(syscall.SIGCONT)
	st.exits(76)
}

func TestSuspendingTheJobSuspendsAllOfIt(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	st := s.startStep(inNewSession, "true")
	_ = st.cmd.Process.Signal(syscall.SIGTSTP)
	s.awaitState(st.cmd.Process.Pid, "T")
	s.awaitState(st.pid, "T")
	_ = st.cmd.Process.Signal(syscall.SIGCONT)
	s.awaitState(st.pid, "S")
	_ = st.cmd.Process.Kill()
	st.exits(-1)
}

// A signal that is sent to a whole service reaches the guard too.
func TestGuardSurvivesTheSignalThatInterlockGets(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	st := s.startStep("trap 'exit 3' TERM; "+inNewSession, ignoreTerm, "--kill-after", "100ms")
	_ = syscall.Kill(st.guard, syscall.SIGTERM)
	_ = st.cmd.Process.Signal(syscall.SIGTERM)
	st.exits(3).printsError("killing")
}

func TestChildrenThatInterlockInheritsAreLeftAlone(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	const script = `exec 3<&0; (read line <&3; echo alive) & exec "$0" run job -- sh -c 'echo in; kill -KILL $PPID; sleep 90'`
	p := s.startProgram("sh", "-c", script, binary).prints("in")
	s.run("run", "job", "--", "true")
	_, _ = io.WriteString(p.stdin, "\n")
	p.prints("alive")
}

func TestCommandInheritsDescriptorsAndSignalsUnchanged(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	const show = `sh -c 'ls /proc/$$/fd; grep -E "^Sig(Ign|Blk)" /proc/self/status; echo three >&3' 3>&1`
	direct := s.startProgram("sh", "-c", "trap '' HUP; "+show).exits(0).out.String()
	locked := s.startProgram("sh", "-c", `trap '' HUP; "$0" run job -- `+show, binary).exits(0).out.String()
	s.matches(locked, "^"+regexp.QuoteMeta(direct)+"$")
}

func TestStandbyOutlivesItsBinary(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]string{
		"removed":  `rm "$0"`,
		"replaced": `rm "$0"; echo 'exit 9' >"$0"; chmod +x "$0"`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := shell{t, redistest.Start(t).Addr}
			copied := filepath.Join(t.TempDir(), "interlock")
			// A child of another test could inherit a file that this process writes, and then it could not be executed.
			if err := exec.Command("cp", binary, copied).Run(); err != nil {
				t.Fatal(err)
			}
			holder := s.holding("job")
			standby := s.startProgram(copied, "run", "job", "--", "sh", "-c", "sleep 90 & echo in; wait")
			s.awaitWaiters("job", 1)
			s.startProgram("sh", "-c", change, copied).exits(0)
			_ = holder.stdin.Close()
			standby.prints("in")
			_ = standby.cmd.Process.Kill()
			standby.exits(-1) // Only a working guard kills the sleep.
		})
	}
}

func TestCommandCanReadFromTheTerminal(t *testing.T) {
	w, s := world(t)
	term := openTerminal(w, 80, 24, "--redis", s.address, "run", "job", "--", "sh", "-c", `read line; echo "got $line"`)
	_, err := term.keyboard.WriteString("a line\n")
	w.OK(err)
	w.Until("the command has read", func() bool { return strings.Contains(term.out.String(), "got a line") })
	w.OK(term.cmd.Wait())
}
