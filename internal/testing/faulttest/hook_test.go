package faulttest

import (
	"context"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"
)

// A scriptHook is called for each script, before it is sent. keys is a part of the command's arguments.
type scriptHook func(name string, keys []any)

func (h scriptHook) call(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if args := cmd.Args(); strings.HasPrefix(cmd.Name(), "eval") {
			count, _ := strconv.Atoi(fmt.Sprint(args[2])) // It is the number of keys.
			var name string
			if len(args) > 3+count {
				name = fmt.Sprint(args[3+count])
			}
			h(name, args[3:3+count])
		}
	}
}

func (scriptHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h scriptHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.call(cmd)
		return next(ctx, cmd)
	}
}

func (h scriptHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.call(cmds...)
		return next(ctx, cmds)
	}
}

// tenantHook puts "tenant:" before the first key of each script.
var tenantHook = scriptHook(func(_ string, keys []any) {
	if len(keys) > 0 {
		keys[0] = fmt.Sprintf("tenant:%s", keys[0])
	}
})
