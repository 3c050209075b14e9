package redistest

import (
	"os/exec"
	"syscall"
)

// DieWithParent makes the kernel kill cmd if the test binary panics or is killed.
func DieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
