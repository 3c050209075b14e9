//go:build unix

package main

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/pausetest"
)

func TestTheManualShowsTheTestedStatements(t *testing.T) {
	recipe := regexp.MustCompile(`--.*`).ReplaceAllString(pausetest.Recipe(t, "../../docs/data.md", "sql"), "")
	var shown []string
	for statement := range strings.SplitSeq(strings.TrimSuffix(recipe, ";\n"), ";") {
		shown = append(shown, strings.TrimSpace(statement))
	}
	tested := []string{accountsTable, changesTable, claimAccount, "BEGIN", recordChange, writeAccount, "COMMIT"}
	if !slices.Equal(shown, tested) {
		t.Errorf("the page has\n%q\nand the tests run\n%q", shown, tested)
	}
}

func TestRepeatedChangesAreMadeOnce(t *testing.T) {
	_, db := startPostgres(t)
	w := locktest.RealWorld(t)
	locks := w.Node().Client
	// A real table has more columns that need a value.
	_, err := db.Exec(t.Context(), `ALTER TABLE accounts ADD owner text NOT NULL;
		INSERT INTO accounts (id, owner) VALUES ('a', 'Alice'), ('b', 'Bob')`)
	w.OK(err)
	for range 2 {
		w.OK(deposit(t.Context(), locks, db, "first", "a", 100))
		w.OK(transfer(t.Context(), locks, db, "second", "a", "b", 30))
		w.OK(appendLine(t.Context(), locks, db, "third", "journal", "paid"))
	}
	w.Assert(balanceOf(t, db, "a") == 70, "Alice has %d", balanceOf(t, db, "a"))
	w.Assert(balanceOf(t, db, "b") == 30, "Bob has %d", balanceOf(t, db, "b"))
	var text string
	w.OK(db.QueryRow(t.Context(), `SELECT body->>'text' FROM documents`).Scan(&text))
	w.Assert(text == "paid\n", "the journal has %q", text)
}
