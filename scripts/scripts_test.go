package scripts

import (
	"flag"
	"io/fs"
	"os/exec"
	"regexp"
	"strings"
	"testing"
)

var withLuacheck = flag.Bool("luacheck", false, "run luacheck, which must be installed")

func includePaths(t *testing.T) []string {
	t.Helper()
	paths, err := fs.Glob(files, "include/*.lua")
	if err != nil || len(paths) == 0 {
		t.Fatalf("found no includes: %v", err)
	}
	return paths
}

func TestIncludesOnlyDefine(t *testing.T) {
	// A line that is not indented must be empty, a comment, a definition, or the end of a function.
	allowed := regexp.MustCompile(`^(\s|--|local |end\n)`)
	for _, path := range includePaths(t) {
		text, err := files.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		for line := range strings.Lines(string(text)) {
			if !allowed.MatchString(line) {
				t.Errorf("%s has a statement outside a function: %s", path, line)
			}
		}
	}
}

// TestLuacheck checks each script exactly as Redis gets it. It also checks each include without
// a script around it, where KEYS, ARGV and the locals of a script are undefined.
func TestLuacheck(t *testing.T) {
	if !*withLuacheck {
		t.Skip("needs -luacheck")
	}
	sources := map[string]string{"check.lua": Check, "command.lua": Command, "guard.lua": Guard}
	for _, script := range All {
		sources[script.Name+".lua"] = script.Source
		if script.Checked != nil {
			sources["checked "+script.Name+".lua"] = script.Checked.Source
		}
	}
	for _, path := range includePaths(t) {
		sources[path] = load(strings.TrimSuffix(path, ".lua")).Source
	}

	for path, source := range sources {
		luacheck := exec.CommandContext(t.Context(), "luacheck", "--no-color", "--codes", "--filename", "scripts/"+path, "-")
		luacheck.Dir = ".."
		luacheck.Stdin = strings.NewReader(source)
		if output, err := luacheck.CombinedOutput(); err != nil {
			t.Errorf("luacheck: %v. Its line numbers count in the joined source.\n%s", err, output)
		}
	}
}
