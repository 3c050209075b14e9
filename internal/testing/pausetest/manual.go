package pausetest

import (
	"context"
	"errors"
	"os"
	"regexp"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// Recipe returns the one block of code in that language on a page of the manual.
func Recipe(t redistest.T, page, language string) string {
	t.Helper()
	text, err := os.ReadFile(page)
	if err != nil {
		t.Fatalf("%v", err)
	}
	blocks := regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllSubmatch(text, -1)
	if len(blocks) != 1 {
		t.Fatalf("%s has %d blocks of %s", page, len(blocks), language)
	}
	return string(blocks[0][1])
}

// Retry does what the manual says: it repeats a change after any error. It reports whether a lease was lost on the way.
func Retry(change func(context.Context) error) (lost bool) {
	for {
		err := change(context.Background())
		if err == nil {
			return lost
		}
		if errors.Is(err, interlock.ErrLeaseLost) && !interlock.NeverRan(err) {
			lost = true
		}
	}
}
