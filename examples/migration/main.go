// Command migration starts three instances, and none serves before the schema is migrated. The first
// migration fails, so the next instance runs it again.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
)

func main() {
	var instances sync.WaitGroup
	for range 3 {
		instances.Go(func() {
			locks := interlock.New(connect())
			defer locks.Close()
			// The name has the version, so that the next migration is another Once.
			if _, _, err := locks.Once("example:schema:v42", time.Hour).Do(context.Background(), migrate); err != nil {
				fmt.Println("cannot start:", err)
				return
			}
			fmt.Println("serving")
		})
	}
	instances.Wait()
}

var attempts atomic.Int32

// migrate must be safe to repeat: it runs again after a failure, and at a start after the record has expired.
func migrate(context.Context) ([]byte, error) {
	if attempts.Add(1) == 1 {
		return nil, errors.New("the database is busy")
	}
	fmt.Println("migrated")
	return nil, nil
}

func connect() *redis.Client {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal("REDIS_URL is not a Redis URL") // err may quote the password.
	}
	return redis.NewClient(options)
}
