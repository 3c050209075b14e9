// Command cron completes a job once per tick, although three replicas try and their clocks differ.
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

const period = 200 * time.Millisecond

func main() {
	first := time.Now().Truncate(period).Add(period)
	var replicas sync.WaitGroup
	for _, lag := range []time.Duration{0, period / 2, 2 * period} {
		replicas.Go(func() {
			locks := interlock.New(example.Redis())
			defer locks.Close()
			for i := range 3 {
				tick := first.Add(time.Duration(i) * period)
				time.Sleep(time.Until(tick) + lag)
				runTick(context.Background(), locks, tick)
			}
		})
	}
	replicas.Wait()
}

// runTick names the job by the time that it was due, on which all replicas agree.
// Those that do not run it wait, and take over if the runner fails or dies.
func runTick(ctx context.Context, locks *interlock.Client, tick time.Time) {
	name := "example:report:" + tick.UTC().Format(time.RFC3339Nano)
	// The record must stay for longer than any replica can be late.
	_, _, err := locks.Once(name, time.Minute).Do(ctx, func(context.Context) ([]byte, error) {
		fmt.Println("sent the report")
		return nil, nil
	})
	if err != nil {
		log.Print(err)
	}
}
