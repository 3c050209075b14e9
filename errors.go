package interlock

import (
	"context"
	"errors"
	"fmt"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/transport"
)

// Errors to test for with [errors.Is]. The error returned names the lock, and
// wraps any error from Redis or from the context.
var (
	// ErrLocked means that Redis said that others hold the lock. A wait that ran
	// out matches both it and the context's error. An outage alone never matches it.
	ErrLocked = lockerr.ErrLocked
	// ErrLeaseLost means that a lease expired, was broken or evicted, was cut off
	// from Redis, or reached its maximum hold.
	ErrLeaseLost = lockerr.ErrLeaseLost
	// ErrNotHeld means that a lease was already unlocked or detached.
	ErrNotHeld = lockerr.ErrNotHeld
	// ErrDeadlock means that the call would wait for itself.
	ErrDeadlock = lockerr.ErrDeadlock
	// ErrQueueFull means that the queue is as long as [WithMaxWaiters] allows.
	ErrQueueFull = lockerr.ErrQueueFull
	// ErrNotReplicated means that the replicas of [WithReplicas] did not answer in time.
	ErrNotReplicated = lockerr.ErrNotReplicated
	// ErrClosed means that the [Client] is shutting down or closed.
	ErrClosed = lockerr.ErrClosed
	// ErrInvalid means that an argument or option is out of range or misused.
	ErrInvalid = lockerr.ErrInvalid
	// ErrWrongKey means that the lock's key holds something else, or a lock in a
	// newer format. The key is left untouched.
	ErrWrongKey = lockerr.ErrWrongKey
	// ErrRunFailed means that the function of a [Once] has failed. Other callers get
	// it, with the text of the failure, if the run had [WithRetryAfter].
	ErrRunFailed = lockerr.ErrRunFailed
)

// An AcquireError is any failure to acquire a lock. Work under a lock may return
// one of its own, so ask [NeverRan] whether the work was called.
type AcquireError struct {
	Name string // of the lock
	Err  error
}

// Error names the lock and the cause.
func (e *AcquireError) Error() string {
	return fmt.Sprintf("interlock: acquire %s: %v", quote(e.Name), e.Err)
}

// Unwrap returns the cause.
func (e *AcquireError) Unwrap() error { return e.Err }

func (e *AcquireError) neverRan() bool { return true }

// NeverRan reports whether err, from WithLock, WithRLock, WithPermits or [Once.Do], means
// that fn was not called. An [*AcquireError] that came out of fn does not count, whatever its name.
func NeverRan(err error) bool {
	var outermost interface{ neverRan() bool }
	return errors.As(err, &outermost) && outermost.neverRan()
}

// A functionError wraps an error of fn that NeverRan would otherwise mistake for a failure to call fn.
type functionError struct{ error }

func (e functionError) Unwrap() error  { return e.error }
func (e functionError) neverRan() bool { return false }

// A lockError names the lock that a cause is about.
type lockError struct {
	name string
	err  error
}

func (e *lockError) Error() string { return fmt.Sprintf("interlock: %s: %v", quote(e.name), e.err) }
func (e *lockError) Unwrap() error { return e.err }

// named returns err with the lock's name, unless it is nil or already has one.
func named(name string, err error) error {
	if _, has := err.(*lockError); has || err == nil { //nolint:errorlint // Only the outermost counts.
		return err
	}
	return &lockError{name: name, err: err}
}

// quote keeps a message readable when the name in it is long or binary.
func quote(name string) string {
	const shown = 200
	if len(name) > shown {
		return fmt.Sprintf("%q...", name[:shown])
	}
	return fmt.Sprintf("%q", name)
}

var (
	withReason = lockerr.WithReason
	joinErrors = lockerr.Join
)

// contextError returns why ctx cannot be used, or nil.
func contextError(ctx context.Context) error {
	if ctx == nil {
		return withReason(ErrInvalid, "the context is nil")
	}
	err := ctx.Err()
	if err == nil {
		return nil
	}
	// The cause is not wrapped. It may be an outer lease's ErrLeaseLost, which would seem to be about this call.
	if cause := context.Cause(ctx); !errors.Is(cause, err) {
		return fmt.Errorf("%w (%s)", err, cause.Error())
	}
	return err
}

// isPermanent reports whether a failed acquisition would fail again, however long one waited.
func isPermanent(err error) bool {
	return errors.Is(err, ErrInvalid) || errors.Is(err, ErrClosed) || errors.Is(err, ErrDeadlock) ||
		errors.Is(err, ErrWrongKey) || transport.Permanent(err)
}
