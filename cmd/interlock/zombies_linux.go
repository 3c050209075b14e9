package main

import (
	"bytes"
	"os"
	"strconv"
	"syscall"
)

// onlyZombies reports whether the group has members, and all of them have ended. They
// stay in it until they are reaped, which the first process of a container may never do.
func onlyZombies(group int) bool {
	entries, _ := os.ReadDir("/proc") // Without it, the group counts as running.
	found := false
	for _, entry := range entries {
		pid, err := strconv.Atoi(entry.Name())
		if err != nil {
			continue
		}
		if its, err := syscall.Getpgid(pid); err != nil || its != group {
			continue
		}
		// A process whose first thread has ended shows as a zombie while the others run.
		status, _ := os.ReadFile("/proc/" + entry.Name() + "/status")
		if !bytes.Contains(status, []byte("\nState:\tZ")) || !bytes.Contains(status, []byte("\nThreads:\t1\n")) {
			return false
		}
		found = true
	}
	return found
}
