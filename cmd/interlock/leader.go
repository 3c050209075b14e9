package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"time"

	"github.com/interlock/interlock"
)

func leader(s *server, flags *flag.FlagSet, args []string) error {
	watch := flags.Bool("watch", false, "")
	words, asJSON, err := parseWithJSON(flags, args)
	if err != nil {
		return err
	}
	if len(words) != 1 {
		return usage("leader takes one NAME")
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	defer c.close()
	election := c.Election(words[0])
	if *watch {
		return watchLeader(c, election, asJSON)
	}
	l, err := election.Leader(context.Background())
	switch {
	case err != nil:
		return err
	case asJSON:
		err = printJSON(l)
	default:
		err = printLine("%s", describeLeader(l, c.now()))
	}
	if err == nil && l.Term == 0 {
		return exit{code: exitNoMatch}
	}
	return err
}

// watchLeader prints a line for each change, until a signal ends the process.
func watchLeader(c *connection, election *interlock.Election, asJSON bool) error {
	for l, err := range election.Observe(context.Background()) {
		if err != nil {
			return err
		}
		if asJSON {
			err = printEncoded(json.Marshal(l))
		} else {
			err = printLine("%s  %s", c.now().Format(time.RFC3339), describeLeader(l, c.now()))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func describeLeader(l interlock.Leader, now time.Time) string {
	if l.Term == 0 {
		return "nobody leads"
	}
	return fmt.Sprintf("%q leads with the value %q (term %d, age %s)", l.Owner, l.Value, l.Term, span(l.Since, now))
}
