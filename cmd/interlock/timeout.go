package main

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/lockerr"
)

// within calls fn, and returns after limit even if fn ignores its context. go-redis does that in
// places, such as a TLS handshake. fn then goes on in the background.
func within(limit time.Duration, fn func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	result := make(chan error, 1)
	go func() { result <- fn(ctx) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// A dialRecorder is a hook that remembers why the latest dial has failed. go-redis repeats a dial for a
// second or two. If the time runs out before that, it reports only the timeout, and not "connection refused".
type dialRecorder struct{ latest atomic.Pointer[error] }

func (d *dialRecorder) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := next(ctx, network, address)
		if ctx.Err() == nil {
			d.latest.Store(&err)
		}
		return conn, err
	}
}

func (*dialRecorder) ProcessHook(next redis.ProcessHook) redis.ProcessHook { return next }

func (*dialRecorder) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// explain replaces a timeout by its cause, and returns any other error as it is.
func (d *dialRecorder) explain(err error) error {
	if !errors.Is(err, context.DeadlineExceeded) && !errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	if cause := d.latest.Load(); cause != nil && *cause != nil {
		return *cause
	}
	return lockerr.ErrNoAnswer
}
