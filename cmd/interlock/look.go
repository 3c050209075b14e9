package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"slices"

	"github.com/interlock/interlock"
)

// parseWithJSON parses the arguments of a command that has --json. A "--" may go before a NAME with a dash.
func parseWithJSON(flags *flag.FlagSet, args []string) (words []string, asJSON bool, err error) {
	flags.BoolVar(&asJSON, "json", false, "")
	words, rest, err := parse(flags, args)
	return append(words, rest...), asJSON, err
}

func inspect(s *server, flags *flag.FlagSet, args []string) error {
	words, asJSON, err := parseWithJSON(flags, args)
	if err != nil {
		return err
	} else if len(words) != 1 {
		return usage("inspect takes one NAME")
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	defer c.close()
	state, err := c.Inspect(context.Background(), words[0])
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(state)
	case len(state.Holders)+len(state.Waiters) == 0 && state.Capacity == nil:
		return printLine("%v", state)
	case len(state.Holders)+len(state.Waiters) == 0:
		return printLine("%v for another %s", state, span(c.now(), state.CapacityExpires))
	}
	rows := [][]string{entryColumns}
	for _, holder := range state.Holders {
		rows = append(rows, entryRow(roleOf(holder), holder, c.now()))
	}
	for i, waiter := range state.Waiters {
		rows = append(rows, entryRow(fmt.Sprint("waiter ", i+1), waiter, c.now()))
	}
	err = printTable(rows)
	if ordinary := ordinaryCapacity(state); ordinary > 0 {
		err = cmp.Or(err, printLine("ordinary capacity %d", ordinary))
	}
	if state.Capacity != nil {
		err = cmp.Or(err, printLine("capacity set to %d for another %s", *state.Capacity, span(c.now(), state.CapacityExpires)))
	}
	return err
}

// roleOf returns "holder" only for an entry that has a live caller.
func roleOf(holder interlock.Entry) string {
	if holder.Status == interlock.StatusHolding {
		return "holder"
	}
	return string(holder.Status)
}

func breakLock(s *server, flags *flag.FlagSet, args []string) error {
	fence, owner, all := flags.Int64("fence", 0, ""), flags.String("owner", "", ""), flags.Bool("all", false, "")
	words, asJSON, err := parseWithJSON(flags, args)
	ways := slices.DeleteFunc([]bool{given(flags, "fence"), given(flags, "owner"), *all}, func(on bool) bool { return !on })
	if err != nil {
		return err
	} else if len(words) != 1 || len(ways) != 1 {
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

	broken, rows := []interlock.Entry{}, [][]string{entryColumns}
	for _, holder := range state.Holders {
		if holder.Fence == 0 {
			return exit{exitNoMatch, fmt.Errorf("%q is another library's lock, and is left alone", state.Name)}
		}
		if !*all && holder.Fence != *fence && (!given(flags, "owner") || holder.Owner != *owner) {
			continue
		}
		var found bool
		if found, err = c.Break(context.Background(), state.Name, holder.Fence); err != nil {
			break // Those already broken are still shown.
		}
		if found {
			broken, rows = append(broken, holder), append(rows, entryRow("broken", holder, c.now()))
		}
	}
	if err == nil && len(broken) == 0 {
		err = exit{exitNoMatch, fmt.Errorf("no such holder of %v", state)}
	}
	if asJSON {
		return cmp.Or(printJSON(broken), err)
	} else if len(broken) > 0 {
		return cmp.Or(printTable(rows), err)
	}
	return err
}
