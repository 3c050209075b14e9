// Command leader elects a leader on a Queue: whoever holds it leads, and the
// others stand by in order.
package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/example"
)

func main() {
	var wg sync.WaitGroup
	for _, name := range []string{"a", "b", "c"} {
		wg.Go(func() {
			locks := interlock.New(example.Redis(), interlock.WithOwner(name))
			defer locks.Close()
			// A service would campaign again in a loop, until it is told to stop.
			if err := locks.Queue("example:leader").WithLock(context.Background(), lead); err != nil {
				log.Print(err)
			}
		})
	}
	wg.Wait()
}

func lead(ctx context.Context) error {
	fmt.Println("elected")
	defer fmt.Println("stepping down")
	select {
	case <-ctx.Done(): // The lease is lost, and another is about to lead.
		return context.Cause(ctx)
	case <-time.After(100 * time.Millisecond):
		return nil
	}
}
