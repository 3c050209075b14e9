// Command cache fills a cache entry once: a reader that finds it empty upgrades.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/example"
)

var cached string

func main() {
	locks := interlock.New(example.Redis())
	defer locks.Close()
	var wg sync.WaitGroup
	for range 3 {
		wg.Go(func() {
			value, err := get(context.Background(), locks.RWMutex("example:cache"))
			if err != nil {
				log.Print(err)
			}
			fmt.Println("got", value)
		})
	}
	wg.Wait()
}

func get(ctx context.Context, rw *interlock.RWMutex) (value string, err error) {
	for {
		err = rw.WithRLock(ctx, func(ctx context.Context) error {
			if cached == "" {
				if err := rw.Upgrade(ctx, interlock.FromContext(ctx)); err != nil {
					return err
				}
				// No writer can have come in between, so there is no need to look again.
				fmt.Println("filling the cache")
				cached = "42"
			}
			value = cached
			return nil
		})
		// Another reader is upgrading. Having let go, read again behind it.
		if !errors.Is(err, interlock.ErrDeadlock) {
			return value, err
		}
	}
}
