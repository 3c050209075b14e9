package main

import (
	"context"
	"flag"
	"strconv"
)

func capacity(s *server, flags *flag.FlagSet, args []string) error {
	length := flags.Duration("for", 0, "")
	reset := flags.Bool("reset", false, "")
	words, rest, err := parse(flags, args)
	if err != nil {
		return err
	}
	words = append(words, rest...)
	timed := given(flags, "for")
	isReset := *reset && !timed && len(words) == 1
	isSet := !*reset && timed && len(words) == 2
	if !isReset && !isSet {
		return usage("capacity takes NAME N --for DURATION, or NAME --reset")
	}
	var n int64
	if isSet {
		if n, err = strconv.ParseInt(words[1], 10, 64); err != nil {
			return usage("the capacity is %q, want a whole number", words[1])
		}
	}
	c, err := s.connect()
	if err != nil {
		return err
	}
	defer c.close()
	name := words[0]
	if *reset {
		if err := c.ResetCapacity(context.Background(), name); err != nil {
			return err
		}
		return printLine("%q: capacity reset", name)
	}
	if err := c.SetCapacity(context.Background(), name, n, *length); err != nil {
		return err
	}
	return printLine("%q: capacity set to %d for %v", name, n, *length)
}
