package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/interlock/interlock"
)

const (
	// minPause is the least time between two listings of the live view.
	minPause = time.Second
	// staleAfter is when to warn that a listing hangs. go-redis takes much longer to give up.
	staleAfter = 5 * time.Second
	// On a screen narrower than fullWidth, two columns are left out to make room for the names.
	fullWidth = 100
)

// A listing is the result of one scan of the locks, or its error.
type listing struct {
	states []interlock.State
	at     time.Time // by the server's clock
	err    error
}

// watchLocks draws the locks until a signal ends the process. Like top it leaves its last frame
// on the screen, and between frames the terminal is in its usual modes, so there is nothing to restore.
func watchLocks(c *connection, chosen selection) error {
	if err := enableEscapes(os.Stdout); err != nil {
		return err
	}
	redraw := make(chan os.Signal, 1)
	catch(redraw, redrawSignals)
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	listings := make(chan listing)
	go pollLocks(ctx, c, chosen, listings)

	shown := <-listings
	if shown.err != nil {
		return shown.err
	}
	_, height := screenSize()
	fmt.Print(strings.Repeat("\n", height-1)) // What was on the screen goes to the scrollback.
	stale := time.NewTimer(staleAfter)
	for {
		if err := draw(shown, chosen.order); err != nil {
			return err
		}
		select {
		case next := <-listings:
			// In an outage the last listing stays, under the error.
			shown.err = next.err
			if next.err == nil {
				shown = next
				stale.Reset(staleAfter)
			}
		case <-stale.C:
			if shown.err == nil {
				shown.err = errors.New("waiting for the next listing")
			}
		case <-redraw:
		}
	}
}

// pollLocks sends listings until ctx ends. It pauses for at least as long as the last one took, so
// that it cannot keep Redis busy.
func pollLocks(ctx context.Context, c *connection, chosen selection, listings chan<- listing) {
	for {
		began := time.Now()
		states, err := chosen.read(ctx, c)
		pause := minPause
		if err == nil {
			pause = max(pause, time.Since(began))
		}
		select {
		case listings <- listing{states: states, at: c.now(), err: err}:
			time.Sleep(pause)
		case <-ctx.Done():
			return
		}
	}
}

func isTerminal(f *os.File) bool {
	_, _, err := terminalSize(f)
	return err == nil
}

// screenSize guesses for a terminal that does not know its size.
func screenSize() (width, height int) {
	width, height, _ = terminalSize(os.Stdout)
	return cmp.Or(width, 80), cmp.Or(height, 24)
}

// The control sequences of a frame.
const (
	cursorHome      = "\x1b[H"
	eraseRestOfLine = "\x1b[K"
	eraseBelow      = "\x1b[J"
	wrapOff, wrapOn = "\x1b[?7l", "\x1b[?7h"
)

// draw overwrites the last frame, since clearing it first would flicker.
func draw(l listing, order string) error {
	width, height := screenSize()
	// The last row is the cursor's. The last column stays empty, or erasing would take its character.
	width--
	height--
	var frame strings.Builder
	frame.WriteString(cursorHome + wrapOff) // Some characters are two columns wide.
	for _, line := range l.lines(order, width, height) {
		runes := []rune(line)
		frame.WriteString(string(runes[:min(len(runes), width)]) + eraseRestOfLine + "\n")
	}
	frame.WriteString(eraseBelow + wrapOn)
	_, err := fmt.Print(frame.String())
	return err
}

// lines are a summary, any error, and as much of the table as fits.
func (l listing) lines(order string, width, height int) []string {
	contended := 0
	for _, state := range l.states {
		if len(state.Waiters) > 0 {
			contended++
		}
	}
	lines := []string{
		fmt.Sprintf("%s  locks: %d, with waiters: %d  by %s  Ctrl-C quits", l.at.Format(time.TimeOnly), len(l.states), contended, order),
		"",
	}
	if l.err != nil {
		lines[1] = "OUT OF DATE: " + message(l.err.Error())
	}
	states := l.states
	room := max(height-len(lines)-1, 1) // One line has the headings.
	if len(states) > room {
		states = states[:room-1] // One line says how many more there are.
	}
	rows := lockRows(states, l.at)
	if width < fullWidth {
		rows = withoutColumn(withoutColumn(rows, "MODE"), "LEFT")
	}
	lines = slices.AppendSeq(lines, tableLines(rows, width))
	if hidden := len(l.states) - len(states); hidden > 0 {
		lines = append(lines, fmt.Sprintf("and %d more", hidden))
	}
	return lines[:min(len(lines), height)]
}

func withoutColumn(rows [][]string, heading string) [][]string {
	column := slices.Index(rows[0], heading)
	for i, row := range rows {
		rows[i] = slices.Delete(row, column, column+1)
	}
	return rows
}
