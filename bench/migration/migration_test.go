// Package migration_test checks what docs/migrating.md says of running beside the real libraries.
package migration_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

const name = "job"

// theirs is a lock of the old library.
type theirs struct {
	unlock, extend func() error
}

type library struct {
	try func(ctx context.Context, rdb *redis.Client) (theirs, error)
	// refusal is in the error that try gives while interlock has the key.
	refusal string
}

var libraries = map[string]library{
	"redsync": {refusal: "taken", try: func(ctx context.Context, rdb *redis.Client) (theirs, error) {
		m := redsync.New(goredis.NewPool(rdb)).NewMutex(name, redsync.WithExpiry(time.Hour))
		succeeded := func(ok bool, err error) error {
			if err == nil && !ok {
				err = errors.New("not held")
			}
			return err
		}
		return theirs{func() error { return succeeded(m.Unlock()) }, func() error { return succeeded(m.Extend()) }}, m.TryLockContext(ctx)
	}},
	"redislock": {refusal: "WRONGTYPE", try: func(ctx context.Context, rdb *redis.Client) (theirs, error) {
		l, err := redislock.Obtain(ctx, rdb, name, time.Hour, nil)
		return theirs{func() error { return l.Release(ctx) }, func() error { return l.Refresh(ctx, time.Hour, nil) }}, err
	}},
}

func each(t *testing.T, test func(*testing.T, library, *redis.Client, *interlock.Client)) {
	for title, old := range libraries {
		t.Run(title, func(t *testing.T) {
			rdb := redistest.Start(t).Admin
			locks := interlock.New(rdb, interlock.WithPrefix(""), interlock.WithMaxWait(redistest.Patience))
			defer locks.Close()
			test(t, old, rdb, locks)
		})
	}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestEachKeepsTheOtherOut(t *testing.T) {
	each(t, func(t *testing.T, old library, rdb *redis.Client, locks *interlock.Client) {
		held, err := old.try(t.Context(), rdb)
		ok(t, err)
		if _, err := locks.Mutex(name).TryLock(t.Context()); !errors.Is(err, interlock.ErrLocked) {
			t.Fatalf("interlock got %v", err)
		}
		ok(t, errors.Join(held.extend(), held.unlock()))

		lease, err := locks.Mutex(name).TryLock(t.Context())
		ok(t, err)
		if _, err := old.try(t.Context(), rdb); err == nil || !strings.Contains(err.Error(), old.refusal) {
			t.Fatalf("the old library got %v", err)
		}
		if held.extend() == nil || held.unlock() == nil {
			t.Fatal("a stale lock of the old library still works")
		}
		ok(t, errors.Join(lease.Extend(t.Context(), time.Minute), lease.Unlock(t.Context())))
	})
}

func TestMixedFleet(t *testing.T) {
	each(t, func(t *testing.T, old library, rdb *redis.Client, locks *interlock.Client) {
		ctx, cancel := context.WithTimeout(t.Context(), redistest.Patience)
		defer cancel()
		var inside atomic.Int32
		section := func(context.Context) error {
			defer inside.Add(-1)
			if inside.Add(1) != 1 {
				return errors.New("two holders")
			}
			time.Sleep(time.Millisecond)
			return nil
		}
		viaOld := func() error {
			held, err := old.try(ctx, rdb)
			for ; err != nil && ctx.Err() == nil; held, err = old.try(ctx, rdb) {
				time.Sleep(time.Millisecond)
			}
			if err != nil {
				return err
			}
			return errors.Join(section(ctx), held.unlock())
		}
		viaNew := func() error { return locks.Mutex(name).WithLock(ctx, section) }
		var wg sync.WaitGroup
		for _, enter := range []func() error{viaOld, viaNew, viaOld, viaNew} {
			wg.Go(func() {
				for range 100 {
					if err := enter(); err != nil {
						t.Error(err)
						return
					}
					time.Sleep(2 * time.Millisecond)
				}
			})
		}
		wg.Wait()
	})
}

// A hand-over never frees the key, so the old library has no gap to get into.
func TestQueueShutsTheOldLibraryOut(t *testing.T) {
	each(t, func(t *testing.T, old library, rdb *redis.Client, locks *interlock.Client) {
		lease, err := locks.Mutex(name).Lock(t.Context())
		ok(t, err)
		go func() { _, _ = locks.Mutex(name).Lock(t.Context()) }()
		redistest.Until(t, "one waits", func() bool {
			state, err := locks.Inspect(t.Context(), name)
			return err == nil && len(state.Waiters) == 1
		})
		ok(t, lease.Unlock(t.Context()))
		if _, err := old.try(t.Context(), rdb); err == nil {
			t.Fatal("the old library got in")
		}
	})
}

func TestRedislockDoesNotRetryPastWrongType(t *testing.T) {
	rdb := redistest.Start(t).Admin
	locks := interlock.New(rdb, interlock.WithPrefix(""))
	defer locks.Close()
	_, err := locks.Mutex(name).Lock(t.Context())
	ok(t, err)
	_, err = redislock.Obtain(t.Context(), rdb, name, time.Hour, &redislock.Options{RetryStrategy: redislock.LimitRetry(redislock.LinearBackoff(time.Millisecond), 5)})
	if errors.Is(err, redislock.ErrNotObtained) || !strings.Contains(err.Error(), "WRONGTYPE") {
		t.Fatalf("got %v", err)
	}
}
