package pausetest

import (
	"context"
	"errors"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
)

// The rest of this file is the recipe of docs/data.md, word for word.

// deposit adds amount to an account. After any error, call it again with the same id.
func deposit(ctx context.Context, locks *interlock.Client, account, id string, amount int64) error {
	name := "{account:" + account + "}"
	balanceKey := name + ":balance"
	idsKey := name + ":deposits"
	mutex := locks.Mutex(name)
	return mutex.WithLock(ctx, func(ctx context.Context) error {
		lease := interlock.FromContext(ctx)
		balance, err := lease.Do(ctx, "GET", balanceKey).Int64()
		if err != nil && !errors.Is(err, redis.Nil) {
			return err
		}
		const storeOnce = `
			if redis.call('SADD', KEYS[2], ARGV[2]) == 1 then
				redis.call('SET', KEYS[1], ARGV[1])
			end
			return 1`
		return lease.Eval(ctx, storeOnce, []string{balanceKey, idsKey}, balance+amount, id).Err()
	})
}
