package faulttest

import (
	"context"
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

// slowly runs a test in virtual time, and with -long on a real server too.
func slowly(t *testing.T, test func(*locktest.World)) {
	t.Parallel()
	locktest.Busily(t, test)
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
