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

// A job is the command and its descendants.
type job struct {
	process *os.Process
	exited  chan int // the command's exit code
}

func startJob(cmd *exec.Cmd) (*job, error) {
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	j := &job{cmd.Process, make(chan int, 1)}
	go func() {
		_ = cmd.Wait() // The exit code has all that is needed.
		j.exited <- cmd.ProcessState.ExitCode()
	}()
	return j, nil
}

// signal does nothing, because the console already notifies every process that is attached to it.
func (j *job) signal(os.Signal) {}

// running is called only after the command has ended, when its descendants can no longer be found.
func (j *job) running() bool { return false }

// stop ends the job at once, since Windows has no SIGTERM.
func (j *job) stop(time.Time) {
	if exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(j.process.Pid)).Run() != nil {
		_ = j.process.Kill()
	}
	<-j.exited
}

func (j *job) close() {}

const guardCommand = "internal-guard"

func guard() error { return usage("unknown command %q", guardCommand) }

func dieInterrupted() {}
