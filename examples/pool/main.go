// Command pool gives each job one of several named resources, such as test databases or GPUs.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/interlock/interlock"
)

func main() {
	locks := interlock.New(connect(), interlock.WithPrefix("interlock:example:"))
	defer locks.Close()
	gpus := interlock.Any(locks.Mutex("gpu-0"), locks.Mutex("gpu-1"))

	var jobs sync.WaitGroup
	for job := range 5 {
		jobs.Go(func() {
			// This waits for whichever GPU is free first. The name of the lease says which it is.
			err := gpus.WithLock(context.Background(), func(ctx context.Context) error {
				fmt.Printf("job %d runs on %s\n", job, interlock.FromContext(ctx).Name())
				time.Sleep(50 * time.Millisecond)
				return nil
			})
			if err != nil {
				log.Print(err)
			}
		})
	}
	jobs.Wait()
}

func connect() *redis.Client {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal("REDIS_URL is not a Redis URL") // err may quote the password.
	}
	return redis.NewClient(options)
}
