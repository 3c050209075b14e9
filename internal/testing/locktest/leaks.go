package locktest

import (
	"time"

	"go.uber.org/goleak"
)

// findLeaks returns an error if a goroutine is still running after the tests.
//
// go-redis's Close does not stop a pool's attempts to reach a server that is down. They end by
// themselves, but tryDial first sleeps for up to a second, and goleak waits for less than half of
// that. So these goroutines, and no others, get more time. They must still end: one that goes on
// belongs to a go-redis client that nobody closed.
func findLeaks() error {
	const pool = "github.com/redis/go-redis/v9/internal/pool.(*ConnPool)."
	if err := goleak.Find(goleak.IgnoreAnyFunction(pool+"tryDial"), goleak.IgnoreAnyFunction(pool+"dialConn")); err != nil {
		return err
	}
	deadline := time.Now().Add(dialersEndWithin)
	for {
		err := goleak.Find() // It waits a little before it fails.
		if err == nil || time.Now().After(deadline) {
			return err
		}
	}
}

const dialersEndWithin = 3 * time.Second
