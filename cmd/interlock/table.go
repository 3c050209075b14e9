package main

import (
	"bufio"
	"cmp"
	"iter"
	"math"
	"os"
	"slices"
	"strings"
	"unicode/utf8"
)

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
	for total > width && slices.Max(widths) > minColumn {
		widest := slices.Index(widths, slices.Max(widths))
		widths[widest]--
		total--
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
	runes := []rune(text)
	tail := width / 2
	head := width - tail - 1
	return string(runes[:head]) + "…" + string(runes[len(runes)-tail:])
}
