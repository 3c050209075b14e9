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
	{"validity counts from the reply", "hold/token_grant.go", "\tuntil := validUntil(r, expires)\n", "r.Sent = h.now(); until := validUntil(r, expires)\n"},
	{"the margin leaves out drift", "hold/spec.go", "return d/100 + min(", "return min("},
	{"a message is taken for fresh", "hold/token_wait.go", "h.wait.waiters.asResult(m)", "&wire.Result{Reply: *m, Sent: h.now()}"},
	{"a message from before a rejoin counts", "hold/token_wait.go", " && m.Now >= h.wait.lastSeen", ""},
	{"an expired offer is taken", "hold/lease.go", "l.state == Offered && u.hold.checkValid()", "l.state == Offered"},
	{"a release leaves no tombstone", "hold/token_release.go", "h.lastFence(), Tombstone: tombstone}", "h.lastFence()}"},
	{"an unanswered acquire needs no release", "hold/token_acquire.go", "e.mayExist = true", ""},
	{"a waiter rejoins at the back", "hold/token_acquire.go", "h.wait.ticket,", "0,"},
	{"a downgrade keeps its sequence", "hold/token_upgrade.go", "h.grant.info.Sequence++", "if mode == wire.Exclusive {\nh.grant.info.Sequence++\n}"},
	{"an old answer grants an upgrade", "hold/token_renew.go", "h.state == upgrading && req.op.Sequence == h.grant.info.Sequence", "h.state == upgrading"},
	{"a turn's fences are ahead of the clock", "hold/token_grant.go", "Add(d + d/50)", "Add(0 * d)"},
	{"a turn's last fence is not reported", "hold/token_release.go", "Fence: h.lastFence()", "Fence: h.grant.info.Fence"},
	{"a turn serves while it is in use", "hold/queue_turn.go", "len(u.leases) == 0 && !u.table.now.Before", "!u.table.now.Before"},
	{"a heartbeat misses a lost grant", "hold/token_heartbeat.go", "r.MayHaveLeft(h.token, h.wait.ticket, seen)", "seen < 0"},
	{"a reply serves calls that started after its request", "hold/boundary.go", "if call > r.asked {", "if false {"},
	{"an expired record serves every waiter", "hold/boundary.go", "return !r.expired ||", "return true ||"},
	{"a runner takes a lost hold for a record", "hold/token_record.go", "h.failRecord(errRecordUnknown)", "h.finishRelease(nil)"},
	{"a forgotten result is shared", "hold/token_record.go", "case r.Status == wire.Forgotten:", "case r.Status == wire.Forgotten: h.user.onRecord(made)"},
	{"Forget misses a run in progress", "testing/model/operations.go", "p.Forgotten = true", "_ = p"},
	{"the oldest call takes over a Once", "hold/queue.go", "case !l.call.Spec.Once ||", "case true ||"},
	{"a call that has waited is refused by a full queue", "hold/token_acquire.go", "req.op.Limit = math.MaxInt32", "req.op.Limit = min(math.MaxInt32, spec.MaxWaiters)"},
	{"a deadline counts from the stamp", "testing/model/model.go", "min(k.now+p.TTL, limit)", "min(p.Stamp+p.TTL, limit)"},
	{"Close releases under WithLock", "hold/queue_turn.go", "!l.inWithLock &&", "l.state != Ended &&"},
	{"Close releases within the stop time", "hold/queue_turn.go", " && u.queue.spec.StopTime == 0", ""},
	{"the stop time is not kept back", "hold/spec.go", "r.Deadline-s.StopTime.Microseconds()", "r.Deadline"},
	{"a break ignores the stop time", "testing/model/operations.go", "ends = k.now + p.StopTime", "ends = k.now"},
	{"a lost hold is never reclaimed", "hold/token_reclaim.go", "missing && h.needsReclaim(r)", "false"},
	{"a late reclaim counts", "hold/token_reclaim.go", "\tif !nothingGranted {\n\t\th.failReclaim", "\tif false {\n\t\th.failReclaim"},
	{"holders wait for their next renewal", "hold/token_epoch.go", "\t\th.verify()\n", "\t\t_ = h\n"},
	{"an epoch opens without its marker", "grace/epoch.go", "\tif !e.isShort() && isOver {\n\t\te.step = setOpenMarker", "\tif !e.isShort() && isOver {\n\t\te.step = open"},
	{"a later process does not wait for the rest of the period", "grace/epoch.go", "*time.Microsecond + e.period)", "*time.Microsecond)"},
	{"a promotion is no sign", "grace/tracker.go", "e.wasUsed = history.Promoted ||", "e.wasUsed ="},
	{"a combined lease has the deadline of its latest part", "quorum/lease.go", "[len(parts)-l.Need]", "[len(parts)-1]"},
	{"a split vote is never given up", "quorum/vote.go", "return requeuing", "return false"},
	{"an observer never reads again", "leader/leader.go", "w.latestRead <= o.seenRead ||", "o.yieldedTerm > 0 ||"},
}

func TestSimulationFindsBugs(t *testing.T) {
	for _, m := range mutants {
		t.Run(m.name, func(t *testing.T) {
			original, err := filepath.Abs(filepath.Join("..", "..", m.file))
			must(t, err)
			source, err := os.ReadFile(original)
			must(t, err)
			if strings.Count(string(source), m.right) != 1 {
				t.Fatalf("%s does not have %q exactly once", m.file, m.right)
			}
			if !*withMutants {
				t.Skip("the rest needs -mutants")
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
