// Command pool gives each job one of several named resources, such as test databases or GPUs.
package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/interlock/interlock"
)

var gpus = []string{"gpu-0", "gpu-1"}

// withGPU waits for a free GPU, and calls fn with its name. The semaphore
// keeps the jobs in order, and a mutex for each GPU says which one is free.
func withGPU(ctx context.Context, locks *interlock.Client, fn func(ctx context.Context, gpu string) error) error {
	return locks.Semaphore("example:gpus", int64(len(gpus))).WithLock(ctx, func(ctx context.Context) error {
		for {
			for _, gpu := range gpus {
				err := locks.Mutex("example:"+gpu, interlock.WithMaxWait(0)).WithLock(ctx, func(ctx context.Context) error {
					return fn(ctx, gpu)
				})
				if !interlock.NeverRan(err) || !errors.Is(err, interlock.ErrLocked) {
					return err
				}
			}
			// All can be taken for a moment: the mutex of a job that has died may expire later than its permit.
			time.Sleep(100 * time.Millisecond)
		}
	})
}

func main() {
	locks := interlock.New(connect())
	defer locks.Close()
	var jobs sync.WaitGroup
	for job := range 5 {
		jobs.Go(func() {
			err := withGPU(context.Background(), locks, func(_ context.Context, gpu string) error {
				fmt.Printf("job %d runs on %s\n", job, gpu)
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
