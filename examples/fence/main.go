// Command fence protects a store outside Redis from a holder that was paused.
// examples/postgres does the same in SQL.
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

// A store keeps a balance, and the fence of the latest holder that has read it.
type store struct {
	mu             sync.Mutex
	balance, fence int64
	applied        map[string]bool // the ids of the changes that are in the balance
}

var errStale = errors.New("refused")

// claim reads the balance. From then on, no earlier holder can write it.
func (s *store) claim(fence int64) (int64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fence < s.fence {
		return 0, errStale
	}
	s.fence = fence
	return s.balance, nil
}

// write stores a balance, unless the change is in it already. So a caller may repeat a change after any error,
// even one that came after the write, such as ErrLeaseLost from WithLock.
func (s *store) write(fence int64, changeID string, balance int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if fence != s.fence {
		return errStale
	}
	if !s.applied[changeID] {
		s.applied[changeID] = true
		s.balance = balance
	}
	return nil
}

// add must be called under the lock. It calls meanwhile between its read and its write.
func add(ctx context.Context, s *store, changeID string, amount int64, meanwhile func()) error {
	fence, err := interlock.Fence(ctx, "example:balance")
	if err != nil {
		return err
	}
	balance, err := s.claim(fence)
	if err != nil {
		return err
	}
	meanwhile()
	return s.write(fence, changeID, balance+amount)
}

func main() {
	locks := interlock.New(connect())
	defer locks.Close()
	s := &store{balance: 100, applied: map[string]bool{}}

	// Without renewal, a lease expires as that of a paused process does.
	paused, err := locks.Mutex("example:balance", interlock.WithTTL(time.Second), interlock.WithRenewal(false)).Lock(context.Background())
	if err != nil {
		log.Print(err)
		return
	}
	err = add(paused.Context(), s, "deposit 1", 10, func() {
		err := locks.Mutex("example:balance").WithLock(context.Background(), func(ctx context.Context) error {
			return add(ctx, s, "deposit 2", 1, func() {})
		})
		fmt.Println("the next holder's write:", err)
	})
	fmt.Println("the paused holder's write:", err)
	fmt.Println("balance:", s.balance)
}

func connect() *redis.Client {
	options, err := redis.ParseURL(cmp.Or(os.Getenv("REDIS_URL"), "redis://localhost:6379"))
	if err != nil {
		log.Fatal("REDIS_URL is not a Redis URL") // err may quote the password.
	}
	return redis.NewClient(options)
}
