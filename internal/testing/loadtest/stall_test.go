package loadtest_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
)

type stallCase struct {
	roundTrip time.Duration
	rate      int
	pool      pool
}

func (c stallCase) String() string {
	return fmt.Sprintf("%v,%d a second,%v", c.roundTrip, c.rate, c.pool)
}

func TestServiceResumesAfterAStall(t *testing.T) {
	for _, c := range []stallCase{{60 * ms, 160, defaultPool}, {60 * ms, 30, pool{2, true}}} {
		t.Run("miniredis/"+c.String(), func(t *testing.T) { runVirtual(t, c.run) })
	}
	for _, c := range []stallCase{
		{60 * ms, 120, defaultPool},
		{60 * ms, 160, defaultPool},
		{60 * ms, 120, pool{2, true}},
		{60 * ms, 120, pool{2, false}},
		{0, 300, pool{4, true}},
		{20 * ms, 500, defaultPool},
		{100 * ms, 200, pool{10, true}},
		{200 * ms, 60, defaultPool},
	} {
		t.Run("redis/"+c.String(), func(t *testing.T) {
			locktest.OnlyIfLong(t)
			c.run(locktest.RealWorld(t))
		})
	}
}

func (c stallCase) run(w *locktest.World) {
	const begins, lasts, recovered, length = time.Second, 1500 * ms, 5500 * ms, 7 * time.Second
	options, freeze := freezable(w, c.roundTrip)
	c.pool.tune(options)
	n := w.NodeOn(redis.NewClient(options)).Warm()

	locks, commands := offer(ownNames(n.Client, "job:"), steady(c.rate, length)), offer(pings(n.Redis), steady(2, length))
	time.Sleep(begins)
	w.OK(freeze(lasts))

	underOnePercentFail(w, "calls from 3 s after the stall", locks().DueFrom(recovered))
	failAtMost(w, "commands of the application", commands().DueFrom(recovered), 0)
	noHoldsLeft(w, "job:*")
}

// The goroutines and the heap are the whole process's, so this test runs alone.
func TestALongHangDoesNotGrowGoroutinesOrHeap(t *testing.T) {
	t.Run("miniredis", func(t *testing.T) { runVirtual(t, hang) })
	t.Run("redis", func(t *testing.T) {
		locktest.OnlyIfLong(t)
		hang(locktest.RealWorld(t))
	})
}

func hang(w *locktest.World) {
	const length = 30 * time.Second
	options, freeze := freezable(w, 0)
	defaultPool.tune(options)
	steps := []loadtest.Step{steady(20, time.Second), steady(2000, length), steady(200, 5*time.Second)}
	if w.Mem != nil {
		// miniredis is slow, so it gets fewer calls, and few that are still waiting when it wakes.
		steps = []loadtest.Step{steps[0], steady(100, length-time.Second), steady(20, 6*time.Second)}
	}
	calls := offer(ownNames(clientOn(w, redis.NewClient(options)), "job:"), steps...)
	time.Sleep(time.Second)
	thawed := make(chan error, 1)
	go func() { thawed <- freeze(length) }()

	var goroutines int
	var heaps []int64
	for range 9 {
		time.Sleep(length / 10)
		goroutines, heaps = max(goroutines, loadtest.LibraryGoroutines()), append(heaps, loadtest.LiveHeap())
	}
	w.OK(<-thawed)

	if goroutines >= 100 {
		w.Errorf("the library had %d goroutines", goroutines)
	}
	// 2 MiB is 50 bytes for each call between the two readings. In virtual time,
	// the requests that wait for the server are on this heap too.
	if grown := heaps[8] - heaps[1]; w.Mem == nil && grown > 2<<20 {
		w.Errorf("the heap grew by %d KiB", grown>>10)
	}
	underOnePercentFail(w, "calls from 3 s after the hang", calls().DueFrom(time.Second+length+3*time.Second))
	noHoldsLeft(w, "job:*")
}
