package main_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"syscall"
	"testing"

	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestZombiesDoNotCountAsTheGroup(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	// The parent of sleep leaves the group and never reaps it, like the first process of many containers.
	const worker = `sleep 90 & exec setsid sh -c 'echo in; exec cat >/dev/null 2>&1'`

	p, _ := s.nested(worker, "--kill-after", "1h")
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	p.exits(0)

	p, _ = s.nested(worker, "--kill-after", "1h")
	s.run("break", "job", "--all")
	p.exits(76)
}

// A signal that is sent by the program's name, or to a whole service, reaches the guard too.
func TestGuardSurvivesTheSignalThatInterlockGets(t *testing.T) {
	t.Parallel()
	s := shell{t, redistest.Start(t).Addr}
	p, pid := s.nested(endless, "--kill-after", "1h")
	ready := regexp.MustCompile(fmt.Sprintf(`(?s)^Name:\tinterlock\n.*\nPid:\t(\d+)\nPPid:\t%d\n.*\nSigIgn:\t(\w+)`, p.cmd.Process.Pid))
	var guard int
	redistest.Until(t, "the guard ignores SIGTERM", func() bool {
		files, _ := filepath.Glob("/proc/[0-9]*/status")
		for _, file := range files {
			status, _ := os.ReadFile(file)
			if found := ready.FindStringSubmatch(string(status)); found != nil {
				guard, _ = strconv.Atoi(found[1])
				ignored, _ := strconv.ParseUint(found[2], 16, 64)
				return ignored&(1<<(syscall.SIGTERM-1)) != 0
			}
		}
		return false
	})
	_ = syscall.Kill(guard, syscall.SIGTERM)
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	s.awaitEnd(pid)
	_ = p.cmd.Process.Kill()
	p.exits(-1)
}
