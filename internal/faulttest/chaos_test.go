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
	"github.com/interlock/interlock/internal/locktest"
	"github.com/interlock/interlock/internal/redistest"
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

// TestChaos mistreats real processes, and then checks what they recorded.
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
	out, history := chronicle(w, func(string) {})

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
	cures := make([]func(), len(workers))
	for end := time.Now().Add(*chaosLength); time.Now().Before(end); time.Sleep(time.Duration(random.IntN(600)) * ms) {
		i := random.IntN(len(workers))
		if cures[i] != nil {
			cures[i]()
			cures[i] = nil
		} else if random.IntN(2) == 0 {
			name := names[random.IntN(len(names))]
			cures[i] = faults[name](i, proxies[i][max(0, random.IntN(5)-2)])
			injected[name]++
		}
	}
	for i, cure := range cures {
		if cure != nil {
			cure()
		}
		for _, proxy := range proxies[i] {
			proxy.Cut()
		}
	}

	// A worker succeeds only once each of its goroutines has got through every job again.
	finishElection(w, operator.Election("election"), workers)
	lines := history()
	ticks, err := checkTicks(operator, lines)
	w.OK(err)
	// A tick may have been recorded by a worker that never heard of it.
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

// processFaults are what can befall the i'th worker, or one of its proxies. Each returns its cure.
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

// chronicle returns a file for children to write lines to, and a function that
// returns those once the children have ended. Each line is given to seen at once.
func chronicle(w *locktest.World, seen func(line string)) (out *os.File, history func() []string) {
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

// A tenure is a stretch of time throughout which a lease was provably live.
type tenure struct {
	name                     string
	mode                     interlock.Mode
	permits, fence, from, to int64
}

// checkHistory reads lines of two kinds, which begin with the same tenure:
//
//	live <name> <mode> <permits> <fence> <from> <to>   the lease was live until <to>
//	write <name> <mode> <permits> <fence> <from> <to>  it writes to a store, live or not
//
// It passes over lines about ticks. Each of the locks named must have been held.
func checkHistory(lines []string, names ...string) (summary string, err error) {
	type write struct {
		tenure
		until int64
	}
	until := map[tenure]int64{}
	accepted := map[string]tenure{} // the store: the latest write that it took, by name
	var refused []write
	for _, line := range lines {
		if strings.HasPrefix(line, "tick:") {
			continue
		}
		var what string
		var t tenure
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
		if until[r.tenure] > r.until {
			return "", fmt.Errorf("the store refused a write from %+v, which was live", r.tenure)
		}
	}

	byName := map[string][]tenure{}
	for t, to := range until {
		t.to = to
		byName[t.name] = append(byName[t.name], t)
	}
	var counts []string
	for _, name := range names {
		if len(byName[name]) == 0 {
			return "", fmt.Errorf("the lock %q was never held", name)
		}
		if err := checkTenures(byName[name]); err != nil {
			return "", err
		}
		counts = append(counts, fmt.Sprint(name, " ", len(byName[name])))
	}
	return fmt.Sprintf("leases: %s; stale writes refused: %d", strings.Join(counts, ", "), len(refused)), nil
}

func checkTenures(tenures []tenure) error {
	slices.SortFunc(tenures, func(a, b tenure) int { return cmp.Compare(a.from, b.from) })
	var live []tenure
	var fence int64 // of the latest exclusive tenure
	for _, t := range tenures {
		live = slices.DeleteFunc(live, func(earlier tenure) bool { return earlier.to < t.from })
		permits := t.permits
		for _, other := range live {
			if permits += other.permits; permits > chaosCapacity || t.mode == interlock.ModeExclusive || other.mode == interlock.ModeExclusive {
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
