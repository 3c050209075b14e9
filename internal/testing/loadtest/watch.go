package loadtest

import (
	"context"
	"regexp"
	"runtime"
	"runtime/pprof"
	"strconv"
	"strings"

	"github.com/interlock/interlock"
)

var (
	stackFrame   = regexp.MustCompile(`\t((?:github\.com/|main\.)\S+)`)
	libraryFrame = regexp.MustCompile(`^github\.com/(redis/go-redis/|interlock/interlock(\.|/internal/))`)
	toolFrame    = regexp.MustCompile(`/internal/testing/`)
)

// LibraryGoroutines counts the goroutines that interlock and go-redis have started in this process.
// Callers that are blocked inside them do not count.
func LibraryGoroutines() (total int) {
	var profile strings.Builder
	_ = pprof.Lookup("goroutine").WriteTo(&profile, 1) // A Builder does not fail.
	_, stacks, _ := strings.Cut(profile.String(), "\n")
	for stack := range strings.SplitSeq(stacks, "\n\n") {
		frames := stackFrame.FindAllStringSubmatch(stack, -1)
		if len(frames) == 0 {
			continue
		}
		if outermost := frames[len(frames)-1][1]; libraryFrame.MatchString(outermost) && !toolFrame.MatchString(outermost) {
			count, _, _ := strings.Cut(stack, " ")
			n, _ := strconv.Atoi(count) // Each stack starts with the number of goroutines that share it.
			total += n
		}
	}
	return total
}

// LiveHeap returns the bytes that this process can still reach.
func LiveHeap() int64 {
	runtime.GC()
	runtime.GC() // A sync.Pool keeps its contents through one collection.
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

// Holds counts the holders of the locks whose names match pattern.
func Holds(c *interlock.Client, pattern string) (holds int, err error) {
	for state, err := range c.List(context.Background(), pattern) {
		if err != nil {
			return 0, err
		}
		holds += len(state.Holders)
	}
	return holds, nil
}

// Lost counts the leases that have ended.
func Lost(leases []*interlock.Lease) (lost int) {
	for _, lease := range leases {
		if lease.Err() != nil {
			lost++
		}
	}
	return lost
}
