package main

import (
	"context"
	"flag"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/scan"
)

// An inspection is what inspect shows.
type inspection struct {
	interlock.State
	Key string `json:"key"`
	// Failure is the text of a Once's recorded failure, which may be empty. It is nil if there is no such record.
	Failure *string `json:"failure,omitempty"`
	// Stopping has the fences of the holders that were broken, and keep the lock while their work stops.
	Stopping []int64 `json:"stopping,omitempty"`
}

func inspect(s *server, flags *flag.FlagSet, args []string) error {
	words, asJSON, err := parseWithJSON(flags, args)
	if err != nil {
		return err
	}
	if len(words) != 1 {
		return usage("inspect takes one NAME")
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	defer c.close()
	found, err := readInspection(context.Background(), c, s.prefix, words[0])
	if err != nil {
		return err
	}
	if asJSON {
		return printJSON(found)
	}
	return found.print(s.prefix, c.now())
}

func readInspection(ctx context.Context, c *connection, prefix, name string) (inspection, error) {
	state, err := c.Inspect(ctx, name)
	if err != nil {
		return inspection{}, err
	}
	found := inspection{State: state, Key: prefix + name}
	for _, holder := range state.Holders {
		if holder.Status != interlock.StatusReleased {
			continue
		}
		broken, err := scan.IsBroken(ctx, c.rdb, found.Key, holder.Fence, holder.Expires)
		if err != nil {
			return inspection{}, fmt.Errorf("%q: read a released holder: %w", name, err)
		}
		if broken {
			found.Stopping = append(found.Stopping, holder.Fence)
		}
	}
	// The record of a failure is the only holder of its lock, and shows as released.
	if len(state.Holders) != 1 || state.Holders[0].Status != interlock.StatusReleased {
		return found, nil
	}
	text, recorded, err := scan.Failure(ctx, c.rdb, found.Key, state.Holders[0].Since)
	if err != nil {
		return inspection{}, fmt.Errorf("%q: read the recorded failure: %w", name, err)
	}
	if recorded {
		found.Failure = &text
	}
	return found, nil
}

// print writes a table of the entries, or one line if there are none, and then what is not about any one entry.
func (in inspection) print(prefix string, now time.Time) error {
	var lines []string
	capacityLeft := span(now, in.CapacityExpires)
	switch {
	case len(in.Holders)+len(in.Waiters) > 0:
		if err := printTable(in.entryRows(now)); err != nil {
			return err
		}
		if ordinary := ordinaryCapacity(in.State); ordinary > 0 {
			lines = append(lines, fmt.Sprint("ordinary capacity ", ordinary))
		}
		if in.Capacity != nil {
			lines = append(lines, fmt.Sprintf("capacity set to %d for another %s", *in.Capacity, capacityLeft))
		}
	case in.Capacity != nil:
		lines = append(lines, fmt.Sprintf("%v for another %s", in.State, capacityLeft))
	default:
		lines = append(lines, in.String())
	}
	if in.Failure != nil {
		lines = append(lines, fmt.Sprintf("recorded failure %q", *in.Failure))
	}
	key := fmt.Sprintf("key %q", in.Key)
	if prefix != "" && strings.HasPrefix(in.Name, prefix) {
		key += " (the prefix is added to NAME, and so it is there twice)"
	}
	return printLines(append(lines, key))
}

func (in inspection) entryRows(now time.Time) [][]string {
	rows := [][]string{entryColumns}
	for _, holder := range in.Holders {
		rows = append(rows, entryRow(in.roleOf(holder), holder, now))
	}
	for i, waiter := range in.Waiters {
		rows = append(rows, entryRow(fmt.Sprint("waiter ", i+1), waiter, now))
	}
	return rows
}

// roleOf returns "holder" only for an entry that has a live caller.
func (in inspection) roleOf(holder interlock.Entry) string {
	if slices.Contains(in.Stopping, holder.Fence) {
		return "stopping"
	}
	if holder.Status == interlock.StatusHolding {
		return "holder"
	}
	return string(holder.Status)
}
