package main

import (
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/pausetest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

var pauseWorkers = map[string]pausetest.Worker{
	"guarded": pausetest.Guarded, "unguarded": pausetest.Unguarded, "redsync": redsyncWorker, "redislock": redislockWorker,
}

// pause counts the updates that are lost when holders are paused.
func (b *bench) pause() result {
	table := "| Writer | Leases lost | Writes accepted | Updates lost |\n|---|--:|--:|--:|\n"
	for _, row := range []struct {
		name, kind string
		cluster    bool
	}{
		{"interlock, `Lease.Do`", "guarded", false},
		{"interlock, `Lease.Do`, on a Cluster", "guarded", true},
		{"interlock, a plain write", "unguarded", false},
		{"redsync", "redsync", false},
		{"redislock", "redislock", false},
	} {
		addrs := []string{redistest.Start(b).Addr}
		if row.cluster {
			addrs = redistest.StartCluster(b, false).Addrs()
		}
		rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})
		b.Cleanup(func() { check(rdb.Close()) })
		breakLock := func(account int) { check(rdb.Del(context.Background(), pausetest.LockName(account)).Err()) }
		if strings.HasSuffix(row.kind, "guarded") {
			breakLock = pausetest.Breaker(b, rdb)
		}
		lost := pausetest.Run(b, row.kind, strings.Join(addrs, " "), b.scaled(1000), breakLock)
		total, writes := pausetest.TotalsInRedis(b, rdb)
		table += fmt.Sprintf("| %s | %d | %d | %d |\n", row.name, lost, writes, writes-total)
		b.cleanUp()
	}
	return result{sampling: oneRun, markdown: table}
}

// addBefore adds to a balance, and like the worker "unguarded" it checks the lease just before it writes.
func addBefore(deadline time.Time, rdb redis.UniversalClient, account int) {
	ctx := context.Background()
	_ = pausetest.AddInRedis(ctx, rdb, account, func(command []any) error { // Redis counts the writes that succeed.
		if time.Now().After(deadline) {
			return nil
		}
		return rdb.Do(ctx, command...).Err()
	})
}

func redsyncWorker(addr string) func(int) bool {
	rdb := pausetest.Connect(addr)
	rs := redsync.New(goredis.NewPool(rdb))
	return func(account int) bool {
		m := rs.NewMutex(pausetest.LockName(account), redsync.WithExpiry(pausetest.TTL), redsync.WithTries(math.MaxInt),
			redsync.WithRetryDelay(10*time.Millisecond))
		if m.Lock() != nil {
			return false
		}
		addBefore(m.Until(), rdb, account)
		released, _ := m.Unlock()
		return !released
	}
}

func redislockWorker(addr string) func(int) bool {
	ctx, rdb := context.Background(), pausetest.Connect(addr)
	locker := redislock.New(rdb)
	return func(account int) bool {
		// It does not say when a lease ends, so each try is timed here.
		deadline := time.Now().Add(pausetest.TTL)
		lock, err := locker.Obtain(ctx, pausetest.LockName(account), pausetest.TTL, nil)
		if err != nil {
			time.Sleep(10 * time.Millisecond)
			return false
		}
		addBefore(deadline, rdb, account)
		return lock.Release(ctx) != nil
	}
}
