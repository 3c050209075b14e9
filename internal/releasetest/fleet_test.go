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
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

// A fleet is the workers of one test, and their server.
type fleet struct {
	*testing.T
	server  *redistest.Server
	started int
}

func newFleet(t *testing.T) *fleet { return &fleet{T: t, server: redistest.Start(t)} }

// A worker is a process of ./worker. It is killed when the test ends or runs out of patience.
type worker struct {
	*fleet
	release release
	owner   string
	input   io.Writer
	output  *bufio.Scanner
	command string // the latest
}

func (f *fleet) start(r release) *worker {
	f.Helper()
	f.started++
	owner := fmt.Sprint(r.name, " ", f.started)
	ctx, cancel := context.WithTimeout(context.Background(), redistest.Patience)
	f.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, r.program, f.server.Addr, owner)
	cmd.Stderr = os.Stderr
	redistest.DieWithParent(cmd)
	input, err := cmd.StdinPipe()
	must(f.T, err)
	output, err := cmd.StdoutPipe()
	must(f.T, err)
	must(f.T, cmd.Start())
	f.Cleanup(func() {
		cancel()
		_ = cmd.Wait() // It ends by being killed.
	})
	w := &worker{fleet: f, release: r, owner: owner, input: input, output: bufio.NewScanner(output)}
	if r.setUp != "" {
		w.expect(r.setUp, "ok")
	}
	return w
}

func (f *fleet) lockIsThin() bool { return f.server.Do("type", "interlock:job") == "string" }

// seesForeignLock reports whether the lock is thin and the worker is of the first release, which
// takes a string for another library's lock: it stays out and polls, and sees no owner or fence.
func (w *worker) seesForeignLock() bool {
	return w.release.name == "released" && w.lockIsThin()
}

// send begins a command, whose answer must be read before the next.
func (w *worker) send(command string) *worker {
	w.command = command
	_, _ = fmt.Fprintln(w.input, command) // If the process has ended, answer says so.
	return w
}

func (w *worker) answer() string {
	if !w.output.Scan() {
		return "no answer"
	}
	return w.output.Text()
}

func (w *worker) expect(command, want string) {
	w.Helper()
	if got := w.send(command).answer(); got != want {
		w.Fatalf("%s: %s: got %s, want %s", w.owner, command, got, want)
	}
}

// granted reads an answer that must be a fence above the one given.
func (w *worker) granted(above int64) int64 {
	w.Helper()
	answer := w.answer()
	fence, err := strconv.ParseInt(answer, 10, 64)
	if err != nil || fence <= above {
		w.Fatalf("%s: %s: got %s, want a fence above %d", w.owner, w.command, answer, above)
	}
	return fence
}

// state runs inspect or list.
func (w *worker) state(command string) (state interlock.State) {
	w.Helper()
	if answer := w.send(command).answer(); json.Unmarshal([]byte(answer), &state) != nil {
		w.Fatalf("%s: %s: got %s", w.owner, command, answer)
	}
	return state
}

func (w *worker) awaitWaiters(n int) {
	w.Helper()
	redistest.Until(w, fmt.Sprint(n, " wait"), func() bool { return len(w.state("inspect").Waiters) == n })
}

// agree returns what two idle workers see, which must be the same but for what the first release does not know.
func (f *fleet) agree(command string, a, b *worker) interlock.State {
	f.Helper()
	states := [2]interlock.State{a.state(command), b.state(command)}
	for _, state := range states {
		for _, entries := range [][]interlock.Entry{state.Holders, state.Waiters} {
			for i := range entries {
				e := &entries[i]
				e.Expires, e.Status = time.Time{}, "" // It may be renewed between the two looks.
				// The first release shows the library's own notes as metadata.
				maps.DeleteFunc(e.Metadata, func(key, _ string) bool { return strings.HasPrefix(key, "!") })
				if len(e.Metadata) == 0 {
					e.Metadata = nil
				}
			}
		}
	}
	if !reflect.DeepEqual(states[0], states[1]) {
		f.Fatalf("%s: %s sees %+v %+v\n%s sees %+v %+v", command,
			a.owner, states[0].Holders, states[0].Waiters, b.owner, states[1].Holders, states[1].Waiters)
	}
	return states[0]
}

// isSoleHolder checks a state against the worker that was granted the fence.
func (w *worker) isSoleHolder(state interlock.State, fence int64) {
	w.Helper()
	if h := state.Holders; len(h) != 1 || h[0].Owner != w.owner || h[0].Fence != fence {
		w.Fatalf("got the holders %+v, want %s with the fence %d", h, w.owner, fence)
	}
}
