// Command transfer moves money between two accounts in both directions at once.
// All takes the locks in one order, whatever the order of its arguments.
//
// The balances here are in memory. For stored ones, which need a fence and a safe retry, see examples/postgres.
package main

import (
	"cmp"
	"context"
	"fmt"
	"log"
	"os"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
)

func main() {
	locks := interlock.New(connect())
	defer locks.Close()

	alice := &account{name: "alice", balance: 100}
	bob := &account{name: "bob", balance: 100}
	var wg sync.WaitGroup
	for range 10 {
		wg.Go(func() { transfer(locks, alice, bob, 3) })
		wg.Go(func() { transfer(locks, bob, alice, 1) })
	}
	wg.Wait()
	fmt.Println(*alice, *bob)
}

type account struct {
	name    string
	balance int
}

func transfer(locks *interlock.Client, from, to *account, amount int) {
	both := interlock.All(locks.Mutex("example:account:"+from.name), locks.Mutex("example:account:"+to.name))
	err := both.WithLock(context.Background(), func(context.Context) error {
		from.balance -= amount
		to.balance += amount
		return nil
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
