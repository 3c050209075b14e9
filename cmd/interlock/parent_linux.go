package main

import "syscall"

// dieWithParent covers the moment before the guard knows the job, and the guard's own death.
func dieWithParent(attr *syscall.SysProcAttr) { attr.Pdeathsig = syscall.SIGKILL }
