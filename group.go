package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock/internal/hold"
)

// A description is what All and Majority need to know of a Locker.
type description struct {
	locks []*lock
	// members are the lockers of an All, which an enclosing All orders among its own.
	members []Locker
	// combined is true for All and Majority.
	combined bool
}

// maxWait is the shortest of the locks', which bounds a call on all of them.
func (d description) maxWait() time.Duration {
	shortest := Forever
	for _, k := range d.locks {
		shortest = min(shortest, k.maxWait)
	}
	return shortest
}

func describe(l Locker) (description, error) {
	if v := reflect.ValueOf(l); l == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return description{}, withReason(ErrInvalid, "a locker is nil")
	}
	return l.describe()
}

// A part tells a lock that All or Majority is asking for it. It travels in the
// context, because the call goes through whatever the user has wrapped the lock in.
type part struct {
	lock   *lock
	parent *Lease
	// For a Majority: how its tokens begin, its rank in every queue, and what to call once queued.
	tokenPrefix string
	ticket      int64
	onQueued    func()
	// over keeps later calls under the lease, which inherit the context's values, from being taken for parts.
	over atomic.Bool
}

type partKey struct{}

func partOf(ctx context.Context, k *lock) *part {
	if p, _ := ctx.Value(partKey{}).(*part); p != nil && p.lock == k && !p.over.Load() {
		return p
	}
	return nil
}

// take makes the part's call.
func (p *part) take(ctx context.Context, l Locker, waits bool) (*Lease, error) {
	defer p.over.Store(true)
	if ctx = context.WithValue(ctx, partKey{}, p); waits {
		return l.Lock(ctx)
	}
	return l.TryLock(ctx)
}

// errRestart means that a combined call should start over, because a part did not last.
var errRestart = errors.New("a part did not last until the others were granted")

const maxRestarts = 5

// restarts counts how often a combined call has started over.
type restarts struct {
	count  int
	locked error // Once Redis has said so, a call that waits never gives up.
}

// check returns nil if the call may start over after cause, and otherwise its error.
func (r *restarts) check(ctx context.Context, waits bool, cause error) error {
	if err := contextError(ctx); err != nil {
		return joinErrors(r.locked, err)
	}
	if r.count++; r.count >= maxRestarts && (!waits || r.locked == nil) {
		return cause
	}
	return nil
}

// lapsed explains a restart. The cause stays out of the chain: ErrLeaseLost would seem to be about a caller's lease.
func lapsed(cause error) error { return fmt.Errorf("%w: %s", errRestart, cause.Error()) }

// Parts returns the leases behind one from [All] or [Majority], and nil for any
// other. For All they are in the order of their keys. For Majority they are those
// granted so far, lost ones included. Unlock the whole, not its parts.
func (l *Lease) Parts() []*Lease {
	if l.isZero() {
		return nil
	}
	if g, ok := l.impl.(*group); ok {
		return g.snapshot()
	}
	return nil
}

// A group backs a combined lease, which lives while need of its parts do.
type group struct {
	lease      Lease
	size, need int

	mu    sync.Mutex
	parts []*Lease
	ended map[*Lease]bool // parts whose contexts have ended
	// over is why the whole is no longer live, after which no part may join.
	over                              error
	enterWithLock, received, unlocked bool
}

// newGroup returns a group that is to have size parts.
func newGroup(ctx context.Context, name string, size, need int) *group {
	g := &group{size: size, need: need, ended: map[*Lease]bool{}}
	g.lease.init(ctx, name, g)
	return g
}

// add makes part one of the group's, or reports that it comes too late.
func (g *group) add(part *Lease) bool {
	if g.need < g.size {
		_ = g.err() // After a pause, a late vote must not hide that the majority had lapsed.
	}
	g.mu.Lock()
	late, enterWithLock, received := g.lease.stopCause() != nil || g.over != nil, g.enterWithLock, g.received
	if !late {
		g.parts = append(g.parts, part)
	}
	g.mu.Unlock()
	if late {
		return false
	}
	if enterWithLock {
		part.impl.setInWithLock()
	}
	if received {
		part.impl.setUndelivered(false)
	}
	part.onStop(func(cause error) { g.partEnded(part, cause) })
	return true
}

func (g *group) setInWithLock() {
	g.mu.Lock()
	g.enterWithLock = true
	g.mu.Unlock()
	for _, part := range g.snapshot() {
		part.impl.setInWithLock()
	}
}

func (g *group) setUndelivered(on bool) {
	g.mu.Lock()
	g.received = !on
	g.mu.Unlock()
	for _, part := range g.snapshot() {
		part.impl.setUndelivered(on)
	}
}

func (g *group) partEnded(part *Lease, cause error) {
	g.mu.Lock()
	first := !g.ended[part]
	g.ended[part] = true
	needsRefresh := len(g.parts)-len(g.ended) < g.need
	g.mu.Unlock()
	switch closed := errors.Is(cause, ErrClosed); {
	case g.lease.stopCause() != nil:
	case needsRefresh && closed:
		g.lease.stop(g.lostPart(cause))
	case needsRefresh:
		g.markLost(g.lostPart(cause))
	case closed && first:
		go g.spare(part)
	}
}

// spare releases a part whose client is shutting down, if the whole can do without it.
func (g *group) spare(part *Lease) {
	for _, other := range g.snapshot() {
		_ = other.Err() // After a pause, this is what ends the parts whose time has run out.
	}
	if g.lease.stopCause() == nil {
		_ = part.unlock(releaseTimeout) // A failed release is retried, and nobody is there to tell.
	}
}

func (g *group) markLost(cause error) {
	g.mu.Lock()
	g.over = cmp.Or(g.over, cause)
	g.mu.Unlock()
	g.lease.stop(cause)
	for _, part := range g.snapshot() {
		part.impl.markLost(cause)
	}
}

// lostPart returns what the end of a part means for the whole.
func (g *group) lostPart(cause error) error {
	if !errors.Is(cause, ErrClosed) && !errors.Is(cause, ErrLeaseLost) {
		cause = withReason(ErrLeaseLost, "a part was unlocked")
	}
	return named(g.lease.name, cause)
}

// deliver returns the lease of a call that has succeeded. If that is for an outer whole, it stays withheld.
func (g *group) deliver(ctx context.Context, first *lock) *Lease {
	if partOf(ctx, first) == nil {
		g.setUndelivered(false)
	}
	return &g.lease
}

// ending returns why the group is over, or is asked to stop.
func (g *group) ending() error { return cmp.Or(g.err(), g.lease.stopCause()) }

func (g *group) snapshot() []*Lease {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Clone(g.parts)
}

func (g *group) err() error {
	live := 0
	var cause error
	for _, part := range g.snapshot() {
		if err := part.Err(); err == nil {
			live++
		} else {
			cause = err
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.over == nil && live < g.need && cause != nil {
		g.over = g.lostPart(cause)
	}
	return g.over
}

func (g *group) deadline() time.Time {
	var deadlines []time.Time
	for _, part := range g.snapshot() {
		deadlines = append(deadlines, part.Deadline())
	}
	slices.SortFunc(deadlines, time.Time.Compare)
	return deadlines[len(deadlines)-g.need]
}

func (g *group) fence() int64 { return 0 }

// each runs fn on every part at once. The channel has room for every result.
func each(parts []*Lease, fn func(*Lease) error) <-chan error {
	results := make(chan error, len(parts))
	for _, part := range parts {
		go func() { results <- fn(part) }()
	}
	return results
}

func (g *group) extend(ctx context.Context, d time.Duration) error {
	return g.enough(func(part *Lease) error { return part.Extend(ctx, d) })
}

func (g *group) needsRefresh() bool {
	return len(slices.DeleteFunc(g.snapshot(), func(part *Lease) bool { return part.impl.needsRefresh() })) < g.need
}

func (g *group) refresh(ctx context.Context) error {
	if !g.needsRefresh() {
		return nil
	}
	return g.enough(func(part *Lease) error { return part.impl.refresh(ctx) })
}

// enough runs fn on every part, and returns once need of them have succeeded or cannot.
func (g *group) enough(fn func(*Lease) error) error {
	parts := g.snapshot()
	if len(parts) < g.need { // One ended as its vote was won.
		return cmp.Or(g.err(), withReason(ErrLeaseLost, "a part was given up"))
	}
	results := each(parts, fn)
	var failure error
	for done, failed := 0, 0; done < g.need; {
		err := <-results
		if err == nil {
			done++
			continue
		}
		if failure == nil || errors.Is(failure, ErrLeaseLost) {
			failure = err // Whether the whole is lost is for g.err to say.
		}
		if failed++; len(parts)-failed < g.need {
			return cmp.Or(g.err(), failure)
		}
	}
	return nil
}

func (g *group) unlock(timeout time.Duration) error {
	g.mu.Lock()
	loss, repeated := g.over, g.unlocked
	g.over, g.unlocked = cmp.Or(loss, ErrNotHeld), true
	g.mu.Unlock()
	if repeated {
		return ErrNotHeld
	}
	if loss != nil {
		timeout = min(timeout, hold.CleanupWait) // Redis may be why it was lost.
	}
	return cmp.Or(loss, g.release(timeout))
}

// release waits until enough parts are free for someone else to take the whole,
// and then only a moment for the rest, whose servers may be hanging.
func (g *group) release(timeout time.Duration) error {
	parts := g.snapshot()
	results := each(parts, func(part *Lease) error { return part.unlock(timeout) })
	taken, lost := len(parts), 0
	var failure, loss error
	var moment <-chan time.Time
collect:
	for range parts {
		select {
		case err := <-results:
			switch {
			case err == nil:
				taken--
			case errors.Is(err, ErrLeaseLost), errors.Is(err, ErrNotHeld):
				taken, lost, loss = taken-1, lost+1, err
			default:
				failure = err
			}
			if moment == nil && taken <= g.size-g.need {
				moment = time.After(hold.CleanupWait)
			}
		case <-moment:
			break collect
		}
	}
	switch {
	case lost > 0 && len(parts)-lost < g.need:
		return g.lostPart(loss)
	case moment == nil:
		return failure
	}
	return nil
}
