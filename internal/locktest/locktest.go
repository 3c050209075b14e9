// Package locktest is the harness of the black-box tests: servers, clients behind
// fault proxies, calls in the background, and checks.
package locktest

import (
	"context"
	"flag"
	"log"
	"testing"
	"time"

	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/interlock/interlock"
)

// Main runs a package's tests through run, and then fails if they leaked a goroutine.
func Main(run func() int) {
	logging.Disable()
	// The parallel tests mostly wait for leases to expire. A flag on the command line still wins.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	code := run()
	if err := goleak.Find(); code == 0 && err != nil {
		log.Fatal(err)
	}
}

// Long is the flag -long, which CI sets.
var Long = flag.Bool("long", false, "also run the tests that take long, or need much of the machine")

// OnlyIfLong skips a test without -long.
func OnlyIfLong(t *testing.T) {
	t.Helper()
	if !*Long {
		t.Skip("it needs -long")
	}
}

var background = context.Background()

// Never is a TTL that no test outlives, so a test that came to rely on an expiry would fail.
var Never = interlock.WithTTL(time.Hour)

// Failure keeps only the error of an acquiring call.
func Failure(_ *interlock.Lease, err error) error { return err }

// Nothing is work that succeeds at once.
func Nothing(context.Context) error { return nil }
