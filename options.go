package interlock

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"math"
	"net/url"
	"time"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

// Forever means no limit, in [WithMaxWait] and [WithMaxHold].
const Forever time.Duration = math.MaxInt64

const (
	minLease    = 10 * time.Millisecond
	maxLease    = hold.MaxExtension
	maxName     = 1024
	maxOwner    = 256
	maxMetadata = 4096
	maxCapacity = 1_000_000_000
	maxParts    = 1000

	minTurn        = 100 * time.Microsecond
	maxTurn        = time.Second
	minGracePeriod = 100 * time.Millisecond
	maxGracePeriod = 10 * time.Minute
	maxStopTime    = 24 * time.Hour
	maxHeadStart   = 24 * time.Hour
)

// A ClientOption configures a [Client]. Every [Option] is one, and there sets the
// default for the client's locks.
type ClientOption interface {
	applyToClient(*clientSettings)
}

// An Option configures a lock. A value out of range makes the lock's methods
// return [ErrInvalid].
type Option interface {
	ClientOption
	applyToLock(*settings)
}

type settings struct {
	ttl, maxWait           time.Duration
	minHold, maxHold       time.Duration
	turn, headStart        time.Duration
	runTimeout, retryAfter time.Duration
	stopTime               time.Duration
	renewal                bool
	maxWaiters             int
	reentry                Reentry
	replicas               wire.Replicas
	metadata               string // in URL query encoding
	metadataSize           int
}

type clientSettings struct {
	defaults      settings
	prefix, owner string
	grace         grace.Config
	logger        *slog.Logger
	observers     []func(context.Context, Event)
}

func defaultSettings() settings {
	return settings{ttl: 15 * time.Second, renewal: true, maxWait: Forever, maxHold: Forever, maxWaiters: wire.DefaultLimit}
}

type lockOption func(*settings)

func (o lockOption) applyToLock(s *settings)         { o(s) }
func (o lockOption) applyToClient(s *clientSettings) { o(&s.defaults) }

type clientOption func(*clientSettings)

func (o clientOption) applyToClient(s *clientSettings) { o(s) }

// WithTTL sets the length of the lease, from 10 ms to 30 days. The default is 15 s.
// It is how long a dead holder can block others, not how long a job may take: the
// lease is renewed about every third of it.
func WithTTL(d time.Duration) Option {
	return lockOption(func(s *settings) { s.ttl = d })
}

// WithRenewal turns background renewal on (the default) or off. Without it a
// lease lasts one TTL from its grant, unless [Lease.Extend] is called.
func WithRenewal(on bool) Option {
	return lockOption(func(s *settings) { s.renewal = on })
}

// WithMaxWait limits a call that acquires a lock, but not the work done under it. The
// time includes connecting and the first attempt, so leave room for those. While Redis is down, the
// call keeps trying for all of d. With 0, it makes one attempt, however long that takes, and does not wait.
//
// The default is [Forever]. Such a call waits through an outage only once it has a place in
// the queue. Before that it fails after a second or two, so that it does not hang while Redis is down.
func WithMaxWait(d time.Duration) Option {
	return lockOption(func(s *settings) { s.maxWait = d })
}

// WithMaxHold makes a lease lost d after its grant, so that a job that hangs
// cannot keep the lock. It takes 10 ms to 30 days, or the default, [Forever].
func WithMaxHold(d time.Duration) Option {
	return lockOption(func(s *settings) { s.maxHold = d })
}

// WithStopTime gives the work under a lease d to stop after the lease's context has ended, before anyone else
// enters. Redis keeps the lock for d longer than the lease lasts. That covers failed renewals, the maximum hold,
// expiry with renewal off, [Client.Break] and [Client.Close]. Unlock frees the lock at once, also after a loss.
//
// It takes nothing from the lease, but a dead holder blocks others for its TTL and d, and a hand-over costs one more
// round trip. Only the holder needs it. A nested lease has the stop time of the hold that it shares.
// It takes up to 24 h. The default is 0.
func WithStopTime(d time.Duration) Option {
	return lockOption(func(s *settings) { s.stopTime = d })
}

// WithMinHold keeps the lock taken until d after its grant, although an earlier
// Unlock or Close returns at once. It neither retries a failed run nor survives a crash:
// for a job that must complete, use a [Once]. d may not exceed 30 days or the maximum hold.
// If a second start would be worse than a lost run, make the TTL as long as d.
func WithMinHold(d time.Duration) Option {
	return lockOption(func(s *settings) { s.minHold = d })
}

// WithTurn lets a hold, for d after Redis grants it, also serve this client's other calls on
// that name without a round trip: one after another for a [Mutex], and together for reads.
// It takes 100 µs to 1 s, or the default, 0. Others wait up to d longer for each client ahead
// of them, and see the lock taken for up to d after the last Unlock.
//
// Only calls with equal options share a turn. It has no effect on other kinds of lock, on the
// locks of [All], [Majority], [Any] and [Partitions], or with a minimum hold, a maximum hold or renewal off. So it can
// be a client's default. On a Mutex, Extend, Detach and guarded writes ([Lease.Do]) end the turn.
// The readers of a turn cannot be upgraded or detached, and cannot make guarded writes: give such locks WithTurn(0).
//
// Turns help only with work that is shorter than a round trip. Each call has its own lease, and a Mutex's fences still rise.
// But if Redis loses its data during a turn, they may pass the next holder's. So use no turns where fences must survive that.
func WithTurn(d time.Duration) Option {
	return lockOption(func(s *settings) { s.turn = d })
}

// WithPriority makes a call queue as though it had arrived headStart earlier, up to 24 h.
// It overtakes only those who have waited less than that, so nobody starves. It never
// displaces a holder, and TryLock still never overtakes. The default is 0.
func WithPriority(headStart time.Duration) Option {
	return lockOption(func(s *settings) { s.headStart = headStart })
}

// WithRunTimeout separates the run of a [Once] from the caller that started it. The function
// runs on a goroutine of its own. Its context has the caller's values, and ends after d, when
// the lease is lost, or at [Client.Close]. [Client.Shutdown] lets it finish.
//
// If the caller's context ends first, Do returns that error with ran set, and the run goes on and
// is recorded. A panic is logged with its stack, by [slog.Default] if the client has no logger, and
// reaches the caller if that still waits.
// It takes 10 ms to 30 days, or the default, 0. Other kinds of lock ignore it.
func WithRunTimeout(d time.Duration) Option {
	return lockOption(func(s *settings) { s.runTimeout = d })
}

// WithRetryAfter makes a [Once] share a failure. If the function returns an error or panics,
// that is recorded for d, with up to 1 KiB of its text. Those who wait, and those who call
// within d, get [ErrRunFailed] and run nothing. [Once.Forget] drops the failure.
//
// A run that ended because its caller's context ended, a client closed or one of its leases was lost
// is not such a failure. It takes 10 ms to 30 days, or the default, 0. Other kinds of lock ignore it.
func WithRetryAfter(d time.Duration) Option {
	return lockOption(func(s *settings) { s.retryAfter = d })
}

// WithMaxWaiters makes a call return [ErrQueueFull] when n are already waiting.
// The default is 100,000. A client's calls that wait for one turn or one [Once] count as one.
func WithMaxWaiters(n int) Option {
	return lockOption(func(s *settings) { s.maxWaiters = n })
}

// WithMetadata attaches up to 4 KiB of keys and values to each hold and wait, for
// [Client.Inspect] to show. The map is copied, and replaces the client's default.
func WithMetadata(metadata map[string]string) Option {
	size := 0
	for key, value := range metadata {
		size += len(key) + len(value)
	}
	values := url.Values{}
	if size <= maxMetadata { // More is refused when the lock is used, and need not be copied for that.
		for key, value := range metadata {
			values.Set(key, value)
		}
	}
	encoded := values.Encode()
	return lockOption(func(s *settings) {
		s.metadata = encoded
		s.metadataSize = size
	})
}

// Reentry is what a call does when its context descends, at any depth, from a live
// lease on the same client and name. Goroutines have no identity, so the context
// says who owns a lease. Goroutines that share a hold do not exclude each other.
//
// Except under [ReentryWait]: a read inside a read always shares, since a waiting
// writer would otherwise deadlock it; a write inside a read is [ErrDeadlock];
// permits are never shared; and a nested request that does not share never queues,
// but is granted at once or fails with ErrDeadlock.
//
// context.WithoutCancel keeps a context's lease. So a goroutine that is started with it counts as nested until that
// lease ends, and timing decides whether it gets ErrDeadlock. Give it a context without the lease, or use ReentryWait.
type Reentry int

// The strategies for [WithReentry].
const (
	// ReentryFail returns [ErrDeadlock] at once.
	ReentryFail Reentry = iota
	// ReentryShare returns a nested lease on the same hold and fence, without a
	// round trip. The last Unlock frees the lock.
	ReentryShare
	// ReentryExtend shares, and extends the hold to a full TTL.
	ReentryExtend
	// ReentryWait queues like any other caller.
	ReentryWait
)

// WithReentry sets what a call does when its context descends from a live lease
// on the same client and name. The default is [ReentryFail].
func WithReentry(r Reentry) Option {
	return lockOption(func(s *settings) { s.reentry = r })
}

// WithReplicas makes grants, upgrades and renewals count only once n replicas have
// them, which each may await for timeout (1 ms or more). A grant that they miss is
// given back, with [ErrNotReplicated]. The default is 0 replicas. For a safe failover,
// n must count every replica, including those that cannot be promoted.
func WithReplicas(n int, timeout time.Duration) Option {
	return lockOption(func(s *settings) { s.replicas = wire.Replicas{Count: n, Timeout: timeout} })
}

// WithPrefix sets what goes before a lock's name to make its key, and before the
// name of the client's pub/sub channel. The default is "interlock:". It may be empty.
func WithPrefix(prefix string) ClientOption {
	return clientOption(func(s *clientSettings) { s.prefix = prefix })
}

// WithGracePeriod sets for how long Redis grants nothing after a restart or a failover. A holder that reaches it in
// that time keeps its lease and its fence, even if Redis has forgotten them. Calls that acquire a lock wait for
// the period to end, TryLock too. Renewals and releases do not wait. Give all clients of a server the same period.
//
// By default it is 3 s. On a server that shows no sign of earlier use it is 250 ms, and at most half of the time that
// the caller has. A period that is given here, from 100 ms to 10 min, applies in full to any new server. With one
// as long as the longest lease, even a holder that is cut off is told before a rival enters.
//
// A lease that has used [Lease.Do] or [Lease.Eval] is not kept if Redis has forgotten it, because its data was lost too.
//
// The same mechanism protects locks from eviction. Under a volatile-* policy, a held lock has no expiry while the
// server is near its memory limit. Under an allkeys-* policy with a limit, acquiring a lock is [ErrInvalid].
//
// 0 turns all of this off, and accepts a rare second holder instead. So does a server or a user that does not
// allow INFO in scripts: [Client.Check] says so. miniredis has no grace period.
func WithGracePeriod(d time.Duration) ClientOption {
	return clientOption(func(s *clientSettings) { s.grace = grace.Config{Period: d, Explicit: true} })
}

// WithOwner sets how the client is shown to others, by [Client.Inspect] and in
// [ErrLocked] messages. It takes up to 256 bytes. The default is host:pid.
func WithOwner(owner string) ClientOption {
	return clientOption(func(s *clientSettings) { s.owner = owner })
}

// WithLogger logs each step at Debug level, and lost leases and degraded operation
// at Warn level. Records are written as [WithObserver] delivers events.
func WithLogger(logger *slog.Logger) ClientOption {
	return clientOption(func(s *clientSettings) { s.logger = logger })
}

// WithObserver adds a function that receives every [Event], with a context that has
// the values of the acquiring call's. It may be given several times.
//
// Each observer is called in order on a goroutine of its own, shortly after the
// event, so one that blocks or panics costs no lease. One that falls 65,536 events
// behind misses events. [Client.Close] waits for those not yet delivered.
func WithObserver(observe func(context.Context, Event)) ClientOption {
	return clientOption(func(s *clientSettings) { s.observers = append(s.observers, observe) })
}

func (s *settings) validate() error {
	err := cmp.Or(
		checkDuration("TTL", s.ttl, minLease, maxLease),
		checkDuration("maximum wait", s.maxWait, 0, Forever),
		checkOptionalDuration("turn", s.turn, minTurn, maxTurn),
		checkOptionalDuration("run timeout", s.runTimeout, minLease, maxLease),
		checkOptionalDuration("time before a retry", s.retryAfter, minLease, maxLease),
		checkDuration("stop time", s.stopTime, 0, maxStopTime),
		checkDuration("head start", s.headStart, 0, maxHeadStart),
		checkCount("maximum waiters", int64(s.maxWaiters), 0, math.MaxInt64),
		checkCount("size of the metadata in bytes", int64(s.metadataSize), 0, maxMetadata),
		checkCount("re-entry strategy", int64(s.reentry), int64(ReentryFail), int64(ReentryWait)),
		checkCount("number of replicas", int64(s.replicas.Count), 0, math.MaxInt32),
		checkDuration("replica timeout", s.replicas.Timeout, time.Duration(min(s.replicas.Count, 1))*time.Millisecond, maxLease),
	)
	if err == nil && s.maxHold != Forever {
		err = checkDuration("maximum hold", s.maxHold, minLease, maxLease)
	}
	return cmp.Or(err, checkDuration("minimum hold", s.minHold, 0, min(s.maxHold, maxLease)))
}

func checkName(name string) error {
	return checkCount("length of the name in bytes", int64(len(name)), 1, maxName)
}

func checkCount(what string, n, low, high int64) error {
	if n >= low && n <= high {
		return nil
	}
	if high == math.MaxInt64 {
		return fmt.Errorf("%w: %s is %d, want %d or more", ErrInvalid, what, n, low)
	}
	return fmt.Errorf("%w: %s is %d, want %d to %d", ErrInvalid, what, n, low, high)
}

// checkOptionalDuration also allows 0.
func checkOptionalDuration(what string, d, low, high time.Duration) error {
	if d == 0 {
		return nil
	}
	return checkDuration(what, d, low, high)
}

func checkDuration(what string, d, low, high time.Duration) error {
	if d >= low && d <= high {
		return nil
	}
	limit := high.String()
	switch high {
	case maxLease:
		limit = "30 days (720h)"
	case Forever:
		limit = "Forever"
	}
	return fmt.Errorf("%w: %s is %v, want %v to %s", ErrInvalid, what, d, low, limit)
}
