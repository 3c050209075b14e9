package main

import (
	"errors"
	"flag"
	"regexp"
	"strings"
)

// parse reads the flags at any position before a "--". It returns the other words before it, and the words after it.
func parse(flags *flag.FlagSet, args []string) (words, rest []string, err error) {
	// Package flag stops at the first word that is no flag, or just after a "--".
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return nil, nil, flagError(err)
		}
		used := len(args) - flags.NArg()
		if used > 0 && args[used-1] == "--" {
			return words, flags.Args(), nil
		}
		args = flags.Args()
		if len(args) > 0 {
			words = append(words, args[0])
			args = args[1:]
		}
	}
	return words, nil, nil
}

// parseWithJSON parses the arguments of a command that has --json. A "--" may go before a NAME with a dash.
func parseWithJSON(flags *flag.FlagSet, args []string) (words []string, asJSON bool, err error) {
	flags.BoolVar(&asJSON, "json", false, "")
	words, rest, err := parse(flags, args)
	return append(words, rest...), asJSON, err
}

var (
	wholeNumbers   = regexp.MustCompile(`for flag -(fence|capacity|permits):`)
	negativeNumber = regexp.MustCompile(`not defined: (-\d+)$`)
)

// flagError rewords an error of package flag, which writes flags with one dash and does not say what it wanted.
func flagError(err error) error {
	if errors.Is(err, flag.ErrHelp) {
		return err
	}
	text := err.Error()
	if negative := negativeNumber.FindStringSubmatch(text); negative != nil {
		return usage("%s is no flag, and a number here cannot be negative", negative[1])
	}
	want := ": want a duration in ms, s, m or h, such as 30s"
	if wholeNumbers.MatchString(text) {
		want = ": want a whole number"
	} else if strings.HasPrefix(text, "invalid boolean") {
		want = ": it needs no value"
	}
	reword := strings.NewReplacer(
		"flag provided but not defined: -", "unknown flag --",
		"for flag -", "for --",
		`" for -`, `" for --`,
		"argument: -", "argument: --",
		": parse error", want,
	)
	return usage("%s", reword.Replace(text))
}

// given reports whether a flag was on the command line.
func given(flags *flag.FlagSet, name string) (found bool) {
	flags.Visit(func(f *flag.Flag) {
		if f.Name == name {
			found = true
		}
	})
	return found
}
