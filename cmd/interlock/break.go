package main

import (
	"context"
	"flag"
	"fmt"
	"slices"

	"github.com/interlock/interlock"
)

func breakLock(s *server, flags *flag.FlagSet, args []string) error {
	fence := flags.Int64("fence", 0, "")
	owner := flags.String("owner", "", "")
	all := flags.Bool("all", false, "")
	words, asJSON, err := parseWithJSON(flags, args)
	if err != nil {
		return err
	}
	var selectors []func(interlock.Entry) bool
	if given(flags, "fence") {
		selectors = append(selectors, func(e interlock.Entry) bool { return e.Fence == *fence })
	}
	if given(flags, "owner") {
		selectors = append(selectors, func(e interlock.Entry) bool { return e.Owner == *owner })
	}
	if *all {
		selectors = append(selectors, func(interlock.Entry) bool { return true })
	}
	if len(words) != 1 || len(selectors) != 1 {
		return usage("break takes one NAME, and one of --fence, --owner and --all")
	}

	c, err := s.connect()
	if err != nil {
		return err
	}
	defer c.close()
	state, err := c.Inspect(context.Background(), words[0])
	if err != nil {
		return err
	}
	if len(state.Holders) > 0 && state.Holders[0].Fence == 0 {
		return exit{code: exitNoMatch, err: fmt.Errorf("%q is another library's lock, and is left alone", state.Name)}
	}
	broken, breakErr := breakHolders(c, state, selectors[0])
	// Those that were broken before an error are still shown.
	if err := printBroken(c, broken, asJSON); err != nil {
		return err
	}
	if breakErr != nil {
		return breakErr
	}
	if len(broken) == 0 {
		return exit{code: exitNoMatch, err: fmt.Errorf("no such holder of %v", state)}
	}
	printStopping(c, state.Name, broken)
	return nil
}

// breakHolders breaks the selected holders, and returns those that were still there.
func breakHolders(c *connection, state interlock.State, selected func(interlock.Entry) bool) ([]interlock.Entry, error) {
	broken := []interlock.Entry{} // In JSON, nil would be null.
	for _, holder := range state.Holders {
		if !selected(holder) {
			continue
		}
		found, err := breakHolder(c, state.Name, holder)
		if err != nil {
			return broken, err
		}
		if found {
			broken = append(broken, holder)
		}
	}
	return broken, nil
}

// breakHolder breaks a holder exactly once, because a second break would end its stop time.
//
// A reader that waits to upgrade gets a new fence when the other readers have been broken. So if
// nobody has the fence of a reader, this looks for the same grant under another fence.
func breakHolder(c *connection, name string, holder interlock.Entry) (found bool, err error) {
	ctx := context.Background()
	found, err = c.Break(ctx, name, holder.Fence)
	if found || err != nil || holder.Mode != interlock.ModeRead {
		return found, err
	}
	state, err := c.Inspect(ctx, name)
	if err != nil {
		return false, err
	}
	upgraded, found := findGrant(state.Holders, holder)
	if !found {
		return false, nil
	}
	return c.Break(ctx, name, upgraded.Fence)
}

// findGrant goes by the time of the grant, which no two holders of a lock share, and which an upgrade keeps.
func findGrant(holders []interlock.Entry, wanted interlock.Entry) (interlock.Entry, bool) {
	i := slices.IndexFunc(holders, func(e interlock.Entry) bool { return e.Since.Equal(wanted.Since) })
	if i < 0 {
		return interlock.Entry{}, false
	}
	return holders[i], true
}

// printStopping says which of the broken holders still keep others out.
func printStopping(c *connection, name string, broken []interlock.Entry) {
	state, err := c.Inspect(context.Background(), name)
	if err != nil {
		// This is no failure of the command. A script that tried again would break the holders twice.
		printMessage("cannot tell whether the holders have stopped: %v", err)
		return
	}
	for _, holder := range state.Holders {
		if _, stays := findGrant(broken, holder); stays {
			printMessage("%q keeps the lock until it has stopped, for at most %s; breaking it again frees the lock at once",
				holder.Owner, span(c.now(), holder.Expires))
		}
	}
}

func printBroken(c *connection, broken []interlock.Entry, asJSON bool) error {
	if asJSON {
		return printJSON(broken)
	}
	if len(broken) == 0 {
		return nil
	}
	rows := [][]string{entryColumns}
	for _, holder := range broken {
		rows = append(rows, entryRow("broken", holder, c.now()))
	}
	return printTable(rows)
}
