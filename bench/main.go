// Command bench measures interlock beside redsync, bsm/redislock and rueidislock,
// on private servers that it starts on loopback.
//
//	go run .                               every table, in about half an hour
//	go run . -only 'load|stall'            the tables with these names
//	go run . -only peers -rows far         some workloads of a comparison
//	go run . -only peers -write ../docs    also rewrite the table in performance.md, and its chart
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/interlock/interlock/internal/testing/pausetest"
)

// A table is measured, printed and written on its own.
type table struct {
	name string
	run  func(*bench) result
	// onPage is false for a table that is only printed, and is not in the manual.
	onPage bool
}

var tables = []table{
	{name: "peers", run: (*bench).peers, onPage: true},
	{name: "turns", run: (*bench).turns},
	{name: "costs", run: (*bench).costs, onPage: true},
	{name: "kinds", run: (*bench).kinds, onPage: true},
	{name: "cluster", run: (*bench).cluster, onPage: true},
	{name: "growth", run: (*bench).growth},
	{name: "crowds", run: (*bench).crowds},
	{name: "callers", run: (*bench).callers},
	{name: "leases", run: (*bench).leases},
	{name: "partitions", run: (*bench).partitions, onPage: true},
	{name: "load", run: (*bench).load},
	{name: "stall", run: (*bench).stall},
	{name: "overload", run: (*bench).overload},
	{name: "hang", run: (*bench).hang},
	{name: "pause", run: (*bench).pause, onPage: true},
	{name: "faults", run: (*bench).faults, onPage: true},
}

// A result is a table in Markdown, with a sentence on how it was sampled and perhaps a chart in SVG.
type result struct {
	sampling, markdown, chart string
}

// A bench holds the flags. It implements redistest.T, so that it can start servers.
type bench struct {
	rounds     int
	length     time.Duration
	brief      bool
	only, rows *regexp.Regexp
	speeds     []row // measured once, for the peers and the turns
	cleanups   []func()
}

func main() {
	pausetest.Main(pauseWorkers)
	b := &bench{}
	flag.IntVar(&b.rounds, "rounds", 5, "rounds of each workload")
	flag.DurationVar(&b.length, "length", 2*time.Second, "length of one round for one contender")
	flag.BoolVar(&b.brief, "brief", false, "only check that everything runs; the figures mean nothing")
	only := flag.String("only", ".*", "run the tables whose whole names match this `regexp`: "+tableNames())
	rows := flag.String("rows", "", "in peers, turns and costs, run the workloads whose names contain this `regexp`")
	docs := flag.String("write", "", "rewrite each table that is run in this `folder`'s performance.md, and its chart")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	if b.brief {
		b.rounds, b.length = 1, 100*time.Millisecond
	}
	chosen, err := b.choose(*only, *rows, *docs)
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(2)
	}
	logging.Disable()
	defer b.cleanUp()
	if *profile != "" {
		file, err := os.Create(*profile)
		check(err)
		check(pprof.StartCPUProfile(file))
		defer pprof.StopCPUProfile()
	}

	for _, t := range chosen {
		b.progress("%s", t.name)
		r := t.run(b)
		b.cleanUp()
		text := b.machine() + " " + r.sampling + "\n\n" + r.markdown
		fmt.Printf("### %s\n\n%s\n", t.name, text)
		if *docs != "" && t.onPage {
			check(writeTable(*docs, t.name, text, r.chart))
		}
	}
}

func tableNames() string {
	var names []string
	for _, t := range tables {
		names = append(names, t.name)
	}
	return strings.Join(names, ", ")
}

// choose returns the tables to run. It finds every mistake in the flags before minutes are spent.
func (b *bench) choose(only, rows, docs string) (chosen []table, err error) {
	if b.only, err = regexp.Compile("^(?:" + only + ")$"); err != nil {
		return nil, fmt.Errorf("-only: %w", err)
	}
	if b.rows, err = regexp.Compile(rows); err != nil {
		return nil, fmt.Errorf("-rows: %w", err)
	}
	if b.rounds < 1 || b.length <= 0 {
		return nil, errors.New("-rounds and -length must be positive")
	}
	if docs != "" && (b.brief || rows != "") {
		return nil, errors.New("-write needs whole tables, so neither -brief nor -rows")
	}
	for _, t := range tables {
		if !b.wants(t.name) {
			continue
		}
		if docs != "" && t.onPage {
			if _, _, err := aroundTable(docs, t.name); err != nil {
				return nil, err
			}
		}
		chosen = append(chosen, t)
	}
	if len(chosen) == 0 {
		return nil, errors.New("-only matches none of " + tableNames())
	}
	return chosen, nil
}

func (b *bench) wants(table string) bool { return b.only.MatchString(table) }

// scaled shrinks a size for a brief run.
func (b *bench) scaled(n int) int {
	if b.brief {
		return n / 50
	}
	return n
}

// shortened shrinks a time for a brief run.
func (b *bench) shortened(d time.Duration) time.Duration { return time.Duration(b.scaled(int(d))) }

func (b *bench) progress(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (b *bench) cleanUp() {
	for _, cleanup := range slices.Backward(b.cleanups) {
		cleanup()
	}
	b.cleanups = nil
}

func (b *bench) Helper()                           {}
func (b *bench) Cleanup(fn func())                 { b.cleanups = append(b.cleanups, fn) }
func (b *bench) Fatalf(format string, args ...any) { check(fmt.Errorf(format, args...)) }
func (b *bench) Skipf(format string, args ...any)  { b.Fatalf(format, args...) }

func (b *bench) TempDir() string {
	dir, err := os.MkdirTemp("", "interlock-bench")
	check(err)
	b.Cleanup(func() { check(os.RemoveAll(dir)) })
	return dir
}

// check exits on an error, because the figures would be meaningless after it.
func check(err error) {
	if err != nil {
		panic(err)
	}
}
