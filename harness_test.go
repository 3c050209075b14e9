package interlock_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/logging"
	"go.uber.org/goleak"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/memredis"
	"github.com/interlock/interlock/internal/redistest"
)

// roles are the programs that the test binary runs as a child process.
var roles = map[string]func(args []string){}

const roleVariable = "INTERLOCK_TEST_ROLE"

func TestMain(m *testing.M) {
	logging.Disable()
	if role := os.Getenv(roleVariable); role != "" {
		roles[role](os.Args[1:])
		return
	}
	// The parallel tests mostly wait for leases to expire. A flag on the command line still wins.
	if err := flag.Set("test.parallel", "8"); err != nil {
		panic(err)
	}
	var servers []*memredis.Server
	for range 3 {
		server := memredis.New()
		servers, independentServers = append(servers, server), append(independentServers, redis.NewClient(memredis.Options(server.Connect)))
	}
	rdb = independentServers[0]
	code := m.Run()
	for i, server := range servers {
		_ = independentServers[i].Close()
		server.Close()
	}
	if err := goleak.Find(); code == 0 && err != nil {
		log.Fatal(err)
	}
}

// These serve the examples.
var (
	rdb                *redis.Client
	independentServers []*redis.Client
)

var background = context.Background()

// never is a TTL that no test outlives, so a test that came to rely on an expiry would fail.
var never = interlock.WithTTL(time.Hour)

// A world is one test's Redis. A virtual one is miniredis inside a synctest bubble,
// where time is exact and a leaked goroutine fails the test.
type world struct {
	*testing.T
	mem    *memredis.Server
	server *redistest.Server
	admin  *redis.Client
	// tune adjusts the go-redis options of each new node.
	tune func(*redis.Options)
}

func virtually(t *testing.T, test func(*world)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		// Calls that were walked away from run into their timeouts.
		t.Cleanup(func() { time.Sleep(time.Minute) })
		test(virtualWorld(t))
	})
}

func virtualWorld(t *testing.T) *world {
	w := &world{T: t, mem: memredis.New(), tune: func(*redis.Options) {}}
	w.admin = redis.NewClient(memredis.Options(w.mem.Connect))
	t.Cleanup(func() {
		_ = w.admin.Close()
		w.mem.Close()
	})
	return w
}

func realWorld(t *testing.T, args ...string) *world {
	t.Helper()
	server := redistest.Start(t, args...)
	return &world{T: t, server: server, admin: server.Admin, tune: func(*redis.Options) {}}
}

// busily runs a test on both back ends, with the machine to itself.
func busily(t *testing.T, test func(*world)) {
	t.Run("miniredis", func(t *testing.T) { virtually(t, test) })
	t.Run("redis", func(t *testing.T) { test(realWorld(t)) })
}

// everywhere runs a test on both back ends, beside other tests.
func everywhere(t *testing.T, test func(*world)) {
	t.Parallel()
	busily(t, test)
}

// A kind makes a lock that admits one holder.
type kind func(n *node, name string, opts ...interlock.Option) interlock.Locker

var kinds = []struct {
	name string
	make kind
}{
	{"Mutex", func(n *node, name string, o ...interlock.Option) interlock.Locker { return n.Mutex(name, o...) }},
	{"Queue", func(n *node, name string, o ...interlock.Option) interlock.Locker { return n.Queue(name, o...) }},
	{"Semaphore", func(n *node, name string, o ...interlock.Option) interlock.Locker { return n.Semaphore(name, 1, o...) }},
	{"RWMutex", func(n *node, name string, o ...interlock.Option) interlock.Locker { return n.RWMutex(name, o...) }},
}

func eachKind(t *testing.T, run func(*testing.T, func(*world)), test func(*world, kind)) {
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) { run(t, func(w *world) { test(w, k.make) }) })
	}
}

// contract runs a test on every kind and both back ends.
func contract(t *testing.T, test func(*world, kind)) {
	t.Parallel()
	eachKind(t, everywhere, test)
}

// A node is one process's client, behind a proxy of its own.
type node struct {
	*interlock.Client
	rdb   redis.UniversalClient
	proxy *redistest.Proxy
	w     *world
	// commands counts what the node sends.
	commands atomic.Int64

	mu      sync.Mutex
	events  []interlock.Event
	changed chan struct{}
}

func (w *world) node(opts ...interlock.ClientOption) *node {
	w.Helper()
	var proxy *redistest.Proxy
	var options *redis.Options
	if w.mem != nil {
		proxy = redistest.NewProxy(w, w.mem.Connect)
		options = memredis.Options(proxy.Connect)
	} else {
		proxy = w.server.Proxy()
		options = &redis.Options{Addr: proxy.Addr}
	}
	w.tune(options)
	n := w.nodeOn(redis.NewClient(options), opts...)
	n.proxy = proxy
	return n
}

func (w *world) nodeOn(rdb redis.UniversalClient, opts ...interlock.ClientOption) *node {
	n := &node{rdb: rdb, w: w, changed: make(chan struct{})}
	rdb.AddHook(n)
	n.Client = interlock.New(rdb, append([]interlock.ClientOption{interlock.WithObserver(n.record)}, opts...)...)
	w.Cleanup(n.die)
	return n
}

// ready returns a node whose script is loaded and whose subscription is confirmed.
func (w *world) ready(opts ...interlock.ClientOption) *node {
	w.Helper()
	return w.node(opts...).warm()
}

func (n *node) warm() *node {
	n.w.Helper()
	n.w.unlock(n.w.lock(n.Mutex("warm-up", never, interlock.WithMinHold(0), interlock.WithReplicas(0, 0))))
	n.w.until("the node has subscribed", func() bool { return interlock.Listening(n.Client) })
	n.await(interlock.EventReleased, 1)
	time.Sleep(ms) // In virtual time too, what follows is after the subscription.
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = nil
	return n
}

// die stops the node without a word to Redis.
func (n *node) die() {
	_ = n.rdb.Close()
	_ = n.Close()
}

func (n *node) DialHook(next redis.DialHook) redis.DialHook { return next }

func (n *node) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		n.count(cmd)
		return next(ctx, cmd)
	}
}

func (n *node) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		n.count(cmds...)
		return next(ctx, cmds)
	}
}

func (n *node) count(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if cmd.Name() != "hello" && cmd.Name() != "client" { // These open a connection.
			n.commands.Add(1)
		}
	}
}

func (n *node) record(_ context.Context, e interlock.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = append(n.events, e)
	close(n.changed)
	n.changed = make(chan struct{})
}

func (n *node) seen(kind interlock.EventKind) (events []interlock.Event, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, e := range n.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events, n.changed
}

// await returns the node's count'th event of a kind, once there is one.
func (n *node) await(kind interlock.EventKind, count int) interlock.Event {
	n.w.Helper()
	for {
		events, changed := n.seen(kind)
		if len(events) >= count {
			return events[count-1]
		}
		lost, _ := n.seen(interlock.EventLost)
		n.w.wait(changed, fmt.Sprintf("%s event %d; losses so far: %v", kind, count, lost))
	}
}

// An attempt is a call that runs in the background.
type attempt struct {
	w      *world
	cancel context.CancelFunc
	done   chan struct{}
	lease  *interlock.Lease
	err    error
}

func (w *world) begin(call func(context.Context) (*interlock.Lease, error)) *attempt {
	ctx, cancel := context.WithCancel(background)
	a := &attempt{w: w, cancel: cancel, done: make(chan struct{})}
	go func() {
		defer close(a.done)
		a.lease, a.err = call(ctx)
	}()
	w.Cleanup(cancel)
	return a
}

// do is begin for a call that returns only an error.
func (w *world) do(call func(context.Context) error) *attempt {
	return w.begin(func(ctx context.Context) (*interlock.Lease, error) { return nil, call(ctx) })
}

// queue returns once a Lock on the node has joined a queue.
func (n *node) queue(l interlock.Locker) *attempt {
	n.w.Helper()
	return n.queueCall(l.Lock)
}

func (n *node) queueCall(call func(context.Context) (*interlock.Lease, error)) *attempt {
	n.w.Helper()
	before, _ := n.seen(interlock.EventQueued)
	a := n.w.begin(call)
	n.await(interlock.EventQueued, len(before)+1)
	return a
}

func (a *attempt) result() error {
	a.w.Helper()
	a.w.wait(a.done, "a call to return")
	return a.err
}

func (a *attempt) granted() *interlock.Lease {
	a.w.Helper()
	a.w.ok(a.result())
	return a.lease
}

func (a *attempt) stillWaiting() {
	a.w.Helper()
	if a.w.mem != nil {
		synctest.Wait()
	}
	select {
	case <-a.done:
		a.w.Fatalf("the call should be waiting, and returned %v", a.err)
	default:
	}
}

func (w *world) wait(event <-chan struct{}, what string) {
	w.Helper()
	select {
	case <-event:
	case <-time.After(redistest.Patience):
		w.Fatalf("gave up waiting for %s", what)
	}
}

func (w *world) until(what string, reached func() bool) {
	w.Helper()
	redistest.Until(w, what, reached)
}

func (w *world) lock(l interlock.Locker) *interlock.Lease {
	w.Helper()
	return w.begin(l.Lock).granted()
}

func (w *world) must(lease *interlock.Lease, err error) *interlock.Lease {
	w.Helper()
	w.ok(err)
	return lease
}

func (w *world) unlock(leases ...*interlock.Lease) {
	w.Helper()
	for _, lease := range leases {
		w.ok(lease.Unlock(background))
	}
}

// lost waits for a lease's context to end through loss.
func (w *world) lost(lease *interlock.Lease) {
	w.Helper()
	w.wait(lease.Context().Done(), "the lease to be lost")
	w.is(context.Cause(lease.Context()), interlock.ErrLeaseLost)
	w.is(lease.Err(), interlock.ErrLeaseLost)
}

func (w *world) taken(l interlock.Locker) {
	w.Helper()
	_, err := l.TryLock(background)
	w.is(err, interlock.ErrLocked)
}

func (w *world) free(l interlock.Locker) {
	w.Helper()
	w.unlock(w.must(l.TryLock(background)))
}

// empty waits for Redis to have no key. With TTLs of never, it fails on a stray hold.
func (w *world) empty() {
	w.Helper()
	w.until("Redis has no key", func() bool {
		keys, err := w.admin.Keys(background, "*").Result()
		return err == nil && len(keys) == 0
	})
}

func (n *node) state(name string) interlock.State {
	n.w.Helper()
	s, err := n.Inspect(background, name)
	n.w.ok(err)
	return s
}

func (w *world) ok(err error) {
	w.Helper()
	if err != nil {
		w.Fatalf("unexpected error: %v", err)
	}
}

func (w *world) is(err error, targets ...error) {
	w.Helper()
	for _, target := range targets {
		if !errors.Is(err, target) {
			w.Fatalf("got the error %v, want %v", err, target)
		}
	}
}

func (w *world) isNot(err, target error) {
	w.Helper()
	if err == nil || errors.Is(err, target) {
		w.Fatalf("got the error %v, want one that is not %v", err, target)
	}
}

func (w *world) says(err error, parts ...string) {
	w.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			w.Fatalf("got the error %v, want it to say %q", err, part)
		}
	}
}

func (w *world) assert(holds bool, format string, args ...any) {
	w.Helper()
	if !holds {
		w.Fatalf(format, args...)
	}
}

// took checks the time since start. A busy machine can only add to it, so the
// upper bound is checked in virtual time alone.
func (w *world) took(start time.Time, atLeast, atMost time.Duration) {
	w.Helper()
	if d := time.Since(start); d < atLeast || w.mem != nil && d > atMost {
		w.Fatalf("it took %v, want %v to %v", d, atLeast, atMost)
	}
}

// rounds is how often to repeat a race. miniredis is too slow for the full count.
func (w *world) rounds(n int) int {
	if w.mem != nil {
		return n / 20
	}
	return n
}

// together runs n functions at once, and fails on the first error.
func (w *world) together(n int, fn func(i int) error) {
	w.Helper()
	errs := make([]error, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { errs[i] = fn(i) })
	}
	wg.Wait()
	for _, err := range errs {
		w.ok(err)
	}
}

func (w *world) timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(background, d)
	w.Cleanup(cancel)
	return ctx
}

func failure(_ *interlock.Lease, err error) error { return err }

func nothing(context.Context) error { return nil }
