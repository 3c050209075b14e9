package examples_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alicebob/miniredis/v2"
)

func TestExamplesPrintWhatTheyPromise(t *testing.T) {
	dir := t.TempDir()
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-race=false", "-o", dir, "./...").CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	// Instances print in any order, so the lines are sorted. These are regular expressions.
	for name, want := range map[string]string{
		"transfer":   "{alice 80} {bob 120}\n",
		"cron":       "(sent the report\n){3}",
		"migration":  "cannot start: the database is busy\nmigrated\nserving\nserving\n",
		"leader":     "following a:8080\nfollowing b:8080\nfollowing c:8080\n",
		"cache":      "fetching\n(got 9.99\n){3}",
		"fence":      "balance: 101\nthe next holder's write: <nil>\nthe paused holder's write: refused\n",
		"idempotent": "200 paid 10 euros\n422 the key was used for another order\ndisconnected\npaying 10 euros\n",
		"tenants":    "acme 200\nacme 200\nacme 429\nglobex 200\n",
		"workerid":   "(a process has the id \\d+\n){3}",
		"partitions": "a has shard 0\na has shard 1\na has shard 2\na has shard 3\nb has shard 2\nb has shard 3\n",
		"pool":       "(job [0-4] runs on gpu-[01]\n){5}",
	} {
		t.Run(name, func(t *testing.T) {
			server := miniredis.RunT(t)
			server.ClockTTL(true)
			cmd := exec.CommandContext(t.Context(), filepath.Join(dir, name))
			cmd.Env = append(os.Environ(), "REDIS_URL=redis://"+server.Addr())
			out, err := cmd.CombinedOutput()
			got := strings.Join(slices.Sorted(strings.Lines(string(out))), "")
			if err != nil || !regexp.MustCompile("^"+want+"$").MatchString(got) {
				t.Fatalf("got %v and\n%s", err, out)
			}
		})
	}
}

func TestExamplesCanBeCopied(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.Imports}}", "./...").CombinedOutput()
	if err != nil || strings.Contains(string(imports), "interlock/internal") {
		t.Fatalf("got %v, and these imports:\n%s", err, imports)
	}
}
