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
	// Number must not be below the [Renew.Writes] that Redis has.
	Number int64
}

// Guarded returns the EVAL command that runs a script if every guard holds. There must be at least one guard.
func Guarded(guards []Guard, script string, keys []string, args []any) []any {
	// The line break ends a comment on the script's last line.
	source := strings.Replace(scripts.Guard, "GO.CallersScript()", script+"\n", 1)
	command := []any{"eval", scripts.Pad(source), len(keys) + len(guards)}
	for _, key := range keys {
		command = append(command, key)
	}
	for _, g := range guards {
		command = append(command, g.Key)
	}
	command = append(command, args...)
	for _, g := range guards {
		command = append(command, g.Token, string(g.Mode), g.Fence, g.Number)
	}
	return append(command, len(guards))
}

// A Refusal is why a guard has failed.
type Refusal string

// The refusals.
const (
	Absent   Refusal = "absent"   // the server has no such hold
	Changed  Refusal = "changed"  // it has the hold, with another mode or fence
	Outdated Refusal = "outdated" // the guard's number is too low
)

// A GuardedReply is the outcome of a command from [Guarded].
type GuardedReply struct {
	// Refused is the index of the guard that failed, or -1 if the script ran.
	Refused int
	Reason  Refusal
	// Value and Err are what the script returned or raised.
	Value any
	Err   error
}

// ParseGuarded reads a reply of guard.lua.
func ParseGuarded(guards []Guard, reply any) GuardedReply {
	// The caller's script is not given the tokens, so its own replies do not look like those of the guard.
	index := -1
	fields, _ := reply.([]any)
	if len(fields) == 3 {
		index = slices.IndexFunc(guards, func(g Guard) bool { return fields[0] == g.Token })
	}
	switch {
	case index < 0:
		return GuardedReply{Refused: -1, Value: reply}
	case fields[1] == "error":
		text, _ := fields[2].(string)
		return GuardedReply{Refused: -1, Err: scriptError(text)}
	}
	reason, _ := fields[2].(string)
	return GuardedReply{Refused: index, Reason: Refusal(reason)}
}

// A scriptError is an error of the caller's script or command. It is a redis.Error, as that of a plain EVAL is.
type scriptError string

// Error returns one line, as Redis does in an error reply.
func (e scriptError) Error() string {
	return strings.NewReplacer("\r", " ", "\n", " ").Replace(string(e))
}
func (scriptError) RedisError() {}
