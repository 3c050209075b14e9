package interlock

import (
	"cmp"
	"context"
	"fmt"
	"net/url"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/inbox"
	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

// A Client makes locks on one Redis deployment. A process needs only one, and it
// is safe for concurrent use. From its first acquisition it keeps one pub/sub
// connection and a few goroutines, until [Client.Close] or [Client.Shutdown]. On a
// Cluster it has another connection to each primary on which it waits.
type Client struct {
	// freeWakers has only wakers whose signal has been received, so no task can still name one of them.
	// Each client has its own, because a channel that was made inside a synctest bubble cannot be used outside it.
	freeWakers *sync.Pool

	defaults settings
	// hasValidDefaults saves a lock without options the time to check them.
	hasValidDefaults bool
	prefix           string
	id               string // names the client's session in each lock
	channel          string
	// holdersChannel is joined after a lost connection. A subscriber tells new clients that the server has been used before.
	holdersChannel string
	grace          grace.Config
	owner          string // in URL query encoding
	invalid        error

	transport *transport.Transport
	inbox     *inbox.Inbox
	shards    *inbox.Shards // has no subscriptions outside a Cluster
	reporter  reporter
	watches   watches

	running       context.Context // ends when closing begins
	beginClosing  context.CancelFunc
	closeCalled   atomic.Bool
	closeReturned chan struct{}

	// mu guards the rest. Only update takes it.
	mu       sync.Mutex
	table    *hold.Table
	timer    *time.Timer // for all of the table's timers
	timerDue time.Time   // zero while the timer is not set
}

// New returns a Client that uses rdb: a single server, Sentinel or Cluster, bare or
// embedded in a wrapper. It does no I/O, and a bad argument causes [ErrInvalid] on first use.
//
// Commands go through the wrapper and the hooks of rdb, as far as go-redis allows. A pipeline skips the wrapper's
// Process, and on a Cluster SCAN, WAIT and sharded subscriptions go straight to a node. A full-duplex AutoPipeline
// cannot follow a failover, so the client behind it is used. Inside a wrapper it is ErrInvalid.
func New(rdb redis.UniversalClient, opts ...ClientOption) *Client {
	s, invalid := newClientSettings(opts)
	target, err := transport.Open(rdb)
	if err != nil && invalid == nil {
		invalid = withReason(ErrInvalid, err.Error())
	}
	c := &Client{
		freeWakers:       newWakerPool(),
		defaults:         s.defaults,
		hasValidDefaults: s.defaults.validate() == nil,
		prefix:           s.prefix,
		id:               wire.NewToken(),
		owner:            url.QueryEscape(s.owner),
		invalid:          invalid,
		transport:        transport.New(target),
		reporter:         reporter{logger: s.logger, observers: s.observers, queues: make([]jobQueue, len(s.observers))},
		watches:          watches{byKey: map[string]*watch{}},
		closeReturned:    make(chan struct{}),
	}
	c.channel = c.prefix + c.id
	c.transport.KeyPrefix = c.prefix
	c.transport.EchoChannel = c.channel
	c.holdersChannel = c.prefix + "#holders"
	c.grace = s.grace
	c.grace.Channel = c.holdersChannel
	if c.grace.Period > 0 {
		c.transport.Epochs = grace.NewTracker(c.grace)
	}
	c.transport.Outages = c.reporter.outages(c.transport.Target)
	c.running, c.beginClosing = context.WithCancel(context.Background())
	c.table = hold.NewTable(hold.Config{
		ClientID:     c.id,
		PrefixLength: len(c.prefix),
		NewToken:     wire.NewToken,
		Observed:     c.reporter.active(),
	})

	c.shards = inbox.NewShards(c.channel, inbox.ShardOwner{Primary: c.transport.Primary, Message: c.onMessage, Lost: c.onShardLost})
	kind := inbox.Plain
	if target.IsCluster() {
		kind = inbox.PlainInCluster
		c.transport.Shard = c.shards.Suffix
	}
	c.inbox = inbox.New(rdb, kind, inbox.Owner{
		Message:    c.onMessage,
		Subscribed: c.onSubscribed,
		Failed:     c.onUnsubscribed,
		Needed:     c.needsMessages,
		Urgent:     c.watchesEpochs,
	})
	return c
}

// newClientSettings applies the options. If one is bad, the settings are still safe to make a client with.
func newClientSettings(opts []ClientOption) (s clientSettings, invalid error) {
	s = clientSettings{defaults: defaultSettings(), prefix: "interlock:", owner: defaultOwner()}
	s.grace.Period = grace.DefaultPeriod
	for _, opt := range opts {
		if opt == nil {
			invalid = errNilOption
			continue
		}
		opt.applyToClient(&s)
	}
	if slices.ContainsFunc(s.observers, func(observe func(context.Context, Event)) bool { return observe == nil }) {
		invalid = withReason(ErrInvalid, "an observer is nil")
		s.observers = nil
	}
	if err := checkCount("length of the owner in bytes", int64(len(s.owner)), 0, maxOwner); err != nil {
		invalid = err
		s.owner = ""
	}
	if err := checkOptionalDuration("grace period", s.grace.Period, minGracePeriod, maxGracePeriod); err != nil {
		invalid = err
	}
	return s, invalid
}

var (
	errNilOption = withReason(ErrInvalid, "an option is nil")
	errNoClient  = withReason(ErrInvalid, "the Client was not made by New")
)

var defaultOwner = sync.OnceValue(func() string {
	host, _ := os.Hostname() // Without one, the pid still tells something.
	return fmt.Sprintf("%.200s:%d", host, os.Getpid())
})

func (c *Client) isValid() bool { return c != nil && c.transport != nil }

// check returns why the client cannot be used with ctx, or nil. invalid is the error in the call's arguments, if any.
func (c *Client) check(ctx context.Context, invalid error) error {
	if !c.isValid() {
		return errNoClient
	}
	if err := cmp.Or(c.invalid, invalid); err != nil {
		return err
	}
	if c.running.Err() != nil {
		return ErrClosed
	}
	return contextError(ctx)
}

// Shutdown closes the client gracefully. It fails waiters and new calls with
// [ErrClosed], and cancels the context of each lease with that cause. The leases
// stay held and renewed until their holders unlock them or ctx ends. Then it calls
// [Client.Close]. If ctx ended first, the error matches ctx's.
func (c *Client) Shutdown(ctx context.Context) error {
	if ctx == nil || !c.isValid() {
		return fmt.Errorf("interlock: shut down: %w", c.check(ctx, contextError(ctx)))
	}
	c.beginClosing()
	if _, done := c.await(ctx, (*hold.Table).Drain); !done {
		return joinErrors(fmt.Errorf("interlock: shut down with leases still held: %w", ctx.Err()), c.Close())
	}
	return c.Close()
}

// Close fails waiters and new calls with [ErrClosed], cancels every lease and
// releases it, within 2 s. It never releases under a WithLock whose fn is still
// running, nor a lease with [WithStopTime]: such a hold is no longer renewed, and ends when it is unlocked or expires.
//
// An error means that some hold or place was left to expire. Later calls wait for
// the first, and return nil. The Redis client stays open; close it afterwards.
func (c *Client) Close() error {
	if !c.isValid() {
		return fmt.Errorf("interlock: close: %w", errNoClient)
	}
	// This is not a sync.Once, because waiting on a mutex would stop the clock of testing/synctest.
	if c.closeCalled.Swap(true) {
		<-c.closeReturned
		return nil
	}
	defer close(c.closeReturned)
	ctx, cancel := context.WithTimeout(context.Background(), hold.CloseTimeout+2*hold.CleanupWait) // The extra time is for delivering the last events.
	defer cancel()

	// These are two updates, because the leases' contexts must have ended before their locks are released.
	c.beginClosing()
	c.update(func(t *hold.Table) { t.Drain() })
	err := c.complete(context.Background(), (*hold.Table).Close).Err()
	c.inbox.Close(ctx)
	c.shards.Close(ctx)
	c.transport.Close()
	c.reporter.flush(ctx)
	if err != nil {
		return fmt.Errorf("interlock: close: some locks are left to expire: %w", err)
	}
	return nil
}
