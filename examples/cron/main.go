// Command cron completes a job once per tick, although three instances try and their clocks differ.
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

const period = 200 * time.Millisecond

func main() {
	first := time.Now().Truncate(period).Add(period)
	var instances sync.WaitGroup
	for _, lag := range []time.Duration{0, period / 2, 2 * period} {
		instances.Go(func() {
			locks := interlock.New(connect())
			defer locks.Close()
			for i := range 3 {
				tick := first.Add(time.Duration(i) * period)
				time.Sleep(time.Until(tick) + lag)
				runTick(context.Background(), locks, tick)
			}
		})
	}
	instances.Wait()
}

// runTick names the job by the time that it was due, on which all instances agree.
// Those that do not run it wait, and take over if the runner fails or dies.
func runTick(ctx context.Context, locks *interlock.Client, tick time.Time) {
	name := "example:report:" + tick.UTC().Format(time.RFC3339Nano)
	// The record must stay for longer than any instance can be late.
	_, _, err := locks.Once(name, time.Minute).Do(ctx, func(context.Context) ([]byte, error) {
		fmt.Println("sent the report")
		return nil, nil
	})
	if err != nil {
		log.Print(err)
	}
}

func connect() *redis.Client {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal("REDIS_URL is not a Redis URL") // err may quote the password.
	}
	return redis.NewClient(options)
}
