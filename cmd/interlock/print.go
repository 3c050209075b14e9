package main

import (
	"encoding/json"
	"fmt"
	"maps"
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
	mode := string(e.Mode)
	if e.Mode == interlock.ModePermits {
		mode = fmt.Sprint("permits:", e.Permits)
	}
	owner := e.Owner
	var fence, left string // A waiter has neither.
	if e.Since.IsZero() {
		owner = "(another library)"
		left = span(now, e.Expires)
	} else if e.Fence != 0 {
		fence = strconv.FormatInt(e.Fence, 10)
		left = span(now, e.Expires)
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

func printLines(lines []string) error {
	for _, line := range lines {
		if err := printLine("%s", line); err != nil {
			return err
		}
	}
	return nil
}

// printMessage writes one line to the standard error.
func printMessage(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "interlock:", message(fmt.Sprintf(format, args...)))
}

// message returns the text of an error in a form that is safe to print.
func message(text string) string { return escape(redact(strings.TrimPrefix(text, "interlock: "))) }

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

// A result is what a command prints with --json.
type result interface {
	inspection | []interlock.State | []interlock.Entry | []interlock.Deadlock | interlock.Leader | []interlock.Finding
}

func printJSON[R result](value R) error {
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
