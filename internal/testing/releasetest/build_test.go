package releasetest

import (
	"archive/zip"
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

const (
	format1Commit = "d520073d7f47778e59ba58c7a94bf8e8b9409c2c"
	format2Commit = "08afd16884d004d65c023f3cb084048168f78527"

	repositoryRoot = "../../.."
)

// A build is the worker program, compiled against one version of the library.
type build struct {
	name    string
	commit  string // empty for the working tree
	program string
	setUp   string // each worker's first command, if any
}

// with returns the same build, but its workers run the command setUp when they start.
func (b build) with(setUp string) build {
	b.setUp = setUp
	return b
}

func (b build) knowsFormat2() bool { return b.commit != format1Commit }

// builds are all the builds under test.
type builds struct{ format1, format2, current build }

func buildAll(t *testing.T) builds {
	t.Helper()
	return builds{
		format1: buildRelease(t, "format1", format1Commit),
		format2: buildRelease(t, "format2", format2Commit),
		current: build{name: "current", program: compile(t, "worker")},
	}
}

// buildRelease extracts a commit, adds the working tree's ./worker to it, and compiles that worker.
// The name is also the build tag.
func buildRelease(t *testing.T, name, commit string) build {
	t.Helper()
	archive, err := git(t, "archive", "--format=zip", commit).Output()
	if err != nil {
		if os.Getenv("INTERLOCK_REQUIRE_REDIS") != "" {
			t.Fatalf("a git checkout with commit %s is required: %v", commit, err)
		}
		t.Skipf("no git checkout with commit %s: %v", commit, err)
	}
	files, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	must(t, err)
	tree := t.TempDir()
	source := filepath.Join(tree, "worker")
	must(t, os.CopyFS(tree, files))
	must(t, os.CopyFS(source, os.DirFS("worker")))
	// Go's build cache cannot help, because the directory is new. Without optimisation, the library compiles in half the time.
	const unoptimised = "-gcflags=github.com/interlock/interlock/...=-N -l -dwarf=false"
	return build{name: name, commit: commit, program: compile(t, source, "-tags="+name, unoptimised)}
}

// compile builds the main package in the directory source, and returns the path of the program.
func compile(t *testing.T, source string, flags ...string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "worker.exe") // Windows needs the suffix.
	// The worker's command library-dir needs the source paths that -trimpath would remove.
	args := append([]string{"build", "-race=false", "-trimpath=false", "-buildvcs=false", "-ldflags=-w", "-o", program}, flags...)
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = source
	cmd.Env = append(cmd.Environ(), "GOWORK=off")
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("build %s: %v\n%s", source, err, out)
	}
	return program
}

// checkOrigin checks that a worker contains the version of the library that its build claims.
//
// Behaviour cannot show this, because the working tree may behave exactly like the latest release.
// So the worker reports the directory that its library was compiled from. For a release, git then
// compares that directory with the commit.
func checkOrigin(f *fleet, b build) {
	dir := f.start(b).send("library-dir").answer()
	reported, err := os.Stat(dir)
	must(f.T, err)
	root, err := os.Stat(repositoryRoot)
	must(f.T, err)
	isWorkingTree := os.SameFile(reported, root)
	if isWorkingTree != (b.commit == "") {
		f.Fatalf("the build %s has the library from %s", b.name, dir)
	}
	if isWorkingTree {
		return
	}

	index := filepath.Join(f.TempDir(), "index") // The repository's own index must not change.
	for _, args := range [][]string{{"read-tree", b.commit}, {"-c", "core.fileMode=false", "diff", "--exit-code", "--stat"}} {
		cmd := git(f.T, args...)
		cmd.Env = append(cmd.Environ(), "GIT_INDEX_FILE="+index, "GIT_WORK_TREE="+dir)
		if out, err := cmd.CombinedOutput(); err != nil {
			f.Fatalf("the library of the build %s differs from commit %s: %v\n%s", b.name, b.commit, err, out)
		}
	}
}

func git(t *testing.T, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), "git", args...)
	cmd.Dir = repositoryRoot
	return cmd
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
