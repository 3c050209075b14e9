package main

import (
	"context"
	"errors"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"

	"github.com/interlock/interlock"
)

// A jobClient holds locks for long jobs. Errors of unlocking and closing are ignored, because a fault causes them.
type jobClient struct {
	// tryLock makes one attempt. The lock is renewed, and job ends when the holder learns that it is lost.
	tryLock func(ctx context.Context, name string) (job context.Context, unlock func(), err error)
	close   func()
}

type jobLibrary struct {
	name    string
	role    role
	connect func(deployment) (jobClient, error)
}

var jobLibraries = []jobLibrary{
	{name: "interlock", role: ours, connect: interlockForJobs},
	{name: "redsync", role: peer, connect: redsyncForJobs},
	{name: "redislock", role: peer, connect: redislockForJobs},
	{name: "rueidislock", role: peer, connect: rueidislockForJobs},
}

func (d deployment) dial() redis.UniversalClient {
	return redis.NewUniversalClient(&redis.UniversalOptions{Addrs: d.addrs, MasterName: d.primaryName})
}

func interlockForJobs(d deployment) (jobClient, error) {
	rdb := d.dial()
	locks := interlock.New(rdb)
	return jobClient{
		tryLock: func(ctx context.Context, name string) (context.Context, func(), error) {
			lease, err := locks.Mutex(name).TryLock(ctx)
			if err != nil {
				return nil, nil, err
			}
			return lease.Context(), func() { _ = lease.Unlock(ctx) }, nil
		},
		close: func() {
			_ = locks.Close()
			_ = rdb.Close()
		},
	}, nil
}

func redsyncForJobs(d deployment) (jobClient, error) {
	rdb := d.dial()
	rs := redsync.New(goredis.NewPool(rdb))
	return jobClient{
		tryLock: func(ctx context.Context, name string) (context.Context, func(), error) {
			m := rs.NewMutex(name, redsync.WithExpiry(ttl))
			if err := m.TryLockContext(ctx); err != nil {
				return nil, nil, err
			}
			extend := func(ctx context.Context) error {
				extended, err := m.ExtendContext(ctx)
				if extended || errors.As(err, new(*redsync.RedisError)) {
					return err
				}
				return errRefused
			}
			job, unlock := renewed(ctx, extend, func() { _, _ = m.UnlockContext(ctx) })
			return job, unlock, nil
		},
		close: func() { _ = rdb.Close() },
	}, nil
}

func redislockForJobs(d deployment) (jobClient, error) {
	rdb := d.dial()
	locker := redislock.New(rdb)
	return jobClient{
		tryLock: func(ctx context.Context, name string) (context.Context, func(), error) {
			lock, err := locker.Obtain(ctx, name, ttl, nil)
			if err != nil {
				return nil, nil, err
			}
			extend := func(ctx context.Context) error {
				err := lock.Refresh(ctx, ttl, nil)
				if errors.Is(err, redislock.ErrNotObtained) {
					return errRefused
				}
				return err
			}
			job, unlock := renewed(ctx, extend, func() { _ = lock.Release(ctx) })
			return job, unlock, nil
		},
		close: func() { _ = rdb.Close() },
	}, nil
}

func rueidislockForJobs(d deployment) (jobClient, error) {
	locker, err := newRueidislock(rueidis.ClientOption{InitAddress: d.addrs, Sentinel: rueidis.SentinelOption{MasterSet: d.primaryName}})
	if err != nil {
		return jobClient{}, err
	}
	return jobClient{
		tryLock: func(ctx context.Context, name string) (context.Context, func(), error) {
			return locker.TryWithContext(ctx, name)
		},
		close: locker.Close,
	}, nil
}

var errRefused = errors.New("the extension was refused")

// renewed adds renewal to a library that has none. As interlock does, it extends the lock after a third of the TTL,
// and tries again after an error. The job ends when an extension returns errRefused, or the lock has expired.
func renewed(ctx context.Context, extend func(context.Context) error, release func()) (job context.Context, unlock func()) {
	job, stop := context.WithCancel(ctx)
	expiry := time.AfterFunc(ttl, stop)
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer expiry.Stop()
		for delay := ttl / 3; ; {
			select {
			case <-time.After(delay):
			case <-job.Done():
				return
			}
			sent := time.Now()
			switch err := extend(job); {
			case err == nil:
				expiry.Reset(ttl - time.Since(sent))
				delay = ttl / 3
			case errors.Is(err, errRefused):
				stop()
			default:
				delay = retryDelay
			}
		}
	}()
	return job, func() {
		stop()
		<-ended
		release()
	}
}
