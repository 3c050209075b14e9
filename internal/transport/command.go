package transport

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
)

// A command is one attempt of a call.
type command struct {
	redactedCmd
	batch      *batch
	call       *Call
	version    version
	withSource bool // it is an EVAL, and not an EVALSHA
	replicated bool
	written    atomic.Bool

	// The usual arguments are stored here, which saves an allocation for each.
	args   wire.Args
	values [12]any
}

// encode makes the command's arguments from its call.
func (cmd *command) encode(attempt wire.Attempt) {
	c := cmd.call
	script := cmd.version.script
	values := append(cmd.values[:0], "evalsha", script.SHAArg, "1", c.Key, scriptName{cmd})
	if cmd.withSource {
		values[0] = "eval"
		values[1] = script.Source
	}
	c.Op.Encode(&cmd.args, attempt)
	args := cmd.args.List()
	for i := range args {
		values = append(values, &args[i])
	}
	if cmd.version.kind == checked {
		values = append(values, cmd.version.rules.Encode())
	}
	cmd.StringCmd = *redis.NewStringCmd(context.Background(), values...)
}

// NoRetry tells go-redis to send the command at most once.
func (*command) NoRetry() bool { return true }

// A redactedCmd is a script call that hooks can print without the text of its reply, which
// may be the result of a Once or the metadata of a holder. The arguments hide such text by themselves.
type redactedCmd struct{ redis.StringCmd }

// String is how hooks show the command.
func (cmd *redactedCmd) String() string {
	shown := redis.NewStringCmd(context.Background(), cmd.Args()...)
	shown.SetVal(wire.RedactReply(cmd.Val()))
	shown.SetErr(cmd.Err())
	return shown.String()
}

// Clone returns a copy that hides as much.
func (cmd *redactedCmd) Clone() redis.Cmder {
	clone := newRedactedCmd(slices.Clone(cmd.Args()))
	clone.SetVal(cmd.Val())
	clone.SetErr(cmd.Err())
	return clone
}

func newRedactedCmd(args []any) *redactedCmd {
	return &redactedCmd{StringCmd: *redis.NewStringCmd(context.Background(), args...)}
}

// A scriptName is a command's first argument after the key. It records when go-redis writes it, which is
// after waiting for a connection, and perhaps opening one. A command that was never written cannot have run.
type scriptName struct{ cmd *command }

// MarshalBinary is called by go-redis to write the argument.
func (n scriptName) MarshalBinary() ([]byte, error) {
	n.cmd.written.Store(true)
	if b := n.cmd.batch; b.written.Load() == 0 {
		b.written.CompareAndSwap(0, int64(time.Since(b.started))+1)
	}
	return n.cmd.version.script.NameArg, nil
}

// String counts as writing, because a hook might send the text instead.
func (n scriptName) String() string {
	name, _ := n.MarshalBinary()
	return string(name)
}
