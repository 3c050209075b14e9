package faulttest

import (
	"context"
	"flag"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/interlock/interlock/internal/locktest"
)

const ms = time.Millisecond

// Short names for what nearly every test uses.
var (
	background = context.Background()
	never      = locktest.Never
	failure    = locktest.Failure
	nothing    = locktest.Nothing
)

var long = flag.Bool("long", false, "also run the tests that wait out long faults in real time")

func skipUnlessLong(t *testing.T) {
	t.Helper()
	if !*long {
		t.Skip("it needs -long")
	}
}

// slowly runs a test in virtual time, and with -long on a real server too.
func slowly(t *testing.T, test func(*locktest.World)) {
	t.Parallel()
	t.Run("miniredis", func(t *testing.T) { locktest.Virtually(t, test) })
	t.Run("redis", func(t *testing.T) {
		skipUnlessLong(t)
		test(locktest.RealWorld(t))
	})
}

// roles are the programs that the test binary runs as a child process.
var roles = map[string]func(args []string){}

const roleVariable = "INTERLOCK_TEST_ROLE"

func TestMain(m *testing.M) {
	if role := os.Getenv(roleVariable); role != "" {
		logging.Disable()
		roles[role](os.Args[1:])
		return
	}
	locktest.Main(m.Run)
}
