package transport_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/redis/go-redis/v9/maintnotifications"

	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

// The servers' addresses are only names: all connections are in memory.
const primaryA, primaryB = "127.0.0.2:7001", "127.0.0.3:7002"

// oneBatch is a pool size that allows one batch in flight, so that the order of batches is fixed.
const oneBatch = 2

var (
	acquire = wire.Call{Key: "acquire", Priority: wire.PriorityAcquire, Retry: wire.RetryTransient}
	release = wire.Call{Key: "release", Priority: wire.PriorityRelease, Retry: wire.RetryTransient}
	renewal = wire.Call{Key: "renewal", Priority: wire.PriorityRenew, Retry: wire.RetryTransient}
)

type clientKind int

const (
	hookedClient    clientKind = iota // the server answers in a hook
	connectedClient                   // the server answers on connections
	clusterClient                     // a hook answers the cluster client, and connections answer the clients of its nodes
	unknownClient                     // a hookedClient inside a wrapper that hides it
)

// A setup describes the client and the network of a test.
type setup struct {
	kind      clientKind
	roundTrip time.Duration
	poolSize  int // 20 if not set
	options   func(*redis.Options)
	// userHook runs before the hook that answers. If it fails, the commands are not written.
	userHook hook
}

// A fixture is a Transport with a fake server, in virtual time.
type fixture struct {
	*testing.T
	*server
	transport *transport.Transport
	client    *redis.Client // in a cluster, the client of primaryA
	cluster   *fakeCluster
	calls     []*call
}

// run runs test. It also fails if a goroutine is left after the Transport has been closed.
func (s setup) run(t *testing.T, test func(*fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{T: t, server: &server{start: time.Now(), roundTrip: s.roundTrip, open: map[string]int{}}}
		f.answerAll(reply{})
		target, err := transport.Open(s.newClient(f))
		if err != nil {
			t.Fatal(err)
		}
		f.transport = transport.New(target)
		defer func() {
			synctest.Wait()
			for _, c := range f.calls {
				select {
				case <-c.done:
				default:
					c.Withdraw()
				}
			}
			f.transport.Close()
			time.Sleep(2 * hang) // The attempts that are in flight end.
		}()
		test(f)
	})
}

func (s setup) newClient(f *fixture) redis.UniversalClient {
	answer := hook(func(cmds []redis.Cmder) error {
		if s.userHook != nil {
			if err := s.userHook(cmds); err != nil {
				return err
			}
		}
		return f.serveCommands(cmds)
	})
	f.client = s.newNode(f, primaryA)
	switch s.kind {
	case connectedClient:
		return f.client
	case clusterClient:
		f.cluster = &fakeCluster{a: f.client, b: s.newNode(f, primaryB)}
		f.cluster.ClusterClient = closeLater(f.T, redis.NewClusterClient(&redis.ClusterOptions{Dialer: f.dial}))
		f.cluster.AddHook(answer)
		return f.cluster
	}
	f.client.AddHook(answer)
	if s.kind == unknownClient {
		return hide(f.client)
	}
	return f.client
}

func (s setup) newNode(f *fixture, addr string) *redis.Client {
	options := &redis.Options{
		Addr: addr, Dialer: f.dial, Protocol: 2, PoolSize: cmp.Or(s.poolSize, 20), ReadTimeout: time.Minute,
		MaintNotificationsConfig: &maintnotifications.Config{Mode: maintnotifications.ModeDisabled},
	}
	if s.options != nil {
		s.options(options)
	}
	return closeLater(f.T, redis.NewClient(options))
}

func closeLater[C redis.UniversalClient](t *testing.T, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

// hide wraps a client so that Open cannot find it. Open looks only through a few hundred embedded fields.
func hide(client redis.UniversalClient) redis.UniversalClient {
	for range 1000 {
		client = struct{ redis.UniversalClient }{client}
	}
	return client
}

// A fakeCluster has the keys that begin with "b" on primaryB, and all others on primaryA.
type fakeCluster struct {
	*redis.ClusterClient
	a, b *redis.Client
	// reloads counts those that go-redis runs one at a time, and ownReloads the others.
	reloads, ownReloads atomic.Int64
	// While slotsUnknown is set, a search for a primary fails after 100 ms.
	slotsUnknown atomic.Bool
}

var errNoSlots = errors.New("the slots are unknown")

func (c *fakeCluster) MasterForKey(_ context.Context, key string) (*redis.Client, error) {
	if c.slotsUnknown.Load() {
		time.Sleep(100 * ms)
		return nil, errNoSlots
	}
	if strings.HasPrefix(key, "b") {
		return c.b, nil
	}
	return c.a, nil
}

func (c *fakeCluster) ReloadState(context.Context) { c.reloads.Add(1) }

func (c *fakeCluster) ForEachMaster(context.Context, func(context.Context, *redis.Client) error) error {
	c.ownReloads.Add(1)
	return nil
}

// A call is a call that was sent, with the results that its caller has received.
type call struct {
	*transport.Call
	t    *testing.T
	done chan struct{}

	mu      sync.Mutex
	results []wire.Result
}

// Report panics if a call gets two final results.
func (c *call) Report(r *wire.Result) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.results = append(c.results, *r)
	if r.Final {
		close(c.done)
	}
}

// reported returns the results so far.
func (c *call) reported() []wire.Result {
	synctest.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.Clone(c.results)
}

// final waits for the final result.
func (c *call) final() wire.Result {
	select {
	case <-c.done:
	case <-time.After(hang / 2):
		c.t.Helper()
		c.t.Fatalf("the call for %q got no final result", c.Key)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.results[len(c.results)-1]
}

func (f *fixture) send(spec wire.Call) *call {
	if spec.Op == nil {
		spec.Op = &wire.Advance{}
	}
	c := &call{t: f.T, done: make(chan struct{})}
	f.calls = append(f.calls, c)
	c.Call = f.transport.Send(&spec, c.Report)
	return c
}

// start sends a call in a batch of its own, if the lane has room for a batch.
// With a pool of oneBatch, later calls then wait in the lane until it is answered.
func (f *fixture) start(spec wire.Call) *call {
	c := f.send(spec)
	synctest.Wait()
	return c
}

func (f *fixture) sendMany(n int, spec wire.Call) (all []*call) {
	for range n {
		all = append(all, f.send(spec))
	}
	return all
}

// succeed waits until the calls have succeeded, and returns how long that took.
func (f *fixture) succeed(all ...*call) time.Duration {
	f.Helper()
	start := time.Now()
	for _, c := range all {
		if err := c.final().Err; err != nil {
			f.Fatalf("the call for %q failed: %v", c.Key, err)
		}
	}
	return time.Since(start)
}

// warmUp makes one call, so that the round trip is measured, and then resets the server's record.
func (f *fixture) warmUp() {
	f.succeed(f.send(acquire))
	f.reset()
}

func withKey(spec wire.Call, key string) wire.Call {
	spec.Key = key
	return spec
}

func withReplicas(spec wire.Call, count int, timeout time.Duration) wire.Call {
	spec.Replicas = wire.Replicas{Count: count, Timeout: timeout}
	return spec
}

func collect[From, To any](all []From, convert func(From) To) []To {
	converted := make([]To, len(all))
	for i, each := range all {
		converted[i] = convert(each)
	}
	return converted
}

func keys(all []request) []string  { return collect(all, request.key) }
func names(all []request) []string { return collect(all, request.name) }

// times returns when the requests arrived, in milliseconds.
func times(all []request) []int64 {
	return collect(all, func(r request) int64 { return r.at.Milliseconds() })
}

func expect[T comparable](f testing.TB, what string, got, want T) {
	f.Helper()
	if got != want {
		f.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func expectList[T comparable](f testing.TB, what string, got []T, want ...T) {
	f.Helper()
	if !slices.Equal(got, want) {
		f.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func expectBetween[T cmp.Ordered](f testing.TB, what string, got, least, most T) {
	f.Helper()
	if got < least || got > most {
		f.Errorf("%s: got %v, want %v to %v", what, got, least, most)
	}
}

// An outcome is the part of a result that says how a call has ended.
type outcome struct {
	failed, final, permanent, mayHaveRun bool
}

func expectOutcome(f testing.TB, r wire.Result, want outcome) {
	f.Helper()
	if got := (outcome{r.Err != nil, r.Final, r.Permanent, r.MayHaveRun}); got != want {
		f.Errorf("got %+v with the error %v, want %+v", got, r.Err, want)
	}
}
