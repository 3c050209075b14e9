package transport

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// WithoutHello is a hook that answers HELLO as an old server would, because twemproxy closes the
// connection on that command. go-redis then continues with AUTH and RESP2.
type WithoutHello struct{}

// DialHook implements redis.Hook.
func (WithoutHello) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessPipelineHook implements redis.Hook.
func (WithoutHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// ProcessHook implements redis.Hook.
func (WithoutHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if cmd.Name() == "hello" {
			return unknownCommand{}
		}
		return next(ctx, cmd)
	}
}

// unknownCommand is an error that go-redis treats as a reply from the server.
type unknownCommand struct{}

func (unknownCommand) Error() string { return "ERR unknown command" }
func (unknownCommand) RedisError()   {}
