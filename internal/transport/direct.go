package transport

import (
	"bytes"
	"context"

	"github.com/redis/go-redis/v9"
)

// A caller's own script does not go through a lane. It must not be repeated, and it may take any time, which would delay renewals.

type onceCommand struct{ *redis.Cmd }

// NoRetry tells go-redis to send the command at most once.
func (onceCommand) NoRetry() bool { return true }

// EvalOnce sends an EVAL command at most once. It returns when ctx ends, even if the command is still in flight.
func (t *Target) EvalOnce(ctx context.Context, command []any) (any, error) {
	const firstKey = 3
	cmd := onceCommand{redis.NewCmd(ctx, command...)}
	cmd.SetFirstKeyPos(firstKey)
	done := make(chan error, 1)
	go func() {
		if err := t.rdb.Process(ctx, cmd); err != nil {
			cmd.SetErr(err)
		}
		done <- cmd.Err() // Behind AsyncAutoPipeline it is this call that waits.
	}()
	select {
	case <-done:
	case <-ctx.Done():
		if len(done) == 0 {
			return nil, ctx.Err()
		}
	}
	return cmd.Result()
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
