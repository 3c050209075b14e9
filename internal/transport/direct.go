package transport

import (
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// A caller's own script does not go through a lane. It must not be repeated, and it may take any time, which would delay renewals.

const (
	// A script that was refused is sent again as often as go-redis, by default, repeats a plain command.
	directRetries = 3
	directBackOff = 25 * time.Millisecond
)

// direct is the state of the callers' own scripts. Its zero value is ready for use.
type direct struct {
	// inFlight has a channel for each server's address, with one element for each script that uses a connection.
	inFlight sync.Map
	// protocol is 2 or 3, or 0 until Redis has been asked.
	protocol atomic.Int32
}

type onceCommand struct{ *redis.Cmd }

// NoRetry tells go-redis to send the command at most once.
func (onceCommand) NoRetry() bool { return true }

// EvalOnce runs an EVAL command at most once. It returns when ctx ends, even if the command is still in flight.
// The command may have to wait for its turn. After that it is sent only if check returns nil.
//
// The script must not return errors of its own as error replies. One such as MOVED or LOADING is taken
// to mean that it has not run, here and in go-redis's Cluster client, which ignores NoRetry for those.
func (t *Transport) EvalOnce(ctx context.Context, command []any, check func() error) (any, error) {
	for attempt := 0; ; attempt++ {
		value, err := t.evalInTurn(ctx, command, check)
		if err == nil || errors.Is(err, redis.Nil) {
			return value, err
		}
		// go-redis does not look for a new primary when a command with NoRetry fails.
		t.Rediscover()
		if attempt == directRetries || !isTemporaryRefusal(err) {
			return nil, err
		}
		select {
		case <-time.After(directBackOff << attempt):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// isTemporaryRefusal reports whether err proves that a script has not run, and may end soon.
func isTemporaryRefusal(err error) bool {
	var network *net.OpError
	if errors.As(err, &network) {
		return network.Op == "dial"
	}
	return redis.IsReadOnlyError(err) || redis.IsLoadingError(err) || redis.IsTryAgainError(err) ||
		redis.IsClusterDownError(err) || redis.IsMasterDownError(err) || redis.IsMaxClientsError(err)
}

// evalInTurn makes one attempt, as soon as the scripts in flight leave room for it.
func (t *Transport) evalInTurn(ctx context.Context, command []any, check func() error) (any, error) {
	const firstKey = 3
	key, _ := command[firstKey].(string)
	inFlight := t.scriptsInFlight(t.Primary(key))
	select {
	case inFlight <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if err := check(); err != nil {
		<-inFlight
		return nil, err
	}

	cmd := onceCommand{Cmd: redis.NewCmd(ctx, command...)}
	cmd.SetFirstKeyPos(firstKey)
	done := make(chan error, 1)
	go func() {
		err := t.rdb.Process(ctx, cmd)
		if err == nil {
			err = cmd.Err() // Behind AsyncAutoPipeline it is Err that waits.
		}
		<-inFlight // The connection was in use until now, even if the caller has left.
		done <- err
	}()
	select {
	case err := <-done:
		return cmd.Val(), err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// scriptsInFlight returns the channel of a node, or outside a cluster that of the server for nil. It has room for half
// of the pool, because the lanes count on the other half. Otherwise a renewal would wait in the pool behind every script.
func (t *Transport) scriptsInFlight(node *redis.Client) chan struct{} {
	limit := max(t.poolSize(node)/2, 1)
	inFlight, _ := t.direct.inFlight.LoadOrStore(t.Addr(node), make(chan struct{}, limit))
	return inFlight.(chan struct{})
}

// Protocol returns 3 if replies of scripts arrive in RESP3, and otherwise 2. The first call asks the server of key.
// The client's options do not tell, because go-redis falls back to RESP2 if the server or a proxy refuses HELLO.
func (t *Transport) Protocol(ctx context.Context, key string, check func() error) (int, error) {
	if known := t.direct.protocol.Load(); known != 0 {
		return int(known), nil
	}
	reply, err := t.EvalOnce(ctx, []any{"eval", "return {map={}} ", 1, key}, check) // 16 bytes: see scripts.Pad.
	if err != nil {
		return 0, err
	}
	protocol := 2
	if _, isMap := reply.(map[any]any); isMap {
		protocol = 3
	}
	t.direct.protocol.Store(int32(protocol))
	return protocol, nil
}
