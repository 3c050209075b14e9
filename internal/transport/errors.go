package transport

import (
	"errors"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A waitError is the failure of a WAIT whose script did run.
type waitError struct{ error }

func (e waitError) Error() string { return "WAIT failed: " + e.error.Error() }
func (e waitError) Unwrap() error { return e.error }

func isWaitError(err error) bool { return errors.As(err, new(waitError)) }

// noTime begins the error of a script that may not read the clock, which it does first of all.
const noTime = "interlock: scripts may not call TIME"

// isReply reports whether err came from the other end, which so is alive.
func isReply(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}

func says(err error, texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(err.Error(), text) })
}

func isReadOnly(err error) bool { return isReply(err) && says(err, "READONLY ") }

// refusedUnrun reports whether err is one of the refusals that Redis makes before it runs a
// script, or at its first write. Any other error may come from a proxy that timed out.
func refusedUnrun(err error) bool {
	if !isReply(err) || isWaitError(err) {
		return false
	}
	// Each version words an error inside a script differently, and none makes these after a write.
	if says(err, "OOM command not allowed", "READONLY ", "MISCONF ", "NOREPLICAS ", noTime) {
		return true
	}
	code, _, _ := strings.Cut(err.Error(), " ")
	before := []string{"NOSCRIPT", "LOADING", "BUSY", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "NOAUTH", "NOPERM"}
	return slices.Contains(before, code) && !says(err, "user_script") || strings.HasPrefix(err.Error(), "ERR unknown command")
}

// Permanent reports whether err will not pass by itself.
func Permanent(err error) bool {
	if err == nil {
		return false
	}
	return errors.Is(err, redis.ErrClosed) || redis.IsAuthError(err) || redis.IsPermissionError(err) || isReply(err) &&
		says(err, noTime, "The user executing the script can't", "ACL failure in script",
			"unknown command", "Unknown Redis command", "unsupported command", "not supported")
}
