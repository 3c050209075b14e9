// Command workerid gives each process a number that no other running process has, as a generator of Snowflake ids needs.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/interlock/interlock"
)

// withWorkerID calls serve with an id from 0 to 1023. If ctx ends in there, stop using the id: another process may get it.
func withWorkerID(ctx context.Context, locks *interlock.Client, serve func(ctx context.Context, id int) error) error {
	const prefix = "example:worker:"
	var ids []interlock.Locker
	for id := range 1024 {
		ids = append(ids, locks.Mutex(prefix+strconv.Itoa(id)))
	}
	return interlock.Any(ids...).WithLock(ctx, func(ctx context.Context) error {
		id, err := strconv.Atoi(strings.TrimPrefix(interlock.FromContext(ctx).Name(), prefix))
		if err != nil {
			return err
		}
		return serve(ctx, id)
	})
}

func main() {
	var processes sync.WaitGroup
	for range 3 {
		processes.Go(func() {
			locks := interlock.New(connect())
			defer locks.Close()
			err := withWorkerID(context.Background(), locks, func(_ context.Context, id int) error {
				fmt.Println("a process has the id", id)
				time.Sleep(50 * time.Millisecond)
				return nil
			})
			if err != nil {
				log.Print(err)
			}
		})
	}
	processes.Wait()
}

func connect() *redis.Client {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal("REDIS_URL is not a Redis URL") // err may quote the password.
	}
	return redis.NewClient(options)
}
