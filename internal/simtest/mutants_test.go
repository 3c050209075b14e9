package simtest

import (
	"encoding/json"
	"flag"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

var withMutants = flag.Bool("mutants", false, "put bugs into package hold, and check that the simulation finds each")

// mutants are plausible bugs: in a file of package hold, a right text and a wrong one.
var mutants = []struct{ name, file, right, wrong string }{
	{"trust counts from the reply", "acquire.go", "expires, trusted := h.trust(r)", "r.Sent = t.now; expires, trusted := h.trust(r)"},
	{"the margin leaves out drift", "hold.go", "return d/100 + min(", "return min("},
	{"a message is taken for fresh", "acquire.go", "h.line.date(t.now, m)", "&wire.Result{Reply: *m, Sent: t.now}"},
	{"a message from before a rejoin counts", "acquire.go", " && m.Now >= h.seen", ""},
	{"a lapsed offer is taken", "lease.go", "l.state == Offered && t.live(h)", "l.state == Offered"},
	{"a release leaves no mark", "release.go", "Thin: h.thin, Mark: mark}", "Thin: h.thin}"},
	{"an unanswered acquire needs no release", "acquire.go", "nil, h.doubt || r.Doubt", "nil, false"},
	{"a waiter rejoins at the back", "acquire.go", "Ticket: h.ticket, ", ""},
	{"a downgrade keeps its sequence", "upgrade.go", "h.terms.Sequence++", "if mode == wire.Exclusive {\nh.terms.Sequence++\n}"},
	{"an old answer grants an upgrade", "keep.go", "h.state == upgrading && current", "h.state == upgrading"},
	{"a turn's fences outrun the clock", "turn.go", "return h.began.Add(d + d/50)", "return h.began.Add(0 * d)"},
	{"a turn's last fence is not reported", "release.go", "Fence: h.lastFence()", "Fence: h.terms.Fence"},
	{"a turn serves while it is in use", "turn.go", "len(h.leases) == 0 && !t.now.Before", "!t.now.Before"},
	{"a heartbeat misses a lost grant", "line.go", " || r.MayHaveLeft(h.token, h.ticket, h.seen)", ""},
	{"Close releases under WithLock", "close.go", "if !l.InWithLock {", "if l.state != Ended {"},
}

func TestSimulationFindsBugs(t *testing.T) {
	if !*withMutants {
		t.Skip("it needs -mutants")
	}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			original, err := filepath.Abs(filepath.Join("..", "hold", m.file))
			must(t, err)
			source, err := os.ReadFile(original)
			must(t, err)
			if strings.Count(string(source), m.right) != 1 {
				t.Fatalf("%s does not have %q exactly once", m.file, m.right)
			}
			mutant, overlay := filepath.Join(t.TempDir(), m.file), filepath.Join(t.TempDir(), "overlay.json")
			must(t, os.WriteFile(mutant, []byte(strings.Replace(string(source), m.right, m.wrong, 1)), 0o600))
			replacing, err := json.Marshal(map[string]map[string]string{"Replace": {original: mutant}})
			must(t, err)
			must(t, os.WriteFile(overlay, replacing, 0o600))

			// It is meant to fail, and its output tells how.
			output, _ := exec.Command("go", "test", "-overlay", overlay, "-vet=off", "-run", "^TestSimulation$", ".", "-histories=200000").CombinedOutput()
			finding := regexp.MustCompile(`history \d+: .*`).Find(output)
			if finding == nil {
				t.Fatalf("nothing was found:\n%.2000s", output)
			}
			t.Logf("%s", finding)
		})
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
