// Command bench measures interlock beside redsync, bsm/redislock and rueidislock,
// on private servers that it starts on loopback.
//
//	go run .                 everything, in about a quarter of an hour
//	go run . -only far       the parts whose names match
//	go run . -write ../docs  also rewrite the figures and the chart of performance.md
package main

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9/logging"
)

// A bench has the flags, and stands in for a test towards redistest.
type bench struct {
	rounds   int
	length   time.Duration
	brief    bool
	only     *regexp.Regexp
	cleanups []func()
}

func main() {
	b := &bench{}
	flag.IntVar(&b.rounds, "rounds", 7, "rounds of each workload")
	flag.DurationVar(&b.length, "length", 2*time.Second, "length of one round for one contender")
	flag.BoolVar(&b.brief, "brief", false, "only check that everything runs; the figures mean nothing")
	only := flag.String("only", "", "run the parts whose names match this `regexp`")
	docs := flag.String("write", "", "rewrite performance.md and performance.svg in this `folder`")
	profile := flag.String("cpuprofile", "", "write a CPU profile to this `file`")
	flag.Parse()
	if b.brief {
		b.rounds, b.length = 1, 100*time.Millisecond
	}
	var err error
	b.only, err = regexp.Compile(*only)
	if err != nil || b.rounds < 1 || b.length <= 0 || *docs != "" && (b.brief || *only != "") {
		fmt.Fprintln(os.Stderr, "bench: -only takes a regexp, -rounds and -length are positive, and -write needs a full run")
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

	sections := []string{b.machine()}
	rows := b.compare()
	if len(rows) > 0 {
		sections = append(sections, "### Beside the peers\n\n"+comparisonTable(rows))
	}
	for _, s := range solos {
		if b.wants(s.name) {
			b.cleanUp()
			b.progress("%s", s.name)
			sections = append(sections, "### "+s.name+"\n\n"+s.run(b))
		}
	}
	report := strings.Join(sections, "\n")
	fmt.Print(report)
	if *docs != "" {
		writeDocs(*docs, report, chart(rows))
	}
}

func (b *bench) wants(name string) bool { return b.only.MatchString(name) }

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

// check ends the run, since no figure means anything after an error.
func check(err error) {
	if err != nil {
		panic(err)
	}
}
