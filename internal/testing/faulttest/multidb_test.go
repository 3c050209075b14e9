//go:build multidb

package faulttest

import (
	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/locktest"
)

// This needs go-redis 9.24, which is newer than go.mod asks for.
type multiDBClient = redis.MultiDBClient

func newMultiDBClient(w *locktest.World) *multiDBClient {
	multi, err := redis.NewMultiDBClient(background, &redis.MultiDBOptions{
		Clients: []redis.MultiDBClientConfig{{Options: &redis.Options{Addr: w.Server.Addr}}},
	})
	w.OK(err)
	w.Cleanup(func() { _ = multi.Close() })
	return multi
}
