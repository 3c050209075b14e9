package main

import (
	"os"
	"os/exec"
	"strconv"
	"syscall"
	"time"
)

var (
	fatalSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM}
	otherSignals []os.Signal
)

// A job is the command and its descendants. On Windows it has no guard, so it goes on if interlock is killed.
type job struct {
	jobEvents
	process *os.Process
}

func newJob() (*job, error) { return &job{jobEvents: newJobEvents()}, nil }

func (j *job) start(command, environment []string) error {
	cmd := newCommand(command, environment)
	if err := cmd.Start(); err != nil {
		return startError(err)
	}
	j.process = cmd.Process
	go func() {
		_ = cmd.Wait() // The exit code has all that is needed.
		j.exited <- cmd.ProcessState.ExitCode()
		close(j.gone) // The descendants of a process that has ended cannot be found.
	}()
	return nil
}

// signal does nothing, because the console already notifies every process that is attached to it.
func (j *job) signal(os.Signal) {}

// killAt does nothing, because there is no guard to enforce a deadline.
func (j *job) killAt(time.Time) {}

// killWithin does nothing, because terminate gives the job no time.
func (j *job) killWithin(time.Duration) {}

// terminate ends the job at once, since Windows has no SIGTERM.
func (j *job) terminate() {
	if exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(j.process.Pid)).Run() != nil {
		_ = j.process.Kill()
	}
}

func (j *job) close() {}

func runGuard([]string) error { return usage("unknown command %q", guardCommand) }

func dieInterrupted() {}
