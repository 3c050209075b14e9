//go:build unix

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

var (
	// fatalSignals end a wait for the lock. Once the command runs, all are passed on to it.
	fatalSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}
	otherSignals = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT}
)

// A job is the command and its descendants: a process group, which can be stopped as one.
type job struct {
	group  int
	exited chan int // gives the command's exit code, and is then closed
	// guardInput is the standard input of the guard process. If it is closed before interlock has
	// written that the job is over, the guard kills the group.
	guardInput io.WriteCloser
	guard      *exec.Cmd
	terminal   *os.File // the controlling one, or nil
}

func startJob(cmd *exec.Cmd) (*job, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	j := &job{exited: make(chan int, 1), guard: exec.Command(self, guardCommand)}
	j.guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if j.guardInput, err = j.guard.StdinPipe(); err != nil {
		return nil, err
	}
	if err := j.guard.Start(); err != nil {
		return nil, fmt.Errorf("start the guard process: %w", err)
	}

	runtime.LockOSThread() // Linux sends the parent-death signal when this thread ends, even if the process lives on.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		j.close()
		return nil, err
	}
	j.group = cmd.Process.Pid
	_, _ = fmt.Fprintln(j.guardInput, j.group) // If the guard has died, there is nothing to do about it.
	j.terminal, _ = os.OpenFile("/dev/tty", os.O_RDWR, 0)
	signal.Ignore(syscall.SIGTTOU) // Otherwise, taking the terminal back would stop this process.
	go j.watch()
	return j, nil
}

const guardCommand = "internal-guard"

// guard is the guard process. If interlock is killed, it kills the job and then exits.
func guard() error {
	// A signal that is sent by the program's name, or to a whole service, comes here too.
	signal.Ignore(fatalSignals...)
	var group int
	var word string
	if n, _ := fmt.Fscan(os.Stdin, &group, &word); n == 1 && group > 1 {
		return syscall.Kill(-group, syscall.SIGKILL)
	}
	return nil
}

func (j *job) close() {
	j.moveTerminal(j.group, syscall.Getpgrp())
	_, _ = fmt.Fprintln(j.guardInput, "done")
	_ = j.guardInput.Close()
	_ = j.guard.Wait()
}

// watch does the job control for the group, because the shell does not know about that group.
func (j *job) watch() {
	defer close(j.exited)
	for {
		var status syscall.WaitStatus
		_, err := syscall.Wait4(j.group, &status, syscall.WUNTRACED, nil)
		switch {
		case errors.Is(err, syscall.EINTR):
		case err != nil:
			j.exited <- exitCannotRun
			return
		case status.Exited():
			j.exited <- status.ExitStatus()
			return
		case status.Signaled():
			j.exited <- exitSignal + int(status.Signal())
			return
		case status.Stopped() && status.StopSignal() != syscall.SIGSTOP:
			j.stopped(status.StopSignal())
		}
	}
}

// stopped handles a job that was stopped. The job gets the terminal only when it tries to use it, so
// that a pager later in a pipeline keeps it otherwise. A suspended job suspends this process too.
func (j *job) stopped(by syscall.Signal) {
	switch {
	case by != syscall.SIGTSTP && j.moveTerminal(syscall.Getpgrp(), j.group):
		j.signal(syscall.SIGCONT)
	case j.moveTerminal(j.group, syscall.Getpgrp()):
		_ = syscall.Kill(0, syscall.SIGSTOP) // The keystroke was meant for the shell's whole job.
	default:
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	}
}

// moveTerminal gives the terminal to another process group if the group from has it, and reports whether it did.
func (j *job) moveTerminal(from, to int) bool {
	if j.terminal == nil {
		return false
	}
	fd := int(j.terminal.Fd())
	owner, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
	return err == nil && owner == from && unix.IoctlSetPointerInt(fd, unix.TIOCSPGRP, to) == nil
}

func (j *job) signal(s os.Signal) { _ = syscall.Kill(-j.group, s.(syscall.Signal)) }

// running reports whether any process of the group has yet to end.
func (j *job) running() bool {
	if errors.Is(syscall.Kill(-j.group, 0), syscall.ESRCH) {
		return false
	}
	// One check can miss a child that is forked at the same time. The signal kills any that both checks miss.
	for range 2 {
		if !onlyZombies(j.group) {
			return true
		}
	}
	j.signal(syscall.SIGKILL)
	return false
}

// stop gives the whole group until the deadline to end, since children may outlast the command.
func (j *job) stop(deadline time.Time) {
	j.signal(syscall.SIGTERM)
	j.signal(syscall.SIGCONT)
	for time.Now().Before(deadline) && j.running() {
		time.Sleep(groupPoll)
	}
	j.signal(syscall.SIGKILL)
	<-j.exited
}

// dieInterrupted ends the process by SIGINT if it runs in a terminal's foreground.
// Only then does a bash script that got the same Ctrl-C stop too.
func dieInterrupted() {
	terminal, err := os.Open("/dev/tty")
	if err != nil {
		return
	}
	if owner, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP); err == nil && owner == syscall.Getpgrp() {
		signal.Reset(syscall.SIGINT)
		_ = syscall.Kill(os.Getpid(), syscall.SIGINT)
		time.Sleep(time.Second) // The signal takes a moment to arrive. If SIGINT is ignored, the exit code has to be enough.
	}
}
