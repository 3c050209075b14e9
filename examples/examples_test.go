package examples_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

func TestExamplesPrintWhatTheyPromise(t *testing.T) {
	for name, want := range map[string]string{
		"transfer": "{alice 80} {bob 120}\n",
		"cron":     "ran tick 0\nran tick 1\nran tick 2\n",
		"leader":   strings.Repeat("elected\nstepping down\n", 3),
		"cache":    "filling the cache\n" + strings.Repeat("got 42\n", 3),
		"fence":    "new holder's write accepted: true\nstale holder's write accepted: false\n",
	} {
		t.Run(name, func(t *testing.T) {
			cmd := exec.CommandContext(t.Context(), "go", "run", "-race=false", "./"+name)
			cmd.Env = append(os.Environ(), "REDIS_URL=")
			if got, err := cmd.CombinedOutput(); err != nil || string(got) != want {
				t.Fatalf("got %v and\n%s", err, got)
			}
		})
	}
}
