package faulttest

import (
	"context"
	"os"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"

	"github.com/interlock/interlock/internal/testing/locktest"
)

const ms = time.Millisecond

// Short names for what nearly every test uses.
var (
	background = context.Background()
	longTTL    = locktest.LongTTL
	errorOf    = locktest.ErrorOf
	noWork     = locktest.NoWork
)

// virtualOrLong runs a test in virtual time, and with -long on a real server too.
func virtualOrLong(t *testing.T, test func(*locktest.World)) {
	t.Parallel()
	locktest.Alone(t, test)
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
