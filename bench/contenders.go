package main

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/google/uuid"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/interlock/interlock"
)

const ttl = 15 * time.Second

// A client is an instance of a library as one process would have it, with its own connections and state.
type client struct {
	lock  func(ctx context.Context, name string) (unlock func() error, err error)
	close func() error
}

type role int

const (
	ours      role = iota
	withTurns      // interlock with turns, which has a table of its own
	peer
	baseline // a baseline that is not a lock library: it cannot wait
)

type contender struct {
	name    string
	role    role
	connect func(addr string) client
}

var contenders = []contender{
	{"interlock", ours, onServer(mutex)},
	{"2 ms turns", withTurns, onServer(mutex, interlock.WithTurn(2*time.Millisecond))},
	{"redsync", peer, connectRedsync},
	{"redislock", peer, connectRedislock},
	{"rueidislock", peer, connectRueidislock},
	{"SET NX", baseline, connectBare},
}

func withRoles(roles ...role) []contender {
	return slices.DeleteFunc(slices.Clone(contenders), func(c contender) bool { return !slices.Contains(roles, c.role) })
}

type lockerFunc func(c *interlock.Client, name string) interlock.Locker

func mutex(c *interlock.Client, name string) interlock.Locker { return c.Mutex(name) }

func queue(c *interlock.Client, name string) interlock.Locker { return c.Queue(name) }

func dial(addr string) *redis.Client { return redis.NewClient(&redis.Options{Addr: addr}) }

func onServer(locker lockerFunc, opts ...interlock.ClientOption) func(string) client {
	return func(addr string) client { return connectInterlock(dial(addr), locker, opts...) }
}

func connectInterlock(rdb redis.UniversalClient, locker lockerFunc, opts ...interlock.ClientOption) client {
	c := interlock.New(rdb, opts...)
	return client{
		lock: func(ctx context.Context, name string) (func() error, error) {
			lease, err := locker(c, name).Lock(ctx)
			return func() error { return lease.Unlock(ctx) }, err
		},
		close: func() error { return errors.Join(c.Close(), rdb.Close()) },
	}
}

func connectRedsync(addr string) client {
	rdb := dial(addr)
	rs := redsync.New(goredis.NewPool(rdb))
	return client{
		lock: func(ctx context.Context, name string) (func() error, error) {
			m := rs.NewMutex(name, redsync.WithExpiry(ttl), redsync.WithTries(math.MaxInt))
			return func() error {
				_, err := m.Unlock()
				return err
			}, m.LockContext(ctx)
		},
		close: rdb.Close,
	}
}

func connectRedislock(addr string) client {
	rdb := dial(addr)
	locker := redislock.New(rdb)
	options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(10 * time.Millisecond)}
	return client{
		lock: func(ctx context.Context, name string) (func() error, error) {
			lock, err := locker.Obtain(ctx, name, ttl, options)
			return func() error { return lock.Release(context.Background()) }, err
		},
		close: rdb.Close,
	}
}

func newRueidislock(options rueidis.ClientOption) (rueidislock.Locker, error) {
	return rueidislock.NewLocker(rueidislock.LockerOption{
		ClientOption: options,
		KeyValidity:  ttl, KeyMajority: 1, NoLoopTracking: true, TryNextAfter: time.Second,
	})
}

func connectRueidislock(addr string) client {
	locker, err := newRueidislock(rueidis.ClientOption{InitAddress: []string{addr}})
	check(err)
	return client{
		lock: func(ctx context.Context, name string) (func() error, error) {
			_, cancel, err := locker.WithContext(ctx, name)
			return func() error {
				cancel()
				return nil
			}, err
		},
		close: func() error {
			locker.Close()
			return nil
		},
	}
}

var compareAndDelete = redis.NewScript(`if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end return 0`)

func connectBare(addr string) client {
	rdb := dial(addr)
	return client{
		lock: func(ctx context.Context, name string) (func() error, error) {
			token := uuid.NewString()
			return func() error {
				return compareAndDelete.Run(context.Background(), rdb, []string{name}, token).Err()
			}, rdb.Do(ctx, "set", name, token, "nx", "px", ttl.Milliseconds()).Err()
		},
		close: rdb.Close,
	}
}
