package releasetest

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const firstRelease = "d520073d7f47778e59ba58c7a94bf8e8b9409c2c"

// A release is the worker, built against one version of the library.
type release struct {
	name, program string
	setUp         string // each worker's first command, if any
}

func (r release) with(setUp string) release {
	r.setUp = setUp
	return r
}

func buildReleases(t *testing.T) (released, current release) {
	t.Helper()
	archive, err := exec.CommandContext(t.Context(), "git", "-C", "../..", "archive", "--format=zip", firstRelease).Output()
	if err != nil {
		if os.Getenv("INTERLOCK_REQUIRE_REDIS") != "" {
			t.Fatalf("a git checkout with commit %s is required: %v", firstRelease, err)
		}
		t.Skipf("no git checkout with commit %s: %v", firstRelease, err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	must(t, err)
	tree := t.TempDir()
	source := filepath.Join(tree, "worker")
	must(t, os.CopyFS(tree, files))
	must(t, os.CopyFS(source, os.DirFS("worker")))
	// Go's cache never has a tree in a new directory, and without optimisation it builds in half the time.
	const quickly = "-gcflags=github.com/interlock/interlock/...=-N -l -dwarf=false"
	return build(t, "released", source, "-tags=released", quickly), build(t, "current", "worker")
}

func build(t *testing.T, name, source string, flags ...string) release {
	t.Helper()
	program := filepath.Join(t.TempDir(), "worker.exe") // Windows needs the suffix.
	args := append([]string{"build", "-race=false", "-buildvcs=false", "-ldflags=-w", "-o", program}, flags...)
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = source
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build the %s worker: %v\n%s", name, err, out)
	}
	return release{name: name, program: program}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
