package formattest_test

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/testing/locktest"
)

const ms = time.Millisecond

// Short names for what nearly every test uses.
var (
	background = context.Background()
	longTTL    = locktest.LongTTL
	errorOf    = locktest.ErrorOf
)

func TestMain(m *testing.M) { locktest.Main(m.Run) }
