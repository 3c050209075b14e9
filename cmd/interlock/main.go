// Command interlock is flock for a fleet: it runs a command under a distributed
// lock, and shows and controls locks. See interlock --help.
package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9/logging"

	"github.com/interlock/interlock"
)

const help = `interlock runs commands under distributed locks on Redis, and shows and breaks them.

Usage:
  interlock run [flags] NAME -- COMMAND [ARGUMENT...]
  interlock ls [flags] [PATTERN]
  interlock inspect [--json] NAME
  interlock break [--json] NAME (--fence N | --owner OWNER | --all)
  interlock deadlocks [--json]
  interlock leader [--json] [--watch] NAME
  interlock capacity NAME (N --for DURATION | --reset)
  interlock check [--json]
  interlock --version

Flags of run:
  --wait DURATION        give up after this long; 0 does not wait (default: for ever);
                         if given, also keep trying while Redis is down
  --ttl DURATION         how long the lock outlives a dead holder (default 15s)
  --min-hold DURATION    keep the lock taken this long, even if the command is quicker
  --max-hold DURATION    lose the lock, and stop the command, after this long
  --once KEEP            record a run that exits 0 for this long; meanwhile others
                         skip the command and exit 0
  --retry-after DURATION with --once, record a run that fails for this long;
                         meanwhile others skip the command and exit 75
  --priority DURATION    queue as though this process had come this much earlier
  --read                 share the lock with other readers
  --capacity N           treat the lock as a semaphore of N permits; give every
                         process the same N, and change it with "interlock capacity"
  --permits N            take N of them (default 1)
  --owner TEXT           how others see this process (default host:pid)
  --kill-after DURATION  time until SIGKILL once the lock is lost, and for children
                         that outlast a command ended by a signal (default 5s)

The command runs without a shell, with the lock's fence in INTERLOCK_FENCE.

Flags of ls:
  --waiting              only locks that have waiters
  --owner OWNER          only locks that OWNER holds or waits for; a * at its end
                         stands for any text
  --status STATUS        only locks with an entry that is holding, waiting, released,
                         detached or done; or only those that are paused
  --sort ORDER           name (default), waiters (most first) or age (oldest first)
  --watch                a live view on a terminal, by default sorted by waiters
  --json                 every holder and waiter, as JSON

Flags of every command:
  --redis ADDRESS        redis://, rediss://, unix:// or host:port
                         (default: $REDIS_URL, or else localhost:6379);
                         without a password in it, $REDISCLI_AUTH is used
  --cacert FILE          use TLS, and trust these authorities, not the system's
  --cert FILE            use TLS, and show this certificate
  --key FILE             its private key, if that is not in the same file
  --sni NAME             use TLS, and expect this name in the server's certificate
  --sentinel PRIMARY     ADDRESS is a Sentinel that watches the primary of this name
  --cluster              ADDRESS is a node of a Cluster (usually detected)
  --proxy                ADDRESS is a proxy such as twemproxy; ls and deadlocks
                         are then refused
  --prefix TEXT          what goes before NAME in its key (default "interlock:")

Examples:
  interlock check
  interlock run deploy -- ./deploy.sh production
  interlock run --once 48h "report:$(date -uI)" -- ./report.sh
  interlock run --capacity 4 encoders -- ffmpeg -i in.mov out.mp4
  interlock ls 'invoice:*'
  interlock ls --waiting --watch
  interlock inspect deploy
  interlock break deploy --owner web-3:4182
  interlock capacity encoders 8 --for 2h

Exit codes:
  0    success; run exits with the command's status, or 128 plus its signal
  1    break found no such holder, deadlocks found one, nobody leads, or check
       found an error
  64   wrong usage
  69   Redis is unreachable or refused, the key is no lock, or not every lock can be seen
  75   the lock stayed busy, or a failure is on record, so the command did not run
  76   the lock was lost while the command ran
  126  the command could not be started
  127  the command was not found
`

const (
	exitNoMatch     = 1
	exitDeadlock    = 1
	exitUnsafe      = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitBusy        = 75
	exitLost        = 76
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128
)

// An exit ends the program with a code, and with a message unless err is nil.
type exit struct {
	code int
	err  error
}

func (e exit) Error() string {
	if e.err == nil {
		return fmt.Sprint("exit status ", e.code)
	}
	return e.err.Error()
}

func usage(format string, args ...any) error {
	return exit{exitUsage, fmt.Errorf(format+" (see interlock --help)", args...)}
}

func main() {
	logging.Disable()
	err := dispatch(os.Args[1:])
	var e exit
	switch {
	case err == nil:
		return
	case errors.Is(err, flag.ErrHelp):
		fmt.Print(help)
		return
	case errors.As(err, &e):
	case errors.Is(err, interlock.ErrInvalid):
		e = exit{exitUsage, err}
	default:
		e = exit{exitUnavailable, err}
	}
	if e.err != nil {
		printMessage("%v", e.err)
	}
	if e.code == exitSignal+int(syscall.SIGINT) {
		dieInterrupted()
	}
	os.Exit(e.code)
}

// secrets matches the password of an address that was typed in the wrong place.
var secrets = regexp.MustCompile(`(://)[^"]*(@)|(password=)[^&"\s]*`)

func redact(text string) string { return secrets.ReplaceAllString(text, "$1$3***$2") }

// printMessage writes one line to the standard error.
func printMessage(format string, args ...any) {
	fmt.Fprintln(os.Stderr, "interlock:", message(fmt.Sprintf(format, args...)))
}

// message returns the text of an error in a form that is safe to print.
func message(text string) string { return escape(redact(strings.TrimPrefix(text, "interlock: "))) }

func dispatch(args []string) error {
	if len(args) == 1 && slices.Contains([]string{"--version", "-version", "version"}, args[0]) {
		return printVersion()
	}
	var server server
	flags := flag.NewFlagSet("", flag.ContinueOnError)
	flags.SetOutput(io.Discard)
	server.declare(flags)
	if err := flags.Parse(args); err != nil {
		return flagError(err)
	}
	if flags.NArg() == 0 {
		return usage("no command given")
	}
	switch name, args := flags.Arg(0), flags.Args()[1:]; name {
	case "run":
		return run(&server, flags, args)
	case "ls", "list":
		return list(&server, flags, args)
	case "inspect":
		return inspect(&server, flags, args)
	case "break":
		return breakLock(&server, flags, args)
	case "deadlocks":
		return deadlocks(&server, flags, args)
	case "leader":
		return leader(&server, flags, args)
	case "capacity":
		return capacity(&server, flags, args)
	case "check":
		return check(&server, flags, args)
	case "help":
		return flag.ErrHelp
	case guardCommand:
		return guard()
	default:
		return usage("unknown command %q", name)
	}
}

func printVersion() error {
	version := "(unknown)"
	if build, ok := debug.ReadBuildInfo(); ok {
		version = build.Main.Version
	}
	return printLine("interlock %s %s %s/%s", version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}

// parse reads the flags at any position before a "--". It returns the other words before it, and the words after it.
func parse(flags *flag.FlagSet, args []string) (words, rest []string, err error) {
	for len(args) > 0 {
		if err := flags.Parse(args); err != nil {
			return nil, nil, flagError(err)
		}
		if used := len(args) - flags.NArg(); used > 0 && args[used-1] == "--" {
			return words, flags.Args(), nil
		}
		if args = flags.Args(); len(args) > 0 {
			words, args = append(words, args[0]), args[1:]
		}
	}
	return words, nil, nil
}

var (
	wholeNumbers   = regexp.MustCompile(`for flag -(fence|capacity|permits):`)
	negativeNumber = regexp.MustCompile(`not defined: (-\d+)$`)
)

// flagError rewords an error of package flag.
func flagError(err error) error {
	text, want := err.Error(), ": want a duration in ms, s, m or h, such as 30s"
	switch negative := negativeNumber.FindStringSubmatch(text); {
	case errors.Is(err, flag.ErrHelp):
		return err
	case negative != nil:
		return usage("%s is no flag, and a number here cannot be negative", negative[1])
	case wholeNumbers.MatchString(text):
		want = ": want a whole number"
	case strings.HasPrefix(text, "invalid boolean"):
		want = ": it needs no value"
	}
	return usage("%s", strings.NewReplacer("flag provided but not defined: -", "unknown flag --",
		"for flag -", "for --", `" for -`, `" for --`, "argument: -", "argument: --", ": parse error", want).Replace(text))
}

func given(flags *flag.FlagSet, name string) (found bool) {
	flags.Visit(func(f *flag.Flag) { found = found || f.Name == name })
	return found
}
