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

var withMutants = flag.Bool("mutants", false, "plant bugs in the pure packages, and check that the simulation finds each")

// mutants are plausible bugs. Each has a file under internal, a right text and a wrong one.
var mutants = []struct{ name, file, right, wrong string }{
	{"validity counts from the reply", "hold/acquire.go", "expires, validUntil := spec.validity(r, start)", "r.Sent = t.Now; expires, validUntil := spec.validity(r, start)"},
	{"the margin leaves out drift", "hold/hold.go", "return d/100 + min(", "return min("},
	{"a message is taken for fresh", "hold/acquire.go", "h.wait.waiters.asResult(t.Now, m)", "&wire.Result{Reply: *m, Sent: t.Now}"},
	{"a message from before a rejoin counts", "hold/acquire.go", " && m.Now >= h.wait.lastSeen", ""},
	{"an expired offer is taken", "hold/lease.go", "l.state == Offered && t.checkValid(h)", "l.state == Offered"},
	{"a release leaves no tombstone", "hold/release.go", "h.lastFence(), Tombstone: tombstone}", "h.lastFence()}"},
	{"an unanswered acquire needs no release", "hold/acquire.go", "e.mayExist || r.MayHaveRun", "false"},
	{"a waiter rejoins at the back", "hold/acquire.go", "Ticket: w.ticket, ", ""},
	{"a downgrade keeps its sequence", "hold/upgrade.go", "h.grant.info.Sequence++", "if mode == wire.Exclusive {\nh.grant.info.Sequence++\n}"},
	{"an old answer grants an upgrade", "hold/renew.go", "h.state == upgrading && op.Sequence == h.grant.info.Sequence", "h.state == upgrading"},
	{"a turn's fences are ahead of the clock", "hold/turn.go", "Add(d + d/50)", "Add(0 * d)"},
	{"a turn's last fence is not reported", "hold/release.go", "Fence: h.lastFence()", "Fence: h.grant.info.Fence"},
	{"a turn serves while it is in use", "hold/turn.go", "len(h.leases) == 0 && !t.Now.Before", "!t.Now.Before"},
	{"a heartbeat misses a lost grant", "hold/heartbeat.go", "r.MayHaveLeft(h.token, h.wait.ticket, seen)", "seen < 0"},
	{"a reply serves calls that started after its request", "hold/queue.go", "if l.serial <= asked {", "if true {"},
	{"an expired record serves every waiter", "hold/record.go", "r.RecordedAt == 0 ||", "true ||"},
	{"a runner takes a lost hold for a record", "hold/record.go", "t.failRecord(h, errRecordUnknown)", "t.leaveQueue(h); t.finishRelease(h, nil)"},
	{"a forgotten result is shared", "hold/record.go", "case r.Status == wire.Forgotten:", "case r.Status == wire.Forgotten: h.queue.endCalls(asked, func(l *Lease) { t.deliver(l, outcome) })"},
	{"Forget misses a run in progress", "testing/model/operations.go", "p.Forgotten = true", ""},
	{"the oldest call takes over a Once", "hold/queue.go", "l.Spec.Once && !l.Work", "false && !l.Work"},
	{"a call that has waited is refused by a full queue", "hold/acquire.go", "req.op.Limit = math.MaxInt32", "req.op.Limit = min(math.MaxInt32, spec.MaxWaiters)"},
	{"a deadline counts from the stamp", "testing/model/model.go", "min(k.now+p.TTL, limit)", "min(p.Stamp+p.TTL, limit)"},
	{"Close releases under WithLock", "hold/close.go", "if !l.InWithLock {", "if l.state != Ended {"},
	{"a combined lease has the deadline of its latest part", "quorum/lease.go", "[len(parts)-l.Need]", "[len(parts)-1]"},
	{"a split vote is never given up", "quorum/vote.go", "return requeuing", "return false"},
	{"an observer never reads again", "leader/leader.go", "w.latestRead <= o.seenRead ||", "o.yieldedTerm > 0 ||"},
}

func TestSimulationFindsBugs(t *testing.T) {
	if !*withMutants {
		t.Skip("it needs -mutants")
	}
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			original, err := filepath.Abs(filepath.Join("..", "..", m.file))
			must(t, err)
			source, err := os.ReadFile(original)
			must(t, err)
			if strings.Count(string(source), m.right) != 1 {
				t.Fatalf("%s does not have %q exactly once", m.file, m.right)
			}
			mutant, overlay := filepath.Join(t.TempDir(), "mutant.go"), filepath.Join(t.TempDir(), "overlay.json")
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
