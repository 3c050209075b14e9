// Command cache fills a cache entry once, and gives the value to all who asked for it.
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
	locks := interlock.New(connect())
	defer locks.Close()
	// The record is the cache entry, and stays for a minute.
	price := locks.Once("example:price:42", time.Minute)

	var requests sync.WaitGroup
	for range 3 {
		requests.Go(func() {
			value, _, err := price.Do(context.Background(), fetchPrice)
			if err != nil {
				log.Print(err)
				return
			}
			fmt.Printf("got %s\n", value)
		})
	}
	requests.Wait()

	// When the price changes, make the next caller fetch it again.
	if err := price.Forget(context.Background()); err != nil {
		log.Print(err)
	}
}

func fetchPrice(context.Context) ([]byte, error) {
	fmt.Println("fetching")
	return []byte("9.99"), nil
}

func connect() *redis.Client {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal("REDIS_URL is not a Redis URL") // err may quote the password.
	}
	return redis.NewClient(options)
}
