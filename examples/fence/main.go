// Command fence guards writes with fences, which stop even a holder that was paused.
package main

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/example"
)

// A store checks the fence and writes in one step. In SQL:
//
//	UPDATE docs SET body = $1, fence = $2 WHERE id = $3 AND fence <= $2
type store struct {
	fence int64
	body  string
}

func (s *store) write(fence int64, body string) bool {
	if fence < s.fence {
		return false
	}
	s.fence, s.body = fence, body
	return true
}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	locks := interlock.New(example.Redis())
	defer locks.Close()
	var doc store

	// Without renewal, this lease expires like the lease of a paused process.
	paused, err := locks.Mutex("example:doc", interlock.WithTTL(200*time.Millisecond), interlock.WithRenewal(false)).Lock(ctx)
	if err != nil {
		return err
	}
	err = locks.Mutex("example:doc").WithLock(ctx, func(ctx context.Context) error {
		fmt.Println("new holder's write accepted:", doc.write(interlock.FromContext(ctx).Fence(), "new"))
		return nil
	})
	fmt.Println("stale holder's write accepted:", doc.write(paused.Fence(), "stale"))
	return err
}
