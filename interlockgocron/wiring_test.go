package interlockgocron_test

import (
	"context"
	"errors"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlockgocron"
	"github.com/interlock/interlock/interlocktest"
)

type wiring func(ctx context.Context, locks *interlock.Client, period time.Duration, job func(context.Context)) error

// The manual warns of these two.
func unaligned(ctx context.Context, locks *interlock.Client, period time.Duration, job func(context.Context)) error {
	return schedule(ctx, gocron.WithDistributedLocker(interlockgocron.Locker(locks, period/4)), period, job, gocron.WithName("report"))
}

func withElector(ctx context.Context, locks *interlock.Client, period time.Duration, job func(context.Context)) error {
	election := locks.Election("scheduler")
	go func() {
		time.Sleep(time.Millisecond) // In virtual time an election would otherwise take none.
		_ = election.Run(ctx, "", func(ctx context.Context) error {
			<-ctx.Done()
			return nil
		})
	}()
	return schedule(ctx, gocron.WithDistributedElector(election), period, job, gocron.WithStartAt(gocron.WithStartImmediately()))
}

func schedule(ctx context.Context, coordination gocron.SchedulerOption, period time.Duration, job func(context.Context), opts ...gocron.JobOption) error {
	scheduler, err := gocron.NewScheduler(coordination)
	if err != nil {
		return err
	}
	_, err = scheduler.NewJob(gocron.DurationJob(period), gocron.NewTask(job), opts...)
	scheduler.Start()
	<-ctx.Done()
	return errors.Join(err, scheduler.Shutdown())
}

// play starts three instances, each 0.3 periods after the one before, and then calls then.
func play(t *testing.T, run wiring, job func(context.Context), then func(stopFirst func())) {
	synctest.Test(t, func(t *testing.T) {
		server := interlocktest.New(t)
		var instances sync.WaitGroup
		var stops []context.CancelFunc
		for range 3 {
			ctx, stop := context.WithCancel(t.Context())
			stops = append(stops, stop)
			locks := interlocktest.Peer(t, server)
			instances.Go(func() { _ = run(ctx, locks, period, job) })
			time.Sleep(period * 3 / 10)
		}
		then(stops[0])
		for _, stop := range stops {
			stop()
		}
		instances.Wait()
		time.Sleep(time.Minute)
	})
}

func TestInstancesThatStartedAtDifferentTimes(t *testing.T) {
	for name, c := range map[string]struct {
		run  wiring
		want int32
	}{"as leader": {runAsLeader, 10}, "with the locker": {runWithLocker, 10}, "unaligned": {unaligned, 30}} {
		var runs atomic.Int32
		play(t, c.run, func(context.Context) { runs.Add(1) }, func(func()) {
			runs.Store(0)
			time.Sleep(10 * period)
			if runs.Load() != c.want {
				t.Errorf("%s: %d runs in ten periods, want %d", name, runs.Load(), c.want)
			}
		})
	}
}

func TestAJobThatIsDueAtOnce(t *testing.T) {
	for name, c := range map[string]struct {
		run  wiring
		want int32
	}{"as leader": {runAsLeader, 1}, "with the elector": {withElector, 0}} {
		var runs atomic.Int32
		play(t, c.run, func(context.Context) { runs.Add(1) }, func(func()) {
			if runs.Load() != c.want {
				t.Errorf("%s: %d runs in the first period, want %d", name, runs.Load(), c.want)
			}
		})
	}
}

func TestALeaderThatIsStoppedDuringAJob(t *testing.T) {
	for name, c := range map[string]struct {
		run      wiring
		overlaps bool
	}{"as leader": {runAsLeader, false}, "with the elector": {withElector, true}} {
		var running, started atomic.Int32
		var overlapped atomic.Bool
		job := func(ctx context.Context) {
			started.Add(1)
			overlapped.CompareAndSwap(false, running.Add(1) > 1)
			defer running.Add(-1)
			select {
			case <-time.After(period / 2):
			case <-ctx.Done():
				time.Sleep(20 * time.Second) // It is slow to stop.
			}
		}
		play(t, c.run, job, func(stopFirst func()) {
			time.Sleep(period / 5)
			stopFirst()
			time.Sleep(30 * time.Second)
			if overlapped.Load() != c.overlaps || started.Load() < 5 {
				t.Errorf("%s: %d runs, and overlapping is %v", name, started.Load(), overlapped.Load())
			}
		})
	}
}

func TestTheManualShowsTheseWirings(t *testing.T) {
	page, err := os.ReadFile("README.md")
	ok(t, err)
	source, err := os.ReadFile("example_test.go")
	ok(t, err)
	snippets := regexp.MustCompile("(?s)```golang\n(.*?)```").FindAllSubmatch(page, -1)
	if len(snippets) != 2 {
		t.Fatalf("the page has %d snippets", len(snippets))
	}
	for _, snippet := range snippets {
		if !strings.Contains(string(source), string(snippet[1])) {
			t.Errorf("this is not in example_test.go:\n%s", snippet[1])
		}
	}
}
