package hold

import (
	"errors"
	"fmt"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
)

var (
	errBroken              = lockerr.WithReason(lockerr.ErrLeaseLost, "it was broken")
	errNotInRedis          = lockerr.WithReason(lockerr.ErrLeaseLost, "Redis no longer has it")
	errReclaimedLate       = lockerr.WithReason(lockerr.ErrLeaseLost, "Redis lost it in a restart or a failover, and may have granted the lock since")
	errForgottenWithWrites = lockerr.WithReason(lockerr.ErrLeaseLost, "Redis lost it in a restart or a failover, and perhaps the data that it used through Do or Eval")
	errHandleExpired       = lockerr.WithReason(lockerr.ErrLeaseLost, "the handle has expired or been used")
	errDetached            = lockerr.WithReason(lockerr.ErrNotHeld, "it was detached")
	errShared              = lockerr.WithReason(lockerr.ErrInvalid, "another lease shares the hold")

	errReleasedByClose = lockerr.Join(lockerr.ErrClosed, lockerr.ErrNotHeld)

	errEndedBeforeRecord = lockerr.WithReason(lockerr.ErrLeaseLost, "it ended before its result could be recorded")
	errRecordUnknown     = lockerr.WithReason(lockerr.ErrLeaseLost, "Redis no longer has it, and the result may or may not have been recorded")
	errRecordExpired     = lockerr.WithReason(lockerr.ErrLeaseLost, "it expired, and the result may or may not have been recorded")

	// ErrIllegalTransition is a bug in this package. It and the errors after it are for warnings.
	ErrIllegalTransition = errors.New("illegal transition")
	errMessageMissed     = errors.New("a published message did not arrive")
	errPublishFailed     = errors.New("scripts may not publish to the client's channel, or a hook rewrites its keys")
)

// unfinished returns the error of a request that has not succeeded yet. lastErr is the latest error of an attempt, or nil.
func unfinished(lastErr error) error {
	var reply interface{ RedisError() }
	if errors.As(lastErr, &reply) {
		return lockerr.Join(lockerr.ErrRefused, lastErr)
	}
	return lockerr.Join(lockerr.ErrNoAnswer, lastErr)
}

// lockedError returns ErrLocked with what a reply says about the holder.
func lockedError(r *wire.Result) error {
	switch {
	case r.Status == wire.Foreign:
		return fmt.Errorf("%w by another library", lockerr.ErrLocked)
	case r.HasRecord:
		return fmt.Errorf("%w by the record of a Once", lockerr.ErrLocked)
	case r.Owner() != "":
		return fmt.Errorf("%w by %q", lockerr.ErrLocked, r.Owner())
	}
	return lockerr.ErrLocked
}

func (s *Spec) errNotReplicated() error {
	return lockerr.NotReplicated(s.Replicas.Count, s.Replicas.Timeout)
}

func (s *Spec) errTooShort() error {
	return fmt.Errorf("the TTL is too short: a lease of %v expires before Redis's reply arrives", s.FirstTTL())
}
