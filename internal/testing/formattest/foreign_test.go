package formattest_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestOtherPeoplesKeysAreLeftAlone(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		const key = "interlock:job"
		n := w.Ready(longTTL)
		zset := func(members ...string) func() error {
			return func() (err error) {
				for _, member := range members {
					err = errors.Join(err, w.Admin.ZAdd(background, key, redis.Z{Member: member}).Err())
				}
				return errors.Join(err, w.Admin.Expire(background, key, 1000*time.Hour).Err())
			}
		}
		stored := func() string {
			return fmt.Sprint(w.Admin.Get(background, key).Val(), w.Admin.HGetAll(background, key).Val(), w.Admin.LRange(background, key, 0, -1).Val(),
				w.Admin.ZRange(background, key, 0, -1).Val(), w.Admin.PTTL(background, key).Val().Round(time.Hour))
		}
		for what, put := range map[string]func() error{
			"a string":  func() error { return w.Admin.Set(background, key, "data", 0).Err() },
			"a hash":    func() error { return w.Admin.HSet(background, key, "field", "data").Err() },
			"a list":    func() error { return w.Admin.RPush(background, key, "data").Err() },
			"a zset":    zset("alice", "bob"),
			"format 2":  zset("#interlock 2 new things", "d"),
			"format 10": zset("#interlock 10 0 0 0 0 0 "),
		} {
			extended := w.Lock(n.RWMutex("job").RLocker())
			unlocked := w.Lock(n.RWMutex("job").RLocker())
			w.OK(w.Admin.Del(background, key).Err())
			w.OK(put())
			before := stored()

			err := errorOf(kind(n, "job").Lock(background))
			w.Is(err, interlock.ErrWrongKey)
			w.ErrorContains(err, key, what)
			_, err = n.Inspect(background, "job")
			w.Is(err, interlock.ErrWrongKey)
			_, err = n.BreakAll(background, "job")
			w.Is(err, interlock.ErrWrongKey)
			w.Is(extended.Extend(background, time.Minute), interlock.ErrLeaseLost)
			w.Is(unlocked.Unlock(background), interlock.ErrLeaseLost)
			w.Assert(stored() == before, "%s: %s became %s", what, before, stored())
			w.OK(w.Admin.Del(background, key).Err())
		}
	})
}

func TestAnotherLibrarysLockCountsAsHeld(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL, interlock.WithPrefix(""))
		w.OK(w.Admin.Set(background, "job", "their token", 1000*time.Hour).Err())
		w.Taken(kind(n, "job"))
		w.Is(errorOf(kind(n, "job").Lock(w.Timeout(time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		broken, err := n.BreakAll(background, "job")
		w.OK(err)
		w.Assert(broken == 0, "broke %d", broken)
		w.Assert(len(n.State("job").Holders) == 1, "got %+v", n.State("job"))
		w.Assert(w.Admin.Get(background, "job").Val() == "their token", "their token changed")
		w.Assert(w.Admin.PTTL(background, "job").Val() > 999*time.Hour, "their expiry changed")

		waiter := w.Begin(kind(n, "job").Lock)
		waiter.StillWaiting()
		start := time.Now()
		w.OK(w.Admin.Del(background, "job").Err())
		w.Unlock(waiter.Granted())
		w.Took(start, 0, 100*ms)

		w.Empty()
		start = time.Now()
		w.OK(w.Admin.Set(background, "job", "their token", 300*ms).Err())
		w.Lock(kind(n, "job"))
		w.Took(start, 300*ms, 305*ms)
	})
}
