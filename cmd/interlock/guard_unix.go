//go:build unix

package main

import (
	"encoding/gob"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"syscall"
	"time"
)

// sleepCheckInterval is how soon the guard notices that its deadline has passed while the machine slept. Timers stop during a sleep.
const sleepCheckInterval = 100 * time.Millisecond

// A guard is the state of the guard process, a second copy of this program that runs the command:
//
//	interlock (holds the lease)  ->  guard  ->  command  ->  its descendants
//
// interlock cannot stop the job once it has been killed or suspended itself. So the guard sends
// every signal, and acts on its own in two cases: it kills the job when its socket to interlock
// closes, and at the time of the latest orderKillAt. It must be the command's parent, because
// Linux gives an orphan only to one of its ancestors.
//
// The guard never prints, since a full pipe or a terminal could block it.
type guard struct {
	reports *gob.Encoder
	tree    tree
	// deadline is when the job is to be killed. An orderKillAt sets it before the command starts.
	deadline deadline
	// gone is closed when the command and all of its descendants have ended.
	gone chan struct{}
}

// runGuard is the main function of the guard process. Its argument is the descriptor of its socket.
func runGuard(args []string) error {
	if len(args) != 1 {
		return usage("unknown command %q", guardCommand)
	}
	fd, err := strconv.Atoi(args[0])
	if err != nil {
		return usage("unknown command %q", guardCommand)
	}
	syscall.CloseOnExec(fd)
	socket := os.NewFile(uintptr(fd), "socket to interlock")

	// A signal that is sent to a whole service comes here too. It is caught and dropped. If it were
	// ignored, the command would inherit that.
	dropped := make(chan os.Signal, 1)
	catch(dropped, fatalSignals)
	catch(dropped, otherSignals)
	setProcessName(guardName)

	g := &guard{reports: gob.NewEncoder(socket), gone: make(chan struct{})}
	g.obey(receive[order](socket))
	return nil
}

// obey follows interlock's orders until the guard may exit.
func (g *guard) obey(orders <-chan order) {
	var check <-chan time.Time // nil until there is a deadline
	for {
		select {
		case <-check:
			if g.deadline.left() <= 0 {
				g.kill()
				return
			}
			check = g.nextCheck()
		case o, open := <-orders:
			if !open {
				g.kill() // interlock has died.
				return
			}
			switch o.Kind {
			case orderStart:
				if g.deadline.left() <= 0 {
					return // interlock was paused before it sent this order, and others may have the lock by now.
				}
				g.start(o.Command, o.Environment)
			case orderSignal:
				g.signal(o.Signal)
			case orderSuspend:
				g.tree.signalOutsideGroup(syscall.SIGSTOP)
			case orderKillAt:
				g.deadline = o.At
				check = g.nextCheck()
			case orderExit:
				g.report(report{Kind: reportLeaving})
				return
			}
		}
	}
}

func (g *guard) nextCheck() <-chan time.Time {
	return time.After(min(g.deadline.left(), sleepCheckInterval))
}

// report ignores an error. It means that interlock has died, which obey notices.
func (g *guard) report(r report) { _ = g.reports.Encode(r) }

func (g *guard) start(command, environment []string) {
	// Linux sends the parent-death signal when this thread ends, even if the process lives on.
	runtime.LockOSThread()
	adoptOrphans()
	pid, err := startProcess(command, environment)
	var failed *fs.PathError
	if errors.Is(err, syscall.ENOEXEC) && errors.As(err, &failed) {
		// A script without #! runs as it does under flock.
		pid, err = startProcess(append([]string{"/bin/sh", "--", failed.Path}, command[1:]...), environment)
	}
	if err != nil {
		g.report(report{Kind: reportNotStarted, Code: startError(err).code, Error: err.Error()})
		return
	}
	g.tree.group = pid
	g.report(report{Kind: reportStarted, Group: pid})
	go g.reap(pid)
}

// startProcess starts a command as the leader of a new process group.
func startProcess(command, environment []string) (pid int, err error) {
	cmd := newCommand(command, environment)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dieWithParent(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	return cmd.Process.Pid, nil
}

// reap waits for the command and for every orphan that the guard adopts.
func (g *guard) reap(command int) {
	for {
		var status syscall.WaitStatus
		pid, err := syscall.Wait4(-1, &status, syscall.WUNTRACED, nil)
		if errors.Is(err, syscall.ECHILD) {
			break
		}
		if pid != command {
			continue
		}
		switch {
		case status.Exited():
			g.report(report{Kind: reportExited, Code: status.ExitStatus()})
			command = 0 // An orphan may get the same id later.
		case status.Signaled():
			g.report(report{Kind: reportExited, Code: exitSignal + int(status.Signal())})
			command = 0
		case status.Stopped() && status.StopSignal() != syscall.SIGSTOP:
			g.report(report{Kind: reportStopped, Signal: status.StopSignal()})
		}
	}
	// On Linux, a guard without children has no descendants. Elsewhere the group may still have members.
	for g.tree.signal(0) {
		time.Sleep(pollInterval)
	}
	g.report(report{Kind: reportGone})
	close(g.gone)
}

// signal sends the signals that end or continue a job to all of it. The others mean something only
// to the command, and would kill a descendant that does not expect them.
func (g *guard) signal(s syscall.Signal) {
	if isFatal(s) || s == syscall.SIGCONT {
		g.tree.signal(s)
	} else {
		g.tree.signalGroup(s)
	}
}

// kill returns when the whole job has ended. It repeats the signal, because a process may start
// another between the moment when the descendants are listed and the moment when it is killed.
func (g *guard) kill() {
	if g.tree.group == 0 {
		return
	}
	if g.tree.signal(0) {
		g.report(report{Kind: reportKilling})
	}
	for {
		g.tree.signal(syscall.SIGKILL)
		select {
		case <-g.gone:
			return
		case <-time.After(pollInterval):
		}
	}
}

// startGuard starts the guard process, and returns interlock's end of the socket between the two.
func startGuard() (*exec.Cmd, *os.File, error) {
	self, err := ownExecutable()
	if err != nil {
		return nil, nil, err
	}
	ends, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	// The guard inherits its end under the number that it has here. With ExtraFiles it would replace
	// descriptor 3, which the user may have opened for the command.
	syscall.CloseOnExec(ends[0])
	socket := os.NewFile(uintptr(ends[0]), "socket to the guard")
	defer syscall.Close(ends[1])

	cmd := newCommand([]string{self, guardCommand, strconv.Itoa(ends[1])}, nil)
	// With a name and a group of its own, the guard survives a SIGKILL to interlock's name or group.
	cmd.Args[0] = guardName
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		_ = socket.Close()
		return nil, nil, err
	}
	return cmd, socket, nil
}
