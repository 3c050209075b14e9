package interlock

import (
	"cmp"
	"context"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/quorum"
)

// A description is what All, Majority and Any need to know about a Locker.
type description struct {
	locks []*lock
	// members are the lockers of an All. An enclosing All takes them in order among its own.
	members []Locker
	// combined is true for All, Majority and Any.
	combined bool
	// takesOne is true for Any.
	takesOne bool
}

func describe(l Locker) (description, error) {
	v := reflect.ValueOf(l)
	isNilPointer := v.Kind() == reflect.Pointer && v.IsNil()
	if l == nil || isNilPointer {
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
		return nil, &AcquireError{Name: c.name, Err: err}
	}
	ctx, cancel := withMaxWait(ctx, maxWait)
	defer cancel()
	enclosing := partOf(ctx, c.description.locks[0]) // A Majority may itself be a part of an All.
	call := &quorum.Call{Waits: maxWait > 0, OutlastsOutage: enclosing.waitFor(maxWait) == hold.WaitThroughOutage}
	for try := c.newCall(call); ; {
		l, err := try(ctx)
		if err == nil {
			l.setDelivered(enclosing == nil)
			return &l.lease, nil
		}
		if err = call.Check(err, contextError(ctx)); err != nil {
			return nil, &AcquireError{Name: c.name, Err: err}
		}
	}
}

// A part tells a lock that All, Majority or Any is asking for it. It is passed in the
// context, because the call goes through whatever the user has wrapped the lock in.
type part struct {
	lock   *lock
	parent *Lease
	// outlastsOutage replaces what the lock's own maximum wait says about that.
	outlastsOutage bool
	// candidate is true for Any, which gives one of its leases to the caller and discards the others.
	candidate bool
	// These are for a Majority.
	tokenPrefix string
	ticket      int64
	onQueued    func()
	deadline    time.Time // of the vote. The context of a part outlasts that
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

// isVote reports whether a part, which may be nil, belongs to a Majority.
func (p *part) isVote() bool { return p != nil && p.tokenPrefix != "" }

// isCandidate reports whether a part, which may be nil, belongs to an Any.
func (p *part) isCandidate() bool { return p != nil && p.candidate }

// isCombined reports whether a part, which may be nil, belongs to an All or a Majority.
func (p *part) isCombined() bool { return p != nil && !p.candidate }

// waitFor returns what the call of a part waits for. If p is nil, the call is no part, and its own limit decides.
func (p *part) waitFor(maxWait time.Duration) hold.Wait {
	switch {
	case p == nil || maxWait == 0:
		return waitFor(maxWait)
	case p.outlastsOutage:
		return hold.WaitThroughOutage
	}
	return hold.WaitForHolders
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
