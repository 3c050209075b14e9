package interlock

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/quorum"
)

// Parts returns the leases behind one from [All] or [Majority], and nil for any
// other. For All they are in the order of their keys. For Majority they are those
// granted so far, lost ones included. Unlock the combined lease, not its parts.
func (l *Lease) Parts() []*Lease {
	if l.isZero() {
		return nil
	}
	return l.impl.parts()
}

// A combinedLease drives a quorum.Lease.
type combinedLease struct {
	lease Lease

	// No method of a part may be called under mu, because that can stop the part, which calls back.
	mu                    sync.Mutex
	state                 quorum.Lease
	members               []*Lease
	inWithLock, delivered bool // for the parts that join later
}

func newCombinedLease(ctx context.Context, name string, size, need int) *combinedLease {
	c := &combinedLease{state: quorum.Lease{Size: size, Need: need}}
	c.lease.init(ctx, name, c)
	return c
}

// update runs fn under the mutex, and returns the parts.
func (c *combinedLease) update(fn func()) []*Lease {
	c.mu.Lock()
	defer c.mu.Unlock()
	fn()
	return slices.Clone(c.members)
}

func (c *combinedLease) parts() []*Lease { return c.update(func() {}) }

func (c *combinedLease) partErrors() (errs []error) {
	for _, part := range c.parts() {
		errs = append(errs, part.Err())
	}
	return errs
}

// add makes part one of the lease's. If it comes too late, add releases it and returns false.
func (c *combinedLease) add(part *Lease) (ok bool) {
	var errs []error
	if c.state.Need < c.state.Size { // In an All no part can replace another, and asking all would take quadratic time.
		errs = c.partErrors()
	}
	var index int
	var inWithLock, delivered bool
	c.update(func() {
		if c.lease.stopCause() == nil {
			index, ok = c.state.Add(errs)
		}
		if ok {
			c.members = append(c.members, part)
			inWithLock = c.inWithLock
			delivered = c.delivered
		}
	})
	if !ok {
		part.discard()
		return false
	}
	if inWithLock {
		part.impl.enterWithLock()
	}
	if delivered {
		part.impl.setDelivered(true)
	}
	part.onStop(func(cause error) { c.onPartStopped(index, part, cause) })
	return true
}

func (c *combinedLease) onPartStopped(index int, part *Lease, cause error) {
	if c.lease.stopCause() != nil {
		return
	}
	var reaction quorum.Reaction
	c.update(func() { reaction, cause = c.state.OnPartStopped(index, cause) })
	switch reaction {
	case quorum.StopWork:
		c.lease.stopWork(cause)
	case quorum.LoseAll:
		c.lease.end(named(c.lease.name, cause))
	case quorum.ReleasePart:
		go func() {
			c.partErrors() // After a pause, this stops the parts that have expired. Then this one is needed after all.
			if c.lease.stopCause() == nil {
				_ = part.unlock(releaseTimeout) // A failed release is retried, and there is no caller to tell.
			}
		}()
	}
}

func (c *combinedLease) end(cause error) (first error) {
	if cause == nil {
		errs := c.partErrors()
		c.update(func() { first = c.state.End(errs) })
		return first
	}
	parts := c.update(func() {
		c.state.MarkLost(cause)
		first = c.state.Err(nil)
	})
	// The work is told first, so that onPartStopped finds nothing left to do when the parts end.
	c.lease.stopWork(first)
	for _, part := range parts {
		part.end(cause)
	}
	return first
}

func (c *combinedLease) enterWithLock() {
	for _, part := range c.update(func() { c.inWithLock = true }) {
		part.impl.enterWithLock()
	}
}

func (c *combinedLease) setDelivered(delivered bool) {
	for _, part := range c.update(func() { c.delivered = delivered }) {
		part.impl.setDelivered(delivered)
	}
}

func (c *combinedLease) err() (err error) {
	errs := c.partErrors()
	c.update(func() { err = c.state.Err(errs) })
	return err
}

// stopCause returns why the lease has ended, or why its work has been told to stop.
func (c *combinedLease) stopCause() error {
	if err := c.err(); err != nil {
		return err
	}
	return c.lease.stopCause()
}

func (c *combinedLease) deadline() time.Time {
	var deadlines []time.Time
	for _, part := range c.parts() {
		deadlines = append(deadlines, part.Deadline())
	}
	return c.state.Deadline(deadlines)
}

func (c *combinedLease) extend(ctx context.Context, d time.Duration) error {
	return c.extendParts(func(part *Lease) error { return part.Extend(ctx, d) })
}

func (c *combinedLease) refresh(ctx context.Context) error {
	return c.extendParts(func(part *Lease) error { return part.impl.refresh(ctx) })
}

// extendParts runs extend on every part, and returns as soon as the outcome is known.
func (c *combinedLease) extendParts(extend func(*Lease) error) error {
	parts := c.parts()
	tally := quorum.Extension{Need: c.state.Need, Pending: len(parts)}
	results := inParallel(parts, extend)
	for tally.Outcome() == quorum.Pending {
		tally.Add(<-results)
	}
	if tally.Outcome() == quorum.Won {
		return nil
	}
	if err := c.err(); err != nil {
		return err
	}
	// Without a failure there were too few parts: one ended just as its vote was won.
	return cmp.Or(tally.Failure, withReason(ErrLeaseLost, "a part was given up"))
}

// release waits until enough parts are free for someone else to take the lock. It waits
// only a moment more for the rest, because their servers may be hanging.
func (c *combinedLease) release(timeout time.Duration) error {
	var tally *quorum.Release
	parts := c.update(func() { tally = c.state.Unlock() })
	if tally == nil {
		return ErrNotHeld
	}
	if tally.Loss != nil {
		timeout = min(timeout, hold.CleanupWait) // The lease may have been lost because Redis does not answer.
	}
	results := inParallel(parts, func(part *Lease) error { return part.unlock(timeout) })
	var enough <-chan time.Time
	for range parts {
		select {
		case err := <-results:
			if tally.Add(err) && enough == nil {
				enough = time.After(hold.CleanupWait)
			}
		case <-enough:
			return tally.Err()
		}
	}
	return tally.Err()
}

// inParallel runs fn on every part at once. The channel has room for every result.
func inParallel(parts []*Lease, fn func(*Lease) error) <-chan error {
	results := make(chan error, len(parts))
	for _, part := range parts {
		go func() { results <- fn(part) }()
	}
	return results
}
