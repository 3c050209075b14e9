package interlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/memredis"
)

const ms = time.Millisecond

// Short names for what nearly every test uses.
var (
	background = context.Background()
	longTTL    = locktest.LongTTL
	errorOf    = locktest.ErrorOf
	noWork     = locktest.NoWork
)

// These serve the examples.
var (
	rdb                *redis.Client
	independentServers []*redis.Client
)

func TestMain(m *testing.M) {
	locktest.Main(func() int {
		for range 3 {
			server := memredis.New()
			defer server.Close()
			rdb = redis.NewClient(memredis.Options(server.Connect))
			defer rdb.Close()
			independentServers = append(independentServers, rdb)
		}
		return m.Run()
	})
}
