package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/interlock/interlock"
)

// noDeadlocks says what was not looked at, so that nobody on call rules out a deadlock too early.
var noDeadlocks = []string{
	"no deadlocks",
	"A cycle is not seen if it goes through one of these waits:",
	"  - a call whose context does not descend from the leases that its caller holds",
	"  - a call under a lease of another client, as in a nested \"interlock run\"",
	"  - a call under more than 16 leases, for all but the innermost 16",
	"  - a call of Any, or a loop around TryLock",
	"  - a wait under another prefix, database or server, or for anything but these locks",
}

func deadlocks(s *server, flags *flag.FlagSet, args []string) error {
	words, asJSON, err := parseWithJSON(flags, args)
	if err != nil {
		return err
	}
	if len(words) > 0 {
		return usage("deadlocks takes no NAME or PATTERN")
	}
	c, err := s.connectForScan()
	if err != nil {
		return err
	}
	defer c.close()
	cycles, err := c.Deadlocks(context.Background())
	switch {
	case err != nil:
		return err
	case asJSON:
		err = printJSON(append([]interlock.Deadlock{}, cycles...)) // nil would be null.
	case len(cycles) == 0:
		err = printLines(noDeadlocks)
	default:
		err = printCycles(cycles, serverFlags(flags))
	}
	if err == nil && len(cycles) > 0 {
		return exit{code: exitDeadlock}
	}
	return err
}

func printCycles(cycles []interlock.Deadlock, serverFlags []string) error {
	var out strings.Builder
	for i, cycle := range cycles {
		fmt.Fprintf(&out, "deadlock %d:\n", i+1)
		for _, wait := range cycle {
			fmt.Fprintf(&out, "  %q holds %q and wants %q\n", wait.Owner, wait.Holds, wait.Wants)
		}
		// Breaking any hold ends the deadlock. The newest has the least work to lose.
		youngest := slices.MaxFunc(cycle, func(a, b interlock.Wait) int { return cmp.Compare(a.Fence, b.Fence) })
		fmt.Fprintf(&out, "  to end it: %s\n", breakCommand(youngest, serverFlags))
	}
	_, err := fmt.Print(out.String())
	return err
}

func breakCommand(wait interlock.Wait, serverFlags []string) string {
	if strings.Contains(wait.Holds, "\x00") { // No argument can hold a NUL.
		return fmt.Sprintf("call Break(ctx, %q, %d) from Go", wait.Holds, wait.Fence)
	}
	words := slices.Concat([]string{"interlock break"}, serverFlags, []string{fmt.Sprint("--fence ", wait.Fence)})
	if strings.HasPrefix(wait.Holds, "-") {
		words = append(words, "--")
	}
	return strings.Join(append(words, shellQuote(wait.Holds)), " ")
}

// serverFlags repeats the flags that selected the locks, with any password replaced by asterisks.
func serverFlags(flags *flag.FlagSet) (words []string) {
	flags.Visit(func(f *flag.Flag) {
		switch value := f.Value.String(); f.Name {
		case "redis":
			words = append(words, "--redis="+shellQuote(redactAddress(value)))
		case "sentinel", "cluster", "prefix", "cacert", "cert", "key", "sni":
			words = append(words, "--"+f.Name+"="+shellQuote(value))
		}
	})
	return words
}

var plainWord = regexp.MustCompile(`^[\w./:@,+-]+$`)

// shellQuote quotes text as one shell word. Characters that are unsafe for a terminal are escaped
// inside $'...', which bash, zsh and ksh understand.
func shellQuote(text string) string {
	switch {
	case plainWord.MatchString(text):
		return text
	case escape(text) == text:
		return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
	}
	var out strings.Builder
	for _, b := range []byte(text) {
		if plainWord.Match([]byte{b}) {
			out.WriteByte(b)
		} else {
			fmt.Fprintf(&out, `\%03o`, b)
		}
	}
	return "$'" + out.String() + "'"
}
