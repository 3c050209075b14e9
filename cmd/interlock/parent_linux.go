package main

import "syscall"

// dieWithParent has the kernel kill the command if interlock dies. That covers the moment before the
// guard knows the job, and the case that the guard is killed too.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
