package pausetest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// LockName is the name of an account's lock.
func LockName(account int) string { return fmt.Sprintf("{account:%d}", account) }

// An account in Redis is a hash. It has the balance, and one more field for each write that was accepted.
func accountKey(account int) string { return LockName(account) + ":data" }

// Connect returns a client whose requests are delayed. With several addresses, separated by spaces, it is a Cluster's.
func Connect(addrs string) redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: strings.Fields(addrs), Dialer: Dial})
}

// AddInRedis reads a balance, and gives write the command that stores the next one.
func AddInRedis(ctx context.Context, rdb redis.UniversalClient, account int, write func(command []any) error) error {
	balance, err := rdb.HGet(ctx, accountKey(account), "balance").Int64()
	if err != nil && !errors.Is(err, redis.Nil) {
		return err
	}
	Think()
	return write([]any{"hset", accountKey(account), "balance", balance + 1, rand.Text(), ""})
}

// TotalsInRedis returns the sum of the balances, and the number of writes that were accepted.
func TotalsInRedis(t redistest.T, rdb redis.UniversalClient) (total, writes int) {
	t.Helper()
	for account := range Accounts {
		fields, err := rdb.HGetAll(context.Background(), accountKey(account)).Result()
		if err != nil {
			t.Fatalf("%v", err)
		}
		balance, _ := strconv.Atoi(fields["balance"]) // It is 0 before the first write.
		total += balance
		writes += max(len(fields)-1, 0)
	}
	return total, writes
}

// Guarded is a Worker that writes with Lease.Do.
func Guarded(addrs string) func(int) bool {
	return withInterlock(addrs, func(ctx context.Context, _ redis.UniversalClient, command []any) error {
		return interlock.FromContext(ctx).Do(ctx, command...).Err()
	})
}

// Unguarded is a Worker that does all that it can without a guard: it checks its lease just before it writes.
func Unguarded(addrs string) func(int) bool {
	return withInterlock(addrs, func(ctx context.Context, rdb redis.UniversalClient, command []any) error {
		if err := interlock.FromContext(ctx).Err(); err != nil {
			return err
		}
		return rdb.Do(ctx, command...).Err()
	})
}

func withInterlock(addrs string, write func(context.Context, redis.UniversalClient, []any) error) func(int) bool {
	rdb := Connect(addrs)
	locks := interlock.New(rdb, interlock.WithTTL(TTL))
	return func(account int) bool {
		err := locks.Mutex(LockName(account)).WithLock(context.Background(), func(ctx context.Context) error {
			return AddInRedis(ctx, rdb, account, func(command []any) error { return write(ctx, rdb, command) })
		})
		return errors.Is(err, interlock.ErrLeaseLost) && !interlock.NeverRan(err)
	}
}

// Breaker returns the function for [Run] that breaks interlock's locks on rdb.
func Breaker(t redistest.T, rdb redis.UniversalClient) func(int) {
	locks := interlock.New(rdb)
	t.Cleanup(func() { _ = locks.Close() })
	return func(account int) {
		if _, err := locks.BreakAll(context.Background(), LockName(account)); err != nil {
			t.Fatalf("%v", err)
		}
	}
}
