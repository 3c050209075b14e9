package transport

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
)

// A command is one attempt of a call, or of several that share the script of a batch.
type command struct {
	redactedCmd
	batch      *batch
	calls      []*Call
	version    version
	withSource bool // it is an EVAL, and not an EVALSHA
	replicated bool
	written    atomic.Bool

	// The usual arguments are stored here, which saves an allocation for each.
	args    wire.Args
	values  [12]any
	oneCall [1]*Call
	shared  *sharedArgs // nil for one call
}

// sharedArgs is the memory of a command with several calls.
type sharedArgs struct {
	calls  []*Call
	args   wire.Batch
	values []any
}

func (cmd *command) addCall(c *Call) {
	if len(cmd.calls) == 1 {
		cmd.shared = freeSharedArgs.Get().(*sharedArgs)
		cmd.shared.calls = append(cmd.shared.calls[:0], cmd.calls[0])
		cmd.calls = cmd.shared.calls
	}
	cmd.calls = append(cmd.calls, c)
}

// op returns the operation that the command's script runs.
func (cmd *command) op() wire.Scripted {
	if cmd.shared != nil {
		return &cmd.shared.args
	}
	return cmd.calls[0].Op
}

// encode makes the command's arguments from its calls.
func (cmd *command) encode() {
	b := cmd.batch
	cmd.version = b.lane.versionFor(cmd.op(), b.started)
	cmd.withSource = b.takeSource(cmd.calls, cmd.version)
	var values []any
	var args []wire.Arg
	if cmd.shared == nil {
		c := cmd.calls[0]
		values = cmd.appendHead(cmd.values[:0], cmd.calls)
		c.Op.Encode(&cmd.args, b.attemptOf(c))
		args = cmd.args.List()
	} else {
		releases := cmd.putReleasesFirst()
		values = cmd.appendHead(cmd.shared.values[:0], cmd.callsWithKeys())
		cmd.shared.args.Reset(b.attemptOf(cmd.calls[0]).NotAfter(), releases)
		for _, c := range cmd.calls {
			cmd.shared.args.Add(c.Op, b.attemptOf(c))
		}
		args = cmd.shared.args.List()
	}
	for i := range args {
		values = append(values, &args[i])
	}
	if cmd.version.kind == checked {
		values = append(values, cmd.version.rules.Encode())
	}
	if cmd.shared != nil {
		cmd.shared.values = values
	}
	cmd.StringCmd = *redis.NewStringCmd(context.Background(), values...)
}

// putReleasesFirst returns their number. The acquires keep their order.
func (cmd *command) putReleasesFirst() (releases int) {
	for i, c := range cmd.calls {
		if _, ok := c.Op.(*wire.Release); ok {
			copy(cmd.calls[releases+1:], cmd.calls[releases:i])
			cmd.calls[releases] = c
			releases++
		}
	}
	return releases
}

// callsWithKeys returns only the first call if all have its key. Proxies, hooks and a Cluster then see a script with one key.
func (cmd *command) callsWithKeys() []*Call {
	if slices.ContainsFunc(cmd.calls, func(c *Call) bool { return c.Key != cmd.calls[0].Key }) {
		return cmd.calls
	}
	return cmd.calls[:1]
}

// appendHead appends the arguments up to the script's name, with the key of each of the calls.
func (cmd *command) appendHead(values []any, calls []*Call) []any {
	if script := cmd.version.script; cmd.withSource {
		values = append(values, "eval", script.Source)
	} else {
		values = append(values, "evalsha", script.SHAArg)
	}
	values = append(values, len(calls))
	for _, c := range calls {
		values = append(values, c.Key)
	}
	return append(values, scriptName{cmd})
}

// wasRewritten reports whether a hook has changed the first key of a command that has been sent.
func (cmd *command) wasRewritten() bool {
	key, _ := cmd.Args()[3].(string) // It follows the command's name, the script and the number of keys.
	return key != cmd.calls[0].Key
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
