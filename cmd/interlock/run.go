package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/interlock/interlock"
)

// runArgs are the arguments of run.
type runArgs struct {
	name    string
	command []string

	wait                             wait
	ttl, minHold, maxHold, killAfter time.Duration
	keep, retryAfter, priority       time.Duration
	read, semaphore, once            bool
	capacity, permits                int64
	owner                            string
}

func parseRun(flags *flag.FlagSet, args []string) (*runArgs, error) {
	var a runArgs
	flags.DurationVar(&a.wait.limit, "wait", 0, "")
	flags.DurationVar(&a.ttl, "ttl", 15*time.Second, "")
	flags.DurationVar(&a.minHold, "min-hold", 0, "")
	flags.DurationVar(&a.maxHold, "max-hold", interlock.Forever, "")
	flags.DurationVar(&a.killAfter, "kill-after", 5*time.Second, "")
	flags.DurationVar(&a.keep, "once", 0, "")
	flags.DurationVar(&a.retryAfter, "retry-after", 0, "")
	flags.DurationVar(&a.priority, "priority", 0, "")
	flags.BoolVar(&a.read, "read", false, "")
	flags.Int64Var(&a.capacity, "capacity", 0, "")
	flags.Int64Var(&a.permits, "permits", 1, "")
	flags.StringVar(&a.owner, "owner", "", "")
	words, command, err := parse(flags, args)
	if errors.Is(err, flag.ErrHelp) {
		return nil, err
	}
	// Without a "--", an unknown flag is probably the command's own, and the next message helps more.
	if err != nil && slices.Contains(args, "--") {
		return nil, err
	}
	if len(words) != 1 || len(command) == 0 {
		return nil, usage("run takes NAME -- COMMAND")
	}
	a.name = words[0]
	a.command = command
	a.semaphore = given(flags, "capacity")
	a.once = given(flags, "once")
	a.wait.limited = given(flags, "wait")
	return &a, a.check(flags)
}

func (a *runArgs) check(flags *flag.FlagSet) error {
	unfitForOnce := a.read || a.semaphore || a.minHold != 0
	switch {
	case a.read && a.semaphore:
		return usage("--read and --capacity exclude each other")
	case a.once && unfitForOnce:
		return usage("--once excludes --read, --capacity and --min-hold")
	case given(flags, "retry-after") && !a.once:
		return usage("--retry-after needs --once")
	case given(flags, "permits") && !a.semaphore:
		return usage("--permits needs --capacity")
	case a.wait.limit < 0 || a.killAfter < 0:
		return usage("--wait and --kill-after cannot be negative")
	case a.killAfter > maxKillAfter:
		return usage("--kill-after is %v, want at most %v", a.killAfter, maxKillAfter)
	}
	return nil
}

func (a *runArgs) clientOptions() []interlock.ClientOption {
	opts := []interlock.ClientOption{
		interlock.WithTTL(a.ttl),
		interlock.WithMinHold(a.minHold),
		interlock.WithMaxHold(a.maxHold),
		interlock.WithStopTime(stopTime(a.killAfter)),
		interlock.WithPriority(a.priority),
		// The command's arguments are left out: they may be secret.
		interlock.WithMetadata(map[string]string{"command": filepath.Base(a.command[0])}),
	}
	if a.owner != "" {
		opts = append(opts, interlock.WithOwner(a.owner))
	}
	return opts
}

// notifyOfRenewals returns an option that sends to a buffered channel after each renewal, unless the channel is full.
func notifyOfRenewals(renewed chan<- struct{}) interlock.ClientOption {
	return interlock.WithObserver(func(_ context.Context, e interlock.Event) {
		if e.Kind != interlock.EventExtended {
			return
		}
		select {
		case renewed <- struct{}{}:
		default:
		}
	})
}

func run(s *server, flags *flag.FlagSet, args []string) error {
	a, err := parseRun(flags, args)
	if err != nil {
		return err
	}
	// Report a command that cannot run now, and not after a long wait for the lock.
	if _, err := exec.LookPath(a.command[0]); err != nil {
		return startError(err)
	}
	j, err := newJob()
	if err != nil {
		return err
	}
	defer j.close()

	// Otherwise a message to a closed standard error would end this process, while the command still runs.
	catch(make(chan os.Signal, 1), []os.Signal{syscall.SIGPIPE})
	renewed := make(chan struct{}, 1)
	options := append(a.clientOptions(), notifyOfRenewals(renewed))
	a.wait.started = time.Now()
	c, err := a.wait.connect(s, options)
	if err != nil {
		return err
	}
	defer a.wait.disconnect(c)

	super := &supervisor{
		command:   a.command,
		job:       j,
		signals:   make(chan os.Signal, 16),
		killAfter: a.killAfter,
		renewed:   renewed,
	}
	catch(super.signals, fatalSignals)
	if a.once {
		return a.runOnce(c, super)
	}
	return a.runLocked(c, super)
}

func (a *runArgs) runLocked(c *connection, super *supervisor) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stop := cancelOnSignal(super.signals, cancel)
	var lease *interlock.Lease
	var err error
	endAnnouncing := announceWait(c, a.name)
	switch limit := a.wait.maxWait(); {
	case a.semaphore:
		lease, err = c.Semaphore(a.name, a.capacity, limit).Acquire(ctx, a.permits)
	case a.read:
		lease, err = c.RWMutex(a.name, limit).RLock(ctx)
	default:
		lease, err = c.Queue(a.name, limit).Lock(ctx)
	}
	endAnnouncing()
	if interrupted := stop(); interrupted != nil {
		return interrupted // If the lock was granted too, closing the client releases it.
	}
	if err != nil {
		return a.wait.failed(err)
	}

	outcome := super.supervise(lease)
	err = lease.Unlock(ctx)
	if errors.Is(err, interlock.ErrLeaseLost) {
		return lost(outcome, err)
	}
	if err != nil {
		printMessage("the lock is left to expire: %v", err)
	}
	return outcome
}

// runOnce runs the command unless a success is on record, and records its own.
//
// A signal has three meanings in turn. It ends the wait for the lock, it is passed on while the
// command runs, and it ends the attempts to record, which in an outage go on for as long as the lease.
func (a *runArgs) runOnce(c *connection, super *supervisor) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stop := cancelOnSignal(super.signals, cancel)
	var outcome error // nil until the command has run
	endAnnouncing := announceWait(c, a.name)
	work := func(ctx context.Context) error {
		endAnnouncing()
		if err := stop(); err != nil {
			return err
		}
		outcome = super.supervise(interlock.FromContext(ctx))
		stop = cancelOnSignal(super.signals, cancel)
		if exitsWith(outcome, 0) {
			return nil
		}
		if super.interrupted {
			cancel() // The failure of a run whose context has ended is not recorded.
		}
		return outcome
	}
	once := c.Once(a.name, a.keep, a.wait.maxWait(), interlock.WithRetryAfter(a.retryAfter))
	_, _, err := once.Do(ctx, func(ctx context.Context) ([]byte, error) { return nil, work(ctx) })
	endAnnouncing()
	interrupted := stop()
	if outcome != nil {
		return exitAfterRun(outcome, err)
	}
	switch {
	case err == nil:
		printMessage("skipped: %q has already run", a.name)
		return nil
	case errors.Is(err, interlock.ErrRunFailed):
		return exit{code: exitBusy, err: fmt.Errorf("skipped: %q has failed recently: %w", a.name, errors.Unwrap(err))}
	case interrupted != nil:
		return interrupted
	}
	return a.wait.failed(err)
}

// exitAfterRun returns the exit for a Once whose command has run. err is the error of Once.Do.
func exitAfterRun(outcome, err error) error {
	unrecorded := exitsWith(outcome, 0) && err != nil
	if unrecorded {
		err = fmt.Errorf("the command succeeded, but that may not be on record: %w", err)
	}
	if errors.Is(err, interlock.ErrLeaseLost) {
		return lost(outcome, err)
	}
	if unrecorded {
		return err
	}
	return outcome
}

// lost returns the exit for a lost lease. If the supervisor saw the loss, it has already said why.
func lost(outcome, cause error) error {
	if exitsWith(outcome, exitLost) {
		return outcome
	}
	return exit{code: exitLost, err: cause}
}
