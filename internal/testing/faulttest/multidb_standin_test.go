//go:build !multidb

package faulttest

import (
	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/locktest"
)

// multiDBClient stands in for redis.MultiDBClient, which came with go-redis 9.24.
// The build tag multidb tests the real one.
type multiDBClient struct{ redis.UniversalClient }

func (*multiDBClient) ActiveDatabaseID() int { return 0 }

func newMultiDBClient(w *locktest.World) *multiDBClient { return &multiDBClient{w.Admin} }
