package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
)

func TestOtherPeoplesKeysAreLeftAlone(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		const key = "interlock:job"
		n := w.ready(never)
		zset := func(members ...string) func() error {
			return func() (err error) {
				for _, member := range members {
					err = errors.Join(err, w.admin.ZAdd(background, key, redis.Z{Member: member}).Err())
				}
				return errors.Join(err, w.admin.Expire(background, key, 1000*time.Hour).Err())
			}
		}
		stored := func() string {
			return fmt.Sprint(w.admin.Get(background, key).Val(), w.admin.HGetAll(background, key).Val(), w.admin.LRange(background, key, 0, -1).Val(),
				w.admin.ZRange(background, key, 0, -1).Val(), w.admin.PTTL(background, key).Val().Round(time.Hour))
		}
		for what, put := range map[string]func() error{
			"a string":  func() error { return w.admin.Set(background, key, "data", 0).Err() },
			"a hash":    func() error { return w.admin.HSet(background, key, "field", "data").Err() },
			"a list":    func() error { return w.admin.RPush(background, key, "data").Err() },
			"a zset":    zset("alice", "bob"),
			"format 2":  zset("#interlock 2 new things", "d"),
			"format 10": zset("#interlock 10 0 0 0 0 0 "),
		} {
			extended, unlocked := w.lock(n.RWMutex("job").RLocker()), w.lock(n.RWMutex("job").RLocker())
			w.ok(errors.Join(w.admin.Del(background, key).Err(), put()))
			before := stored()

			err := failure(kind(n, "job").Lock(background))
			w.is(err, interlock.ErrWrongKey)
			w.says(err, key, what)
			_, err = n.Inspect(background, "job")
			w.is(err, interlock.ErrWrongKey)
			_, err = n.BreakAll(background, "job")
			w.is(err, interlock.ErrWrongKey)
			w.is(extended.Extend(background, time.Minute), interlock.ErrLeaseLost)
			w.is(unlocked.Unlock(background), interlock.ErrLeaseLost)
			w.assert(stored() == before, "%s: %s became %s", what, before, stored())
			w.ok(w.admin.Del(background, key).Err())
		}
	})
}

func TestAnotherLibrarysLockCountsAsHeld(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.ready(never, interlock.WithPrefix(""))
		w.ok(w.admin.Set(background, "job", "their token", 1000*time.Hour).Err())
		w.taken(kind(n, "job"))
		w.is(failure(kind(n, "job").Lock(w.timeout(time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		broken, err := n.BreakAll(background, "job")
		w.assert(broken == 0 && err == nil && len(n.state("job").Holders) == 1, "broke %d: %v", broken, err)
		w.assert(w.admin.Get(background, "job").Val() == "their token" && w.admin.PTTL(background, "job").Val() > 999*time.Hour, "their lock changed")

		waiter := w.begin(kind(n, "job").Lock)
		waiter.stillWaiting()
		start := time.Now()
		w.ok(w.admin.Del(background, "job").Err())
		w.unlock(waiter.granted())
		w.took(start, 0, 100*ms)

		w.empty()
		start = time.Now()
		w.ok(w.admin.Set(background, "job", "their token", 300*ms).Err())
		w.lock(kind(n, "job"))
		w.took(start, 300*ms, 305*ms)
	})
}
