package scan

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
)

// IsBroken reports whether a released holder was broken, and stays only while its work stops.
//
// A holder is a member of the lock's sorted set that begins with the letter d and its deadline. The fence is one of its words.
func IsBroken(ctx context.Context, rdb redis.Cmdable, key string, fence int64, expires time.Time) (bool, error) {
	deadline := expires.UnixMicro()
	members, err := readMembers(ctx, rdb, key, &redis.ZRangeBy{Min: fmt.Sprintf("[d%016d", deadline), Max: fmt.Sprintf("(d%016d", deadline+1)})
	return slices.ContainsFunc(members, func(member string) bool {
		return strings.Contains(member, fmt.Sprintf(" %d ", fence)) && strings.Contains(member, wire.Note(wire.NoteBroken, ""))
	}), err
}
