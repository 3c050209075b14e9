package main

import (
	"context"
	"flag"
	"fmt"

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
	if breakErr == nil && len(broken) == 0 {
		return exit{code: exitNoMatch, err: fmt.Errorf("no such holder of %v", state)}
	}
	return breakErr
}

// breakHolders breaks the selected holders, and returns those that were still there.
func breakHolders(c *connection, state interlock.State, selected func(interlock.Entry) bool) ([]interlock.Entry, error) {
	broken := []interlock.Entry{} // In JSON, nil would be null.
	for _, holder := range state.Holders {
		if !selected(holder) {
			continue
		}
		found, err := c.Break(context.Background(), state.Name, holder.Fence)
		if err != nil {
			return broken, err
		}
		if found {
			broken = append(broken, holder)
		}
	}
	return broken, nil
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
