//go:build unix

package main_test

import (
	"context"
	"encoding/json"
	"fmt"
	"syscall"
	"testing"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// lead returns once a new candidate leads.
func lead(w *locktest.World, name, value string) (term int64, resign func()) {
	w.Helper()
	election, elected, resigned := owner(w, name).Election("boss"), make(chan struct{}), make(chan struct{})
	run := w.Do(func(ctx context.Context) error {
		return election.Run(ctx, value, func(ctx context.Context) error {
			term = interlock.FromContext(ctx).Fence()
			close(elected)
			select {
			case <-resigned:
			case <-ctx.Done():
			}
			return nil
		})
	})
	w.Wait(elected, "the election")
	return term, func() {
		close(resigned)
		w.OK(run.Result())
	}
}

func TestLeader(t *testing.T) {
	w, s := world(t)
	s.start("leader", "boss").exits(1).prints("nobody leads")
	s.start("leader", "boss", "--json").exits(1).prints(`"term": 0`)
	lines := s.start("leader", "boss", "--watch").prints("nobody leads")
	objects := s.start("leader", "boss", "--watch", "--json").prints(`"term":0`)

	term, resign := lead(w, "alice", "10.0.0.1:80")
	s.matches(s.run("leader", "boss"), fmt.Sprintf(`^"alice" leads with the value "10.0.0.1:80" \(term %d, age \S+\)\n$`, term))
	var got interlock.Leader
	w.OK(json.Unmarshal([]byte(s.run("leader", "boss", "--json")), &got))
	w.Assert(got.Owner == "alice" && got.Value == "10.0.0.1:80" && got.Term == term, "got %+v", got)
	lines.prints("alice")
	objects.prints("alice")
	resign()

	term, _ = lead(w, controlText, controlText)
	for _, p := range []*process{lines, objects} {
		_ = p.prints(fmt.Sprint(term)).cmd.Process.Signal(syscall.SIGTERM)
		p.exits(-1)
	}
	s.matches(lines.out.String(), `^(\d{4}-\S+  .*lead.*\n){3,4}$`)
	s.matches(objects.out.String(), `^(\{.*\}\n){3,4}$`)
	s.checkPrintable(lines.out.String(), objects.out.String(), s.run("leader", "boss"), s.run("leader", "boss", "--json"))
}
