// Command leader elects one of three replicas, while a follower learns of each new leader.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"sync"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/example"
)

const election = "example:leader"

func main() {
	var replicas sync.WaitGroup
	defer replicas.Wait()
	running := map[string]context.CancelFunc{}
	for _, address := range []string{"a:8080", "b:8080", "c:8080"} {
		ctx, stop := context.WithCancel(context.Background())
		defer stop()
		running[address] = stop
		replicas.Go(func() { runReplica(ctx, address) })
	}

	follower := interlock.New(example.Redis())
	defer follower.Close()
	for leader, err := range follower.Election(election).Observe(context.Background()) {
		if err != nil {
			log.Print(err)
		} else if stop, ok := running[leader.Value]; ok { // Between two leaders, the value is empty.
			fmt.Println("following", leader.Value)
			stop() // Stop that replica, to see the next take over.
			delete(running, leader.Value)
		}
		if len(running) == 0 {
			return
		}
	}
}

func runReplica(ctx context.Context, address string) {
	locks := interlock.New(example.Redis())
	defer locks.Close()
	err := locks.Election(election).Run(ctx, address, func(ctx context.Context) error {
		<-ctx.Done() // Do the leader's work until ctx ends. After a lost lease, the replica runs for election again.
		return nil
	})
	if !errors.Is(err, context.Canceled) {
		log.Print(err)
	}
}
