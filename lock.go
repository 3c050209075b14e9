package interlock

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/interlock/interlock/internal/transport"
)

// A Locker is a lock that can be taken: a [*Mutex], a [*Queue], one permit of a
// [*Semaphore], either side of an [*RWMutex], or a combination from [All] or
// [Majority]. To wrap one, embed it.
type Locker interface {
	// Name returns the name that the lock was made with.
	Name() string
	// Lock waits for the lock until ctx ends. ctx bounds the wait alone: the
	// lease outlives it. A failure is an [*AcquireError].
	Lock(ctx context.Context) (*Lease, error)
	// TryLock returns [ErrLocked] instead of waiting. It never overtakes a queue.
	TryLock(ctx context.Context) (*Lease, error)
	// WithLock waits like Lock, runs fn on the caller's goroutine, and releases
	// when fn returns, panics or calls runtime.Goexit. The context of fn ends when
	// ctx ends or the lease is lost. WithLock returns fn's error; if the lease was
	// lost before fn returned, the error also matches [ErrLeaseLost].
	WithLock(ctx context.Context, fn func(context.Context) error) error

	// describe returns the locks behind the Locker, or why it cannot be used.
	describe() (description, error)
}

// A Mutex admits one holder at a time. It promises that nobody starves, but no
// particular order; for that, use a [Queue].
//
// Like every lock here, it is a cheap value with no state of its own. Goroutines
// may share one, and exclude each other through it.
type Mutex struct{ lock }

// Mutex returns the mutex of that name. One name is one lock, whatever the kind:
// a Mutex excludes every other hold on its name.
func (c *Client) Mutex(name string, opts ...Option) *Mutex {
	m := &Mutex{}
	m.init(c, name, ModeExclusive, opts)
	return m
}

// Mode is the way in which a lock is held or wanted.
type Mode string

// The modes. An exclusive hold excludes every other; reads and permits coexist.
const (
	ModeExclusive Mode = "exclusive" // a Mutex, a Queue or a write
	ModeRead      Mode = "read"
	ModePermits   Mode = "permits"
)

// A lock is one way of asking for one name. The exported kinds are faces on it.
type lock struct {
	settings
	client            *Client
	name, key         string
	mode              Mode
	permits, capacity int64
	invalid           error
}

func (k *lock) init(c *Client, name string, mode Mode, opts []Option) {
	*k = lock{settings: c.defaults, client: c, name: name, key: c.prefix + name, mode: mode, invalid: c.invalid}
	for _, opt := range opts {
		if opt == nil {
			k.invalid = errNilOption
			continue
		}
		opt.applyToLock(&k.settings)
	}
	k.invalid = cmp.Or(k.invalid, checkName(name), k.validate())
	if k.replicas.Count == 0 {
		k.replicas.Timeout = 0
	} else if k.invalid == nil && !transport.CanWait(c.rdb) {
		k.invalid = because(ErrInvalid, "WithReplicas needs a *redis.Client or a *redis.ClusterClient")
	}
}

// check returns why the lock cannot be used with ctx, or nil.
func (k *lock) check(ctx context.Context) error {
	if k.client == nil {
		return because(ErrInvalid, "the lock was not made by a Client")
	}
	return cmp.Or(k.invalid, k.client.usable(), contextError(ctx))
}

// firstTTL is the length of a fresh grant.
func (k *lock) firstTTL() time.Duration { return min(k.ttl, k.maxHold).Truncate(time.Millisecond) }

// Name returns the name that the lock was made with.
func (k *lock) Name() string { return k.name }

// Lock waits for the lock until ctx ends. See [Locker].
func (k *lock) Lock(ctx context.Context) (*Lease, error) { return k.acquire(ctx, k.maxWait) }

// TryLock takes the lock if it can do so without waiting. See [Locker].
func (k *lock) TryLock(ctx context.Context) (*Lease, error) { return k.acquire(ctx, 0) }

// WithLock runs fn while holding the lock. See [Locker].
func (k *lock) WithLock(ctx context.Context, fn func(context.Context) error) error {
	return withLock(ctx, k, fn)
}

func (k *lock) describe() (description, error) {
	if k.client == nil {
		return description{}, k.check(context.Background())
	}
	return description{locks: []*lock{k}}, k.invalid
}

func withLock(ctx context.Context, locker Locker, fn func(context.Context) error) (err error) {
	if fn == nil {
		return &AcquireError{locker.Name(), because(ErrInvalid, "the function is nil")}
	}
	lease, err := lockAndPin(ctx, locker)
	if err != nil {
		return err
	}
	work, cancel := context.WithCancelCause(context.WithValue(ctx, leaseKey{}, lease))
	lease.onCancel(cancel)
	defer func() {
		// A release that did not reach Redis is retried, and is no fault of the work.
		unlockErr := lease.Unlock(ctx)
		if errors.Is(unlockErr, ErrNotHeld) {
			unlockErr = lease.Err() // fn unlocked it, perhaps too late.
		}
		if errors.Is(unlockErr, ErrLeaseLost) && !errors.Is(err, ErrLeaseLost) {
			err = both(err, unlockErr)
		}
	}()
	return fn(work)
}

// lockAndPin returns a lease that Close will not release.
func lockAndPin(ctx context.Context, locker Locker) (*Lease, error) {
	lease, err := locker.Lock(ctx)
	if err != nil {
		return nil, err
	}
	lease.pin()
	if cause := lease.stopped(); cause != nil {
		lease.discard()
		return nil, &AcquireError{locker.Name(), cause}
	}
	return lease, nil
}
