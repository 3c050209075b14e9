//go:build unix

package main

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// redrawSignals say that the screen has a new size, or was someone else's for a while.
var redrawSignals = []os.Signal{syscall.SIGWINCH, syscall.SIGCONT}

// terminalSize returns an error if f is no terminal.
func terminalSize(f *os.File) (width, height int, err error) {
	size, err := unix.IoctlGetWinsize(int(f.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return 0, 0, err
	}
	return int(size.Col), int(size.Row), nil
}

func enableEscapes(*os.File) error { return nil }
