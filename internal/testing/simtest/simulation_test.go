package simtest

import (
	"flag"
	"strings"
	"testing"
)

var (
	histories = flag.Uint64("histories", 4000, "how many histories to simulate")
	firstSeed = flag.Uint64("seed", 1, "the seed of the first history")
)

// replay runs a history with its trace on.
func replay(seed uint64) string {
	w := newWorld(seed, tally{})
	w.trace = &strings.Builder{}
	w.run()
	return w.trace.String()
}

func TestSimulation(t *testing.T) {
	seen := tally{}
	for n := range *histories {
		seed := *firstSeed + n
		if finding := newWorld(seed, seen).run(); finding != "" {
			t.Fatalf("history %d: %s\n%s\nReplay it with -seed %d -histories 1", n+1, finding, replay(seed), seed)
		}
	}
	t.Logf("%d histories: %v", *histories, seen)
	if *histories < 4000 {
		return
	}
	for _, what := range []string{
		"has a lease", "has a record", "loses its lease", "extends", "upgrades", "downgrades", "detaches", "resumes", "is nested",
		"is marked as lost", "shares a turn", "takes over", "is in a batch", "joins again", "finds that its grant has expired", "refuses a late attempt",
		"finds that it gets no messages", "closes", "pauses", "crashes", "stalls", "loses its data", "goes back to an earlier state", "reclaims its hold", "opens an epoch", "a hold is broken", "a capacity is set",
		"another library takes the lock", "is stopping",
		"has all", "has a majority", "gets a late vote", "gives up a part of its vote", "starts again", "loses its combined lease",
		"gets a failure", "forgets a record", "forgets a run", "gets a record that has expired", "is not recorded", "takes office", "observes a leader", "its clock steps forward", "its clock steps back",
	} {
		if seen[what] == 0 {
			t.Errorf("no history reached %q", what)
		}
	}
}

func TestHistoriesReplayExactly(t *testing.T) {
	for seed := range uint64(200) {
		if first := replay(seed); first == "" || first != replay(seed) {
			t.Fatalf("seed %d gives no trace, or two", seed)
		}
	}
}
