package releasetest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"os"
	"os/exec"
	"reflect"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// timeout is the longest time that a worker lives. A command that never returns fails its test after this time.
const timeout = redistest.WaitLimit

// A fleet is the workers of one test, the lock that they use, and their Redis.
type fleet struct {
	*testing.T
	lockName string
	servers  []*redistest.Server // one server, or the primaries of a Cluster
	server   *redistest.Server   // the one that stores the lock
	started  int                 // the number of workers so far
}

// newServerFleet returns a fleet with a server of its own.
func newServerFleet(t *testing.T) *fleet {
	server := redistest.Start(t)
	return &fleet{T: t, lockName: "job", servers: []*redistest.Server{server}, server: server}
}

// A sharedCluster serves many tests at the same time. Each test has its own lock name.
type sharedCluster struct {
	*redistest.Cluster
	fleets atomic.Int64
}

func startSharedCluster(t *testing.T) *sharedCluster {
	c := &sharedCluster{Cluster: redistest.StartCluster(t, false)}
	// No node fails in these tests. With a short node timeout, a busy machine could make one seem to.
	for _, node := range c.Primaries {
		node.Do("config", "set", "cluster-node-timeout", timeout.Milliseconds())
	}
	return c
}

func (c *sharedCluster) newFleet(t *testing.T) *fleet {
	f := &fleet{T: t, lockName: fmt.Sprint("job-", c.fleets.Add(1)), servers: c.Primaries}
	_, primary := c.Locate(f.key())
	f.server = c.Primaries[primary]
	return f
}

func (f *fleet) isCluster() bool { return len(f.servers) > 1 }

func (f *fleet) key() string { return "interlock:" + f.lockName }

func (f *fleet) lockIsThin() bool {
	f.Helper()
	keyType, err := f.server.Admin.Type(f.Context(), f.key()).Result()
	must(f.T, err)
	return keyType == "string"
}

func (f *fleet) expectThin(want bool) {
	f.Helper()
	if got := f.lockIsThin(); got != want {
		f.Fatalf("the lock is thin: got %t, want %t", got, want)
	}
}

// expectElapsed checks that a grant did not come too early.
func (f *fleet) expectElapsed(since time.Time, want time.Duration) {
	f.Helper()
	if got := time.Since(since); got < want {
		f.Fatalf("granted after %v, want at least %v", got, want)
	}
}

// A worker is a process of ./worker. It is killed when the test ends, or after the timeout.
type worker struct {
	*fleet
	build       build
	owner       string
	input       io.Writer
	output      *bufio.Scanner
	lastCommand string
}

func (f *fleet) start(b build) *worker {
	f.Helper()
	f.started++
	owner := fmt.Sprint(b.name, " ", f.started)
	args := []string{f.lockName, owner}
	for _, server := range f.servers {
		args = append(args, server.Addr)
	}
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	f.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, b.program, args...)
	cmd.Stderr = os.Stderr
	redistest.DieWithParent(cmd)
	input, err := cmd.StdinPipe()
	must(f.T, err)
	output, err := cmd.StdoutPipe()
	must(f.T, err)
	must(f.T, cmd.Start())
	f.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // The process was killed, so the error says nothing.
	})
	w := &worker{fleet: f, build: b, owner: owner, input: input, output: bufio.NewScanner(output)}
	if b.setUp != "" {
		w.expect(b.setUp, "ok")
	}
	return w
}

// seesForeignLock reports whether the lock is thin and the worker is of the format 1 release. That release
// treats a string as another library's lock: it polls until the key is gone, and sees no owner or fence.
func (w *worker) seesForeignLock() bool {
	return !w.build.knowsFormat2() && w.lockIsThin()
}

// send starts a command. Its answer must be read before the next command is sent.
func (w *worker) send(command string) *worker {
	w.lastCommand = command
	_, _ = fmt.Fprintln(w.input, command) // If the process has ended, answer reports it.
	return w
}

func (w *worker) answer() string {
	if !w.output.Scan() {
		return "no answer"
	}
	return w.output.Text()
}

// expect runs a command and checks its answer.
func (w *worker) expect(command, want string) {
	w.Helper()
	w.send(command).expectAnswer(want)
}

func (w *worker) expectAnswer(want string) {
	w.Helper()
	if got := w.answer(); got != want {
		w.Fatalf("%s: %s: got %s, want %s", w.owner, w.lastCommand, got, want)
	}
}

// granted reads an answer that must be a fence greater than above, and returns that fence.
func (w *worker) granted(above int64) int64 {
	w.Helper()
	answer := w.answer()
	fence, err := strconv.ParseInt(answer, 10, 64)
	if err != nil || fence <= above {
		w.Fatalf("%s: %s: got %s, want a fence above %d", w.owner, w.lastCommand, answer, above)
	}
	return fence
}

// state runs the command inspect or list, and returns its answer.
func (w *worker) state(command string) (state interlock.State) {
	w.Helper()
	answer := w.send(command).answer()
	if json.Unmarshal([]byte(answer), &state) != nil {
		w.Fatalf("%s: %s: got %s", w.owner, command, answer)
	}
	return state
}

func (w *worker) awaitWaiters(n int) {
	w.Helper()
	redistest.Until(w, fmt.Sprint("the number of waiters is ", n), func() bool { return len(w.state("inspect").Waiters) == n })
}

// expectSameState runs inspect or list on two idle workers, checks that both see the same state, and returns it.
func (f *fleet) expectSameState(command string, a, b *worker) interlock.State {
	f.Helper()
	states := [2]interlock.State{a.state(command), b.state(command)}
	for _, state := range states {
		for _, entries := range [][]interlock.Entry{state.Holders, state.Waiters} {
			for i := range entries {
				entries[i].Expires = time.Time{} // The entry may be renewed between the two reads.
				if !a.build.knowsFormat2() || !b.build.knowsFormat2() {
					removeFormat2Details(&entries[i])
				}
			}
		}
	}
	if !reflect.DeepEqual(states[0], states[1]) {
		f.Fatalf("%s: %s sees %v: %+v %+v\n%s sees %v: %+v %+v", command,
			a.owner, states[0], states[0].Holders, states[0].Waiters, b.owner, states[1], states[1].Holders, states[1].Waiters)
	}
	return states[0]
}

// removeFormat2Details removes what the format 1 release shows differently: it has no status, and shows notes as metadata.
func removeFormat2Details(e *interlock.Entry) {
	e.Status = ""
	maps.DeleteFunc(e.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, "!") })
	if len(e.Metadata) == 0 {
		e.Metadata = nil
	}
}

// expectSoleHolder checks that the worker is the only holder in the state, and has the fence.
func (w *worker) expectSoleHolder(state interlock.State, fence int64) {
	w.Helper()
	if h := state.Holders; len(h) != 1 || h[0].Owner != w.owner || h[0].Fence != fence {
		w.Fatalf("got the holders %+v, want %s with the fence %d", h, w.owner, fence)
	}
}
