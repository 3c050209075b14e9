package hold

import (
	"errors"
	"fmt"

	"github.com/interlock/interlock/internal/wire"
)

// Package interlock exports and explains these.
var (
	ErrLocked        = errors.New("locked")
	ErrLeaseLost     = errors.New("lease lost")
	ErrNotHeld       = errors.New("lease not held")
	ErrDeadlock      = errors.New("deadlock")
	ErrQueueFull     = errors.New("queue full")
	ErrNotReplicated = errors.New("not replicated")
	ErrClosed        = errors.New("client closed")
	ErrInvalid       = errors.New("invalid argument")
	ErrWrongKey      = errors.New("wrong kind of key")
)

// These are for the driver to tell apart.
var (
	ErrNoAnswer = errors.New("no answer from Redis")
	ErrTooShort = errors.New("the TTL is too short")
	ErrTwin     = Because(ErrInvalid, "two clients of the majority reach one and the same lock, and a server has one vote")
)

var (
	errBroken   = Because(ErrLeaseLost, "it was broken")
	errVanished = Because(ErrLeaseLost, "Redis no longer has it")
	errShared   = Because(ErrInvalid, "another lease shares the hold")
	errInTurn   = Because(ErrInvalid, "the lease is part of a turn")
)

// Because returns an error that matches sentinel and gives a reason.
func Because(sentinel error, reason string) error {
	return fmt.Errorf("%w: %s", sentinel, reason)
}

// Both returns an error that matches whichever of the two are not nil, on one line.
func Both(first, second error) error {
	switch {
	case second == nil:
		return first
	case first == nil:
		return second
	}
	return fmt.Errorf("%w: %w", first, second)
}

// WrongKey returns the error for a key that holds what is described.
func WrongKey(key, what string) error {
	return fmt.Errorf("%w: %.200q holds %s", ErrWrongKey, key, what)
}

// A refusal is ErrLocked with what Redis said. It is spelled only if somebody reads it.
type refusal struct {
	status wire.Status
	text   string
	record bool
}

func (e refusal) Unwrap() error { return ErrLocked }

func (e refusal) Error() string {
	if e.status == wire.Foreign {
		return "locked by another library"
	}
	if e.record {
		return "locked by the record of a Once that has completed"
	}
	if owner := (&wire.Reply{Text: e.text}).Owner(); owner != "" {
		return fmt.Sprintf("locked by %q", owner)
	}
	return ErrLocked.Error()
}

func (s *Spec) notReplicated() error {
	return fmt.Errorf("%w to %d replicas within %v", ErrNotReplicated, s.Replicas.Count, s.Replicas.Timeout)
}
