//go:build unix

package loadtest

import (
	"errors"
	"os"
	"syscall"
	"time"
)

// Freeze stops a process for d. Its sockets still take connections and requests meanwhile.
func Freeze(p *os.Process, d time.Duration) error {
	err := p.Signal(syscall.SIGSTOP)
	time.Sleep(d)
	return errors.Join(err, p.Signal(syscall.SIGCONT))
}
