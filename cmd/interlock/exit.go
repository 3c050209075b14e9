package main

import (
	"errors"
	"fmt"

	"github.com/interlock/interlock"
)

// The exit codes. The help text says what each means.
const (
	exitNoMatch     = 1
	exitDeadlock    = 1
	exitUnsafe      = 1
	exitUsage       = 64
	exitUnavailable = 69
	exitBusy        = 75
	exitLost        = 76
	exitCannotRun   = 126
	exitNotFound    = 127
	exitSignal      = 128
)

// An exit ends the program with a code, and with a message unless err is nil.
type exit struct {
	code int
	err  error
}

func (e exit) Error() string {
	if e.err == nil {
		return fmt.Sprint("exit status ", e.code)
	}
	return e.err.Error()
}

func usage(format string, args ...any) error {
	return exit{code: exitUsage, err: fmt.Errorf(format+" (see interlock --help)", args...)}
}

// exitFor returns the exit for any error.
func exitFor(err error) exit {
	var e exit
	if errors.As(err, &e) {
		return e
	}
	if errors.Is(err, interlock.ErrInvalid) {
		return exit{code: exitUsage, err: err}
	}
	return exit{code: exitUnavailable, err: err}
}

func exitsWith(outcome error, code int) bool {
	var e exit
	return errors.As(outcome, &e) && e.code == code
}
