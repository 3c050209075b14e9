package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/interlock/interlock"
)

var entryColumns = []string{"ROLE", "OWNER", "MODE", "FENCE", "AGE", "LEFT", "METADATA"}

func entryRow(role string, e interlock.Entry, now time.Time) []string {
	owner, mode, fence, left := e.Owner, string(e.Mode), "", ""
	if e.Mode == interlock.ModePermits {
		mode = fmt.Sprint("permits:", e.Permits)
	}
	if e.Since.IsZero() {
		owner, left = "(another library)", span(now, e.Expires)
	} else if e.Fence != 0 {
		fence, left = strconv.FormatInt(e.Fence, 10), span(now, e.Expires)
	}
	var metadata []string
	for _, key := range slices.Sorted(maps.Keys(e.Metadata)) {
		metadata = append(metadata, key+"="+e.Metadata[key])
	}
	return []string{role, owner, mode, fence, span(e.Since, now), left, strings.Join(metadata, " ")}
}

// span is empty if either time is unknown.
func span(from, to time.Time) string {
	if from.IsZero() || to.IsZero() {
		return ""
	}
	d := max(to.Sub(from), 0)
	if d < 10*time.Second {
		return d.Round(100 * time.Millisecond).String()
	}
	return d.Round(time.Second).String()
}

func printTable(rows [][]string) error {
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = cmp.Or(escape(cell), "-")
		}
		if _, err := fmt.Fprintln(table, strings.Join(cells, "\t")); err != nil {
			return err
		}
	}
	return table.Flush()
}

// escape keeps other people's text from acting on the terminal.
func escape(text string) string {
	var out strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		piece := text[:size]
		if !strconv.IsPrint(r) || r == utf8.RuneError {
			piece = strings.Trim(strconv.Quote(piece), `"`)
		}
		out.WriteString(piece)
		text = text[size:]
	}
	return out.String()
}

// printJSON also escapes the control characters that JSON allows, such as DEL and CSI.
func printJSON[V interlock.State | []interlock.State | []interlock.Entry](value V) error {
	text, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	var out strings.Builder
	for _, r := range string(text) {
		if r == '\n' || strconv.IsPrint(r) {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, `\u%04x`, unit)
		}
	}
	_, err = fmt.Println(out.String())
	return err
}
