package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"
)

const (
	faultsOfEachKind = 20
	// faultsAtOnce is how many run at the same time, each on servers of its own. A fault mostly waits.
	faultsAtOnce = 10
	// retryDelay is the time between two attempts of a client that wants a lock.
	retryDelay = 100 * time.Millisecond
	// hashTag is in every name, so that on a Cluster one primary has the locks of all libraries.
	hashTag = "{job}"
)

// An aftermath is what one fault did to one library.
type aftermath struct {
	// overlapped means that a rival got the lock before the job was told to stop.
	overlapped bool
	// stopped is why the job was told to stop, or nil if it has survived.
	stopped error
	// pause is the time from the server's return until a new client had taken a free lock.
	pause time.Duration
}

// faults counts the overlaps and the surviving jobs when Redis forgets locks that are held.
func (b *bench) faults() result {
	count := max(b.scaled(faultsOfEachKind), 1)
	running := make(chan struct{}, faultsAtOnce)
	outcomes := make([][][]aftermath, len(faultKinds))
	var kinds sync.WaitGroup
	for k, kind := range faultKinds {
		kinds.Go(func() { outcomes[k] = b.repeatFault(kind, count, running) })
	}
	kinds.Wait()

	table := "| Fault |"
	for _, library := range jobLibraries {
		table += " " + library.name + " |"
	}
	table += " Pause, s |\n|---|" + strings.Repeat("--:|", len(jobLibraries)+1) + "\n"
	for k, kind := range faultKinds {
		table += "| " + kind.name + " |"
		var pause string
		for i, library := range jobLibraries {
			table += " " + overlapsAndSurvivors(outcomes[k][i]) + " |"
			if library.role == ours {
				pause = pauses(outcomes[k][i])
			}
		}
		table += " " + pause + " |\n"
	}
	const legend = "Each cell has the overlaps, and in brackets the jobs that survived. The pause is interlock's: the median, and in brackets the longest."
	return result{sampling: fmt.Sprintf("One run, with %d faults of each kind. %s", count, legend), markdown: table}
}

func overlapsAndSurvivors(outcomes []aftermath) string {
	var overlaps, survivors int
	for _, a := range outcomes {
		if a.overlapped {
			overlaps++
		}
		if a.stopped == nil {
			survivors++
		}
	}
	return fmt.Sprintf("%d (%d)", overlaps, survivors)
}

func pauses(outcomes []aftermath) string {
	var seconds []float64
	for _, a := range outcomes {
		seconds = append(seconds, a.pause.Seconds())
	}
	return fmt.Sprintf("%.1f (%.1f)", median(seconds), slices.Max(seconds))
}

// repeatFault returns the outcomes of count faults for each of jobLibraries. Each fault takes a place in running.
func (b *bench) repeatFault(kind faultKind, count int, running chan struct{}) [][]aftermath {
	outcomes := make([][]aftermath, len(jobLibraries))
	for i := range outcomes {
		outcomes[i] = make([]aftermath, count)
	}
	var faults sync.WaitGroup
	for n := range count {
		running <- struct{}{}
		faults.Go(func() {
			own := &bench{brief: b.brief} // It has the clean-ups of this fault alone.
			for i, a := range own.runFault(kind) {
				outcomes[i][n] = a
			}
			own.cleanUp()
			<-running
		})
	}
	faults.Wait()
	return outcomes
}

// runFault runs a job of each library through one and the same fault.
func (b *bench) runFault(kind faultKind) []aftermath {
	f := kind.setUp(b)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var contests []*contest
	for _, library := range jobLibraries {
		contests = append(contests, b.startContest(ctx, library, f.deployment))
	}
	// Without this the fault would always come at the same point between two of a holder's regular calls.
	time.Sleep(b.shortened(rand.N(2 * time.Second)))
	f.cause()
	for _, c := range contests {
		c.addNewClient(ctx, time.Now())
	}
	// A job that is still running after a whole TTL has been renewed since the fault.
	time.Sleep(b.shortened(ttl))
	stop()

	var outcomes []aftermath
	for _, c := range contests {
		a := c.outcome()
		if c.library.role == ours && a.stopped != nil {
			b.progress("  %s: %s lost a job: %v", kind.name, c.library.name, a.stopped)
		}
		outcomes = append(outcomes, a)
	}
	return outcomes
}

// A contest is one library's job, and the rivals that try to take its lock.
type contest struct {
	library    jobLibrary
	deployment deployment
	name       string
	job        context.Context

	rivals sync.WaitGroup
	mu     sync.Mutex
	result aftermath
}

// startContest starts the job, and a rival that is connected before the fault. The rival stops when ctx ends.
func (b *bench) startContest(ctx context.Context, library jobLibrary, d deployment) *contest {
	c := &contest{library: library, deployment: d, name: library.name + hashTag}
	holder, err := library.connect(d)
	check(err)
	b.Cleanup(holder.close)
	job, unlock, err := holder.tryLock(context.Background(), c.name)
	check(err)
	b.Cleanup(unlock)
	c.job = job

	rival, err := library.connect(d)
	check(err)
	b.Cleanup(rival.close)
	c.rivals.Go(func() { c.compete(ctx, rival) })
	return c
}

// addNewClient adds a client that knows nothing of the time before the fault. It is a rival too, and it measures the pause.
func (c *contest) addNewClient(ctx context.Context, serverReturned time.Time) {
	c.rivals.Go(func() {
		var client jobClient
		connected := retry(ctx, func() (err error) {
			client, err = c.library.connect(c.deployment)
			return err
		})
		var competing sync.WaitGroup
		if connected {
			defer client.close()
			competing.Go(func() { c.compete(ctx, client) })
			lockBriefly(ctx, client, "free:"+c.name, func() {})
		}
		c.record(func(a *aftermath) { a.pause = time.Since(serverReturned) })
		competing.Wait()
	})
}

func (c *contest) compete(ctx context.Context, rival jobClient) {
	lockBriefly(ctx, rival, c.name, func() {
		if c.job.Err() == nil {
			c.record(func(a *aftermath) { a.overlapped = true })
		}
	})
}

func (c *contest) record(change func(*aftermath)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(&c.result)
}

// outcome waits for the rivals, whose context must have ended.
func (c *contest) outcome() aftermath {
	c.rivals.Wait()
	c.result.stopped = context.Cause(c.job)
	return c.result
}

// lockBriefly tries until it has the lock or ctx ends. With the lock, it calls locked and unlocks.
func lockBriefly(ctx context.Context, client jobClient, name string, locked func()) {
	retry(ctx, func() error {
		_, unlock, err := client.tryLock(ctx, name)
		if err == nil {
			locked()
			unlock()
		}
		return err
	})
}

// retry reports whether an attempt has succeeded before ctx ended.
func retry(ctx context.Context, attempt func() error) bool {
	for attempt() != nil {
		select {
		case <-time.After(retryDelay):
		case <-ctx.Done():
			return false
		}
	}
	return true
}
