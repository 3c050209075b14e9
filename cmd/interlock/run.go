package main

import (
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
	"syscall"
	"time"

	"github.com/interlock/interlock"
)

type runFlags struct {
	wait, ttl, minHold, maxHold, killAfter time.Duration
	read, semaphore                        bool
	capacity, permits                      int64
	owner                                  string
}

func run(s *server, flags *flag.FlagSet, args []string) error {
	var f runFlags
	flags.DurationVar(&f.wait, "wait", interlock.Forever, "")
	flags.DurationVar(&f.ttl, "ttl", 15*time.Second, "")
	flags.DurationVar(&f.minHold, "min-hold", 0, "")
	flags.DurationVar(&f.maxHold, "max-hold", interlock.Forever, "")
	flags.DurationVar(&f.killAfter, "kill-after", 5*time.Second, "")
	flags.BoolVar(&f.read, "read", false, "")
	flags.Int64Var(&f.capacity, "capacity", 0, "")
	flags.Int64Var(&f.permits, "permits", 1, "")
	flags.StringVar(&f.owner, "owner", "", "")
	words, command, err := parse(flags, args)
	switch f.semaphore = given(flags, "capacity"); {
	case errors.Is(err, flag.ErrHelp), err != nil && slices.Contains(args, "--"):
		return err
	case len(words) != 1 || len(command) == 0:
		return usage("run takes NAME -- COMMAND")
	case f.read && f.semaphore:
		return usage("--read and --capacity exclude each other")
	case given(flags, "permits") && !f.semaphore:
		return usage("--permits needs --capacity")
	case f.wait < 0 || f.killAfter < 0:
		return usage("--wait and --kill-after cannot be negative")
	}
	// Better now than after an hour's wait.
	if _, err := exec.LookPath(command[0]); err != nil {
		return startError(err)
	}

	// The arguments are left out of the metadata: they may be secret.
	opts := []interlock.ClientOption{
		interlock.WithTTL(f.ttl), interlock.WithMinHold(f.minHold), interlock.WithMaxHold(f.maxHold),
		interlock.WithMetadata(map[string]string{"command": filepath.Base(command[0])}),
	}
	if f.owner != "" {
		opts = append(opts, interlock.WithOwner(f.owner))
	}
	c, err := s.connect(opts...)
	if err != nil {
		return err
	}
	defer c.close()

	signals := make(chan os.Signal, 16)
	catch(signals, fatalSignals)
	lease, err := f.acquireUnlessSignalled(c, words[0], signals)
	if err != nil {
		return err
	}
	outcome := supervise(lease, command, signals, f.killAfter)
	if err := lease.Unlock(context.Background()); errors.Is(err, interlock.ErrLeaseLost) {
		if e := (exit{}); !errors.As(outcome, &e) || e.code != exitLost {
			return exit{exitLost, err}
		}
	} else if err != nil {
		say("the lock is left to expire: %v", err)
	}
	return outcome
}

// catch leaves a signal ignored if it was, as under nohup, so that the command inherits that.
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

func (f *runFlags) acquireUnlessSignalled(c *connection, name string, signals <-chan os.Signal) (lease *interlock.Lease, err error) {
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	done := make(chan struct{})
	go func() {
		defer close(done)
		lease, err = f.acquire(ctx, c, name)
	}()
	select {
	case <-done:
	case s := <-signals:
		cancel()
		<-done
		return nil, exit{code: exitSignal + int(s.(syscall.Signal))}
	}
	if errors.Is(err, interlock.ErrLocked) || errors.Is(err, interlock.ErrQueueFull) {
		err = exit{exitBusy, err}
	}
	return lease, err
}

func (f *runFlags) acquire(ctx context.Context, c *connection, name string) (*interlock.Lease, error) {
	take := func(wait time.Duration) (*interlock.Lease, error) {
		limit := interlock.WithMaxWait(wait)
		switch {
		case f.semaphore:
			return c.Semaphore(name, f.capacity, limit).Acquire(ctx, f.permits)
		case f.read:
			return c.RWMutex(name, limit).RLock(ctx)
		}
		return c.Queue(name, limit).Lock(ctx)
	}
	lease, busy := take(0)
	if f.wait == 0 || !errors.Is(busy, interlock.ErrLocked) {
		return lease, busy
	}
	if isTerminal(os.Stderr) {
		if state, err := c.Inspect(ctx, name); err == nil {
			say("waiting for %v", state)
		}
	}
	lease, err := take(f.wait)
	if errors.Is(err, context.DeadlineExceeded) {
		err = fmt.Errorf("%w; gave up after %v", busy, f.wait)
	}
	return lease, err
}
