// Package loadtest offers open-loop load to a lock library and measures what it costs. The benchmarks
// use it, and its own tests check how interlock behaves under overload and how it recovers.
package loadtest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"
)

// Deadline is how long each offered call may take, from the time at which it was due.
const Deadline = time.Second

// maxRunning limits the number of goroutines if a library's calls never return.
const maxRunning = 50_000

var errNotStarted = errors.New("not started: too many earlier calls have not returned")

// A Step is a number of calls a second, evenly spaced, for some time.
type Step struct {
	Rate   int
	Length time.Duration
}

// A LockFunc makes the i'th call of a load.
type LockFunc func(ctx context.Context, i int) (unlock func() error, err error)

// A Call is the outcome of one offered call. Its times count from the start of the load.
type Call struct {
	// Ended is when the lock was granted or refused, and at most Deadline after Due.
	Due, Ended time.Duration
	Err        error
}

// Offer starts each call when it is due, whether or not earlier ones have returned, and
// unlocks what it gets at once. It returns when all calls have.
func Offer(lock LockFunc, steps ...Step) Calls {
	calls := schedule(steps)
	running := make(chan struct{}, maxRunning)
	var wg sync.WaitGroup
	start := time.Now()
	for i := range calls {
		call := &calls[i]
		time.Sleep(call.Due - time.Since(start))
		select {
		case running <- struct{}{}:
		default:
			call.Ended, call.Err = call.Due+Deadline, errNotStarted
			continue
		}
		wg.Go(func() {
			defer func() { <-running }()
			ctx, cancel := context.WithDeadline(context.Background(), start.Add(call.Due+Deadline))
			defer cancel()
			unlock, err := lock(ctx, i)
			call.end(time.Since(start), err)
			if err == nil {
				_ = unlock() // A release that fails shows as a hold that is left.
			}
		})
	}
	wg.Wait()
	return calls
}

func schedule(steps []Step) (calls Calls) {
	var start time.Duration
	for _, step := range steps {
		for i := range int(float64(step.Rate) * step.Length.Seconds()) {
			calls = append(calls, Call{Due: start + time.Duration(i)*time.Second/time.Duration(step.Rate)})
		}
		start += step.Length
	}
	return calls
}

// end keeps no error of a call that ran out of time, or a long hang would fill the heap with them.
func (c *Call) end(at time.Duration, err error) {
	c.Ended, c.Err = at, err
	if limit := c.Due + Deadline; at >= limit {
		c.Ended, c.Err = limit, context.DeadlineExceeded
	}
}

// Calls are in the order in which they were due.
type Calls []Call

func (calls Calls) where(keep func(Call) bool) (kept Calls) {
	for _, c := range calls {
		if keep(c) {
			kept = append(kept, c)
		}
	}
	return kept
}

// DueFrom returns the calls that were due at from or later.
func (calls Calls) DueFrom(from time.Duration) Calls {
	return calls.where(func(c Call) bool { return c.Due >= from })
}

// EndedIn returns the calls that ended at from or later, and before to.
func (calls Calls) EndedIn(from, to time.Duration) Calls {
	return calls.where(func(c Call) bool { return c.Ended >= from && c.Ended < to })
}

// Failed returns the calls that got no lock in time.
func (calls Calls) Failed() Calls {
	return calls.where(func(c Call) bool { return c.Err != nil })
}

// Rate returns the locks a second that were granted between from and to.
func (calls Calls) Rate(from, to time.Duration) float64 {
	ended := calls.EndedIn(from, to)
	return float64(len(ended)-len(ended.Failed())) / (to - from).Seconds()
}

// Wait returns a percentile of the waits, or 0 without calls. A failure counts as a wait of
// Deadline, so that refusing calls cannot improve the figure.
func (calls Calls) Wait(percentile int) time.Duration {
	if len(calls) == 0 {
		return 0
	}
	waits := make([]time.Duration, len(calls))
	for i, c := range calls {
		waits[i] = c.wait()
	}
	slices.Sort(waits)
	return waits[(len(waits)*percentile+99)/100-1]
}

// Recovery returns the time between from and the due time of the last call that failed or waited longer than usual.
func (calls Calls) Recovery(from, usual time.Duration) time.Duration {
	for _, c := range slices.Backward(calls.DueFrom(from)) {
		if c.wait() > usual {
			return c.Due - from
		}
	}
	return 0
}

func (c Call) wait() time.Duration {
	if c.Err != nil {
		return Deadline
	}
	return c.Ended - c.Due
}
