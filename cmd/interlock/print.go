package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"fmt"
	"iter"
	"maps"
	"math"
	"os"
	"slices"
	"strconv"
	"strings"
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

// printLine writes one line to the standard output.
func printLine(format string, args ...any) error {
	_, err := fmt.Println(escape(fmt.Sprintf(format, args...)))
	return err
}

func printTable(rows [][]string) error {
	out := bufio.NewWriter(os.Stdout)
	for line := range tableLines(rows, math.MaxInt) {
		_, _ = out.WriteString(line + "\n") // Flush has the error.
	}
	return out.Flush()
}

const (
	columnGap = 2
	// minColumn is the least width to which a column is cut. A narrower one would be unreadable.
	minColumn = 12
)

// tableLines aligns rows of equal length. To fit a width, it cuts the widest columns.
func tableLines(rows [][]string, width int) iter.Seq[string] {
	shown := func(cell string) string { return cmp.Or(escape(cell), "-") }
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(shown(cell)))
		}
	}
	total := columnGap * (len(widths) - 1)
	for _, w := range widths {
		total += w
	}
	for ; total > width && slices.Max(widths) > minColumn; total-- {
		widths[slices.Index(widths, slices.Max(widths))]--
	}
	return func(yield func(string) bool) {
		for _, row := range rows {
			var line strings.Builder
			padding := 0
			for i, cell := range row {
				cell = shorten(shown(cell), widths[i])
				line.WriteString(strings.Repeat(" ", padding) + cell)
				padding = widths[i] - utf8.RuneCountInString(cell) + columnGap
			}
			if !yield(line.String()) {
				return
			}
		}
	}
}

// shorten drops the middle of a text, since names and owners tend to differ at their ends.
func shorten(text string, width int) string {
	if utf8.RuneCountInString(text) <= width {
		return text
	}
	runes, tail := []rune(text), width/2
	return string(runes[:width-tail-1]) + "…" + string(runes[len(runes)-tail:])
}

// escape escapes control characters, so that text from other clients cannot control the terminal.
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

func printJSON[V interlock.State | []interlock.State | []interlock.Entry | []interlock.Deadlock | interlock.Leader | []interlock.Finding](value V) error {
	return printEncoded(json.MarshalIndent(value, "", "  "))
}

// printEncoded also escapes the control characters that JSON allows, such as DEL and CSI.
func printEncoded(text []byte, err error) error {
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
