package wire

import (
	"slices"
	"strings"

	"github.com/interlock/interlock/scripts"
)

// A Guard is what Redis must have of one lease, for a caller's script to run.
type Guard struct {
	Key, Token string
	Mode       Mode
	Fence      int64
}

// Guarded returns the EVAL command that runs a script if every guard holds. There must be at least one guard.
func Guarded(guards []Guard, script string, keys []string, args []any) []any {
	command := []any{"eval", scripts.Pad(scripts.Guard + script), len(keys) + len(guards)}
	for _, key := range keys {
		command = append(command, key)
	}
	for _, g := range guards {
		command = append(command, g.Key)
	}
	command = append(command, args...)
	for _, g := range guards {
		command = append(command, g.Token, string(g.Mode), g.Fence)
	}
	return append(command, len(guards))
}

// FailedGuard returns the index of the guard that caused err, or -1. absent means that the server that
// ran the script has no such hold. Otherwise it has the hold, with another mode or fence.
func FailedGuard(guards []Guard, err error) (index int, absent bool) {
	if err == nil {
		return -1, false
	}
	// The caller's script does not know the token, so its own errors cannot look like this.
	_, text, _ := strings.Cut(err.Error(), "INTERLOCK ")
	token, reason, _ := strings.Cut(text, " ")
	return slices.IndexFunc(guards, func(g Guard) bool { return g.Token == token }), strings.HasPrefix(reason, "absent")
}
