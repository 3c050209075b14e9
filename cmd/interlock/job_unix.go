//go:build unix

package main

import (
	"encoding/gob"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

var (
	// fatalSignals end a wait for the lock. Once the command runs, both lists are passed on to it.
	fatalSignals = []os.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGQUIT}
	otherSignals = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGWINCH, syscall.SIGTSTP, syscall.SIGCONT}
)

// guardName is the name of the guard process in ps.
const guardName = "job-guard"

var errGuardKilled = exit{
	code: exitSignal + int(syscall.SIGKILL),
	err:  errors.New("the guard process was killed, and so the command was too"),
}

// A job is the command and its descendants. A [guard] runs them, and this is interlock's side of it.
type job struct {
	jobEvents
	guard   *exec.Cmd
	orders  *gob.Encoder
	reports <-chan report
	// guardEnded is closed when the guard process has ended and has been waited for.
	guardEnded chan struct{}
	// deadline is the latest one that the guard was given.
	deadline deadline
	// tree finds the job's processes if the guard dies.
	tree     tree
	terminal *os.File // the controlling one, or nil
}

// newJob starts the guard, but not yet the command. Call it before waiting for the lock: after a long
// wait, the file of this program may be gone, or be of a version with other messages.
func newJob() (*job, error) {
	// A shell that has replaced itself with interlock leaves it its children, such as a tee for the output.
	unrelated := ownChildren()
	adoptOrphans()
	guard, socket, err := startGuard()
	if err != nil {
		return nil, exit{code: exitCannotRun, err: fmt.Errorf("start the guard process: %w", err)}
	}
	j := &job{
		jobEvents:  newJobEvents(),
		guard:      guard,
		orders:     gob.NewEncoder(socket),
		reports:    receive[report](socket),
		guardEnded: make(chan struct{}),
		tree:       tree{unrelated: unrelated},
	}
	go func() {
		defer close(j.guardEnded)
		_ = guard.Wait() // Its reports say all that is needed.
	}()
	return j, nil
}

// send ignores errors. They mean that the guard has ended, which its reports show.
func (j *job) send(o order) {
	_ = j.guard.Process.Signal(syscall.SIGCONT) // Somebody may have suspended it.
	_ = j.orders.Encode(o)
}

// start starts the command, with additions to its environment.
func (j *job) start(command, environment []string) error {
	select {
	case <-j.guardEnded:
		return exit{code: exitCannotRun, err: errors.New("the guard process was killed, so the command cannot run")}
	default:
	}
	j.send(order{Kind: orderStart, Command: command, Environment: environment})
	r, open := <-j.reports
	if !open {
		j.killWithoutGuard() // The command may have started.
		return errGuardKilled
	}
	if r.Kind == reportNotStarted {
		return exit{code: r.Code, err: errors.New(r.Error)}
	}
	j.tree.group = r.Group
	j.terminal, _ = os.OpenFile("/dev/tty", os.O_RDWR, 0) // It fails if there is no terminal.
	signal.Ignore(syscall.SIGTTOU)                        // Otherwise, taking the terminal back would stop this process.
	go j.follow()
	return nil
}

// follow turns the guard's reports into events, until the job is gone or is left alone.
func (j *job) follow() {
	defer close(j.gone)
	exited := false
	for r := range j.reports {
		switch r.Kind {
		case reportStopped:
			j.onStopped(r.Signal)
		case reportExited:
			exited = true
			j.exited <- r.Code
		case reportKilling:
			close(j.killing)
		case reportGone, reportLeaving:
			return
		}
	}
	j.killWithoutGuard()
	if !exited {
		printMessage("%v", errGuardKilled)
		j.exited <- errGuardKilled.code
	}
}

// killWithoutGuard kills the job after the guard has died, since nothing would stop it if interlock
// died too. On Linux this process has adopted the guard's children.
func (j *job) killWithoutGuard() {
	<-j.guardEnded
	for j.tree.signal(syscall.SIGKILL) {
		time.Sleep(pollInterval)
		// A process that has ended is still found, until it is waited for.
		for {
			if pid, _ := syscall.Wait4(-1, nil, syscall.WNOHANG, nil); pid <= 0 {
				break
			}
		}
	}
}

func (j *job) signal(s os.Signal) { j.send(order{Kind: orderSignal, Signal: s.(syscall.Signal)}) }

// killAt has the guard kill whatever still runs at t, even if this process is suspended
// by then. It replaces any earlier deadline, and must be called before start.
func (j *job) killAt(t time.Time) { j.setDeadline(deadlineAt(t)) }

// killWithin is like killAt, but never makes the deadline later.
func (j *job) killWithin(d time.Duration) {
	j.setDeadline(j.deadline.earlier(deadlineAt(time.Now().Add(d))))
}

func (j *job) setDeadline(d deadline) {
	j.deadline = d
	j.send(order{Kind: orderKillAt, At: d})
}

// terminate asks the whole job to end.
func (j *job) terminate() {
	j.signal(syscall.SIGTERM)
	j.signal(syscall.SIGCONT) // A suspended process cannot act on SIGTERM.
}

// close ends the guard, and leaves alone whatever still runs. It may be called again.
func (j *job) close() {
	j.moveTerminal(j.tree.group, syscall.Getpgrp())
	j.send(order{Kind: orderExit})
	<-j.guardEnded
}
