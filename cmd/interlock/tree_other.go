//go:build unix && !linux

package main

import (
	"os"
	"syscall"
)

// These systems have only process groups to go by. tree_linux.go says what each function is for.

func (t tree) targets() []int {
	if t.group == 0 {
		return nil
	}
	return []int{-t.group}
}

func ownChildren() []int { return nil }

func adoptOrphans() {}

func dieWithParent(*syscall.SysProcAttr) {}

func ownExecutable() (string, error) { return os.Executable() }

func setProcessName(string) {}
