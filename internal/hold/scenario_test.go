package hold_test

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/hold"
)

var update = flag.Bool("update", false, "rewrite the effects in testdata from what the table does")

// TestScenarios plays the scripts in testdata. testdata/README.md explains how to read and write them.
func TestScenarios(t *testing.T) {
	for _, file := range scenarioFiles(t) {
		t.Run(filepath.Base(file), func(t *testing.T) {
			want := readFile(t, file)
			got := play(t, want)
			if *update {
				if err := os.WriteFile(file, []byte(got), 0o600); err != nil {
					t.Fatal(err)
				}
				return
			}
			gotLines, wantLines := strings.Split(got+"\n", "\n"), strings.Split(want+"\n", "\n")
			for i := range min(len(gotLines), len(wantLines)) {
				if gotLines[i] != wantLines[i] {
					t.Fatalf("%s:%d:\n got %s\nwant %s", file, i+1, gotLines[i], wantLines[i])
				}
			}
		})
	}
}

func scenarioFiles(t *testing.T) []string {
	files, err := filepath.Glob("testdata/*.txt")
	if err != nil || len(files) == 0 {
		t.Fatalf("no scenarios: %v", err)
	}
	return files
}

func readFile(t *testing.T, file string) string {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// play runs the events of a script, and returns the script with the effects that they had.
func play(t *testing.T, script string) string {
	var out strings.Builder
	var c *client
	for line := range strings.Lines(script) {
		if strings.HasPrefix(line, " ") {
			continue
		}
		out.WriteString(line)
		switch {
		case strings.HasPrefix(line, "== "):
			c = newClient(t, &out)
		case line != "\n" && !strings.HasPrefix(line, "#"):
			c.run(event{t, strings.Fields(line)})
		}
	}
	return out.String()
}

// An event is one line of a script: a verb, its arguments, and then options such as "try" or "ttl=1s".
type event struct {
	t     *testing.T
	words []string
}

func (e event) option(name string) (value string, found bool) {
	for _, word := range e.words[1:] {
		if key, value, _ := strings.Cut(word, "="); key == name {
			return value, true
		}
	}
	return "", false
}

func (e event) has(name string) bool {
	_, found := e.option(name)
	return found
}

func (e event) wait() hold.Wait {
	switch {
	case e.has("try"):
		return hold.NoWait
	case e.has("maxwait"):
		return hold.WaitThroughOutage
	}
	return hold.WaitForHolders
}

func (e event) text(name string) string {
	value, _ := e.option(name)
	return value
}

func (e event) number(name string, otherwise int64) int64 {
	if !e.has(name) {
		return otherwise
	}
	n, err := strconv.ParseInt(e.text(name), 10, 64)
	if err != nil {
		e.t.Fatalf("%v: %v", e.words, err)
	}
	return n
}

func (e event) duration(name string, otherwise time.Duration) time.Duration {
	if !e.has(name) {
		return otherwise
	}
	return e.parseDuration(e.text(name))
}

func (e event) parseDuration(text string) time.Duration {
	d, err := time.ParseDuration(text)
	if err != nil {
		e.t.Fatalf("%v: %v", e.words, err)
	}
	return d
}

// serverTime reads an option that is a time of the server's clock.
func (e event) serverTime(name string, otherwise int64) int64 {
	if !e.has(name) {
		return otherwise
	}
	return start.Add(e.duration(name, 0)).UnixMicro()
}

// start is when every scenario begins. Scripts give all times as the time since then.
var start = time.Unix(1_800_000_000, 0)

func sinceStart(serverTime int64) time.Duration { return time.UnixMicro(serverTime).Sub(start) }

// fields lists the options of an effect, and leaves out those that have their zero value.
type fields []string

func (f *fields) flag(name string, on bool) {
	if on {
		*f = append(*f, name)
	}
}

func (f *fields) number(name string, n int64) { f.flag(fmt.Sprint(name, "=", n), n != 0) }

func (f *fields) duration(name string, d time.Duration) { f.flag(name+"="+d.String(), d != 0) }

func (f *fields) serverTime(name string, t int64) { f.flag(name+"="+sinceStart(t).String(), t != 0) }

func (f fields) String() string { return strings.Join(f, " ") }

// Three places describe the transitions: the table in state.go, the diagram in the design, and the scenarios.
func TestEveryTransitionHasAScenarioAndIsInTheDiagram(t *testing.T) {
	edges := func(text, pattern string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, match[1]+" -> "+match[2])
		}
		slices.Sort(found)
		return slices.Compact(found)
	}
	var scripts strings.Builder
	for _, file := range scenarioFiles(t) {
		scripts.WriteString(readFile(t, file))
	}
	allowed := hold.Transitions()
	for place, found := range map[string][]string{
		"the scenarios":  edges(scripts.String(), `: (\w+) -> (\w+)`),
		"docs/design.md": edges(readFile(t, "../../docs/design.md"), `(\w+) --> (\w+)`),
	} {
		for _, edge := range slices.Concat(allowed, found) {
			if inTable, inPlace := slices.Contains(allowed, edge), slices.Contains(found, edge); inTable != inPlace {
				t.Errorf("%s: in the table: %t; in %s: %t", edge, inTable, place, inPlace)
			}
		}
	}
}
