package hold

import (
	"errors"
	"fmt"

	"github.com/interlock/interlock/internal/wire"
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

	errBroken        = WithReason(ErrLeaseLost, "it was broken")
	errNotInRedis    = WithReason(ErrLeaseLost, "Redis no longer has it")
	errHandleExpired = WithReason(ErrLeaseLost, "the handle has expired or been used")
	errDetached      = WithReason(ErrNotHeld, "it was detached")
	errShared        = WithReason(ErrInvalid, "another lease shares the hold")

	// These are for warnings. An illegal transition is a bug in this package.
	ErrIllegalTransition = errors.New("illegal transition")
	errMessageMissed     = errors.New("a published message did not arrive")
	errPublishFailed     = errors.New("scripts may not publish to the client's channel, or a hook rewrites its keys")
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

// unfinished returns the error of a request that has not succeeded yet. lastErr is the latest error of an attempt, or nil.
func unfinished(lastErr error) error {
	var reply interface{ RedisError() }
	if errors.As(lastErr, &reply) {
		return Join(ErrRefused, lastErr)
	}
	return Join(ErrNoAnswer, lastErr)
}

// WrongKey returns the error for a key that holds something other than a lock.
func WrongKey(key, what string) error {
	return fmt.Errorf("%w: %.200q holds %s", ErrWrongKey, key, what)
}

// lockedError returns ErrLocked with what a reply says about the holder.
func lockedError(r *wire.Result) error {
	switch {
	case r.Status == wire.Foreign:
		return fmt.Errorf("%w by another library", ErrLocked)
	case r.HasRecord:
		return fmt.Errorf("%w by the record of a Once", ErrLocked)
	case r.Owner() != "":
		return fmt.Errorf("%w by %q", ErrLocked, r.Owner())
	}
	return ErrLocked
}

func (s *Spec) errNotReplicated() error {
	return fmt.Errorf("%w to %d replicas within %v", ErrNotReplicated, s.Replicas.Count, s.Replicas.Timeout)
}

func (s *Spec) errTooShort() error {
	return fmt.Errorf("the TTL is too short: a lease of %v expires before Redis's reply arrives", s.FirstTTL())
}
