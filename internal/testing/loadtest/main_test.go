package loadtest_test

import (
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/locktest"
)

const ms = time.Millisecond

var background = context.Background()

func TestMain(m *testing.M) { locktest.Main(m.Run) }

// runVirtual lets a test in virtual time wait for pooled connections. go-redis keeps the timers for
// that in a sync.Pool, and a timer must not enter or leave a bubble. Two garbage collections empty the
// pool, provided that no other test is running. So neither t nor its parents may be parallel.
func runVirtual(t *testing.T, test func(*locktest.World)) {
	t.Helper()
	dropTimers := func() {
		runtime.GC()
		runtime.GC()
	}
	dropTimers()
	defer dropTimers()
	locktest.RunVirtual(t, test)
}

// onRedis runs a test that mostly waits on a real server, in parallel with other such tests.
func onRedis(t *testing.T, test func(*locktest.World)) {
	t.Parallel()
	test(locktest.RealWorld(t))
}
