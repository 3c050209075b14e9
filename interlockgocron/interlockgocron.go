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
	"slices"
	"time"

	"github.com/go-co-op/gocron/v2"

	"github.com/interlock/interlock"
)

var _ gocron.Elector = (*interlock.Election)(nil)

// Locker returns a [gocron.Locker] that takes the Mutex with the job's name, without waiting.
// Give each job a name with [gocron.WithName]: the default is that of its function.
//
// gocron unlocks as soon as a job ends, which would let a scheduler whose clock is behind run
// the same tick. So a run keeps its lock for at least skew, which replaces any minimum hold
// in opts. Make it more than the clocks can differ, and less than half the shortest period.
//
// gocron skips the run after any error, be it [interlock.ErrLocked], an outage or a bad
// argument; [gocron.AfterLockError] shows them. It does not stop a job whose lease is lost.
// Shut the scheduler down before closing c,
// which releases the locks of jobs that still run.
func Locker(c *interlock.Client, skew time.Duration, opts ...interlock.Option) gocron.Locker {
	return locker{c, append(slices.Clone(opts), interlock.WithMinHold(skew))}
}

type locker struct {
	client *interlock.Client
	opts   []interlock.Option
}

func (l locker) Lock(ctx context.Context, job string) (gocron.Lock, error) {
	lease, err := l.client.Mutex(job, l.opts...).TryLock(ctx)
	if err != nil {
		return nil, err
	}
	return lease, nil
}
