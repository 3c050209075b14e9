package main

import (
	"os"
	"path/filepath"
	"testing"
)

func TestThePageHasAPlaceForEveryTable(t *testing.T) {
	for _, table := range tables {
		if _, _, err := aroundTable("../docs", table.name); table.onPage && err != nil {
			t.Error(err)
		}
	}
}

func TestWritingATableLeavesTheRest(t *testing.T) {
	const (
		before = "<!-- bench: overload -->\nkept\n<!-- end of overload -->\n<!-- bench: load -->\n"
		after  = "<!-- end of load -->\nThe method.\n"
	)
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, pageName), []byte(before+"old\n"+after), 0o600))
	check(writeTable(dir, "load", "new\n", "<svg/>"))
	if writeTable(dir, "stall", "new\n", "") == nil {
		t.Error("a table without markers was written")
	}

	for file, want := range map[string]string{
		pageName:   before + "new\n\n![The load table as a chart](load.svg)\n" + after,
		"load.svg": "<svg/>",
	} {
		if got, err := os.ReadFile(filepath.Join(dir, file)); string(got) != want {
			t.Errorf("%s has %q (%v), want %q", file, got, err, want)
		}
	}
}
