package transport

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

// cluster is what this package needs of a *redis.ClusterClient, or of a type that embeds one.
type cluster interface {
	MasterForKey(ctx context.Context, key string) (*redis.Client, error)
	ForEachMaster(ctx context.Context, fn func(context.Context, *redis.Client) error) error
	ReloadState(ctx context.Context)
}

// single is the same for a *redis.Client.
type single interface {
	WithTimeout(timeout time.Duration) *redis.Client
}

// CanWait reports whether rdb lets a WAIT follow a write on the same connection.
func CanWait(rdb redis.UniversalClient) bool {
	switch rdb.(type) {
	case cluster, single:
		return true
	}
	return false
}

// Primaries returns a client for each server that holds a part of the keys.
func Primaries(ctx context.Context, rdb redis.UniversalClient) ([]redis.UniversalClient, error) {
	c, ok := rdb.(cluster)
	if !ok {
		return []redis.UniversalClient{rdb}, nil
	}
	var mu sync.Mutex
	var primaries []redis.UniversalClient
	err := c.ForEachMaster(ctx, func(_ context.Context, node *redis.Client) error {
		mu.Lock()
		defer mu.Unlock()
		primaries = append(primaries, node)
		return nil
	})
	return primaries, err
}

// Rediscover makes a cluster client look for a new primary now. By itself it may take a minute.
func Rediscover(rdb redis.UniversalClient) {
	if c, ok := rdb.(cluster); ok {
		c.ReloadState(context.Background())
	}
}

// Calls with one destination share their fate, so they can share a connection.
type destination struct {
	node     *redis.Client // nil outside a cluster
	replicas Replicas
}

// route runs a batch, in parallel where its destinations differ.
func (t *Transport) route(batch []*Call) {
	c, clustered := t.rdb.(cluster)
	if !clustered && !slices.ContainsFunc(batch, func(call *Call) bool { return call.Replicas.Count > 0 }) {
		t.run(destination{}, batch)
		return
	}
	groups := map[destination][]*Call{}
	for i, call := range batch {
		to := destination{replicas: call.Replicas}
		if clustered {
			var err error
			if to.node, err = c.MasterForKey(context.Background(), call.Key); err != nil {
				// Each further look-up could take as long to fail.
				for _, rest := range batch[i:] {
					rest.Caller.Done(Result{Err: err})
				}
				break
			}
		}
		groups[to] = append(groups[to], call)
	}
	var wg sync.WaitGroup
	for to, calls := range groups {
		if len(groups) == 1 {
			t.run(to, calls)
		} else {
			wg.Go(func() { t.run(to, calls) })
		}
	}
	wg.Wait()
}

// redirected returns a short-lived client for the server that a MOVED or ASK error
// names. The cluster client would follow the error itself, but not take a WAIT along.
func redirected(from *redis.Client, err error) (to *redis.Client, asking bool) {
	addr, asking := redis.IsAskError(err)
	if !asking {
		var moved bool
		if addr, moved = redis.IsMovedError(err); !moved {
			return nil, false
		}
	}
	options := *from.Options()
	if host, port, _ := net.SplitHostPort(addr); host == "" {
		host, _, _ = net.SplitHostPort(options.Addr)
		addr = net.JoinHostPort(host, port)
	}
	options.Addr, options.MinIdleConns = addr, 0
	options.PushNotificationProcessor, options.MaintNotificationsConfig = nil, nil
	return redis.NewClient(&options), asking
}

// mayHaveRun reports whether a command that failed with err may have had an effect.
func mayHaveRun(err error) bool {
	if dial, ok := errors.AsType[*net.OpError](err); ok && dial.Op == "dial" {
		return false
	}
	return !isReply(err) && !errors.Is(err, redis.ErrPoolTimeout) && !errors.Is(err, redis.ErrClosed)
}
