// Package migration_test checks what docs/deployment.md says of running beside the real libraries.
package migration_test

import (
	"context"
	"errors"
	"slices"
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
	"github.com/interlock/interlock/internal/testing/redistest"
)

const name = "job"

// An oldLock is a lock held through the old library.
type oldLock struct {
	unlock, extend func() error
}

type library struct {
	try func(ctx context.Context, rdb *redis.Client) (oldLock, error)
	// refusal is in the error that try gives while interlock has the key, by the key's type.
	refusal map[string]string
}

var libraries = map[string]library{
	"redsync": {refusal: map[string]string{"string": "taken", "zset": "taken"}, try: func(ctx context.Context, rdb *redis.Client) (oldLock, error) {
		m := redsync.New(goredis.NewPool(rdb)).NewMutex(name, redsync.WithExpiry(time.Hour))
		succeeded := func(ok bool, err error) error {
			if err == nil && !ok {
				err = errors.New("not held")
			}
			return err
		}
		return oldLock{func() error { return succeeded(m.Unlock()) }, func() error { return succeeded(m.Extend()) }}, m.TryLockContext(ctx)
	}},
	"redislock": {refusal: map[string]string{"string": "not obtained", "zset": "WRONGTYPE"}, try: func(ctx context.Context, rdb *redis.Client) (oldLock, error) {
		l, err := redislock.Obtain(ctx, rdb, name, time.Hour, nil)
		return oldLock{func() error { return l.Release(ctx) }, func() error { return l.Refresh(ctx, time.Hour, nil) }}, err
	}},
}

func each(t *testing.T, test func(*testing.T, library, *redis.Client, *interlock.Client)) {
	for title, old := range libraries {
		t.Run(title, func(t *testing.T) {
			rdb := redistest.Start(t).Admin
			locks := interlock.New(rdb, interlock.WithPrefix(""), interlock.WithMaxWait(redistest.WaitLimit))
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

// A form is one way for interlock to hold the key.
type form struct {
	keyType string
	take    func(context.Context, *interlock.Client) (*interlock.Lease, error)
}

func mutex(ctx context.Context, locks *interlock.Client) (*interlock.Lease, error) {
	return locks.Mutex(name).TryLock(ctx)
}

// after returns a way to take the Mutex and then do something.
func after(then func(context.Context, *interlock.Client) error) func(context.Context, *interlock.Client) (*interlock.Lease, error) {
	return func(ctx context.Context, locks *interlock.Client) (*interlock.Lease, error) {
		lease, err := mutex(ctx, locks)
		if err != nil {
			return nil, err
		}
		return lease, then(ctx, locks)
	}
}

var forms = map[string]form{
	"alone": {"string", mutex},
	"after a rival's TryLock": {"string", after(func(ctx context.Context, locks *interlock.Client) error {
		if _, err := mutex(ctx, locks); !errors.Is(err, interlock.ErrLocked) {
			return errors.Join(errors.New("the rival was not refused"), err)
		}
		return nil
	})},
	"with a waiter": {"zset", after(func(ctx context.Context, locks *interlock.Client) error {
		go func() { _, _ = locks.Mutex(name).Lock(ctx) }()
		for {
			if state, err := locks.Inspect(ctx, name); err != nil || len(state.Waiters) == 1 {
				return err
			}
		}
	})},
	"read": {"zset", func(ctx context.Context, locks *interlock.Client) (*interlock.Lease, error) {
		return locks.RWMutex(name).TryRLock(ctx)
	}},
	"permit": {"zset", func(ctx context.Context, locks *interlock.Client) (*interlock.Lease, error) {
		return locks.Semaphore(name, 2).TryLock(ctx)
	}},
}

func TestEachKeepsTheOtherOut(t *testing.T) {
	for title, form := range forms {
		t.Run(title, func(t *testing.T) {
			each(t, func(t *testing.T, old library, rdb *redis.Client, locks *interlock.Client) {
				ctx, cancel := context.WithTimeout(t.Context(), redistest.WaitLimit)
				defer cancel()
				held, err := old.try(ctx, rdb)
				ok(t, err)
				if _, err := form.take(ctx, locks); !errors.Is(err, interlock.ErrLocked) {
					t.Fatalf("interlock got %v", err)
				}
				ok(t, errors.Join(held.extend(), held.unlock()))

				lease, err := form.take(ctx, locks)
				ok(t, err)
				if keyType := rdb.Type(ctx, name).Val(); keyType != form.keyType {
					t.Fatalf("the key is a %s", keyType)
				}
				if _, err := old.try(ctx, rdb); err == nil || !strings.Contains(err.Error(), old.refusal[form.keyType]) {
					t.Fatalf("the old library got %v", err)
				}
				if held.extend() == nil || held.unlock() == nil {
					t.Fatal("a stale lock of the old library still works")
				}
				ok(t, errors.Join(lease.Extend(ctx, time.Minute), lease.Unlock(ctx)))
			})
		})
	}
}

// Both locks are strings with an expiry, so only the value distinguishes an old holder from interlock's own.
func TestOldHolderIsShownButNeverTouched(t *testing.T) {
	each(t, func(t *testing.T, old library, rdb *redis.Client, locks *interlock.Client) {
		stale, err := mutex(t.Context(), locks)
		ok(t, err)
		ok(t, rdb.Del(t.Context(), name).Err())
		held, err := old.try(t.Context(), rdb)
		ok(t, err)

		for _, err := range []error{stale.Extend(t.Context(), time.Minute), stale.Unlock(t.Context())} {
			if !errors.Is(err, interlock.ErrLeaseLost) {
				t.Fatalf("the stale lease got %v", err)
			}
		}
		if state, err := locks.Inspect(t.Context(), name); err != nil || len(state.Holders) != 1 || state.Holders[0].Owner != "" {
			t.Fatalf("Inspect got %v and %v", state, err)
		}
		for state, err := range locks.List(t.Context(), "") {
			t.Fatalf("List got %v and %v", state, err)
		}
		if broken, err := locks.BreakAll(t.Context(), name); broken != 0 || err != nil {
			t.Fatalf("BreakAll got %d and %v", broken, err)
		}
		ok(t, errors.Join(held.extend(), held.unlock()))
	})
}

func TestRecordKeepsTheOldLibraryOut(t *testing.T) {
	each(t, func(t *testing.T, old library, rdb *redis.Client, locks *interlock.Client) {
		_, _, err := locks.Once(name, time.Hour).Do(t.Context(), func(context.Context) ([]byte, error) { return nil, nil })
		ok(t, errors.Join(err, locks.Close()))
		if _, err := old.try(t.Context(), rdb); err == nil || !strings.Contains(err.Error(), old.refusal["zset"]) {
			t.Fatalf("the old library got %v", err)
		}
	})
}

// The old libraries leave a lock that was never unlocked to expire, and some code relies on that.
func TestOnlyAMinimumHoldOutlastsClose(t *testing.T) {
	rdb := redistest.Start(t).Admin
	locks := interlock.New(rdb, interlock.WithPrefix(""), interlock.WithTTL(time.Hour))
	for name, opt := range map[string]interlock.Option{
		"unrenewed": interlock.WithRenewal(false), "maximum": interlock.WithMaxHold(time.Hour), "minimum": interlock.WithMinHold(time.Hour),
	} {
		_, err := locks.Mutex(name, opt).Lock(t.Context())
		ok(t, err)
	}
	ok(t, locks.Close())
	if keys := rdb.Keys(t.Context(), "*").Val(); !slices.Equal(keys, []string{"minimum"}) {
		t.Fatalf("the keys are %q", keys)
	}
}

func TestMixedFleet(t *testing.T) {
	each(t, func(t *testing.T, old library, rdb *redis.Client, locks *interlock.Client) {
		ctx, cancel := context.WithTimeout(t.Context(), redistest.WaitLimit)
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

// A hand-over never frees the key, so the old library never finds the lock free.
func TestQueueShutsTheOldLibraryOut(t *testing.T) {
	each(t, func(t *testing.T, old library, rdb *redis.Client, locks *interlock.Client) {
		lease, err := forms["with a waiter"].take(t.Context(), locks)
		ok(t, err)
		ok(t, lease.Unlock(t.Context()))
		if _, err := old.try(t.Context(), rdb); err == nil {
			t.Fatal("the old library got in")
		}
	})
}

// A retryCounter is a redislock.RetryStrategy that gives up after three retries.
type retryCounter struct{ calls int }

func (r *retryCounter) NextBackoff() time.Duration {
	r.calls++
	if r.calls > 3 {
		return 0
	}
	return time.Millisecond
}

func TestRedislockRetriesPastAStringButNotASet(t *testing.T) {
	for title, calls := range map[string]int{"alone": 4, "with a waiter": 0} {
		rdb := redistest.Start(t).Admin
		locks := interlock.New(rdb, interlock.WithPrefix(""))
		defer locks.Close()
		_, err := forms[title].take(t.Context(), locks)
		ok(t, err)
		var retries retryCounter
		_, err = redislock.Obtain(t.Context(), rdb, name, time.Hour, &redislock.Options{RetryStrategy: &retries})
		if retries.calls != calls || errors.Is(err, redislock.ErrNotObtained) != (calls > 0) {
			t.Errorf("%s: got %v, and the strategy was asked %d times", title, err, retries.calls)
		}
	}
}
