package transport_test

import (
	"context"
	"errors"
	"io"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

func allow() error { return nil }

func (f *fixture) evalOnce(ctx context.Context, check func() error) error {
	_, err := f.transport.EvalOnce(ctx, []any{"eval", "return 1", 1, "data"}, check)
	return err
}

func TestDirectScriptIsRepeatedOnlyIfItHasNotRun(t *testing.T) {
	for name, test := range map[string]struct {
		err      error
		attempts int
	}{
		"a reply":             {attempts: 1},
		"an empty reply":      {err: redis.Nil, attempts: 1},
		"a closed connection": {err: io.EOF, attempts: 1},
		"a failed read":       {err: &net.OpError{Op: "read", Err: io.EOF}, attempts: 1},
		"another error":       {err: errorReply("ERR upstream timed out"), attempts: 1},
		"a failed dial":       {err: &net.OpError{Op: "dial", Err: io.EOF}, attempts: 4},
		"READONLY":            {err: errorReply("READONLY replica"), attempts: 4},
		"LOADING":             {err: errorReply("LOADING data"), attempts: 4},
		"TRYAGAIN":            {err: errorReply("TRYAGAIN later"), attempts: 4},
		"CLUSTERDOWN":         {err: errorReply("CLUSTERDOWN no slots"), attempts: 4},
		"MASTERDOWN":          {err: errorReply("MASTERDOWN no link"), attempts: 4},
		"too many clients":    {err: errorReply("ERR max number of clients reached"), attempts: 4},
	} {
		t.Run(name, func(t *testing.T) {
			setup{}.run(t, func(f *fixture) {
				f.answerAll(reply{err: test.err})
				err := f.evalOnce(context.Background(), allow)
				expect(f, "it returns the error", errors.Is(err, test.err), true)
				expect(f, "attempts", len(f.attempts()), test.attempts)
			})
		})
	}
}

func TestDirectScriptLooksForANewPrimaryOnlyAfterAnError(t *testing.T) {
	setup{kind: clusterClient}.run(t, func(f *fixture) {
		for _, answer := range []error{nil, redis.Nil, io.EOF} {
			f.answerAll(reply{err: answer})
			err := f.evalOnce(context.Background(), allow)
			expect(f, "it returns the error", errors.Is(err, answer), true)
			expect(f, "the slots were reloaded", f.cluster.reloads.Load() > 0, errors.Is(answer, io.EOF))
		}
	})
}

func TestDirectScriptIsNotSentIfItsCheckFails(t *testing.T) {
	setup{poolSize: oneBatch}.run(t, func(f *fixture) {
		lost := errors.New("lost")
		expect(f, "the error", f.evalOnce(context.Background(), func() error { return lost }), lost)
		expect(f, "attempts", len(f.attempts()), 0)
		expect(f, "the next script", f.evalOnce(context.Background(), allow), nil)
	})
}

func TestDirectScriptsUseHalfOfThePool(t *testing.T) {
	setup{roundTrip: 10 * ms, poolSize: 4}.run(t, func(f *fixture) {
		started := time.Now()
		var wg sync.WaitGroup
		for range 6 {
			wg.Go(func() { expect(f, "the error", f.evalOnce(context.Background(), allow), nil) })
		}
		wg.Wait()
		expect(f, "the time for all", time.Since(started), 30*ms)
	})
}

func TestDirectScriptReturnsWhenItsContextEnds(t *testing.T) {
	setup{roundTrip: time.Second}.run(t, func(f *fixture) {
		ctx, cancel := context.WithTimeout(context.Background(), ms)
		defer cancel()
		expect(f, "the error", f.evalOnce(ctx, allow), context.DeadlineExceeded)
	})
}

func TestProtocolIsAskedForUntilItIsKnown(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		f.answerNext(reply{err: io.EOF})
		_, err := f.transport.Protocol(context.Background(), "data", allow)
		expect(f, "the first error", err, io.EOF)
		for range 2 {
			protocol, err := f.transport.Protocol(context.Background(), "data", allow)
			expect(f, "the error", err, nil)
			expect(f, "the protocol", protocol, 2)
		}
		expect(f, "attempts", len(f.attempts()), 2)
	})
}
