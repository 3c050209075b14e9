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

	"github.com/interlock/interlock"
)

// Main calls run, which runs a package's tests, and then fails if they leaked a goroutine.
func Main(run func() int) {
	logging.Disable()
	// The parallel tests mostly wait for leases to expire, so many can run at once. A -parallel flag
	// on the command line overrides this value.
	if err := flag.Set("test.parallel", "16"); err != nil {
		panic(err)
	}
	code := run()
	if err := findLeaks(); code == 0 && err != nil {
		log.Fatal(err)
	}
}

// Long is the flag -long, which .ci/long sets.
var Long = flag.Bool("long", false, "also run the tests that take long, or need much of the machine")

// OnlyIfLong skips a test without -long.
func OnlyIfLong(t *testing.T) {
	t.Helper()
	if !*Long {
		t.Skip("it needs -long")
	}
}

var background = context.Background()

// LongTTL sets a TTL that is longer than any test. A test that uses it cannot pass just because a hold expired.
var LongTTL = interlock.WithTTL(time.Hour)

// ErrorOf returns the error of a call such as Lock, and discards the lease.
func ErrorOf(_ *interlock.Lease, err error) error { return err }

// NoWork is a function for WithLock that returns nil at once.
func NoWork(context.Context) error { return nil }
