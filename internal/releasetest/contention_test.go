package releasetest

import (
	"fmt"
	"strconv"
	"strings"
	"sync"
)

const capacity = 3 // the worker's

// enough is how many grants each process must get, and how many each release must get right after the other.
const enough = 200

// contend has a process for each of the releases take the kinds in turn. None stops until
// all have had enough, so a release that starves the other fails the test.
func contend(f *fleet, kinds []string, releases ...release) {
	r := &referee{grants: map[*worker]int{}, takeovers: map[release]int{}, inside: map[*worker]string{}}
	for _, release := range releases {
		r.workers = append(r.workers, f.start(release))
	}
	var wg sync.WaitGroup
	for i, w := range r.workers {
		wg.Go(func() {
			for turn := i; !r.satisfied() && !f.Failed(); turn++ {
				if err := r.section(w, kinds[turn%len(kinds)]); err != nil {
					f.Errorf("%s: %v", w.owner, err)
					w.send("unlock") // Or the others would wait for as long as patience lasts.
				}
			}
		})
	}
	wg.Wait()
}

// A referee counts a worker as a holder from after its grant until before its release.
type referee struct {
	workers []*worker

	mu        sync.Mutex
	inside    map[*worker]string // the kind that each holder has
	grants    map[*worker]int
	takeovers map[release]int
	latest    release
	// These are the highest fences, of any hold and of an exclusive one.
	highest, highestExclusive int64
}

func (r *referee) section(w *worker, kind string) error {
	answer := w.send("lock " + kind).answer()
	fence, err := strconv.ParseInt(answer, 10, 64)
	if err != nil {
		return fmt.Errorf("lock %s: %s", kind, answer)
	}
	if err := r.enter(w, kind, fence); err != nil {
		return err
	}
	extended := w.send("extend").answer() // A round trip gives a second holder time to show.
	r.leave(w)
	if unlocked := w.send("unlock").answer(); extended != "ok" || unlocked != "ok" {
		return fmt.Errorf("%s: extend: %s, unlock: %s", kind, extended, unlocked)
	}
	return nil
}

func permitsOf(kind string) int {
	n, _ := strconv.Atoi(strings.TrimPrefix(kind, "permits:")) // Other kinds have none.
	return n
}

func exclusive(kind string) bool { return kind != "read" && permitsOf(kind) == 0 }

func (r *referee) enter(w *worker, kind string, fence int64) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	permits := permitsOf(kind)
	for other, its := range r.inside {
		if permits += permitsOf(its); exclusive(kind) || exclusive(its) || permits > capacity {
			return fmt.Errorf("granted %s while %s holds %s", kind, other.owner, its)
		}
	}
	// Holders that share the lock may report in any order.
	if fence <= r.highestExclusive || exclusive(kind) && fence <= r.highest {
		return fmt.Errorf("granted %s with the fence %d after %d", kind, fence, r.highest)
	}
	if r.highest = max(r.highest, fence); exclusive(kind) {
		r.highestExclusive = fence
	}
	if r.latest != w.release {
		r.takeovers[w.release]++
	}
	r.inside[w], r.latest = kind, w.release
	r.grants[w]++
	return nil
}

func (r *referee) leave(w *worker) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.inside, w)
}

func (r *referee) satisfied() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, w := range r.workers {
		if r.grants[w] < enough || r.takeovers[w.release] < enough {
			return false
		}
	}
	return true
}
