package interlockgocron_test

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlockgocron"
	"github.com/interlock/interlock/interlocktest"
)

const (
	period = time.Second
	apart  = 60 * time.Millisecond
	ticks  = 6
)

// A fleet is three schedulers with one job, each 60 ms behind the one before.
type fleet struct {
	clients []*interlock.Client
	first   time.Time // tick

	mu      sync.Mutex
	runners [ticks]string // a letter for each scheduler that ran the tick
}

func startFleet(t *testing.T, length time.Duration, coordinate func(*interlock.Client) gocron.SchedulerOption) *fleet {
	f, server := &fleet{first: time.Now().Add(period)}, interlocktest.New(t)
	for i, letter := range []string{"a", "b", "c"} {
		locks := interlocktest.Peer(t, server)
		f.clients = append(f.clients, locks)
		scheduler, err := gocron.NewScheduler(coordinate(locks))
		ok(t, err)
		t.Cleanup(func() { ok(t, scheduler.Shutdown()) })
		start := gocron.WithStartAt(gocron.WithStartDateTime(f.first.Add(time.Duration(i) * apart)))
		_, err = scheduler.NewJob(gocron.DurationJob(period), gocron.NewTask(f.run, letter, length), gocron.WithName("report"), start)
		ok(t, err)
		scheduler.Start()
	}
	return f
}

func (f *fleet) run(letter string, length time.Duration) {
	f.mu.Lock()
	if tick := time.Since(f.first) / period; tick < ticks {
		f.runners[tick] += letter
	}
	f.mu.Unlock()
	time.Sleep(length)
}

// pass waits until every scheduler has seen that many ticks.
func (f *fleet) pass(count time.Duration) {
	time.Sleep(time.Until(f.first.Add(count*period - period/4)))
}

func (f *fleet) expect(t *testing.T, runners ...string) {
	t.Helper()
	f.pass(ticks)
	f.mu.Lock()
	defer f.mu.Unlock()
	if !slices.Equal(f.runners[:], runners) {
		t.Errorf("the ticks were run by %q, want %q", f.runners, runners)
	}
}

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func byLocker(skew time.Duration, opts ...interlock.Option) func(*interlock.Client) gocron.SchedulerOption {
	return func(locks *interlock.Client) gocron.SchedulerOption {
		return gocron.WithDistributedLocker(interlockgocron.Locker(locks, skew, opts...))
	}
}

func TestLockerRunsEachTickOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t, time.Millisecond, byLocker(3*apart, interlock.WithMinHold(0)))
		f.pass(3)
		ok(t, f.clients[0].Close())
		f.expect(t, "a", "a", "a", "b", "b", "b")
	})
}

func TestWithoutSkewEverySchedulerRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		startFleet(t, time.Millisecond, byLocker(0)).expect(t, slices.Repeat([]string{"abc"}, ticks)...)
	})
}

func TestLongRunOutlastsItsTTLAndIsNotOverlapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t, 2*period+period/2, byLocker(3*apart, interlock.WithTTL(period)))
		f.expect(t, "a", "", "", "a", "", "")
	})
}

func TestElectorRunsEachTickOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := startFleet(t, time.Millisecond, func(locks *interlock.Client) gocron.SchedulerOption {
			election := locks.Election("scheduler")
			go func() {
				_ = election.Run(t.Context(), "", func(ctx context.Context) error {
					<-ctx.Done()
					return nil
				})
			}()
			synctest.Wait() // They run for election in order.
			return gocron.WithDistributedElector(election)
		})
		f.pass(3)
		ok(t, f.clients[0].Close())
		f.expect(t, "a", "a", "a", "b", "b", "b")
	})
}

func TestBadArgumentsAreInvalid(t *testing.T) {
	locks := interlocktest.New(t)
	for _, locker := range []gocron.Locker{
		interlockgocron.Locker(nil, time.Second),
		interlockgocron.Locker(locks, -time.Second),
		interlockgocron.Locker(locks, time.Second, nil),
	} {
		if lock, err := locker.Lock(t.Context(), "report"); lock != nil || !errors.Is(err, interlock.ErrInvalid) {
			t.Errorf("got %v and %v", lock, err)
		}
	}
}
