//go:build unix

package main

import (
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// onStopped handles a command that a signal has suspended. The user's shell does not know about the
// command's process group, so interlock does the job control for it.
//
// The command gets the terminal only when it tries to use it, which suspends it with SIGTTIN or
// SIGTTOU. Until then, a pager later in a pipeline keeps the terminal. In every other case this
// process suspends itself too, so that the shell sees a suspended job.
func (j *job) onStopped(by syscall.Signal) {
	ownGroup := syscall.Getpgrp()
	if by != syscall.SIGTSTP && j.moveTerminal(ownGroup, j.tree.group) {
		j.signal(syscall.SIGCONT)
		return
	}
	j.send(order{Kind: orderSuspend}) // The renewals are about to stop.
	if j.moveTerminal(j.tree.group, ownGroup) {
		_ = syscall.Kill(0, syscall.SIGSTOP) // The keystroke was meant for the shell's whole job.
	} else {
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	}
}

// moveTerminal gives the terminal to another process group if the group from has it, and reports whether it did.
func (j *job) moveTerminal(from, to int) bool {
	if j.terminal == nil || !isForeground(j.terminal, from) {
		return false
	}
	return unix.IoctlSetPointerInt(int(j.terminal.Fd()), unix.TIOCSPGRP, to) == nil
}

func isForeground(terminal *os.File, group int) bool {
	foreground, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
	return err == nil && foreground == group
}

// dieInterrupted ends the process by SIGINT if it runs in a terminal's foreground.
// Only then does a bash script that got the same Ctrl-C stop too.
func dieInterrupted() {
	terminal, err := os.Open("/dev/tty")
	if err != nil || !isForeground(terminal, syscall.Getpgrp()) {
		return
	}
	signal.Reset(syscall.SIGINT)
	_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
	time.Sleep(time.Second) // The signal takes a moment to arrive. If SIGINT is ignored, the exit code has to be enough.
}
