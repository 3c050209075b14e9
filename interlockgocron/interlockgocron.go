// Package interlockgocron lets several go-co-op/gocron/v2 schedulers run each job once a tick.
//
// With [Locker], whichever scheduler reaches a tick first runs the job:
//
//	gocron.NewScheduler(gocron.WithDistributedLocker(interlockgocron.Locker(locks, 5*time.Second)))
//
// With an [interlock.Election], which is a [gocron.Elector] without an adapter, the leader runs every job:
//
//	gocron.NewScheduler(gocron.WithDistributedElector(election))
//
// Either way, gocron does not repeat a run that failed or whose process died, and does
// not stop one whose lease is lost. For a tick that must complete, use an [interlock.Once]
// inside the job instead.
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
// argument; [gocron.AfterLockError] shows them. Shut the scheduler down before closing c,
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
