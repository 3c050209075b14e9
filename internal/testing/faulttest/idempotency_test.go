//go:build unix

package faulttest

import (
	"context"
	"errors"
	"log"
	"math/rand/v2"
	"os"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

const idempotencyKeys = 1000

func init() { roles["payer"] = payer }

// payer asks for every payment, as callers that often disconnect and then try again. The work counts its starts in Redis.
func payer(args []string) {
	rdb := redis.NewClient(&redis.Options{Addr: args[0]})
	locks := interlock.New(rdb, interlock.WithRunTimeout(time.Minute), interlock.WithTTL(time.Minute))
	pay := func(key string) {
		for limit := 4 * ms; ; limit += limit / 2 {
			ctx, cancel := context.WithTimeout(background, rand.N(limit))
			result, ran, err := locks.Once(key, time.Hour).Do(ctx, func(ctx context.Context) ([]byte, error) {
				err := rdb.HIncrBy(ctx, "starts", key, 1).Err()
				time.Sleep(rand.N(20 * ms))
				return []byte(key), errors.Join(err, ctx.Err())
			})
			cancel()
			switch {
			case err == nil && string(result) == key:
				return
			case !errors.Is(err, context.DeadlineExceeded):
				log.Fatalf("%s: got %q and %v", key, result, err)
			case ran:
				fatal(rdb.Incr(background, "runners that left").Err())
			}
		}
	}
	var callers sync.WaitGroup
	const goroutines = 10
	for first := range goroutines {
		callers.Go(func() {
			for i := first; i < idempotencyKeys; i += goroutines {
				pay(strconv.Itoa(i))
			}
		})
	}
	callers.Wait()
	fatal(locks.Shutdown(background))
}

func TestEachIdempotencyKeyStartsOnceAmongProcesses(t *testing.T) {
	locktest.OnlyIfLong(t)
	w := locktest.RealWorld(t)
	var payers []child
	for range 10 {
		payers = append(payers, spawn(w, "payer", os.Stdout, w.Server.Addr))
	}
	finish(w, payers...)
	starts, err := w.Admin.HGetAll(background, "starts").Result()
	w.Assert(err == nil && len(starts) == idempotencyKeys, "%d keys were started: %v", len(starts), err)
	for key, count := range starts {
		w.Assert(count == "1", "the work for %s started %s times", key, count)
	}
	left, err := w.Admin.Get(background, "runners that left").Int()
	w.Assert(left >= idempotencyKeys/20, "only %d callers left during their run: %v", left, err)
	w.Logf("%d callers left during their run", left)
}
