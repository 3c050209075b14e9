package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/transport"
)

const scanCount = 1000

var globEscaper = strings.NewReplacer(`\`, `\\`, `*`, `\*`, `?`, `\?`, `[`, `\[`, `]`, `\]`)

// List yields, in no order, the state of each lock in use whose name matches a
// Redis glob pattern; the empty pattern matches all. It scans every primary, and
// passes over keys that are not this library's locks. An error ends the sequence.
func (c *Client) List(ctx context.Context, pattern string) iter.Seq2[State, error] {
	return func(yield func(State, error) bool) {
		seen := map[string]bool{} // SCAN may repeat a key.
		for key, err := range c.scan(ctx, globEscaper.Replace(c.prefix)+cmp.Or(pattern, "*")) {
			if err != nil {
				yield(State{}, fmt.Errorf("interlock: list %q: %w", pattern, err))
				return
			}
			name := strings.TrimPrefix(key, c.prefix)
			if seen[name] || checkName(name) != nil {
				continue
			}
			seen[name] = true
			s, err := c.Inspect(ctx, name)
			if errors.Is(err, ErrWrongKey) || err == nil && len(s.Holders)+len(s.Waiters) == 0 {
				continue
			}
			if !yield(s, err) || err != nil {
				return
			}
		}
	}
}

// scan yields the sorted sets that match, and stops after an error.
func (c *Client) scan(ctx context.Context, match string) iter.Seq2[string, error] {
	return func(yield func(string, error) bool) {
		var primaries []redis.UniversalClient
		if err := c.detached(ctx, func(ctx context.Context) (err error) {
			primaries, err = transport.Primaries(ctx, c.rdb)
			return err
		}); err != nil {
			yield("", err)
			return
		}
		for _, primary := range primaries {
			for cursor, more := uint64(0), true; more; more = cursor != 0 {
				var keys []string
				var next uint64
				if err := c.detached(ctx, func(ctx context.Context) (err error) {
					keys, next, err = primary.ScanType(ctx, cursor, match, scanCount, "zset").Result()
					return err
				}); err != nil {
					yield("", err)
					return
				}
				for _, key := range keys {
					if !yield(key, nil) {
						return
					}
				}
				cursor = next
			}
		}
	}
}

// detached runs a go-redis call that the caller can walk away from. After an
// error, fn may still be running.
func (c *Client) detached(ctx context.Context, fn func(context.Context) error) error {
	if err := cmp.Or(c.invalid, c.usable(), contextError(ctx)); err != nil {
		return err
	}
	result := make(chan error, 1)
	go func() { result <- fn(context.WithoutCancel(ctx)) }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return contextError(ctx)
	case <-c.closing:
		return ErrClosed
	}
}
