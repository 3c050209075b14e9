//go:build unix

package faulttest

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

var (
	chaosLength = flag.Duration("chaos", 0, "how long TestChaos injects faults")
	chaosSeed   = flag.Uint64("chaos.seed", 0, "seed of its faults and choices, which does not fix their timing; 0 picks one")
)

const (
	chaosTTL      = time.Second
	chaosCapacity = 3
	chaosKeep     = 30 * 24 * time.Hour // outlasts any run
)

// TestChaos injects random faults into real processes, and then checks what they recorded.
func TestChaos(t *testing.T) {
	if *chaosLength == 0 {
		t.Skip("it needs -chaos")
	}
	t.Parallel() // Its workers mostly sleep.
	w := locktest.RealWorld(t)
	seed := cmp.Or(*chaosSeed, rand.Uint64())
	t.Logf("-chaos.seed=%d", seed)
	random := rand.New(rand.NewPCG(seed, 0))
	servers := []*locktest.World{w, locktest.RealWorld(t), locktest.RealWorld(t)} // The other two serve Majority.

	operator := w.Node()
	w.OK(operator.SetCapacity(background, "capped", chaosCapacity, chaosKeep))
	out, history := collectLines(w, func(string) {})

	workers := make([]child, 5)
	proxies := make([][]*redistest.Proxy, len(workers))
	start := func(i int) {
		args := []string{fmt.Sprint(random.Uint64())}
		for _, proxy := range proxies[i] {
			args = append(args, proxy.Addr)
		}
		workers[i] = spawn(w, "chaos", out, args...)
	}
	for i := range workers {
		for _, server := range servers {
			proxies[i] = append(proxies[i], server.Server.Proxy())
		}
		start(i)
	}

	faults := processFaults(w, workers, start)
	names, injected := slices.Sorted(maps.Keys(faults)), map[string]int{}
	repairs := make([]func(), len(workers))
	for end := time.Now().Add(*chaosLength); time.Now().Before(end); time.Sleep(time.Duration(random.IntN(600)) * ms) {
		i := random.IntN(len(workers))
		if repairs[i] != nil {
			repairs[i]()
			repairs[i] = nil
		} else if random.IntN(2) == 0 {
			name := names[random.IntN(len(names))]
			repairs[i] = faults[name](i, proxies[i][max(0, random.IntN(5)-2)])
			injected[name]++
		}
	}
	for i, repair := range repairs {
		if repair != nil {
			repair()
		}
		for _, proxy := range proxies[i] {
			proxy.Cut()
		}
	}

	// A worker exits successfully only after each of its goroutines has completed every job once more.
	finishElection(w, operator.Election("election"), workers)
	lines := history()
	ticks, err := checkTicks(operator, lines)
	w.OK(err)
	// A worker may have recorded a tick without receiving the reply.
	for _, name := range operator.Names("tick:*") {
		w.OK(operator.Once(name, chaosKeep).Forget(background))
	}
	w.OK(operator.ResetCapacity(background, "capped"))
	for _, server := range servers {
		server.Empty()
	}
	summary, err := checkHistory(lines, chaosNames...)
	w.OK(err)
	t.Logf("faults: %v; ticks: %d; %s", injected, ticks, summary)
}

// processFaults returns the faults that can be injected into the i'th worker or one of its proxies.
// Each returns a function that ends the fault.
func processFaults(w *locktest.World, workers []child, start func(i int)) map[string]func(i int, p *redistest.Proxy) func() {
	return map[string]func(i int, p *redistest.Proxy) func(){
		"kill": func(i int, _ *redistest.Proxy) func() {
			workers[i].kill()
			return func() { start(i) }
		},
		"pause": func(i int, _ *redistest.Proxy) func() {
			w.OK(workers[i].Process.Signal(syscall.SIGSTOP))
			return func() { w.OK(workers[i].Process.Signal(syscall.SIGCONT)) }
		},
		"partition": func(_ int, p *redistest.Proxy) func() {
			p.BlackHole(true)
			return func() { p.BlackHole(false) }
		},
		"reset": func(_ int, p *redistest.Proxy) func() {
			p.Cut()
			return p.Cut
		},
		"delay": func(_ int, p *redistest.Proxy) func() {
			p.Delay(50 * ms)
			p.DelayMessages(chaosTTL)
			return func() { p.Delay(0); p.DelayMessages(0) }
		},
	}
}

// collectLines returns a file for children to write lines to, and a function that returns the lines
// after the children have ended. It also calls seen with each line as it arrives.
func collectLines(w *locktest.World, seen func(line string)) (out *os.File, history func() []string) {
	out, scanner := pipe(w)
	var lines []string
	reading := w.Do(func(context.Context) error {
		for scanner.Scan() {
			lines = append(lines, scanner.Text())
			seen(scanner.Text())
		}
		return scanner.Err()
	})
	return out, func() []string {
		w.OK(out.Close())
		w.OK(reading.Result())
		return lines
	}
}

// A liveInterval is a period during which a lease was provably live.
type liveInterval struct {
	name                     string
	mode                     interlock.Mode
	permits, fence, from, to int64
}

// checkHistory reads lines of two kinds, which begin with the same liveInterval:
//
//	live <name> <mode> <permits> <fence> <from> <to>   the lease was live until <to>
//	write <name> <mode> <permits> <fence> <from> <to>  it writes to a store, live or not
//
// It skips lines about ticks. Each of the locks named must have been held.
func checkHistory(lines []string, names ...string) (summary string, err error) {
	type write struct {
		liveInterval
		until int64
	}
	until := map[liveInterval]int64{}
	accepted := map[string]liveInterval{} // the simulated store: the latest write that it accepted, by lock name
	var refused []write
	for _, line := range lines {
		if strings.HasPrefix(line, "tick:") {
			continue
		}
		var what string
		var t liveInterval
		var at int64
		if _, err := fmt.Sscan(line, &what, &t.name, &t.mode, &t.permits, &t.fence, &t.from, &at); err != nil {
			return "", fmt.Errorf("%q: %w", line, err)
		}
		switch last := accepted[t.name]; {
		case what == "live":
			until[t] = at
		case t.fence < last.fence:
			refused = append(refused, write{t, at})
		case t.from < last.from:
			return "", fmt.Errorf("the store took a write from %+v after one from %+v", t, last)
		default:
			accepted[t.name] = t
		}
	}
	for _, r := range refused {
		if until[r.liveInterval] > r.until {
			return "", fmt.Errorf("the store refused a write from %+v, which was live", r.liveInterval)
		}
	}

	byName := map[string][]liveInterval{}
	for t, to := range until {
		t.to = to
		byName[t.name] = append(byName[t.name], t)
	}
	var counts []string
	for _, name := range names {
		if len(byName[name]) == 0 {
			return "", fmt.Errorf("the lock %q was never held", name)
		}
		if err := checkIntervals(byName[name]); err != nil {
			return "", err
		}
		counts = append(counts, fmt.Sprint(name, " ", len(byName[name])))
	}
	return fmt.Sprintf("leases: %s; stale writes refused: %d", strings.Join(counts, ", "), len(refused)), nil
}

func checkIntervals(intervals []liveInterval) error {
	slices.SortFunc(intervals, func(a, b liveInterval) int { return cmp.Compare(a.from, b.from) })
	var live []liveInterval
	var fence int64 // of the latest exclusive interval
	for _, t := range intervals {
		live = slices.DeleteFunc(live, func(earlier liveInterval) bool { return earlier.to < t.from })
		permits := t.permits
		for _, other := range live {
			permits += other.permits
			if permits > chaosCapacity || t.mode == interlock.ModeExclusive || other.mode == interlock.ModeExclusive {
				return fmt.Errorf("%+v was live together with %+v", t, live)
			}
		}
		live = append(live, t)
		if t.mode == interlock.ModeExclusive && t.fence != 0 {
			if t.fence <= fence {
				return fmt.Errorf("%+v came after the fence %d", t, fence)
			}
			fence = t.fence
		}
	}
	return nil
}
