package interlock

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// A Locker is a lock that can be taken: a [*Mutex], a [*Queue], one permit of a
// [*Semaphore], either side of an [*RWMutex], or a combination from [All],
// [Majority] or [Any]. To wrap one, embed it.
type Locker interface {
	// Name returns the name that the lock was made with.
	Name() string
	// Lock waits for the lock until ctx ends. ctx bounds the wait alone: the
	// lease outlives it. A failure is an [*AcquireError].
	Lock(ctx context.Context) (*Lease, error)
	// TryLock returns [ErrLocked] instead of waiting. It never overtakes a queue,
	// except to join a turn that is under way ([WithTurn]).
	TryLock(ctx context.Context) (*Lease, error)
	// WithLock waits like Lock, runs fn on the caller's goroutine, and releases
	// when fn returns, panics or calls runtime.Goexit. The context of fn ends when
	// ctx ends or the lease is lost. WithLock returns fn's error; if the lease was
	// lost before fn returned, the error also matches [ErrLeaseLost]. [NeverRan]
	// tells a failure to acquire from a failure of fn.
	WithLock(ctx context.Context, fn func(context.Context) error) error

	// describe returns the locks behind the Locker, or why it cannot be used.
	describe() (description, error)
}

// A Mutex admits one holder at a time. It promises that nobody starves, but no
// particular order; for that, use a [Queue].
//
// That makes a hot Mutex fast. When its holder unlocks within 1 ms of the grant, a call of the same client
// that is waiting with equal options may take the lock over without asking Redis. Its lease is like any other.
// The lock is never kept idle for that, and never with a minimum hold, a maximum hold or renewal off.
//
// Like every lock here, it is a cheap value with no state of its own. Goroutines
// may share one, and exclude each other through it.
type Mutex struct{ lock }

// Mutex returns the mutex of that name. One name is one lock, whatever the kind:
// a Mutex excludes every other hold on its name. A name has 1 to 1,024 bytes of any value.
func (c *Client) Mutex(name string, opts ...Option) *Mutex {
	m := &Mutex{}
	m.init(c, name, ModeExclusive, opts)
	m.prepare(m.turn)
	m.allowsTakeOver = m.turn == 0 && m.allowsTurns()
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

var (
	wireModes = map[Mode]wire.Mode{ModeExclusive: wire.Exclusive, ModeRead: wire.Read, ModePermits: wire.Permits}
	modes     = map[wire.Mode]Mode{wire.Exclusive: ModeExclusive, wire.Read: ModeRead, wire.Permits: ModePermits}
)

// retryPause is about how long a call that never gives up waits after a failure.
const retryPause = 100 * time.Millisecond

// A lock is one way of asking for one name. Each exported kind embeds one.
type lock struct {
	settings
	client            *Client
	name, key         string
	mode              Mode
	permits, capacity int64
	invalid           error
	allowsTakeOver    bool
	spec              hold.Spec // set by prepare
}

func (k *lock) init(c *Client, name string, mode Mode, opts []Option) {
	if !c.isValid() {
		*k = lock{name: name, invalid: errNoClient}
		return
	}
	*k = lock{settings: c.defaults, client: c, name: name, mode: mode, invalid: c.invalid}
	for _, opt := range opts {
		if opt == nil {
			k.invalid = errNilOption
			continue
		}
		opt.applyToLock(&k.settings)
	}
	if k.invalid == nil {
		k.invalid = checkName(name)
	}
	isKnownValid := len(opts) == 0 && c.hasValidDefaults
	if k.invalid == nil && !isKnownValid {
		k.invalid = k.validate()
	}
	if k.invalid == nil { // A name that is too long is not copied.
		k.key = c.prefix + name
	}
	if k.replicas.Count == 0 {
		k.replicas.Timeout = 0
	} else if k.invalid == nil && !c.transport.Known() {
		k.invalid = errUnknownClient("WithReplicas")
	}
}

func errUnknownClient(what string) error {
	return withReason(ErrInvalid, what+" needs a *redis.Client or a *redis.ClusterClient, bare or embedded in a wrapper")
}

// prepare builds the spec from the settings. turn is the length of a turn for kinds that have one, and otherwise 0.
func (k *lock) prepare(turn time.Duration) {
	if k.invalid != nil {
		return
	}
	k.spec = hold.Spec{
		Key:        k.key,
		Mode:       wireModes[k.mode],
		TTL:        k.ttl,
		MinHold:    k.minHold,
		Renewal:    k.renewal,
		MaxWaiters: k.maxWaiters,
		HeadStart:  k.headStart,
		StopTime:   (k.stopTime + time.Millisecond - 1).Truncate(time.Millisecond),
		Replicas:   k.replicas,
	}
	if k.maxHold != Forever {
		k.spec.MaxHold = k.maxHold
	}
	k.spec.Params = wire.Params{
		Mode:     k.spec.Mode,
		Permits:  k.permits,
		Capacity: k.capacity,
		TTL:      k.spec.Stored(k.spec.FirstTTL()),
		Prefix:   len(k.client.prefix),
		Client:   k.client.id,
		Owner:    k.client.owner,
		Metadata: k.metadata,
	}.Encode()
	if k.stopTime > 0 {
		k.spec.Params += wire.Note(wire.NoteStop, strconv.FormatInt(k.spec.StopTime.Microseconds(), 10))
	}
	if turn > 0 && k.allowsTurns() {
		k.spec.Turn = turn
		k.spec.Params += wire.Note(wire.NoteTurn, strconv.FormatInt(turn.Microseconds(), 10))
	}
}

// allowsTurns is false with the options that count time from the grant, since the leases of a turn share one grant.
func (k *lock) allowsTurns() bool { return k.renewal && k.minHold == 0 && k.maxHold == Forever }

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
		return description{}, errNoClient
	}
	return description{locks: []*lock{k}}, k.invalid
}

var errNilFunction = withReason(ErrInvalid, "the function is nil")

func withLock(ctx context.Context, locker Locker, fn func(context.Context) error) error {
	if fn == nil {
		return &AcquireError{Name: locker.Name(), Err: errNilFunction}
	}
	lease, err := enterWithLock(locker.Lock(ctx))
	if err != nil {
		return err
	}
	return lease.run(ctx, fn)
}

// enterWithLock takes the result of a Lock, and marks the lease as one that Close must not release.
// It fails if the lease has been stopped already, because Close may then have released it.
func enterWithLock(lease *Lease, err error) (*Lease, error) {
	if err != nil {
		return nil, err
	}
	lease.impl.enterWithLock()
	if cause := lease.stopCause(); cause != nil {
		lease.discard()
		return nil, &AcquireError{Name: lease.name, Err: cause}
	}
	return lease, nil
}

// run calls fn under the lease, and then unlocks it.
func (l *Lease) run(ctx context.Context, fn func(context.Context) error) (err error) {
	work, cancel := context.WithCancelCause(context.WithValue(ctx, leaseKey{}, l))
	l.onStop(cancel)
	defer func() {
		if err != nil && NeverRan(err) {
			err = functionError{err}
		}
		// Only a loss is reported. A release that did not reach Redis is retried, and says nothing about the work.
		unlockErr := l.Unlock(ctx)
		if errors.Is(unlockErr, ErrNotHeld) {
			unlockErr = l.Err() // fn unlocked it, perhaps too late.
		}
		if errors.Is(unlockErr, ErrLeaseLost) && !errors.Is(err, ErrLeaseLost) {
			err = joinErrors(err, unlockErr)
		}
	}()
	return fn(work)
}
