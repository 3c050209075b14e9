package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestGuardedCountersAreExact(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		lease := w.Lock(w.Ready(longTTL).Mutex("x"))
		for _, start := range []int64{1<<53 - 2, 123456789012345678, math.MaxInt64 - 3, math.MinInt64} {
			w.OK(w.Admin.Set(background, "counter", start, 0).Err())
			w.OK(w.Admin.HSet(background, "hash", "field", start).Err())
			for step := int64(1); step <= 3; step++ {
				for _, command := range [][]any{{"INCR", "counter"}, {"hincrby", "hash", "field", 1}} {
					got := lease.Do(background, command...)
					w.Assert(got.Val() == start+step, "got %v, want %d", got, start+step)
				}
			}
		}
	})
}

func TestGuardedReplyThatLuaRoundsIsAnError(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	lease := w.Lock(w.Ready(longTTL).Mutex("x"))
	const large = int64(1<<53 + 1)
	got := lease.Do(background, "bitfield", "bits", "incrby", "i64", 0, large)
	w.ErrorContains(got.Err(), "has run")
	w.IsNot(got.Err(), interlock.ErrInvalid)
	w.Assert(got.Val() == nil, "a rounded value came with the error: %v", got.Val())
	stored := w.Admin.BitField(background, "bits", "get", "i64", 0).Val()
	w.Assert(slices.Equal(stored, []int64{large}), "Redis has %v", stored)
}

func TestGuardedRepliesAreThoseOfThePlainCommand(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	commands := []string{
		"hset h f v", "hgetall h", "hgetall none", "hmget h none f none", "hrandfield h 1 withvalues", "hincrbyfloat h n 0.1",
		"zadd z 0.1 a 1e300 b -inf c 3 d 4 e", "zadd z incr 0.2 a", "zadd z nx incr 1 a", "zincrby z 0.7 d", "zscore z a", "zscore z none",
		"zmscore z none a none", "zrange z 0 -1", "zrange z 0 -1 withscores", "zrevrange z 0 1 withscores", "zrangebyscore z 0 9 withscores",
		"zrevrangebyscore z 9 0 withscores", "zrank z a", "zpopmin z", "zpopmax z 2", "zpopmin none", "zrem z d", "zrandmember z 1 withscores", "zscan z 0",
		"geoadd g 13.361389 38.115556 p", "geopos g none p none", "geohash g p none", "geosearch g frommember p byradius 1 km withcoord withdist withhash",
		"sadd s m", "smembers s", "spop s 1", "set k v", "set k w nx", "get none", "type k", "incr k", "lpop none 2", "hgetall k",
		"xadd t 1-1 f v", "xrange t - +", "bitfield b overflow fail incrby u2 0 9 get u2 0",
	}
	for _, protocol := range []int{2, 3} {
		n := w.NodeOn(redis.NewClient(&redis.Options{Addr: w.Server.Addr, Protocol: protocol}), longTTL)
		lease := w.Lock(n.Mutex(fmt.Sprint(protocol)))
		for _, command := range commands {
			withPrefix := func(prefix string) (args []any) {
				for _, word := range strings.Fields(command) {
					args = append(args, word)
				}
				args[1] = fmt.Sprint(prefix, protocol, args[1])
				return args
			}
			got := lease.Do(background, withPrefix("guarded")...)
			want := n.Redis.Do(background, withPrefix("plain")...)
			w.Assert(reflect.DeepEqual(got.Val(), want.Val()), "RESP%d, %s: got %#v, want %#v", protocol, command, got.Val(), want.Val())
			w.Assert(fmt.Sprint(got.Err()) == fmt.Sprint(want.Err()), "RESP%d, %s: got %v, want %v", protocol, command, got.Err(), want.Err())
		}
	}
	err := w.Lock(w.Node(longTTL).Mutex("x")).Eval(background, "\nredis.call('hgetall', KEYS[1])", []string{"plain2k"}).Err()
	w.ErrorContains(err, "WRONGTYPE", "user_script:2")
	w.Assert(errors.As(err, new(redis.Error)), "the error has the type %T", err)
}

// The server says which of its commands can have several keys, or a key in another place.
func TestDoRefusesEveryCommandWithOtherKeys(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	lease := w.Lock(w.Node(longTTL).Mutex("x"))
	commands, err := w.Admin.Command(background).Result()
	w.OK(err)
	for name, info := range commands {
		hasOneKey := info.FirstKeyPos <= 1 && info.LastKeyPos == info.FirstKeyPos && !slices.Contains(info.Flags, "movablekeys")
		// SORT_RO has patterns of keys, which Redis checks itself.
		if hasOneKey || slices.Contains(info.Flags, "noscript") || name == "sort_ro" {
			continue
		}
		name, _, _ = strings.Cut(name, "|") // Newer releases of go-redis list subcommands too.
		if err := lease.Do(background, name, "a", "b", "c", "d", "e", "f", "g").Err(); !errors.Is(err, interlock.ErrInvalid) {
			t.Errorf("%s returned %v", name, err)
		}
	}
}

type marshalFunc func() ([]byte, error)

func (f marshalFunc) MarshalBinary() ([]byte, error) { return f() }

// heldBack is a hook that delays scripts until resume is closed, as a slow connect does.
type heldBack struct {
	*locktest.Node
	arrived, resume chan struct{}
}

func (h heldBack) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if slices.Contains(cmd.Args(), any("guarded")) {
			close(h.arrived)
			<-h.resume
		}
		return next(context.WithoutCancel(ctx), cmd)
	}
}

func TestGuardedArgumentsAreReadBeforeTheCallReturns(t *testing.T) {
	t.Parallel()
	w := locktest.WorldOn(t, redistest.Start(t))
	n := w.Node(longTTL)
	hook := heldBack{Node: n, arrived: make(chan struct{}), resume: make(chan struct{})}
	n.Redis.AddHook(hook)
	lease := w.Lock(n.Mutex("x"))

	buffer := []byte("old")
	text := "old"
	number := 1
	moment := time.Unix(1, 0)
	address := net.IP{1, 2, 3, 4}
	values := []any{
		buffer, &text, &number, &moment, address, marshalFunc(func() ([]byte, error) { return buffer, nil }),
		nil, (*int)(nil), (*time.Time)(nil), time.Second, float32(0.1), true,
	}
	w.OK(w.Admin.RPush(background, "plain", values...).Err())
	write := w.Do(func(ctx context.Context) error {
		return lease.Do(ctx, append([]any{"rpush", "guarded"}, values...)...).Err()
	})
	w.Wait(hook.arrived, "the write")
	write.Cancel()
	w.Is(write.Result(), context.Canceled)
	copy(buffer, "new")
	text = "new"
	number++
	moment = moment.Add(time.Hour)
	address[0]++
	close(hook.resume)

	w.Until("the write has run", func() bool { return w.Admin.Exists(background, "guarded").Val() == 1 })
	got := w.Admin.LRange(background, "guarded", 0, -1).Val()
	want := w.Admin.LRange(background, "plain", 0, -1).Val()
	w.Assert(slices.Equal(got, want), "got %q, want %q", got, want)
}

func TestGuardedArgumentsThatCannotBeEncoded(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		lease := w.Lock(w.Ready(longTTL).Mutex("x"))
		failure := errors.New("no encoding")
		w.Is(lease.Do(background, "set", "data", marshalFunc(func() ([]byte, error) { return nil, failure })).Err(), failure, interlock.ErrInvalid)
		w.Invalid(lease.Eval(background, "return 1", nil, 1, struct{}{}).Err(), "struct {}")
		defer func() {
			recovered := recover()
			w.Assert(recovered == "in an argument", "recovered %v", recovered)
		}()
		lease.Do(background, "set", "data", marshalFunc(func() ([]byte, error) { panic("in an argument") }))
	})
}
