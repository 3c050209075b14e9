package main

import (
	"errors"
	"io/fs"
	"os"
	"os/exec"
)

// guardCommand is the first argument of the guard process. It is not for users.
const guardCommand = "internal-guard"

// jobEvents are what a job tells its supervisor, on every system.
type jobEvents struct {
	// exited gives the command's exit code.
	exited chan int
	// killing is closed if something still runs at the deadline of killAt or killWithin.
	killing chan struct{}
	// gone is closed when the command and all the descendants that can be followed have ended.
	gone chan struct{}
}

func newJobEvents() jobEvents {
	return jobEvents{
		exited:  make(chan int, 1),
		killing: make(chan struct{}),
		gone:    make(chan struct{}),
	}
}

// newCommand returns a command with this process's standard streams, and additions to its environment.
func newCommand(command, environment []string) *exec.Cmd {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin = os.Stdin
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	cmd.Env = append(os.Environ(), environment...)
	return cmd
}

// startError returns the exit that a shell has for a command that it cannot start.
func startError(err error) exit {
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, fs.ErrNotExist) {
		return exit{code: exitNotFound, err: err}
	}
	return exit{code: exitCannotRun, err: err}
}
