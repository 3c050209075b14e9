//go:build !linux

package redistest

import "os/exec"

// DieWithParent does nothing, because only Linux supports it.
func DieWithParent(*exec.Cmd) {}
