package locktest

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// Wait waits for event to be closed, and fails the test after redistest.WaitLimit. what names the
// event in the failure message.
func (w *World) Wait(event <-chan struct{}, what string) {
	w.Helper()
	select {
	case <-event:
	case <-time.After(redistest.WaitLimit):
		w.Fatalf("gave up waiting for %s", what)
	}
}

// Until polls until reached returns true. Use it only where there is no event to wait for.
func (w *World) Until(what string, reached func() bool) {
	w.Helper()
	redistest.Until(w, what, reached)
}

// Lock takes a lock, waiting if it must.
func (w *World) Lock(l interlock.Locker) *interlock.Lease {
	w.Helper()
	return w.Begin(l.Lock).Granted()
}

// Must returns the lease of a call that must succeed.
func (w *World) Must(lease *interlock.Lease, err error) *interlock.Lease {
	w.Helper()
	w.OK(err)
	return lease
}

// Unlock releases the leases, and fails the test if one of them has already ended.
func (w *World) Unlock(leases ...*interlock.Lease) {
	w.Helper()
	for _, lease := range leases {
		w.OK(lease.Unlock(background))
	}
}

// Lost waits for the lease's context to end, and checks that the cause is ErrLeaseLost.
func (w *World) Lost(lease *interlock.Lease) {
	w.Helper()
	w.Wait(lease.Context().Done(), "the lease to be lost")
	w.Is(context.Cause(lease.Context()), interlock.ErrLeaseLost)
	w.Is(lease.Err(), interlock.ErrLeaseLost)
}

// Taken checks that TryLock is refused.
func (w *World) Taken(l interlock.Locker) {
	w.Helper()
	_, err := l.TryLock(background)
	w.Is(err, interlock.ErrLocked)
}

// Free checks that TryLock succeeds, and unlocks again.
func (w *World) Free(l interlock.Locker) {
	w.Helper()
	w.Unlock(w.Must(l.TryLock(background)))
}

// Empty waits until Redis has no keys, except for keys that hold only tombstones and expire within 15
// s. If the test uses LongTTL, a hold that was not released makes it fail.
func (w *World) Empty() {
	w.Helper()
	admins := []*redis.Client{w.Admin}
	if w.Shards != nil {
		admins = []*redis.Client{w.Shards[0].Admin, w.Shards[1].Admin}
	}
	for _, admin := range admins {
		w.Until("Redis has no key", func() bool {
			keys, err := admin.Keys(background, "*").Result()
			return err == nil && !slices.ContainsFunc(keys, func(key string) bool { return !w.hasOnlyTombstones(key) })
		})
	}
}

func (w *World) hasOnlyTombstones(key string) bool {
	members, err := w.Admin.ZRange(background, key, 0, -1).Result()
	if err != nil {
		return false
	}
	for _, member := range members {
		if !strings.HasPrefix(member, "#interlock ") && member < "u" {
			return false
		}
	}
	ttl, err := w.Admin.PTTL(background, key).Result()
	return err == nil && ttl >= 0 && ttl <= 15*time.Second
}

// OK fails the test if err is not nil.
func (w *World) OK(err error) {
	w.Helper()
	if err != nil {
		w.Fatalf("unexpected error: %v", err)
	}
}

// Is checks that err matches every target.
func (w *World) Is(err error, targets ...error) {
	w.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			w.Fatalf("got the error %v, want %v", err, target)
		}
	}
}

// IsNot checks that err is an error, and does not match target.
func (w *World) IsNot(err, target error) {
	w.Helper()
	if err == nil || errors.Is(err, target) {
		w.Fatalf("got the error %v, want one that is not %v", err, target)
	}
}

// ErrorContains checks that the text of err contains every part.
func (w *World) ErrorContains(err error, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			w.Fatalf("got the error %v, want it to contain %q", err, part)
		}
	}
}

// Assert fails the test with the message if the condition is false.
func (w *World) Assert(holds bool, format string, args ...any) {
	w.Helper()
	if !holds {
		w.Fatalf(format, args...)
	}
}

// Took checks the time since start. A busy machine can make anything slower, so the upper bound is
// checked only in virtual time.
func (w *World) Took(start time.Time, atLeast, atMost time.Duration) {
	w.Helper()
	if d := time.Since(start); d < atLeast || w.Mem != nil && d > atMost {
		w.Fatalf("it took %v, want %v to %v", d, atLeast, atMost)
	}
}

// Detach detaches a lease, which must succeed, and returns its handle.
func (w *World) Detach(lease *interlock.Lease) string {
	w.Helper()
	handle, err := lease.Detach(background)
	w.OK(err)
	return handle
}

// HeldInRedis checks that the lease is live, that Redis shows it as the only holder, and that the hold
// in Redis expires after the lease's deadline.
func (w *World) HeldInRedis(observer *Node, lease *interlock.Lease) {
	w.Helper()
	deadline := lease.Deadline()
	holders := observer.State(lease.Name()).Holders
	w.OK(lease.Err())
	w.Assert(len(holders) == 1 && holders[0].Fence == lease.Fence() && holders[0].Expires.After(deadline),
		"the lease has the fence %d until %v, and Redis has %+v", lease.Fence(), deadline, holders)
}

// Invalid checks that err is ErrInvalid, and that its text contains every part.
func (w *World) Invalid(err error, parts ...string) {
	w.Helper()
	w.Is(err, interlock.ErrInvalid)
	w.ErrorContains(err, parts...)
}
