// Command partitions spreads four shards over the workers that are running. A second worker joins, and gets half of them.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/redis/go-redis/v9"
	"github.com/interlock/interlock"
)

// runWorker is what each process runs until it shuts down.
func runWorker(ctx context.Context, name string, started chan<- string) {
	locks := interlock.New(connect())
	defer locks.Close()
	err := locks.Partitions("example:shard", 4).Run(ctx, func(ctx context.Context, shard int) error {
		select {
		case started <- fmt.Sprintf("%s has shard %d", name, shard):
		case <-ctx.Done():
		}
		// Consume the shard here, until ctx says that it goes to another worker.
		<-ctx.Done()
		return ctx.Err()
	})
	if !errors.Is(err, context.Canceled) {
		log.Panic(err)
	}
}

func main() {
	ctx, shutDown := context.WithCancel(context.Background())
	started := make(chan string)
	var workers sync.WaitGroup

	workers.Go(func() { runWorker(ctx, "a", started) })
	for range 4 {
		fmt.Println(<-started)
	}
	workers.Go(func() { runWorker(ctx, "b", started) })
	for range 2 {
		fmt.Println(<-started)
	}
	shutDown()
	workers.Wait()
}

func connect() *redis.Client {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal("REDIS_URL is not a Redis URL") // err may quote the password.
	}
	return redis.NewClient(options)
}
