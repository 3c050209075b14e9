//go:build unix

package main

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// redrawSignals mean that the screen has a new size, or that another program has used it.
var redrawSignals = []os.Signal{syscall.SIGWINCH, syscall.SIGCONT}

// terminalSize returns an error if f is not a terminal.
func terminalSize(f *os.File) (width, height int, err error) {
	size, err := unix.IoctlGetWinsize(int(f.Fd()), unix.TIOCGWINSZ)
	if err != nil {
		return 0, 0, err
	}
	return int(size.Col), int(size.Row), nil
}

func enableEscapes(*os.File) error { return nil }
