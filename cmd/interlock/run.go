package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/interlock/interlock"
)

type runFlags struct {
	wait                             wait
	ttl, minHold, maxHold, killAfter time.Duration
	keep, retryAfter, priority       time.Duration
	read, semaphore, once            bool
	capacity, permits                int64
	owner                            string
}

func run(s *server, flags *flag.FlagSet, args []string) error {
	var f runFlags
	flags.DurationVar(&f.wait.limit, "wait", interlock.Forever, "")
	flags.DurationVar(&f.ttl, "ttl", 15*time.Second, "")
	flags.DurationVar(&f.minHold, "min-hold", 0, "")
	flags.DurationVar(&f.maxHold, "max-hold", interlock.Forever, "")
	flags.DurationVar(&f.killAfter, "kill-after", 5*time.Second, "")
	flags.DurationVar(&f.keep, "once", 0, "")
	flags.DurationVar(&f.retryAfter, "retry-after", 0, "")
	flags.DurationVar(&f.priority, "priority", 0, "")
	flags.BoolVar(&f.read, "read", false, "")
	flags.Int64Var(&f.capacity, "capacity", 0, "")
	flags.Int64Var(&f.permits, "permits", 1, "")
	flags.StringVar(&f.owner, "owner", "", "")
	words, command, err := parse(flags, args)
	f.semaphore, f.once = given(flags, "capacity"), given(flags, "once")
	switch {
	case errors.Is(err, flag.ErrHelp), err != nil && slices.Contains(args, "--"):
		return err
	case len(words) != 1 || len(command) == 0:
		return usage("run takes NAME -- COMMAND")
	case f.read && f.semaphore:
		return usage("--read and --capacity exclude each other")
	case f.once && (f.read || f.semaphore || f.minHold != 0):
		return usage("--once excludes --read, --capacity and --min-hold")
	case given(flags, "retry-after") && !f.once:
		return usage("--retry-after needs --once")
	case given(flags, "permits") && !f.semaphore:
		return usage("--permits needs --capacity")
	case f.wait.limit < 0 || f.killAfter < 0:
		return usage("--wait and --kill-after cannot be negative")
	}
	// Report a command that cannot run now, and not after a long wait for the lock.
	if _, err := exec.LookPath(command[0]); err != nil {
		return startError(err)
	}

	// The arguments are left out of the metadata: they may be secret.
	opts := []interlock.ClientOption{
		interlock.WithTTL(f.ttl), interlock.WithMinHold(f.minHold), interlock.WithMaxHold(f.maxHold), interlock.WithPriority(f.priority),
		interlock.WithMetadata(map[string]string{"command": filepath.Base(command[0])}),
	}
	if f.owner != "" {
		opts = append(opts, interlock.WithOwner(f.owner))
	}
	// Otherwise a message to a closed standard error would end this process, while the command still runs.
	catch(make(chan os.Signal, 1), []os.Signal{syscall.SIGPIPE})
	f.wait.started, f.wait.throughOutages = time.Now(), given(flags, "wait")
	var c *connection
	err = f.wait.retry(context.Background(), func() (again bool, err error) {
		c, err = s.connect(opts...)
		return true, err
	})
	if err != nil {
		return err
	}
	defer c.close()

	signals := make(chan os.Signal, 16)
	catch(signals, fatalSignals)
	if f.once {
		return f.runOnce(c, words[0], command, signals)
	}
	return f.runLocked(c, words[0], command, signals)
}

func (f *runFlags) runLocked(c *connection, name string, command []string, signals chan os.Signal) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stop := cancelOnSignal(signals, cancel)
	var lease *interlock.Lease
	err := f.wait.take(ctx, c, name, func(limit interlock.Option) (err error) {
		switch {
		case f.semaphore:
			lease, err = c.Semaphore(name, f.capacity, limit).Acquire(ctx, f.permits)
		case f.read:
			lease, err = c.RWMutex(name, limit).RLock(ctx)
		default:
			lease, err = c.Queue(name, limit).Lock(ctx)
		}
		return err
	})
	if err := cmp.Or(stop(), err); err != nil {
		return err
	}
	_, outcome := supervise(lease, command, signals, f.killAfter)
	if err := lease.Unlock(ctx); errors.Is(err, interlock.ErrLeaseLost) {
		return lost(outcome, err)
	} else if err != nil {
		printMessage("the lock is left to expire: %v", err)
	}
	return outcome
}

// runOnce runs the command unless a success is on record, and records its own.
func (f *runFlags) runOnce(c *connection, name string, command []string, signals chan os.Signal) error {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	stop := cancelOnSignal(signals, cancel)
	var outcome error // nil until the command has run
	work := func(ctx context.Context) error {
		if err := stop(); err != nil {
			return err
		}
		var interrupted bool
		interrupted, outcome = supervise(interlock.FromContext(ctx), command, signals, f.killAfter)
		stop = cancelOnSignal(signals, cancel) // During an outage, recording is retried for as long as the lease lasts.
		if exitsWith(outcome, 0) {
			return nil
		}
		if interrupted {
			cancel() // The failure of a run whose context has ended is not recorded.
		}
		return outcome
	}
	err := f.wait.take(ctx, c, name, func(limit interlock.Option) error {
		_, _, err := c.Once(name, f.keep, limit, interlock.WithRetryAfter(f.retryAfter)).Do(ctx, func(ctx context.Context) ([]byte, error) { return nil, work(ctx) })
		return err
	})
	switch interrupted := stop(); {
	case outcome == nil && err == nil:
		printMessage("skipped: %q has already run", name)
		return nil
	case outcome == nil && errors.Is(err, interlock.ErrRunFailed):
		return exit{exitBusy, fmt.Errorf("skipped: %q has failed recently: %w", name, errors.Unwrap(err))}
	case outcome == nil:
		return cmp.Or(interrupted, err)
	case exitsWith(outcome, 0) && err != nil:
		err = fmt.Errorf("the command succeeded, but that may not be on record: %w", err)
		if !errors.Is(err, interlock.ErrLeaseLost) {
			return err
		}
	}
	if errors.Is(err, interlock.ErrLeaseLost) {
		return lost(outcome, err)
	}
	return outcome
}

// lost returns the exit for a lost lease. If the supervisor saw the loss, it has already said why.
func lost(outcome, cause error) error {
	if exitsWith(outcome, exitLost) {
		return outcome
	}
	return exit{exitLost, cause}
}

func exitsWith(outcome error, code int) bool {
	var e exit
	return errors.As(outcome, &e) && e.code == code
}

// catch subscribes to signals. A signal that is ignored, as under nohup, stays ignored, so that the
// command inherits that.
func catch(signals chan<- os.Signal, which []os.Signal) {
	for _, s := range which {
		if !signal.Ignored(s) {
			signal.Notify(signals, s)
		}
	}
}

func startError(err error) error {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exit{exitNotFound, err}
	}
	return exit{exitCannotRun, err}
}

// cancelOnSignal calls cancel at a fatal signal. stop gives the channel back to the
// caller, and returns the exit for that signal if there was one.
func cancelOnSignal(signals <-chan os.Signal, cancel context.CancelFunc) (stop func() error) {
	stopped, result := make(chan struct{}), make(chan error, 1)
	go func() {
		defer close(result)
		for {
			select {
			case <-stopped:
				return
			case s := <-signals:
				if slices.Contains(fatalSignals, s) {
					cancel()
					result <- exit{code: exitSignal + int(s.(syscall.Signal))}
					return
				}
			}
		}
	}()
	return sync.OnceValue(func() error {
		close(stopped)
		return <-result
	})
}
