package transport

import (
	"bytes"
	"cmp"
	"context"

	"github.com/redis/go-redis/v9"
)

// A caller's own script does not go through a lane. It must not be repeated, and it may take any time, which would delay renewals.

type onceCommand struct {
	*redis.Cmd
	stop context.CancelCauseFunc
}

// NoRetry tells go-redis to send the command at most once.
func (onceCommand) NoRetry() bool { return true }

// SetErr is called after each attempt. A Cluster client ignores NoRetry after an error that begins with READONLY,
// which a script can return after it has written. Ending the context is the only way to prevent another attempt.
func (c onceCommand) SetErr(err error) {
	if redis.IsReadOnlyError(err) {
		c.stop(err)
	}
	c.Cmd.SetErr(err)
}

// EvalOnce sends an EVAL command at most once. It returns when ctx ends, even if the command is still in flight.
func (t *Target) EvalOnce(ctx context.Context, command []any) (any, error) {
	const firstKey = 3
	attempt, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	cmd := onceCommand{redis.NewCmd(attempt, command...), stop}
	cmd.SetFirstKeyPos(firstKey)
	done := make(chan error, 1)
	go func() {
		err := t.rdb.Process(attempt, cmd)
		err = cmp.Or(err, cmd.Err()) // Behind AsyncAutoPipeline it is Err that waits.
		if cause := context.Cause(attempt); redis.IsReadOnlyError(cause) {
			err = cause
		}
		done <- err
	}()
	select {
	case err := <-done:
		return cmd.Val(), err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// ScriptArgs returns the arguments that go-redis's Eval would send, which expands a single slice, map or struct.
// Byte slices are copied, because [Target.EvalOnce] may return before it has sent them.
func (t *Target) ScriptArgs(args []any) []any {
	const firstArg = 3
	expanded := t.rdb.Pipeline().Eval(context.Background(), "", nil, args...).Args()[firstArg:] // The pipeline is never sent.
	for i, arg := range expanded {
		if data, ok := arg.([]byte); ok {
			expanded[i] = bytes.Clone(data)
		}
	}
	return expanded
}
