package interlock

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/quorum"
)

// A description is what All and Majority need to know about a Locker.
type description struct {
	locks []*lock
	// members are the lockers of an All. An enclosing All takes them in order among its own.
	members []Locker
	// combined is true for All and Majority.
	combined bool
}

func describe(l Locker) (description, error) {
	if v := reflect.ValueOf(l); l == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return description{}, withReason(ErrInvalid, "a locker is nil")
	}
	return l.describe()
}

// A combinedLocker is an All or a Majority.
type combinedLocker struct {
	description description
	name        string
	invalid     error
	// newCall starts a call. The function that it returns tries once to fill a new lease with parts.
	newCall func(*quorum.Call) func(context.Context) (*combinedLease, error)
}

func (c *combinedLocker) Name() string                                { return c.name }
func (c *combinedLocker) describe() (description, error)              { return c.description, c.invalid }
func (c *combinedLocker) TryLock(ctx context.Context) (*Lease, error) { return c.acquire(ctx, 0) }

func (c *combinedLocker) Lock(ctx context.Context) (*Lease, error) {
	maxWait := Forever
	for _, k := range c.description.locks {
		maxWait = min(maxWait, k.maxWait)
	}
	return c.acquire(ctx, maxWait)
}

func (c *combinedLocker) WithLock(ctx context.Context, fn func(context.Context) error) error {
	return withLock(ctx, c, fn)
}

func (c *combinedLocker) acquire(ctx context.Context, maxWait time.Duration) (*Lease, error) {
	if err := cmp.Or(c.invalid, contextError(ctx)); err != nil {
		return nil, &AcquireError{c.name, err}
	}
	ctx, cancel := withMaxWait(ctx, maxWait)
	defer cancel()
	call := &quorum.Call{Waits: maxWait > 0}
	for try := c.newCall(call); ; {
		l, err := try(ctx)
		if err == nil {
			// A Majority may itself be a part of an All, whose caller has not received it yet.
			l.setUndelivered(partOf(ctx, c.description.locks[0]) != nil)
			return &l.lease, nil
		}
		if err = call.Check(err, contextError(ctx)); err != nil {
			return nil, &AcquireError{c.name, err}
		}
	}
}

// A part tells a lock that All or Majority is asking for it. It is passed in the
// context, because the call goes through whatever the user has wrapped the lock in.
type part struct {
	lock   *lock
	parent *Lease
	// These are for a Majority.
	tokenPrefix string
	ticket      int64
	onQueued    func()
	// returned is set after the call. Later calls under the lease inherit the context's values, and are not parts.
	returned atomic.Bool
}

type partKey struct{}

func partOf(ctx context.Context, k *lock) *part {
	if p, _ := ctx.Value(partKey{}).(*part); p != nil && p.lock == k && !p.returned.Load() {
		return p
	}
	return nil
}

// take makes the part's call.
func (p *part) take(ctx context.Context, l Locker, waits bool) (*Lease, error) {
	defer p.returned.Store(true)
	ctx = context.WithValue(ctx, partKey{}, p)
	if waits {
		return l.Lock(ctx)
	}
	return l.TryLock(ctx)
}

// Parts returns the leases behind one from [All] or [Majority], and nil for any
// other. For All they are in the order of their keys. For Majority they are those
// granted so far, lost ones included. Unlock the combined lease, not its parts.
func (l *Lease) Parts() []*Lease {
	if l.isZero() {
		return nil
	}
	if c, ok := l.impl.(*combinedLease); ok {
		return c.snapshot()
	}
	return nil
}

func (l *Lease) isMajority() bool {
	c, ok := l.impl.(*combinedLease)
	return ok && c.majority
}

// A combinedLease drives a quorum.Lease.
type combinedLease struct {
	lease    Lease
	majority bool

	// No method of a part may be called under mu, because that can stop the part, which calls back.
	mu                    sync.Mutex
	state                 quorum.Lease
	parts                 []*Lease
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
	return slices.Clone(c.parts)
}

func (c *combinedLease) snapshot() []*Lease { return c.update(func() {}) }

func (c *combinedLease) partErrors() (errs []error) {
	for _, part := range c.snapshot() {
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
			c.parts, inWithLock, delivered = append(c.parts, part), c.inWithLock, c.delivered
		}
	})
	if !ok {
		part.discard()
		return false
	}
	if inWithLock {
		part.impl.setInWithLock()
	}
	if delivered {
		part.impl.setUndelivered(false)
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
		c.lease.stop(cause)
	case quorum.LoseAll:
		c.markLost(named(c.lease.name, cause))
	case quorum.ReleasePart:
		go func() {
			c.partErrors() // After a pause, this stops the parts that have expired. Then this one is needed after all.
			if c.lease.stopCause() == nil {
				_ = part.unlock(releaseTimeout) // A failed release is retried, and there is no caller to tell.
			}
		}()
	}
}

func (c *combinedLease) markLost(cause error) {
	parts := c.update(func() { c.state.MarkLost(cause) })
	c.lease.stop(cause)
	for _, part := range parts {
		part.impl.markLost(cause)
	}
}

func (c *combinedLease) setInWithLock() {
	for _, part := range c.update(func() { c.inWithLock = true }) {
		part.impl.setInWithLock()
	}
}

func (c *combinedLease) setUndelivered(on bool) {
	for _, part := range c.update(func() { c.delivered = !on }) {
		part.impl.setUndelivered(on)
	}
}

func (c *combinedLease) err() (err error) {
	errs := c.partErrors()
	c.update(func() { err = c.state.Err(errs) })
	return err
}

// stopCause returns why the lease has ended, or why its work has been told to stop.
func (c *combinedLease) stopCause() error { return cmp.Or(c.err(), c.lease.stopCause()) }

func (c *combinedLease) deadline() time.Time {
	var deadlines []time.Time
	for _, part := range c.snapshot() {
		deadlines = append(deadlines, part.Deadline())
	}
	return c.state.Deadline(deadlines)
}

func (c *combinedLease) fence() int64 { return 0 }

func (c *combinedLease) extend(ctx context.Context, d time.Duration) error {
	return c.extendParts(func(part *Lease) error { return part.Extend(ctx, d) })
}

func (c *combinedLease) refresh(ctx context.Context) error {
	return c.extendParts(func(part *Lease) error { return part.impl.refresh(ctx) })
}

// extendParts runs extend on every part, and returns as soon as the outcome is known.
func (c *combinedLease) extendParts(extend func(*Lease) error) error {
	parts := c.snapshot()
	tally, results := quorum.Extension{Need: c.state.Need, Pending: len(parts)}, inParallel(parts, extend)
	for tally.Outcome() == quorum.Pending {
		tally.Add(<-results)
	}
	if tally.Outcome() == quorum.Won {
		return nil
	}
	// Without a failure there were too few parts: one ended just as its vote was won.
	return cmp.Or(c.err(), tally.Failure, withReason(ErrLeaseLost, "a part was given up"))
}

// unlock waits until enough parts are free for someone else to take the lock. It waits
// only a moment more for the rest, because their servers may be hanging.
func (c *combinedLease) unlock(timeout time.Duration) error {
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
