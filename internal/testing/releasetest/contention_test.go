package releasetest

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
)

// capacity is the capacity of the workers' semaphore.
const capacity = 3

// minGrants is how many grants each worker must get. Each build must also get that many
// directly after a grant to another build.
const minGrants = 50

// kindSequences are the sequences of kinds that the workers of a contention test repeat.
var kindSequences = [][]string{{"mutex"}, {"queue"}, {"write", "read", "read"}, {"permits:1", "permits:2"}, mixedKinds}

var mixedKinds = []string{"mutex", "read", "queue", "permits:2", "write"}

// contentionScenarios let the two builds compete with the same options. The lock passes between
// them in both directions, so each scenario runs only once for a pair of builds.
func contentionScenarios() map[string]scenario {
	scenarios := map[string]scenario{}
	for _, kinds := range kindSequences {
		name := "contention/" + strings.Join(kinds, ",")
		// Against the format 1 release, a worker that is alone in its build has no rival that turns a thin lock into a set.
		scenarios[name+"/one each"] = func(f *fleet, a, b build) { contend(f, kinds, a, b) }
		scenarios[name+"/two each"] = func(f *fleet, a, b build) { contend(f, kinds, a, b, a, b) }
	}
	return scenarios
}

// optionContentionScenarios give the second build an option that needs format 2.
var optionContentionScenarios = map[string]scenario{
	"contention/turns":    contendWithOption("turn 5ms", "mutex", "mutex", "read", "read"),
	"contention/priority": contendWithOption("priority 20ms", "queue", "permits:1", "permits:2"),
}

func contendWithOption(setUp string, kinds ...string) scenario {
	return func(f *fleet, a, b build) { contend(f, kinds, a, b.with(setUp), a, b.with(setUp)) }
}

// contend starts one worker for each element of contenders. Each worker takes the lock in a loop,
// with one kind after another. No worker stops until all have minGrants, so the test fails if one build starves another.
func contend(f *fleet, kinds []string, contenders ...build) {
	c := &checker{grants: map[*worker]int{}, takeovers: map[build]int{}, holders: map[*worker]string{}}
	for _, b := range contenders {
		c.workers = append(c.workers, f.start(b))
	}
	var wg sync.WaitGroup
	for i, w := range c.workers {
		wg.Go(func() {
			for round := i; !c.hasEnoughGrants() && !f.Failed(); round++ {
				if err := c.holdOnce(w, kinds[round%len(kinds)]); err != nil {
					f.Errorf("%s: %v", w.owner, err)
					w.send("unlock") // Otherwise the other workers would wait until the timeout.
				}
			}
		})
	}
	wg.Wait()
}

// A checker checks exclusion and the order of fences. It counts a worker as a holder from
// just after its grant until just before its release.
type checker struct {
	workers []*worker

	mu        sync.Mutex
	holders   map[*worker]string // the kind that each holder has
	grants    map[*worker]int
	takeovers map[build]int // grants that directly follow a grant to another build
	latest    build         // the build that got the latest grant
	// These are the highest fences so far: of all holds, and of the exclusive holds.
	highest, highestExclusive int64
}

// holdOnce takes, extends and releases the lock once.
func (c *checker) holdOnce(w *worker, kind string) error {
	answer := w.send("lock " + kind).answer()
	fence, err := strconv.ParseInt(answer, 10, 64)
	if err != nil {
		return fmt.Errorf("lock %s: %s", kind, answer)
	}
	if err := c.addHolder(w, kind, fence); err != nil {
		return err
	}
	extended := w.send("extend").answer() // During this round trip, a wrong second grant would be detected.
	c.removeHolder(w)
	unlocked := w.send("unlock").answer()
	if extended != "ok" || unlocked != "ok" {
		return fmt.Errorf("%s: extend: %s, unlock: %s", kind, extended, unlocked)
	}
	return nil
}

func permitsOf(kind string) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(kind, "permits:")) // Other kinds have none.
	return n
}

func isExclusive(kind string) bool { return kind != "read" && permitsOf(kind) == 0 }

func (c *checker) addHolder(w *worker, kind string, fence int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	permits := permitsOf(kind)
	for other, otherKind := range c.holders {
		permits += permitsOf(otherKind)
		if isExclusive(kind) || isExclusive(otherKind) || permits > capacity {
			return fmt.Errorf("granted %s while %s holds %s", kind, other.owner, otherKind)
		}
	}
	// Holders that share the lock may report in any order.
	if fence <= c.highestExclusive || isExclusive(kind) && fence <= c.highest {
		return fmt.Errorf("granted %s with the fence %d after %d", kind, fence, c.highest)
	}
	c.highest = max(c.highest, fence)
	if isExclusive(kind) {
		c.highestExclusive = fence
	}
	if c.latest != w.build {
		c.takeovers[w.build]++
	}
	c.holders[w], c.latest = kind, w.build
	c.grants[w]++
	return nil
}

func (c *checker) removeHolder(w *worker) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.holders, w)
}

func (c *checker) hasEnoughGrants() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, w := range c.workers {
		if c.grants[w] < minGrants || c.takeovers[w.build] < minGrants {
			return false
		}
	}
	return true
}
