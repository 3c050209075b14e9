// Command cache fills a cache entry once, and gives the value to all who asked for it.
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

func main() {
	locks := interlock.New(example.Redis())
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
