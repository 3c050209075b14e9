//go:build unix

package main_test

import (
	"context"
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// deadlock makes alice take one lock and then bob another. Each then waits for the other's lock.
func deadlock(w *locktest.World, alice, bob *locktest.Node, hers, his string) (alicesWait *locktest.Call, bobsHold *interlock.Lease) {
	w.Helper()
	wait := func(n *locktest.Node, under *interlock.Lease, name string) *locktest.Call {
		return n.EnqueueCall(func(context.Context) (*interlock.Lease, error) { return n.Mutex(name).Lock(under.Context()) })
	}
	alicesHold, bobsHold := w.Lock(alice.Mutex(hers)), w.Lock(bob.Mutex(his))
	alicesWait = wait(alice, alicesHold, his)
	wait(bob, bobsHold, hers)
	return alicesWait, bobsHold
}

// endDeadlock pastes the command that deadlocks prints into bash, and returns all that it printed.
func (s shell) endDeadlock(flags ...string) string {
	s.Helper()
	report := s.start(append(flags, "deadlocks")...).exits(1).out.String()
	_, command, _ := strings.Cut(report, "to end it: ")
	if _, err := exec.LookPath("bash"); err != nil {
		missing(s.T, "bash")
	}
	bash := exec.CommandContext(s.Context(), "bash", "-c", command)
	bash.Dir = s.TempDir()
	bash.Env = append(os.Environ(), "REDIS_URL="+s.address, "PATH="+filepath.Dir(binary))
	if out, err := bash.CombinedOutput(); err != nil {
		s.Fatalf("%s: %v\n%s", command, err, out)
	}
	return report
}

func TestDeadlockIsShownAndEnded(t *testing.T) {
	w, s := world(t)
	alice, bob := owner(w, "alice"), owner(w, "bob")
	w.Lock(alice.Mutex("busy"))
	bob.Enqueue(bob.Mutex("busy"))
	s.matches(s.run("deadlocks"), `(?s)^no deadlocks\nA cycle is not seen.*context.*nested.*Any.*prefix`)
	s.matches(s.run("deadlocks", "--json"), `^\[\]\n$`)

	wait, hold := deadlock(w, alice, bob, "a", "b")
	var cycles []interlock.Deadlock
	w.OK(json.Unmarshal([]byte(s.start("deadlocks", "--json").exits(1).out.String()), &cycles))
	w.Assert(len(cycles) == 1 && len(cycles[0]) == 2, "got %+v, want one cycle of two", cycles)
	s.matches(s.endDeadlock(), `^deadlock 1:
  "bob" holds "b" and wants "a"
  "alice" holds "a" and wants "b"
  to end it: interlock break --fence \d{16} b\n$`)
	w.Lost(hold)
	wait.Granted()
	s.run("deadlocks")
}

func TestBreakCommandSurvivesTheShell(t *testing.T) {
	w, s := world(t)
	// The locks can be found only with these flags.
	s.address = "127.0.0.1:" + redistest.FreePort(t)
	const prefix = "my app's:"
	alice := w.Node(interlock.WithPrefix(prefix), interlock.WithOwner(controlText))
	bob := w.Node(interlock.WithPrefix(prefix))
	for _, name := range []string{`it's "$HOME" $(exit) * \ !;`, "--all", "~", "é", controlText + "'\\\xff7\n"} {
		wait, hold := deadlock(w, alice, bob, "for "+name, name)
		s.checkPrintable(strings.ReplaceAll(s.endDeadlock("--redis", w.Server.Addr, "--prefix", prefix), "é", "e"))
		w.Lost(hold)
		wait.Granted()
	}
}

func TestBreakCommandShowsNoPassword(t *testing.T) {
	w, s := world(t)
	w.Server.Do("acl", "setuser", "ops", "on", ">hunter2", "~*", "&*", "+@all")
	deadlock(w, owner(w, "alice"), owner(w, "bob"), "a", "b")
	for _, address := range []string{"redis://ops:hunter2@" + s.address, "ops:hunter2@" + s.address} {
		s.start("deadlocks", "--redis", address).exits(1).prints("break --redis='redis://***@" + s.address + "' --fence")
	}
}

func TestDeadlockAcrossACluster(t *testing.T) {
	t.Parallel()
	cluster, w := redistest.StartCluster(t, false), &locktest.World{T: t}
	wait, _ := deadlock(w, locktest.ClusterNode(w, cluster), locktest.ClusterNode(w, cluster), "a", "b")
	shell{t, cluster.Primaries[0].Addr}.endDeadlock()
	wait.Granted()
}
