//go:build unix

package main

import (
	"errors"
	"syscall"
	"time"
)

// pollInterval is how often to look for processes whose end brings no notification.
const pollInterval = 20 * time.Millisecond

// A tree is the processes of a job. On Linux these are the descendants of this process. Elsewhere
// they are the members of the command's process group.
type tree struct {
	// group is the command's process group, or 0 if that is not known.
	group int
	// unrelated are children of this process that are no part of the job. Nor are their descendants.
	unrelated []int
}

// signal signals each process once, and reports whether there was any. The signal 0 only asks that.
func (t tree) signal(s syscall.Signal) (found bool) {
	for _, target := range t.targets() {
		if err := syscall.Kill(target, s); !errors.Is(err, syscall.ESRCH) {
			found = true
		}
	}
	return found
}

func (t tree) signalGroup(s syscall.Signal) {
	if t.group != 0 { // To kill(2), 0 is the caller's own group.
		_ = syscall.Kill(-t.group, s) // The group may have ended.
	}
}

func (t tree) signalOutsideGroup(s syscall.Signal) {
	for _, target := range t.targets() {
		if target != -t.group {
			_ = syscall.Kill(target, s) // The process may have ended.
		}
	}
}
