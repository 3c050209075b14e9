package interlock

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/interlock/interlock/internal/hold"
)

const (
	maxCandidates = 4096
	// maxNamesShown bounds the name of an Any, which is in errors and in events.
	maxNamesShown = 8
)

// Any returns a Locker that takes exactly one of 1 to 4,096 locks: one that is free, or else the first that comes
// free. Use it for a pool of GPUs, test databases or worker ids. The locks may differ in kind, cluster slot and client.
// Each keeps its own options, except that [WithTurn] has no effect, and the shortest [WithMaxWait] limits the whole call.
// The same lock twice counts once. An [All], a [Majority] or an Any among them is [ErrInvalid], and so is an Any inside one of those.
//
// The lease is that lock's own: [Lease.Name] says which it is, and everything else works as after a call of that lock.
// TryLock returns [ErrLocked] only if it found each lock taken.
//
// Any tries the locks in a random order, a few at first and then more and more at once. If all are taken, Lock waits in
// the queue of each, so nobody starves, and leaves all queues when it has a lock. Waiting costs a goroutine for each lock,
// and a command a second for each lock and client. So where many callers wait for thousands of locks,
// make them take a permit of a [Semaphore] of that size first. The same caller is first in every queue,
// so waiting callers are served at about one for each round trip, however many locks there are.
//
// Any may be granted several locks at once. It gives the others back, without their minimum hold or stop time. Until then others find them
// taken, and a wrapper around one of them sees a lease that the caller never gets. Any calls both TryLock and Lock
// of a wrapper, on other goroutines.
//
// A lock that fails, as when its server is down or hangs, is passed over, and tried again while the call waits. The call
// fails only if every lock does. With a finite [WithMaxWait], it keeps trying through an outage of all servers too.
//
// Locks that the context already holds are passed over, whatever [WithReentry] says. So a nested call takes
// a second lock, and returns [ErrDeadlock] if the context holds them all. [Client.Deadlocks] does not count the waits of an Any.
//
// Observers see one call, and no [EventQueued]. [EventAcquired] has the name of the lock that was taken, and goes to that lock's
// client. [EventFailed] has the name of the Any, and goes to the client of the first lock.
func Any(lockers ...Locker) Locker {
	a := &anyLocker{maxWait: Forever}
	a.invalid = a.addAll(lockers)
	a.name = anyName(a.candidates)
	return a
}

type anyLocker struct {
	name       string
	candidates []candidate
	maxWait    time.Duration
	invalid    error
}

// A candidate is one of the lockers of an Any, and the lock behind it. They differ if the user has wrapped the lock.
type candidate struct {
	locker Locker
	lock   *lock
}

// A lockID identifies a lock as far as this process can tell. Two clients may or may not reach the same server.
type lockID struct {
	client *Client
	name   string
}

func (k *lock) id() lockID { return lockID{client: k.client, name: k.name} }

// addAll checks the lockers, and adds each request for a lock once.
func (a *anyLocker) addAll(lockers []Locker) error {
	if err := checkCount("number of lockers", int64(len(lockers)), 1, maxCandidates); err != nil {
		return err
	}
	seen := map[lockID][]*lock{}
	for _, locker := range lockers {
		d, err := describe(locker)
		if err != nil {
			return err
		}
		if d.combined {
			return withReason(ErrInvalid, "an Any is made of single locks, and not of an All, a Majority or an Any")
		}
		k := d.locks[0]
		a.maxWait = min(a.maxWait, k.maxWait)
		if !slices.ContainsFunc(seen[k.id()], func(other *lock) bool { return sameRequest(k, other) }) {
			seen[k.id()] = append(seen[k.id()], k)
			a.candidates = append(a.candidates, candidate{locker: locker, lock: k})
		}
	}
	return nil
}

func anyName(candidates []candidate) string {
	var names []string
	for _, c := range candidates[:min(len(candidates), maxNamesShown)] {
		names = append(names, c.locker.Name())
	}
	if more := len(candidates) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("and %d more", more))
	}
	return "any(" + strings.Join(names, ", ") + ")"
}

func (a *anyLocker) Name() string                                { return a.name }
func (a *anyLocker) Lock(ctx context.Context) (*Lease, error)    { return a.acquire(ctx, a.maxWait) }
func (a *anyLocker) TryLock(ctx context.Context) (*Lease, error) { return a.acquire(ctx, 0) }

func (a *anyLocker) WithLock(ctx context.Context, fn func(context.Context) error) error {
	return withLock(ctx, a, fn)
}

func (a *anyLocker) describe() (description, error) {
	d := description{combined: true, takesOne: true}
	for _, c := range a.candidates {
		d.locks = append(d.locks, c.lock)
	}
	return d, a.invalid
}

func (a *anyLocker) acquire(ctx context.Context, maxWait time.Duration) (*Lease, error) {
	started := time.Now()
	lease, err := a.take(ctx, maxWait, started)
	if err == nil {
		return lease, nil
	}
	err = &AcquireError{Name: a.name, Err: err}
	if len(a.candidates) > 0 && ctx != nil {
		first := a.candidates[0].lock
		first.client.reporter.report(ctx, Event{Kind: EventFailed, Name: a.name, Mode: first.mode, Waited: time.Since(started), Err: err})
	}
	return nil, err
}

func (a *anyLocker) take(ctx context.Context, maxWait time.Duration, started time.Time) (*Lease, error) {
	if a.invalid != nil {
		return nil, a.invalid
	}
	if err := contextError(ctx); err != nil {
		return nil, err
	}
	candidates := a.notHeldBy(ctx)
	if len(candidates) == 0 {
		return nil, withReason(ErrDeadlock, "the caller holds each of these locks already")
	}
	ctx, cancel := withMaxWait(ctx, maxWait)
	defer cancel()
	return newSearch(candidates, waitFor(maxWait), started).run(ctx)
}

// notHeldBy returns a new slice of the candidates, without those on which ctx has a live lease.
func (a *anyLocker) notHeldBy(ctx context.Context) []candidate {
	held := map[lockID]bool{}
	for outer := FromContext(ctx); outer != nil; outer = outer.outer {
		for s := range outer.singles {
			if s.checkUsable() == nil {
				held[s.lock.id()] = true
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(a.candidates), func(c candidate) bool { return held[c.lock.id()] })
}

// withheldEvents are the events of a lease that Any may still give back. Observers get them only if it is chosen.
type withheldEvents struct{ events []hold.Event }

func (w *withheldEvents) add(e hold.Event) {
	// Observers count waiters by name, and a call would be queued under other names than the one that it ends with.
	if e.Kind != hold.EventQueued {
		w.events = append(w.events, e)
	}
}

// choose makes the lease of a candidate the caller's own. started is when the call of Any began.
func (l *Lease) choose(started time.Time) {
	for s := range l.singles {
		s.client.update(func(*hold.Table) {
			withheld := s.withheld
			if withheld == nil { // A wrapper has returned a lease that Any did not ask for.
				return
			}
			s.withheld = nil
			s.state.SetDelivered(true)
			for _, e := range withheld.events {
				if e.Kind == hold.EventAcquired {
					e.Waited = e.Time.Sub(started)
					e.Queued = false
				}
				s.Report(e)
			}
		})
	}
}
