package hold

import (
	"errors"
	"fmt"
	"testing"
)

// Transitions lists the allowed changes of state.
func Transitions() (edges []string) {
	for _, from := range states {
		for _, to := range from.next {
			edges = append(edges, fmt.Sprint(from.name, " -> ", to))
		}
	}
	return edges
}

// No event causes an illegal transition, so this test makes one itself.
func TestIllegalTransitionIsReported(t *testing.T) {
	table := NewTable(Config{})
	(&hold{table: table, state: lost}).setState(held)
	if w := table.Flush(nil).Warnings; len(w) != 1 || !errors.Is(w[0].Err, ErrIllegalTransition) {
		t.Fatalf("got the warnings %v", w)
	}
}
