package deadlock

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/interlock/interlock/internal/wire"
)

// parse reads locks like "a 2: A:p1 | B:x", which is a name, a capacity, the holders and the waiters.
// An entry is a caller and a mode: x, r, p with a number of permits, or u for a reader that
// waits to upgrade. A waiter notes every hold of its caller.
func parse(specs ...string) (locks []*Lock) {
	holds := map[string][]string{}
	for _, spec := range specs {
		head, entries, _ := strings.Cut(spec, ": ")
		k, capacity, state := &Lock{}, int64(0), wire.StateHolding
		_, _ = fmt.Sscan(head, &k.Key, &capacity) // The capacity is optional.
		for i, word := range strings.Fields(entries) {
			if word == "|" {
				state = wire.StateWaiting
				continue
			}
			caller, mode, _ := strings.Cut(word, ":")
			e := wire.Entry{
				Token: fmt.Sprint(k.Key, i), State: state, Stamp: int64(i), Mode: wire.Mode(mode[0]), Capacity: capacity,
				Client: "client", Owner: caller, Notes: map[wire.NoteName]string{},
			}
			_, _ = fmt.Sscan(mode[1:], &e.Permits)
			if mode == "u" {
				e.State, e.Mode = wire.StateUpgrading, wire.Read
			} else if state == wire.StateHolding {
				holds[caller] = append(holds[caller], HoldID(k.Key, e.Stamp))
			}
			k.Entries = append(k.Entries, e)
		}
		locks = append(locks, k)
	}
	for _, k := range locks {
		for _, e := range k.Entries {
			e.Notes[wire.NoteHolds] = strings.Join(holds[e.Owner], "-")
		}
	}
	return locks
}

// describe formats each cycle like "A:a>b B:b>a", starting at its smallest link.
func describe(cycles [][]Link) string {
	var texts []string
	for _, cycle := range cycles {
		var links []string
		for _, link := range cycle {
			links = append(links, link.Hold.Owner+":"+link.Holds.Key+">"+link.Wants.Key)
		}
		first := slices.Index(links, slices.Min(links))
		texts = append(texts, strings.Join(slices.Concat(links[first:], links[:first]), " "))
	}
	slices.Sort(texts)
	return strings.Join(texts, ", ")
}

func TestFind(t *testing.T) {
	for _, test := range []struct {
		name  string
		locks []string
		want  string
	}{
		{"nothing", nil, ""},
		{"chain", []string{"a: A:x | B:x", "b: B:x | C:x"}, ""},
		{"pair", []string{"a: A:x | B:x", "b: B:x | A:x"}, "A:a>b B:b>a"},
		{"itself", []string{"a: A:x | A:x"}, "A:a>a"},
		{"ring", []string{"a: A:x | C:x", "b: B:x | A:x", "c: C:x | B:x"}, "A:a>b B:b>c C:c>a"},
		{"tail", []string{"t: T:x | U:x", "a: A:x | T:x B:x", "b: B:x | A:x"}, "A:a>b B:b>a"},
		{"two apart", []string{"a: A:x | A:x", "b: B:x | C:x", "c: C:x | B:x"}, "A:a>a, B:b>c C:c>b"},
		{"two at one lock", []string{"a: A:r B:r | C:x D:x", "c: C:x | A:x", "d: D:x | B:x"}, "A:a>c C:c>a, B:a>d D:d>a"},
		{"reader joins readers", []string{"a: A:r | B:r", "b: B:x | A:x"}, ""},
		{"reader behind a writer", []string{"a: A:r | W:x B:r", "b: B:x | A:x"}, "A:a>b B:b>a"},
		{"reader ahead of a writer", []string{"a: A:r | B:r W:x", "b: B:x | A:x"}, ""},
		{"reader beside permits", []string{"a 1: A:p1 | B:r", "b: B:x | A:x"}, ""},
		{"a permit will be freed", []string{"a 2: A:p1 F:p1 | B:p1", "b: B:x | A:x"}, ""},
		{"too few will be freed", []string{"a 2: A:p1 F:p1 | B:p2", "b: B:x | A:x"}, "A:a>b B:b>a"},
		{"behind a large request", []string{"a 2: A:p1 | L:p2 B:p1", "b: B:x | A:x"}, "A:a>b B:b>a"},
		{"freed in the end", []string{"a 2: A:p1 F:p1 | B:p1", "b: B:x | A:x", "c: G:x | F:x"}, ""},
		{"upgrade", []string{"a: A:u B:r", "b: A:x | B:x"}, "A:b>a B:a>b"},
		{"upgrade that will be served", []string{"a: A:u B:r | C:x", "b: A:x | D:x"}, ""},
		{"reader behind an upgrade", []string{"a: U:u A:r | B:r", "b: B:x | A:x"}, "A:a>b B:b>a"},
	} {
		if cycles, _ := Find(parse(test.locks...)); describe(cycles) != test.want {
			t.Errorf("%s: got %q, want %q", test.name, describe(cycles), test.want)
		}
	}
}

func TestWhatUndoesACycle(t *testing.T) {
	for name, change := range map[string]func(*Lock){
		"a raised capacity": func(k *Lock) { k.Capacity = 2 },
		"a release":         func(k *Lock) { k.Entries[0].State = wire.StateReleased },
		"a detachment":      func(k *Lock) { k.Entries[0].Notes[wire.NoteDetachment] = "1" },
		"another client":    func(k *Lock) { k.Entries[0].Client = "other" },
		"another grant":     func(k *Lock) { k.Entries[0].Stamp++ },
	} {
		locks := parse("a 1: A:p1 | B:p1", "b: B:x | A:x")
		if _, stuck := Find(locks); len(stuck) != 2 {
			t.Fatalf("%d locks are stuck at first", len(stuck))
		}
		change(locks[0])
		if cycles, stuck := Find(locks); len(cycles)+len(stuck) > 0 {
			t.Errorf("%s leaves %q, and %d locks stuck", name, describe(cycles), len(stuck))
		}
	}
}

// A stuck waiter always waits for another stuck waiter, so Find must also return a cycle.
func TestStuckLocksAlwaysComeWithACycle(t *testing.T) {
	random, deadlocked := rand.New(rand.NewPCG(1, 2)), 0
	for range 2000 {
		entry := func(mode string) string { return fmt.Sprintf(" %c:%s", 'A'+random.IntN(8), mode) }
		modes := []string{"x", "r", "p1", "p2"}
		var specs []string
		for name := range 4 {
			mode := modes[random.IntN(4)]
			spec := fmt.Sprint(name, " 3:", entry(mode))
			if mode != "x" {
				spec += entry(modes[1+random.IntN(2)])
			}
			spec += " |"
			for range random.IntN(3) {
				spec += entry(modes[random.IntN(4)])
			}
			specs = append(specs, spec)
		}
		cycles, stuck := Find(parse(specs...))
		if (len(cycles) > 0) != (len(stuck) > 0) {
			t.Fatalf("%q: %d locks are stuck, and the cycles are %q", specs, len(stuck), describe(cycles))
		}
		for _, cycle := range cycles {
			deadlocked++
			for i, link := range cycle {
				if link.Wants != cycle[(i+1)%len(cycle)].Holds || !slices.Contains(stuck, link.Wants) {
					t.Fatalf("%q: %q is not a cycle of stuck locks", specs, describe(cycles))
				}
			}
		}
	}
	if deadlocked < 100 {
		t.Errorf("only %d cycles were found", deadlocked)
	}
}
