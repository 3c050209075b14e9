package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/interlock/interlock"
)

// A selection is the locks that ls shows, and their order.
type selection struct {
	pattern, owner, status, order string
	waiting                       bool
}

// paused is the status of a semaphore whose capacity is set to 0. The others belong to its entries.
const paused = "paused"

var statusNames = []string{"holding", "waiting", "released", "detached", "done", paused}

// orders are the values of --sort. Ties go by name.
var orders = map[string]func(a, b interlock.State) int{
	"name":    func(_, _ interlock.State) int { return 0 },
	"waiters": func(a, b interlock.State) int { return cmp.Compare(len(b.Waiters), len(a.Waiters)) },
	"age": func(a, b interlock.State) int {
		if len(a.Holders) == 0 || len(b.Holders) == 0 {
			return cmp.Compare(len(b.Holders), len(a.Holders)) // A lock without holders goes last.
		}
		return a.Holders[0].Since.Compare(b.Holders[0].Since)
	},
}

func list(s *server, flags *flag.FlagSet, args []string) error {
	var chosen selection
	flags.BoolVar(&chosen.waiting, "waiting", false, "")
	flags.StringVar(&chosen.owner, "owner", "*", "")
	flags.StringVar(&chosen.status, "status", "", "")
	flags.StringVar(&chosen.order, "sort", "name", "")
	watch := flags.Bool("watch", false, "")
	words, asJSON, err := parseWithJSON(flags, args)
	switch {
	case err != nil:
		return err
	case len(words) > 1:
		return usage("ls takes one PATTERN; quote it, or the shell expands it")
	case orders[chosen.order] == nil:
		return usage("--sort is %q, want name, waiters or age", chosen.order)
	case given(flags, "status") && !slices.Contains(statusNames, chosen.status):
		return usage("--status is %q, want one of %s", chosen.status, strings.Join(statusNames, ", "))
	case *watch && asJSON:
		return usage("--watch and --json exclude each other")
	case *watch && !isTerminal(os.Stdout):
		return usage("ls --watch needs a terminal")
	case *watch && !given(flags, "sort"):
		chosen.order = "waiters" // Only the first rows fit.
	}
	if len(words) == 1 {
		chosen.pattern = words[0]
	}
	c, err := s.connectForScan()
	if err != nil {
		return err
	}
	defer c.close()
	if *watch {
		return watchLocks(c, chosen)
	}
	states, err := chosen.read(context.Background(), c)
	switch {
	case err != nil:
		return err
	case asJSON:
		return printJSON(states)
	}
	return printTable(lockRows(states, c.now()))
}

func (chosen selection) read(ctx context.Context, c *connection) ([]interlock.State, error) {
	states := []interlock.State{}
	list := c.List
	if chosen.waiting {
		list = c.ListContended
	}
	for state, err := range list(ctx, chosen.pattern) {
		if err != nil {
			return nil, err
		}
		if chosen.has(state) {
			states = append(states, state)
		}
	}
	order := orders[chosen.order]
	slices.SortFunc(states, func(a, b interlock.State) int { return cmp.Compare(a.Name, b.Name) })
	slices.SortStableFunc(states, order)
	return states, nil
}

func (chosen selection) has(state interlock.State) bool {
	status := interlock.Status(chosen.status)
	if status == paused {
		if state.Capacity == nil || *state.Capacity > 0 {
			return false
		}
		status = ""
	}
	if chosen.owner == "*" && status == "" {
		return true // This includes a lock with only a set capacity, which has no entry at all.
	}
	matches := func(e interlock.Entry) bool {
		if status != "" && e.Status != status {
			return false
		}
		return chosen.hasOwner(e.Owner)
	}
	return slices.ContainsFunc(state.Holders, matches) || slices.ContainsFunc(state.Waiters, matches)
}

func (chosen selection) hasOwner(owner string) bool {
	if start, isPattern := strings.CutSuffix(chosen.owner, "*"); isPattern {
		return strings.HasPrefix(owner, start)
	}
	return owner == chosen.owner
}

// lockRows returns the headings and then a row for each lock. Add new columns at the end, so that
// users' scripts keep working.
func lockRows(states []interlock.State, now time.Time) [][]string {
	rows := [][]string{{"NAME", "MODE", "HOLDERS", "WAITERS", "OLDEST HOLDER", "AGE", "LEFT", "STATUS", "CAPACITY"}}
	for _, state := range states {
		var oldest interlock.Entry
		if len(state.Holders) > 0 {
			oldest = state.Holders[0]
		}
		status := statuses(state.Holders)
		var capacity string
		if state.Capacity != nil {
			capacity = strconv.FormatInt(*state.Capacity, 10)
		} else if ordinary := ordinaryCapacity(state); ordinary > 0 {
			capacity = strconv.FormatInt(ordinary, 10)
		}
		if status == "" && capacity == "0" {
			status = paused
		}
		rows = append(rows, []string{
			state.Name,
			string(oldest.Mode),
			strconv.Itoa(len(state.Holders)),
			strconv.Itoa(len(state.Waiters)),
			oldest.Owner,
			span(oldest.Since, now),
			span(now, oldest.Expires),
			status,
			capacity,
		})
	}
	return rows
}

// ordinaryCapacity returns the capacity that the first entry with permits asked for, or 0 if there is none.
func ordinaryCapacity(state interlock.State) int64 {
	for _, entry := range slices.Concat(state.Holders, state.Waiters) {
		if entry.Mode == interlock.ModePermits {
			return entry.Capacity
		}
	}
	return 0
}

// statuses returns the holders' status if all have the same. Otherwise it returns a count for each
// status, starting with that of the oldest holder.
func statuses(holders []interlock.Entry) string {
	var seen []interlock.Status
	counts := map[interlock.Status]int{}
	for _, holder := range holders {
		counts[holder.Status]++
		if counts[holder.Status] == 1 {
			seen = append(seen, holder.Status)
		}
	}
	if len(seen) == 1 {
		return string(seen[0])
	}
	var parts []string
	for _, status := range seen {
		parts = append(parts, fmt.Sprint(status, ":", counts[status]))
	}
	return strings.Join(parts, ",")
}
