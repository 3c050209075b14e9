package interlock

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/url"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/inbox"
	"github.com/interlock/interlock/internal/transport"
)

// A Client makes locks on one Redis deployment. A process needs only one, and it
// is safe for concurrent use. From its first acquisition it keeps one pub/sub
// connection and a few goroutines, until [Client.Close] or [Client.Shutdown].
type Client struct {
	rdb      redis.UniversalClient
	defaults settings
	prefix   string
	id       string // names the client's channel, and its session in each lock
	owner    string // as it travels
	invalid  error

	transport   *transport.Transport
	inbox       *inbox.Inbox
	reporter    reporter
	waiting     heartbeats
	warned      atomic.Bool // about pub/sub
	born        time.Time
	silentSince atomic.Int64 // nanoseconds after born; 0 after an answer

	mu        sync.Mutex
	holds     registry[hold]     // by token, from before the first request
	giveBacks registry[exchange] // by a handle's token: the undoing of a failed Resume
	closing   chan struct{}      // closed under mu: no more holds

	// Close waits for these: registered holds, and requests that must still reach Redis.
	unfinished, exchanges tally
	closeCalled, closed   atomic.Bool
	closeReturned         chan struct{}
}

// New returns a Client that uses rdb: a single server, Sentinel or Cluster. It
// does no I/O, and a bad argument surfaces as [ErrInvalid] on first use.
func New(rdb redis.UniversalClient, opts ...ClientOption) *Client {
	s := clientSettings{defaults: defaultSettings(), prefix: "interlock:", owner: defaultOwner()}
	invalid := checkRedis(rdb)
	for _, opt := range opts {
		if opt == nil {
			invalid = errNilOption
			continue
		}
		opt.applyToClient(&s)
	}
	if slices.ContainsFunc(s.observers, func(observe func(context.Context, Event)) bool { return observe == nil }) {
		invalid, s.observers = because(ErrInvalid, "an observer is nil"), nil
	}
	c := &Client{
		rdb: rdb, defaults: s.defaults, prefix: s.prefix, id: newToken(), owner: url.QueryEscape(s.owner),
		invalid:       cmp.Or(invalid, checkCount("length of the owner in bytes", int64(len(s.owner)), 0, maxOwner)),
		transport:     transport.New(rdb, script),
		closing:       make(chan struct{}),
		closeReturned: make(chan struct{}),
		born:          time.Now(),
	}
	c.reporter.init(s.logger, s.observers)
	c.inbox = inbox.New(rdb, c.prefix+c.id, inbox.Owner{
		Message: c.deliver, Subscribed: c.catchUp, Failed: c.subscriptionFailed, Needed: c.hasHolds,
	})
	return c
}

var errNilOption = because(ErrInvalid, "an option is nil")

var defaultOwner = sync.OnceValue(func() string {
	host, _ := os.Hostname() // Without one, the pid still tells something.
	return fmt.Sprintf("%.200s:%d", host, os.Getpid())
})

func checkRedis(rdb redis.UniversalClient) error {
	switch rdb.(type) {
	case interface{ SetAddrs(map[string]string) }:
		return because(ErrInvalid, "a redis.Ring moves keys when a shard is down, which admits a second holder")
	case *redis.MultiDBClient:
		return because(ErrInvalid, "a redis.MultiDBClient switches between databases, which admits a second holder")
	}
	if rdb == nil || isNilPointer(reflect.ValueOf(rdb)) {
		return because(ErrInvalid, "the Redis client is nil")
	}
	return nil
}

func isNilPointer(v reflect.Value) bool { return v.Kind() == reflect.Pointer && v.IsNil() }

// register lets messages and Close find a hold.
func (c *Client) register(h *hold) error {
	c.mu.Lock()
	err := c.usable()
	if err == nil {
		c.holds.put(h.token, h)
		c.unfinished.add()
	}
	c.mu.Unlock()
	if err == nil {
		c.inbox.Open()
	}
	return err
}

func (c *Client) forget(h *hold) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.holds.remove(h.token) {
		c.unfinished.done()
	}
}

func (c *Client) allHolds() []*hold {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Collect(maps.Values(c.holds.items))
}

func (c *Client) hasHolds() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.holds.items) > 0
}

func (c *Client) findHold(token string) *hold {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.holds.items[token]
}

// deliver handles a published message. One for an unknown token is late, or an echo.
func (c *Client) deliver(message string) {
	token, text, _ := strings.Cut(message, " ")
	h := c.findHold(token)
	if h == nil {
		return
	}
	switch r := parseReply(text); r.status {
	case statusHeld:
		h.tell(&r)
	case statusGone:
		h.lose(errBroken)
	default:
		c.waiting.expect(h, r.left())
	}
}

// catchUp looks for whatever was published while the client was not subscribed.
func (c *Client) catchUp() {
	c.waiting.beatAll()
	for _, h := range c.allHolds() {
		h.verifySoon()
	}
}

func (c *Client) subscriptionFailed(err error) {
	transport.Rediscover(c.rdb)
	if !c.warned.Swap(true) {
		c.reporter.warn("no pub/sub: waiters poll every 100 ms until it works", "", err)
	}
}
