//go:build !unix

package loadtest

import (
	"errors"
	"os"
	"time"
)

// Freeze needs SIGSTOP, which this system lacks.
func Freeze(*os.Process, time.Duration) error { return errors.ErrUnsupported }
