package scan

import (
	"context"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"
)

// Failure returns the text of the failure that the run of a Once has recorded. granted is when that
// run got the lock: the text of an earlier failure may still be stored, for waiters that learn of it late.
//
// The text is a member of the lock's sorted set, after the letter y and the time of the record.
// scripts/include/record.lua reads it in the same way.
func Failure(ctx context.Context, rdb redis.Cmdable, key string, granted time.Time) (text string, found bool, err error) {
	first := fmt.Sprintf("y%016d", granted.UnixMicro())
	// The colon sorts just after the digits.
	members, err := readMembers(ctx, rdb, key, &redis.ZRangeBy{Min: "[" + first, Max: "(y:", Count: 1})
	if err != nil || len(members) == 0 {
		return "", false, err
	}
	member := members[0]
	return member[min(len(first), len(member)):], true, nil
}

// readMembers reads a range of a lock's sorted set. It finds nothing if the lock has meanwhile
// gone to a single holder, and is stored as a string.
func readMembers(ctx context.Context, rdb redis.Cmdable, key string, by *redis.ZRangeBy) ([]string, error) {
	members, err := rdb.ZRangeByLex(ctx, key, by).Result()
	if redis.HasErrorPrefix(err, "WRONGTYPE") {
		return nil, nil
	}
	return members, err
}
