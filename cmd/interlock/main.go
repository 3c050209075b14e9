package main

import (
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"runtime/debug"
	"slices"
	"syscall"

	"github.com/redis/go-redis/v9/logging"
)

func main() {
	logging.Disable()
	err := dispatch(os.Args[1:])
	if err == nil {
		return
	}
	if errors.Is(err, flag.ErrHelp) {
		fmt.Print(help)
		return
	}
	e := exitFor(err)
	if e.err != nil {
		printMessage("%v", e.err)
	}
	if e.code == exitSignal+int(syscall.SIGINT) {
		dieInterrupted()
	}
	os.Exit(e.code)
}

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
	name := flags.Arg(0)
	args = flags.Args()[1:]
	switch name {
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
		return runGuard(args)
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
