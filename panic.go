package interlock

import (
	"fmt"
	"runtime/debug"
)

// A panicError is a panic that was recovered on a goroutine of this package, with the stack of that goroutine.
type panicError struct {
	value any
	stack []byte
}

// newPanicError must be called by the deferred function that has recovered the value.
func newPanicError(value any) *panicError { return &panicError{value: value, stack: debug.Stack()} }

func (p *panicError) Error() string { return fmt.Sprintf("%v\n\n%s", p.value, p.stack) }

// Unwrap returns the value of the panic, if that is an error.
func (p *panicError) Unwrap() error {
	err, _ := p.value.(error)
	return err
}
