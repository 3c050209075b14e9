package partition

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// A fleet is the entries of some workers.
type fleet struct {
	entries []Worker
	fence   int64
}

func (f *fleet) join(partitions int) {
	f.fence++
	id := fmt.Sprint("w", f.fence)
	f.entries = append(f.entries, Worker{ID: id, Fence: f.fence, Position: NoPosition, Partitions: partitions})
}

func (f *fleet) leave(id string) {
	f.entries = slices.DeleteFunc(f.entries, func(w Worker) bool { return w.ID == id })
}

// settle makes each worker write its position.
func (f *fleet) settle() {
	f.entries = Arrange(f.entries)
	for position := range f.entries {
		if w := &f.entries[position]; w.Position != position {
			f.fence++
			w.Fence = f.fence
			w.Position = position
		}
	}
}

func (f *fleet) owners() []string { return Assign(Arrange(f.entries)) }

func countByOwner(owners []string) map[string]int {
	counts := map[string]int{}
	for _, id := range owners {
		counts[id]++
	}
	return counts
}

func checkEven(t *rapid.T, owners []string, workers []Worker) {
	counts := countByOwner(owners)
	base := len(owners) / len(workers)
	for _, w := range workers {
		if count := counts[w.ID]; count != base && count != base+1 {
			t.Fatalf("%s has %d of %d partitions among %d workers", w.ID, count, len(owners), len(workers))
		}
		delete(counts, w.ID)
	}
	if len(counts) > 0 {
		t.Fatalf("these own partitions, and should not: %v", slices.Collect(maps.Keys(counts)))
	}
}

func moved(before, after []string) (count int) {
	for p := range before {
		if before[p] != after[p] {
			count++
		}
	}
	return count
}

func TestSharesStayEvenAndFewPartitionsMove(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 4096).Draw(t, "partitions")
		f := &fleet{}
		for range rapid.IntRange(1, 120).Draw(t, "workers") {
			f.join(n)
		}
		for range 10 {
			f.settle()
			before := f.owners()
			var limit int
			if len(f.entries) == 1 || rapid.Bool().Draw(t, "joins") {
				f.join(n)
				limit = n / len(f.entries)
			} else {
				id := rapid.SampledFrom(f.entries).Draw(t, "leaver").ID
				f.leave(id)
				limit = 2 * countByOwner(before)[id]
			}
			after := f.owners()
			if len(after) != n {
				t.Fatalf("%d of %d partitions have an owner", len(after), n)
			}
			checkEven(t, after, f.entries)
			if count := moved(before, after); count > limit {
				t.Fatalf("%d partitions moved, want at most %d", count, limit)
			}
		}
	})
}

// anyEntries have positions that are missing, repeated or too high, and several entries for some workers.
func anyEntries(t *rapid.T, partitions *rapid.Generator[int]) (entries []Worker) {
	for fence := range rapid.Int64Range(1, 30).Draw(t, "entries") {
		entries = append(entries, Worker{
			ID:         fmt.Sprint("w", rapid.IntRange(0, 30).Draw(t, "id")),
			Fence:      fence,
			Position:   rapid.IntRange(-2, 30).Draw(t, "position"),
			Partitions: partitions.Draw(t, "partitions"),
		})
	}
	return entries
}

func TestTheOrderOfTheEntriesMakesNoDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		entries := anyEntries(t, rapid.IntRange(1, 100))
		shuffled := rapid.Permutation(entries).Draw(t, "shuffled")
		if a, b := Assign(Arrange(entries)), Assign(Arrange(shuffled)); !slices.Equal(a, b) {
			t.Fatalf("got %v and %v", a, b)
		}
	})
}

func TestWritingAPositionMovesNothing(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		entries := anyEntries(t, rapid.Just(100))
		arranged := Arrange(entries)
		checkEven(t, Assign(arranged), arranged)
		position := rapid.IntRange(0, len(arranged)-1).Draw(t, "writer")
		entry := arranged[position]
		if entry.Position == position {
			return
		}
		entry.Position = position
		entry.Fence = 1000
		if count := moved(Assign(arranged), Assign(Arrange(append(entries, entry)))); count > 0 {
			t.Fatalf("%d partitions moved", count)
		}
	})
}

func TestWorkersThatDisagreeShareWhatTheyKnow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		arranged := Arrange(anyEntries(t, rapid.SampledFrom([]int{40, 100})))
		larger := slices.DeleteFunc(slices.Clone(arranged), func(w Worker) bool { return w.Partitions == 40 })
		owners := Assign(arranged)
		switch len(larger) {
		case 0:
			checkEven(t, owners, arranged)
		case len(arranged):
			checkEven(t, owners[:100], arranged)
		default:
			checkEven(t, owners[:40], arranged)
			checkEven(t, owners[40:100], larger)
		}
	})
}

// Workers of different releases must agree.
func TestTheAssignmentNeverChanges(t *testing.T) {
	owners := Assign(Arrange([]Worker{
		{ID: "c", Fence: 1, Position: 7, Partitions: 12},
		{ID: "a", Fence: 2, Position: 0, Partitions: 12},
		{ID: "d", Fence: 3, Position: 0, Partitions: 14},
		{ID: "b", Fence: 4, Position: 1, Partitions: 12},
	}))
	if got, want := strings.Join(owners, ""), "aaadcccddbbbdd"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestNoWorkersOwnNothing(t *testing.T) {
	if owners := Assign(Arrange(nil)); len(owners) > 0 {
		t.Fatalf("got %v", owners)
	}
}
