//go:build unix && !linux

package main

// onlyZombies returns false. On these systems, the first process is trusted to reap zombies.
func onlyZombies(int) bool { return false }
