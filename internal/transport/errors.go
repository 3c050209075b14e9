package transport

import (
	"errors"
	"net"
	"os"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A waitError is the failure of a WAIT whose script did run.
type waitError struct{ error }

func (e waitError) Error() string { return "WAIT failed: " + e.error.Error() }
func (e waitError) Unwrap() error { return e.error }

func isWaitError(err error) bool { return errors.As(err, new(waitError)) }

// noTime begins the error of a script that may not read the clock, which is the first thing that a script does.
const noTime = "interlock: scripts may not call TIME"

// isErrorReply reports whether err is a reply, which shows that the other end is alive.
func isErrorReply(err error) bool {
	var reply redis.Error
	return errors.As(err, &reply)
}

func containsAny(err error, texts ...string) bool {
	return slices.ContainsFunc(texts, func(text string) bool { return strings.Contains(err.Error(), text) })
}

// isConnectionRefused reports whether err may be how a server at maxclients answers a new connection. It sends
// an error and closes the connection, and go-redis may report that error, or any failure to write or read.
func isConnectionRefused(err error) bool {
	if redis.IsMaxClientsError(err) {
		return true
	}
	return err != nil && !isErrorReply(err) && !os.IsTimeout(err)
}

// IsDialError reports whether err is a failure to open a connection.
func IsDialError(err error) bool {
	var failure *net.OpError
	return errors.As(err, &failure) && failure.Op == "dial"
}

func isReadOnly(err error) bool { return isErrorReply(err) && containsAny(err, "READONLY ") }

// provesNotRun reports whether err is one of the refusals that Redis makes before it runs a
// script, or at its first write. Any other error may come from a proxy that timed out.
func provesNotRun(err error) bool {
	if !isErrorReply(err) || isWaitError(err) {
		return false
	}
	// These can come from inside a script, where each version of Redis adds its own text. None comes after a write.
	if containsAny(err, "OOM command not allowed", "READONLY ", "MISCONF ", "NOREPLICAS ", "ERR max number of clients", noTime) {
		return true
	}
	if strings.HasPrefix(err.Error(), "ERR unknown command") {
		return true
	}
	// These prove it only if they come from Redis itself. An error that names user_script was raised inside the script.
	code, _, _ := strings.Cut(err.Error(), " ")
	before := []string{"NOSCRIPT", "LOADING", "BUSY", "MOVED", "ASK", "TRYAGAIN", "CLUSTERDOWN", "MASTERDOWN", "NOAUTH", "NOPERM"}
	return slices.Contains(before, code) && !containsAny(err, "user_script")
}

// Permanent reports whether err will not end by itself.
func Permanent(err error) bool {
	if errors.Is(err, redis.ErrClosed) || redis.IsAuthError(err) || redis.IsPermissionError(err) {
		return true
	}
	return isErrorReply(err) &&
		containsAny(err, noTime, "The user executing the script can't", "ACL failure in script",
			"unknown command", "Unknown Redis command", "unsupported command", "not supported")
}
