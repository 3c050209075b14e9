package interlock

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/transport"
)

// SyncLocker adapts l to code that wants a [sync.Locker]. Prefer WithLock where you
// can: such code cannot be stopped when its lease is lost.
//
// Lock retries outages, and panics only where it can never succeed: a bad argument,
// a closed client, a wrong key, or missing permissions. Outages, a lost lease and a
// failed Unlock go to onError, which may be nil and may run on any goroutine. As
// with WithLock, [Client.Close] does not release the lock before Unlock.
func SyncLocker(l Locker, onError func(error)) sync.Locker {
	if onError == nil {
		onError = func(error) {}
	}
	d, err := describe(l)
	return &syncLocker{locker: l, onError: onError, invalid: err, local: make(chan struct{}, d.maxHolders())}
}

// maxHolders returns how many callers can hold a Locker at once. It counts a lock that can be shared as having no limit.
func (d description) maxHolders() int {
	exclusive := 0
	for _, k := range d.locks {
		if k.mode == ModeExclusive {
			exclusive++
		}
	}
	switch {
	case d.takesOne && exclusive == len(d.locks):
		return exclusive
	case d.takesOne || exclusive == 0:
		return math.MaxInt32
	}
	return 1
}

type syncLocker struct {
	locker  Locker
	onError func(error)
	invalid error
	// local is a local mutex. It makes this process's goroutines exclude each other even when a
	// lease is lost, because they may guard memory with the lock. For a lock that can be shared, it has no limit.
	local chan struct{}

	mu   sync.Mutex
	held []watchedLease
}

type watchedLease struct {
	*Lease
	unwatch func() bool
}

func (s *syncLocker) Lock() {
	if s.invalid != nil {
		panic(&AcquireError{Err: s.invalid})
	}
	s.local <- struct{}{}
	locked := false
	defer func() {
		if !locked {
			<-s.local
		}
	}()
	for {
		lease, err := enterWithLock(s.locker.Lock(context.Background()))
		if err == nil {
			unwatch := context.AfterFunc(lease.Context(), func() { s.onError(lease.stopCause()) })
			s.mu.Lock()
			s.held = append(s.held, watchedLease{Lease: lease, unwatch: unwatch})
			s.mu.Unlock()
			locked = true
			return
		}
		if isPermanent(err) {
			panic(err)
		}
		if !errors.Is(err, ErrLocked) {
			s.onError(err)
		}
		time.Sleep(transport.Jitter(retryPause))
	}
}

func (s *syncLocker) Unlock() {
	s.mu.Lock()
	if len(s.held) == 0 {
		s.mu.Unlock()
		s.onError(withReason(ErrNotHeld, "Unlock without Lock"))
		return
	}
	lease := s.held[0]
	s.held = slices.Delete(s.held, 0, 1)
	s.mu.Unlock()
	defer func() { <-s.local }()

	reported := !lease.unwatch() && errors.Is(lease.stopCause(), ErrLeaseLost)
	if err := lease.Unlock(context.Background()); err != nil && !reported {
		s.onError(err)
	}
}
