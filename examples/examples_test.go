package examples_test

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

func TestExamplesPrintWhatTheyPromise(t *testing.T) {
	// Replicas print in any order, so the lines are sorted.
	for name, want := range map[string]string{
		"transfer":  "{alice 80} {bob 120}\n",
		"cron":      strings.Repeat("sent the report\n", 3),
		"migration": "cannot start: the database is busy\nmigrated\nserving\nserving\n",
		"leader":    "following a:8080\nfollowing b:8080\nfollowing c:8080\n",
		"cache":     "fetching\n" + strings.Repeat("got 9.99\n", 3),
		"fence":     "new holder's write accepted: true\nstale holder's write accepted: false\n",
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), "go", "run", "-race=false", "./"+name)
			cmd.Env = append(os.Environ(), "REDIS_URL=")
			out, err := cmd.CombinedOutput()
			if got := strings.Join(slices.Sorted(strings.Lines(string(out))), ""); err != nil || got != want {
				t.Fatalf("got %v and\n%s", err, out)
			}
		})
	}
}
