// Package interlocktest helps to test code that uses locks. It needs no server and
// no sleeping, and works inside testing/synctest.
//
//	locks := interlocktest.New(t)
//	err := locks.Mutex("report").WithLock(t.Context(), func(ctx context.Context) error {
//		interlocktest.Lose(t, locks, "report")
//		return buildReport(ctx) // must notice that ctx has ended
//	})
package interlocktest

import (
	"context"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/memredis"
)

// New returns a client with an in-memory Redis of its own, which runs the real
// scripts. Both are closed when the test ends.
func New(t testing.TB, opts ...interlock.ClientOption) *interlock.Client {
	t.Helper()
	server := memredis.New()
	rdb := redis.NewClient(memredis.Options(server.Connect))
	c := interlock.New(rdb, opts...)
	t.Cleanup(func() {
		if err := c.Close(); err != nil {
			t.Errorf("interlocktest: %v", err)
		}
		_ = rdb.Close()
		server.Close()
	})
	return c
}

// Lose takes the lock of that name from its holders. When it returns, the leases
// that c had on it are lost and their contexts have ended. It fails the test if
// nobody holds the lock, and may be called from any goroutine.
func Lose(t testing.TB, c *interlock.Client, name string) {
	t.Helper()
	if broken, err := c.BreakAll(context.Background(), name); err != nil {
		t.Errorf("interlocktest: %v", err)
	} else if broken == 0 {
		t.Errorf("interlocktest: nobody holds the lock %q, so it cannot be lost", name)
	}
}
