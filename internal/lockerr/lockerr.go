// Package lockerr has the errors that the packages of the library share.
package lockerr

import (
	"errors"
	"fmt"
	"time"
)

// Package interlock exports these, and explains them.
var (
	ErrLocked        = errors.New("locked")
	ErrLeaseLost     = errors.New("lease lost")
	ErrNotHeld       = errors.New("lease not held")
	ErrDeadlock      = errors.New("deadlock")
	ErrQueueFull     = errors.New("queue full")
	ErrNotReplicated = errors.New("not replicated")
	ErrClosed        = errors.New("client closed")
	ErrInvalid       = errors.New("invalid argument")
	ErrRunFailed     = errors.New("run failed")
	ErrWrongKey      = errors.New("wrong kind of key")
)

// Users see only the text of these.
var (
	ErrNoAnswer        = errors.New("no answer from Redis")
	ErrRefused         = errors.New("Redis refused") //nolint:staticcheck // Redis is a name.
	ErrDuplicateServer = WithReason(ErrInvalid, "two clients of the majority reach one and the same lock, and a server has one vote")
)

// WithReason returns an error that matches sentinel and gives a reason.
func WithReason(sentinel error, reason string) error {
	return fmt.Errorf("%w: %s", sentinel, reason)
}

// Join is like [errors.Join], but its text is one line.
func Join(first, second error) error {
	switch {
	case second == nil:
		return first
	case first == nil:
		return second
	}
	return fmt.Errorf("%w: %w", first, second)
}

// WrongKey returns the error for a key that holds something other than a lock.
func WrongKey(key, what string) error {
	return fmt.Errorf("%w: %.200q holds %s", ErrWrongKey, key, what)
}

// NotReplicated returns the error for a write that count replicas did not acknowledge in time.
func NotReplicated(count int, timeout time.Duration) error {
	return fmt.Errorf("%w to %d replicas within %v", ErrNotReplicated, count, timeout)
}
