// Command cron runs a job once a tick, although three replicas try and their clocks differ.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/example"
)

const period = time.Second

func main() {
	start := time.Now()
	var wg sync.WaitGroup
	for replica := range 3 {
		skew := time.Duration(replica) * 80 * time.Millisecond
		wg.Go(func() { runReplica(start.Add(skew)) })
	}
	wg.Wait()
}

func runReplica(start time.Time) {
	locks := interlock.New(example.Redis())
	defer locks.Close()
	// The minimum hold must be longer than the skew, and shorter than the period less the skew.
	job := locks.Mutex("example:cron", interlock.WithMaxWait(0), interlock.WithMinHold(period/2))

	for tick := range 3 {
		time.Sleep(time.Until(start.Add(time.Duration(tick) * period)))
		err := job.WithLock(context.Background(), func(context.Context) error {
			fmt.Println("ran tick", tick)
			return nil
		})
		if err != nil && !errors.Is(err, interlock.ErrLocked) {
			log.Print(err)
		}
	}
}
