// Package interlockgocron lets several go-co-op/gocron/v2 schedulers run each job once a tick.
// There are two ways to do that, and the package's examples show both.
//
// # The scheduler inside an election
//
// Start the scheduler in the function of [interlock.Election.Run], and shut it down before that
// function returns. Only the leader then has a scheduler, and it stays the leader until its jobs have ended.
// This needs nothing from this package.
//
// An Election also fits [gocron.WithDistributedElector], but gocron only asks it before a job
// starts. So a job of a leader that is stopped overlaps the next leader's, and a job that is due before the election is won is skipped.
//
// # A lock for each job
//
// With [Locker], whichever scheduler reaches a tick first runs the job. All schedulers must have
// the same ticks: use a CronJob, or give a DurationJob a start time on which they agree. Otherwise each
// counts from its own start, and the job runs once a period on every one of them.
//
// In both ways, gocron does not repeat a run that failed or whose process died. For a
// tick that must complete, use an [interlock.Once] inside the job instead.
package interlockgocron

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/interlock/interlock"
)

var _ gocron.Elector = (*interlock.Election)(nil)

// Locker returns a [gocron.Locker] that takes the Mutex with the job's name, without waiting.
// Give each job a name with [gocron.WithName]: the default is that of its function.
//
// gocron unlocks as soon as a job ends, which would let a scheduler that is late run the same tick.
// So a run records when it was due, and a call that was due less than skew after that is [interlock.ErrLocked],
// however late it reaches Redis. The record is the Once "gocron-last-run:" and the job's name, and stays for
// ten minutes more than skew. The run also keeps its lock for at least skew, which replaces any minimum hold
// in opts. Make skew more than the clocks can differ, and less than half the shortest period.
//
// gocron skips the run after any error, be it [interlock.ErrLocked], an outage or a bad
// argument; [gocron.AfterLockError] shows them. It does not stop a job whose lease is lost.
// Shut the scheduler down before closing c,
// which releases the locks of jobs that still run.
func Locker(c *interlock.Client, skew time.Duration, opts ...interlock.Option) gocron.Locker {
	return locker{client: c, skew: skew, opts: append(slices.Clone(opts), interlock.WithMinHold(skew))}
}

// maxDelay is how long a call of Lock may take. After that, the record of its tick may have expired.
const maxDelay = 10 * time.Minute

type locker struct {
	client *interlock.Client
	skew   time.Duration
	opts   []interlock.Option
}

func (l locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	// gocron does not say which tick a call is for. But it calls when the job is due by this machine's
	// clock, so for one tick every scheduler reads about the same time here, whatever the network does next.
	due := time.Now().Round(0) // Without the monotonic reading, which stops while a machine sleeps.
	lease, err := l.client.Mutex(job, l.opts...).TryLock(ctx)
	if err != nil {
		return nil, err
	}
	err = l.claimTick(ctx, job, due)
	if err == nil {
		err = lease.Err() // The claim may have taken long.
	}
	if err != nil {
		// Nothing has run, so the minimum hold could only be in the way of the next
		// tick. Only Break ends it. If these calls fail, the lock expires by itself.
		fence := lease.Fence()
		_ = lease.Unlock(ctx)
		_, _ = l.client.Break(ctx, job, fence)
		return nil, err
	}
	return lease, nil
}

// claimTick records due as the time of the job's last run, unless that tick or a later one has run.
// The caller has the job's Mutex, so nobody else changes the record meanwhile.
func (l locker) claimTick(ctx context.Context, job string, due time.Time) error {
	lastRun := l.client.Once("gocron-last-run:"+job, l.skew+maxDelay, l.opts...)
	for {
		record, recordedNow, err := lastRun.Do(ctx, func(context.Context) ([]byte, error) {
			if delay := time.Since(due); delay > maxDelay {
				return nil, fmt.Errorf("interlockgocron: %q was due %v ago, which is too long to know whether it has run", job, delay)
			}
			return due.UTC().MarshalText()
		})
		if err != nil || recordedNow {
			return err
		}
		var lastDue time.Time
		if err := lastDue.UnmarshalText(record); err != nil {
			return fmt.Errorf("interlockgocron: the record of the last run of %q is not a time: %w", job, err)
		}
		if due.Before(lastDue.Add(l.skew)) {
			return fmt.Errorf("interlockgocron: %q has already run for this tick: %w", job, interlock.ErrLocked)
		}
		// The record is of an earlier tick. A Once cannot be overwritten, so remove it, and go round again.
		if err := lastRun.Forget(ctx); err != nil {
			return err
		}
	}
}
