// Command leader elects one of three instances, while a follower learns of each new leader.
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

const election = "example:leader"

func main() {
	var instances sync.WaitGroup
	defer instances.Wait()
	running := map[string]context.CancelFunc{}
	for _, address := range []string{"a:8080", "b:8080", "c:8080"} {
		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		running[address] = stop
		instances.Go(func() { runInstance(ctx, address) })
	}

	follower := interlock.New(connect())
	defer follower.Close()
	for leader, err := range follower.Election(election).Observe(context.Background()) {
		if err != nil {
			log.Print(err)
		} else if stop, ok := running[leader.Value]; ok { // Between two leaders, the value is empty.
			fmt.Println("following", leader.Value)
			stop() // Stop that instance, to see the next take over.
			delete(running, leader.Value)
		}
		if len(running) == 0 {
			return
		}
	}
}

func runInstance(ctx context.Context, address string) {
	locks := interlock.New(connect())
	defer locks.Close()
	err := locks.Election(election).Run(ctx, address, func(ctx context.Context) error {
		<-ctx.Done() // Do the leader's work until ctx ends. After a lost lease, the instance runs for election again.
		return nil
	})
	if !errors.Is(err, context.Canceled) {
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
