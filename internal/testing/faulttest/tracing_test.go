package faulttest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// A tracingHook prints each command in the ways that tracers and loggers do.
type tracingHook struct {
	mu    sync.Mutex
	trace strings.Builder
}

func (h *tracingHook) print(cmds ...redis.Cmder) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, cmd := range cmds {
		args, _ := json.Marshal(cmd.Args()) // They are all text.
		fmt.Fprintln(&h.trace, cmd, cmd.Clone(), cmd.Args(), string(args))
	}
}

func (*tracingHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *tracingHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		defer h.print(cmd)
		return next(ctx, cmd)
	}
}

func (h *tracingHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		defer h.print(cmds...)
		return next(ctx, cmds)
	}
}

func TestATraceOfCommandsHasNoDataOfTheUser(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	hook := &tracingHook{}
	rdb := redis.NewClient(&redis.Options{Addr: w.Server.Addr})
	rdb.AddHook(hook)
	n := w.NodeOn(rdb, interlock.WithMetadata(map[string]string{"card": "s3cret-metadata"}))
	ctx := t.Context()

	for range 2 { // The first call stores the result, and the second reads it.
		result, _, err := n.Once("result", time.Hour).Do(ctx, locktest.Returning("s3cret-result"))
		w.OK(err)
		w.Assert(string(result) == "s3cret-result", "got the result %q", result)
	}
	failure := errors.New("s3cret-failure")
	for range 2 {
		once := n.Once("failure", time.Hour, interlock.WithRetryAfter(time.Hour))
		_, _, err := once.Do(ctx, func(context.Context) ([]byte, error) { return nil, failure })
		w.Assert(strings.Contains(fmt.Sprint(err), failure.Error()), "got the error %v", err)
	}
	handle, err := w.Lock(n.Mutex("job")).Detach(ctx)
	w.OK(err)
	lease, err := n.Resume(ctx, handle)
	w.OK(err)
	n.State("job")
	w.Unlock(lease)
	term, resign := context.WithCancel(ctx)
	defer resign()
	_ = n.Election("leader").Run(term, "s3cret-value", func(context.Context) error { // It ends with the cancellation.
		n.State("leader")
		resign()
		return nil
	})

	hook.mu.Lock()
	defer hook.mu.Unlock()
	trace := hook.trace.String()
	for _, shown := range []string{"interlock:result record", "interlock:failure record", "interlock:job transfer", "interlock:leader renew", ": page "} {
		w.Assert(strings.Contains(trace, shown), "the trace lacks %q", shown)
	}
	for _, hidden := range []string{"s3cret-result", "s3cret-failure", "s3cret-metadata", "s3cret-value"} {
		if strings.Contains(trace, hidden) {
			t.Errorf("the trace has %q", hidden)
		}
	}
}
