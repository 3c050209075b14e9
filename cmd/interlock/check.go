package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log/slog"
	"slices"

	"github.com/interlock/interlock"
)

func check(s *server, flags *flag.FlagSet, args []string) error {
	words, asJSON, err := parseWithJSON(flags, args)
	if err != nil {
		return err
	} else if len(words) > 0 {
		return usage("check takes no NAME")
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	defer c.close()
	findings, err := c.Check(context.Background())
	if err != nil {
		return err
	}
	if slices.ContainsFunc(findings, func(f interlock.Finding) bool { return f.Level >= slog.LevelError }) {
		err = exit{code: exitUnsafe}
	}
	if asJSON {
		return cmp.Or(printJSON(findings), err)
	}
	return cmp.Or(printTable(findingRows(findings)), err)
}

// findingRows gives one row to a finding that several servers have, so that the table of a Cluster stays short.
func findingRows(findings []interlock.Finding) [][]string {
	rows := [][]string{{"LEVEL", "TOPIC", "SERVER", "FINDING"}}
	others := map[int]int{}
	for _, f := range findings {
		if i := slices.IndexFunc(rows, func(row []string) bool { return row[1] == f.Topic && row[3] == f.Message }); i >= 0 {
			others[i]++
		} else {
			rows = append(rows, []string{f.Level.String(), f.Topic, f.Server, f.Message})
		}
	}
	for i, n := range others {
		rows[i][2] += fmt.Sprintf(" and %d more", n)
	}
	return rows
}
