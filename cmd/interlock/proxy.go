package main

import (
	"context"

	"github.com/redis/go-redis/v9"
)

// withoutHello is a hook that answers HELLO as an old server would, because twemproxy closes the
// connection on that command. go-redis then continues with AUTH and RESP2.
type withoutHello struct{}

func (withoutHello) DialHook(next redis.DialHook) redis.DialHook { return next }

func (withoutHello) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (withoutHello) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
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
