// Package quorum makes the decisions about leases on several locks: All needs every one of
// its parts, and a Majority more than half of them.
//
// It is pure, like package hold. Its driver takes the parts, and tells it what happened to them.
package quorum

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/interlock/interlock/internal/lockerr"
)

// Outcome is the state of anything that needs a number of successes.
type Outcome uint8

// The outcomes.
const (
	Pending Outcome = iota
	Won
	Lost
)

// ErrRestart means that a call should start again, because one part ended before the others were granted.
var ErrRestart = errors.New("a part did not last until the others were granted")

// Restart returns ErrRestart with its cause. The cause is not wrapped, because its
// ErrLeaseLost would seem to be about a lease that the caller had.
func Restart(cause error) error { return fmt.Errorf("%w: %s", ErrRestart, cause.Error()) }

const maxRestarts = 5

// A Call is one call to All or Majority. It may start again several times.
type Call struct {
	Waits bool
	// OutlastsOutage means that it waits through an outage from its start, because it has a limit of its own.
	OutlastsOutage bool
	// Locked is set once Redis has said that others have a part. From then on, a call that waits has no limit on restarts, and waits through outages.
	Locked   error
	restarts int
}

// Check takes an error of the call, and ctxErr if its context has ended. It returns nil if the
// call is to start again, and otherwise the error that the call fails with.
func (c *Call) Check(err, ctxErr error) error {
	if !errors.Is(err, ErrRestart) {
		return err
	}
	if ctxErr != nil {
		return lockerr.Join(c.Locked, ctxErr)
	}
	c.restarts++
	if c.restarts >= maxRestarts && (!c.Waits || c.Locked == nil) {
		return err
	}
	return nil
}

// FinishAll returns the outcome of taking the parts of an All. takeErr is why one could not be taken, and
// stopCause is why the combined lease has ended meanwhile. That cancels the wait, so it takes precedence over takeErr.
func (c *Call) FinishAll(takeErr, stopCause, ctxErr error) error {
	if errors.Is(takeErr, lockerr.ErrLocked) {
		c.Locked = lockerr.ErrLocked
	}
	switch {
	case errors.Is(stopCause, lockerr.ErrClosed):
		return stopCause
	case stopCause != nil && ctxErr == nil:
		return Restart(stopCause)
	}
	return cmp.Or(takeErr, stopCause)
}
