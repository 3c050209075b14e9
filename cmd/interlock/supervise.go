package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/interlock/interlock"
)

// groupPoll is how often to check whether a process group has ended. There is no notification for that.
const groupPoll = 20 * time.Millisecond

// A supervisor ties a job to a lease.
type supervisor struct {
	name    string
	job     *job
	lease   *interlock.Lease
	signals <-chan os.Signal
	// interrupted is set once a fatal signal has been passed on.
	interrupted bool
}

// supervise runs the command, and returns when the lock may be released or is lost.
// It reports whether a fatal signal was passed on to the command.
func supervise(lease *interlock.Lease, command []string, signals chan os.Signal, killAfter time.Duration) (interrupted bool, outcome error) {
	start := func(command []string) (*job, error) {
		cmd := exec.Command(command[0], command[1:]...)
		cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
		cmd.Env = append(os.Environ(), fmt.Sprint("INTERLOCK_FENCE=", lease.Fence()))
		return startJob(cmd)
	}
	catch(signals, otherSignals)
	j, err := start(command)
	if failed := (*fs.PathError)(nil); errors.Is(err, syscall.ENOEXEC) && errors.As(err, &failed) {
		j, err = start(append([]string{"/bin/sh", "--", failed.Path}, command[1:]...)) // A script without #! runs as it does under flock.
	}
	if err != nil {
		return false, startError(err)
	}
	defer j.close()

	s := &supervisor{name: filepath.Base(command[0]), job: j, lease: lease, signals: signals}
	code, ended := s.awaitCommand()
	deadline := time.Now().Add(killAfter)
	// A signal ends a shell at once, while the children that do its work may still be stopping.
	if ended && (s.interrupted || endedBySignal(code)) {
		ended = s.awaitGroup(deadline)
	}
	if ended {
		return s.interrupted, exit{code: code}
	}
	// The message must not delay the signal: the standard error may be a pipe that is full.
	var printing sync.WaitGroup
	printing.Go(func() { printMessage("%v; stopping %s", lease.Err(), s.name) })
	j.stop(deadline)
	printing.Wait()
	return s.interrupted, exit{code: exitLost}
}

// endedBySignal also notices signals that did not pass through this process,
// such as a Ctrl-C while the command has the terminal.
func endedBySignal(code int) bool {
	const lastSignal = 31
	return code > exitSignal && code <= exitSignal+lastSignal
}

// awaitCommand returns the command's exit code, unless the lease is lost first.
func (s *supervisor) awaitCommand() (code int, ended bool) {
	for s.lease.Err() == nil {
		select {
		case code := <-s.job.exited:
			for len(s.signals) > 0 { // The signal that stops a whole service may reach the command first.
				s.passOn(<-s.signals)
			}
			return code, true
		case sig := <-s.signals:
			s.passOn(sig)
		case <-s.lease.Context().Done():
		}
	}
	return 0, false
}

// awaitGroup kills what remains of the job at the deadline, and reports whether
// all of it ended before the lease was lost. Even a killed process can take time to end.
func (s *supervisor) awaitGroup(deadline time.Time) (ended bool) {
	limit := time.After(time.Until(deadline))
	for s.job.running() {
		if s.lease.Err() != nil {
			return false
		}
		select {
		case <-limit:
			s.job.signal(os.Kill)
			printMessage("killing what %s left running", s.name)
		case sig := <-s.signals:
			s.passOn(sig)
		case <-time.After(groupPoll):
		}
	}
	return true
}

func (s *supervisor) passOn(sig os.Signal) {
	if s.lease.Err() == nil { // If this process was paused, the command must not continue without the lock.
		s.interrupted = s.interrupted || slices.Contains(fatalSignals, sig)
		s.job.signal(sig)
	}
}
