package redistest

import (
	"os/exec"
	"syscall"
)

// DieWithParent keeps cmd from outliving a test binary that panics or is killed.
func DieWithParent(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
}
