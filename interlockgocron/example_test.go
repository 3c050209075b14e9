package interlockgocron_test

import (
	"context"
	"errors"
	"log"
	"os"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlockgocron"
)

// runAsLeader runs job every period, on one instance at a time.
func runAsLeader(ctx context.Context, locks *interlock.Client, period time.Duration, job func(context.Context)) error {
	return locks.Election("scheduler").Run(ctx, "", func(ctx context.Context) error {
		// Shutdown waits for running jobs only this long. By default it would give up after 10 s.
		scheduler, err := gocron.NewScheduler(gocron.WithStopTimeout(time.Hour))
		if err != nil {
			return err
		}
		_, err = scheduler.NewJob(gocron.DurationJob(period), gocron.NewTask(job), gocron.WithStartAt(gocron.WithStartImmediately()))
		if err == nil {
			scheduler.Start()
			<-ctx.Done()
		}
		return errors.Join(err, scheduler.Shutdown()) // This also ends the job's context.
	})
}

// runWithLocker runs job every period, on whichever instance is first.
func runWithLocker(ctx context.Context, locks *interlock.Client, period time.Duration, job func(context.Context)) error {
	scheduler, err := gocron.NewScheduler(gocron.WithDistributedLocker(interlockgocron.Locker(locks, period/4)))
	if err != nil {
		return err
	}
	first := time.Now().Truncate(period).Add(period) // So every instance has the same ticks.
	_, err = scheduler.NewJob(gocron.DurationJob(period), gocron.NewTask(job),
		gocron.WithName("report"), gocron.WithStartAt(gocron.WithStartDateTime(first)))
	if err == nil {
		scheduler.Start()
		<-ctx.Done()
	}
	return errors.Join(err, scheduler.Shutdown())
}

func Example() {
	locks := interlock.New(redis.NewClient(&redis.Options{Addr: "localhost:6379"}))
	defer locks.Close()
	run := runAsLeader
	if len(os.Args) > 1 && os.Args[1] == "locker" {
		run = runWithLocker
	}
	log.Print(run(context.Background(), locks, time.Minute, func(context.Context) { log.Print("sending the report") }))
}
