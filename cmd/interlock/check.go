package main

import (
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
	}
	if len(words) > 0 {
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
	for i := range findings {
		findings[i].Message = redact(findings[i].Message) // It may quote a server's error.
	}
	if asJSON {
		err = printJSON(findings)
	} else {
		err = printTable(findingRows(findings))
	}
	unsafe := slices.ContainsFunc(findings, func(f interlock.Finding) bool { return f.Level >= slog.LevelError })
	if err == nil && unsafe {
		return exit{code: exitUnsafe}
	}
	return err
}

// findingRows gives one row to a finding that several servers have, so that the table of a Cluster stays short.
func findingRows(findings []interlock.Finding) [][]string {
	type content struct{ topic, message string }
	servers := map[content]int{}
	var distinct []interlock.Finding
	for _, f := range findings {
		key := content{topic: f.Topic, message: f.Message}
		if servers[key] == 0 {
			distinct = append(distinct, f)
		}
		servers[key]++
	}
	rows := [][]string{{"LEVEL", "TOPIC", "SERVER", "FINDING"}}
	for _, f := range distinct {
		server := f.Server
		if n := servers[content{topic: f.Topic, message: f.Message}]; n > 1 {
			server += fmt.Sprintf(" and %d more", n-1)
		}
		rows = append(rows, []string{f.Level.String(), f.Topic, server, f.Message})
	}
	return rows
}
