package main_test

import (
	"cmp"
	"flag"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/redistest"
)

var (
	chaosLength = flag.Duration("chaos", 0, "how long TestChaos injects faults")
	chaosSeed   = flag.Uint64("chaos.seed", 0, "seed of its faults and choices, which does not fix their timing; 0 picks one")
)

// chaosScript begins every job. It takes the kernel's lock on the file $1, and all of its descendants
// inherit that. So the next job can take it only when the last process of this one has ended.
const chaosScript = `exec 9>"$1"; flock -n 9 || echo overlap; `

var (
	// chaosSteps are the ways in which a job starts its worker, which is $0.
	chaosSteps = []string{`exec sh -c "$0"`, underTimeout, inNewSession, asDaemon}
	// chaosWorkers begin a worker. One needs 1.5 s to stop, one more than --kill-after, and one never stops.
	chaosWorkers = []string{`trap 'sleep 1.5; exit 1' TERM`, `trap 'sleep 4; exit 1' TERM`, ignoreTerm}
	chaosModes   = []string{"", "--capacity 1", "--once 1h"}
)

// A chaosJob is one interlock run, with a network of its own.
type chaosJob struct {
	*process
	network *redistest.Proxy
	owner   string
}

// Each fault strikes alone, because a holder that is cut off or suspended cannot learn of a break.
var chaosFaults = []struct {
	name   string
	inject func(chaosJob)
}{
	{name: "silent partition", inject: func(j chaosJob) { j.network.BlackHole(true) }},
	{name: "refused connections", inject: func(j chaosJob) { j.network.Refuse(true) }},
	{name: "SIGKILL", inject: func(j chaosJob) { _ = j.cmd.Process.Kill() }},
	{name: "SIGSTOP", inject: func(j chaosJob) { _ = j.cmd.Process.Signal(syscall.SIGSTOP) }},
	{name: "SIGTERM", inject: func(j chaosJob) {
		_ = j.cmd.Process.Signal(syscall.SIGTERM)
		// A command that ignores a signal to interlock keeps its lock, so a service manager would go on like this.
		time.AfterFunc(3*time.Second, func() { _ = j.cmd.Process.Kill() })
	}},
	// It finds no holder if a busy machine has cost the job its lease already.
	{name: "break", inject: func(j chaosJob) { _ = j.start("break", "job", "--owner", j.owner).cmd.Wait() }},
}

// TestChaos ends one job after another by a random fault, and checks that none overlaps the next.
func TestChaos(t *testing.T) {
	if *chaosLength == 0 {
		t.Skip("it needs -chaos")
	}
	seed := cmp.Or(*chaosSeed, rand.Uint64())
	t.Logf("-chaos.seed=%d", seed)
	for i := range uint64(12) {
		t.Run(fmt.Sprint("lock ", i), func(t *testing.T) { runChaos(t, rand.New(rand.NewPCG(seed, i))) })
	}
}

func runChaos(t *testing.T, random *rand.Rand) {
	w, s := world(t)
	file := filepath.Join(t.TempDir(), "exclusive")
	pick := func(choices []string) string { return choices[random.IntN(len(choices))] }
	mode := pick(chaosModes)
	started := 0
	start := func() chaosJob {
		started++
		j := chaosJob{network: w.Server.Proxy(), owner: fmt.Sprint("job", started)}
		// The exit code of a job is never 0, or --once would skip all later jobs.
		worker := pick(chaosWorkers) + "; echo working; sleep 90 & wait; exit 1"
		step := pick(chaosSteps) + "; exit 1"
		args := strings.Fields("run job --ttl 2s --kill-after 2s --wait 1m " + mode)
		args = append(args, "--owner", j.owner, "--redis", j.network.Addr, "--", "sh", "-c", chaosScript+step, worker, file)
		j.process = s.start(args...)
		return j
	}

	holder := start()
	holder.prints("working")
	faults := map[string]int{}
	for end := time.Now().Add(*chaosLength); time.Now().Before(end); {
		next := start()
		time.Sleep(time.Duration(random.IntN(1000)) * time.Millisecond) // The fault comes at any point between two renewals.
		fault := chaosFaults[random.IntN(len(chaosFaults))]
		fault.inject(holder)
		faults[fault.name]++
		next.prints("working")
		if strings.Contains(next.out.String(), "overlap") {
			t.Errorf("overlap after %s, with %q", fault.name, holder.cmd.Args[1:])
		}
		_ = holder.cmd.Process.Kill()
		_ = holder.cmd.Wait() // This waits for its descendants too, so that one overlap is not counted again.
		holder = next
	}
	t.Logf("%d hand-overs: %v", started-1, faults)
}
