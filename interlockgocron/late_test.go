package interlockgocron_test

import (
	"errors"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"
	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlockgocron"
	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// An instance is a scheduler's Locker with a skew of a second, behind a network of its own.
type instance struct {
	locker  gocron.Locker
	network *redistest.Proxy
	runs    atomic.Int32
}

func twoInstances(t *testing.T) (first, second *instance) {
	server := memredis.New()
	t.Cleanup(server.Close)
	start := func() *instance {
		network := redistest.NewProxy(t, server.Connect)
		rdb := redis.NewClient(memredis.Options(network.Connect))
		locks := interlock.New(rdb)
		t.Cleanup(func() { ok(t, errors.Join(locks.Close(), rdb.Close())) })
		return &instance{locker: interlockgocron.Locker(locks, time.Second), network: network}
	}
	return start(), start()
}

// tick does what gocron does when the job is due. The network stalls for that long first.
func (i *instance) tick(t *testing.T, stall time.Duration) {
	i.network.Stall(true)
	time.AfterFunc(stall, func() { i.network.Stall(false) })
	go func() {
		lock, err := i.locker.Lock(t.Context(), "report")
		if err == nil {
			i.runs.Add(1)
			err = lock.Unlock(t.Context())
		}
		if err != nil && !errors.Is(err, interlock.ErrLocked) {
			t.Error(err)
		}
	}()
}

func TestATickRunsOnceWhoeverIsStalled(t *testing.T) {
	const ms = time.Millisecond
	for name, c := range map[string]struct{ firstStall, secondBehind, secondStall time.Duration }{
		"one for longer than the skew":    {secondStall: 1500 * ms},
		"one whose clock is behind, too":  {secondBehind: 900 * ms, secondStall: 200 * ms},
		"both, for longer than the skew":  {firstStall: 1500 * ms, secondStall: 1500 * ms},
		"both, for very different times":  {firstStall: 1100 * ms, secondStall: 2500 * ms},
		"one until after the next is due": {secondStall: 4500 * ms},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				first, second := twoInstances(t)
				first.tick(t, c.firstStall)
				time.Sleep(c.secondBehind)
				second.tick(t, c.secondStall)
				time.Sleep(3*time.Second - c.secondBehind)
				if runs := first.runs.Load() + second.runs.Load(); runs != 1 {
					t.Fatalf("the tick ran %d times", runs)
				}

				// A call that was too late must not be in the way of the next tick.
				first.tick(t, 0)
				time.Sleep(time.Minute)
				if runs := first.runs.Load() + second.runs.Load(); runs != 2 {
					t.Errorf("two ticks ran %d times", runs)
				}
			})
		})
	}
}
