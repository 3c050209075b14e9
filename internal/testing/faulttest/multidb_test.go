//go:build multidb

package faulttest

import (
	"context"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// This file needs go-redis 9.24, which is newer than go.mod asks for.
type multiDBClient = redis.MultiDBClient

func newMultiDBClient(w *locktest.World) *multiDBClient {
	multi, err := redis.NewMultiDBClient(background, &redis.MultiDBOptions{
		Clients: []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: w.Server.Addr}}},
	})
	w.OK(err)
	w.Cleanup(func() { _ = multi.Close() })
	return multi
}

func fullDuplex(w *locktest.World, addr string) *redis.AutoPipeliner {
	rdb := redis.NewClient(&redis.Options{Addr: addr})
	w.Cleanup(func() { _ = rdb.Close() })
	pipeliner, err := rdb.AutoPipelineWithOptions(&redis.AutoPipelineOptions{FullDuplex: true})
	w.OK(err)
	return pipeliner
}

func TestFullDuplexClientReachesTheNewPrimary(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	promoted := redistest.StartReplica(w, w.Server, w.Server.Port)
	var address atomic.Pointer[string]
	address.Store(&w.Server.Addr)
	rdb := redis.NewClient(&redis.Options{Dialer: func(context.Context, string, string) (net.Conn, error) { return net.Dial("tcp", *address.Load()) }})
	defer rdb.Close()
	pipeliner, err := rdb.AutoPipelineWithOptions(&redis.AutoPipelineOptions{FullDuplex: true, FullDuplexMaxHold: time.Hour, FullDuplexIdleTimeout: time.Hour})
	w.OK(err)
	n := w.NodeOn(pipeliner).Warm()
	promoted.Do("replicaof", "no", "one")
	w.Server.Do("replicaof", "127.0.0.1", promoted.Port)
	address.Store(&promoted.Addr)
	w.Free(n.Mutex("job"))
}

func TestWrappedFullDuplexClientIsRefused(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	w.Invalid(locktest.ErrorOf(w.NodeOn(wrapper{fullDuplex(w, w.Server.Addr)}).Mutex("job").Lock(background)), "full-duplex")
}
