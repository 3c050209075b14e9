package interlock

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"slices"
	"sync"
	"time"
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
	if l == nil || isNilPointer(reflect.ValueOf(l)) {
		return description{}, because(ErrInvalid, "a locker is nil")
	}
	return l.describe()
}

// A restarts counts how often a combined call has started over because a part ended.
type restarts struct {
	count  int
	locked error // Once Redis has said so, a call that waits never gives up.
}

// check returns nil if the call may start over, and otherwise its error.
func (r *restarts) check(ctx context.Context, waits bool) error {
	if err := contextError(ctx); err != nil {
		return both(r.locked, err)
	}
	if r.count++; r.count >= maxLapses && (!waits || r.locked == nil) {
		return because(errNoAnswer, "some parts expire before the others are granted")
	}
	return nil
}

// Parts returns the leases behind one from [All] or [Majority], and nil for any
// other. For All they are in the order of their keys. For Majority they are those
// granted so far, lost ones included. Unlock the whole, not its parts.
func (l *Lease) Parts() []*Lease {
	if g, ok := l.backing.(*group); ok {
		return g.snapshot()
	}
	return nil
}

// A group backs a combined lease, which lives while need of its parts do.
type group struct {
	lease      *Lease
	size, need int

	mu    sync.Mutex
	parts []*Lease
	ended map[*Lease]struct{} // parts whose contexts have ended
	// failed is set once too few parts are live, after which none may join.
	failed error
}

// newGroup returns a group that is to have size parts.
func newGroup(ctx context.Context, name string, size, need int) *group {
	g := &group{size: size, need: need, ended: map[*Lease]struct{}{}}
	g.lease = newLease(ctx, name, g)
	g.lease.withheld = true
	return g
}

// add makes part one of the group's, or reports that it comes too late.
func (g *group) add(part *Lease) bool {
	part.mu.Lock()
	part.whole = g.lease
	part.mu.Unlock()

	if g.need < g.size {
		_ = g.err() // After a pause, a late vote must not hide that the majority had lapsed.
	}
	g.mu.Lock()
	late := g.lease.stopped() != nil || g.failed != nil
	if !late {
		g.parts = append(g.parts, part)
	}
	g.mu.Unlock()
	if late {
		return false
	}
	if g.lease.isPinned() {
		part.pin()
	}
	part.onCancel(func(cause error) { g.partEnded(part, cause) })
	return true
}

func (g *group) partEnded(part *Lease, cause error) {
	g.mu.Lock()
	g.ended[part] = struct{}{}
	short := len(g.parts)-len(g.ended) < g.need
	g.mu.Unlock()
	if !short || g.lease.stopped() != nil {
		return
	}
	if cause = g.lostPart(cause); errors.Is(cause, ErrClosed) {
		g.lease.cancel(cause)
	} else {
		g.lease.forfeit(cause)
	}
}

func (g *group) forfeit(_ *Lease, cause error) {
	for _, part := range g.snapshot() {
		part.forfeit(cause)
	}
}

// lostPart returns what the end of a part means for the whole.
func (g *group) lostPart(cause error) error {
	if !errors.Is(cause, ErrClosed) && !errors.Is(cause, ErrLeaseLost) {
		cause = because(ErrLeaseLost, "a part was unlocked")
	}
	return named(g.lease.name, cause)
}

// ending returns why the group is over, or is asked to stop.
func (g *group) ending() error { return cmp.Or(g.err(), g.lease.stopped()) }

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
	if g.failed == nil && live < g.need && cause != nil {
		g.failed = g.lostPart(cause)
	}
	return g.failed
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

func (g *group) short() bool {
	return len(slices.DeleteFunc(g.snapshot(), func(part *Lease) bool { return part.backing.short() })) < g.need
}

func (g *group) refresh(ctx context.Context) error {
	if !g.short() {
		return nil
	}
	return g.enough(func(part *Lease) error { return part.backing.refresh(ctx) })
}

// enough runs fn on every part, and returns once need of them have succeeded or cannot.
func (g *group) enough(fn func(*Lease) error) error {
	parts := g.snapshot()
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

// release waits until enough parts are free for someone else to take the whole,
// and then only a moment for the rest, whose servers may be hanging.
func (g *group) release(_ *Lease, timeout time.Duration) error {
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
				moment = time.After(grace)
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
