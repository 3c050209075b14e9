//go:build unix && !linux

package main

// onlyZombies leaves it to the system's first process to reap them.
func onlyZombies(int) bool { return false }
