package locktest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A Node represents one process: an interlock client that reaches Redis through its own fault proxy.
type Node struct {
	*interlock.Client
	Redis redis.UniversalClient
	Proxy *redistest.Proxy
	w     *World
	// Commands counts the commands that the node sends. Received counts the bytes of its string replies.
	Commands, Received atomic.Int64

	mu      sync.Mutex
	events  []interlock.Event
	changed chan struct{}
}

// Node returns a new node behind a proxy of its own.
func (w *World) Node(opts ...interlock.ClientOption) *Node {
	w.Helper()
	var proxy *redistest.Proxy
	var options *redis.Options
	if w.Mem != nil {
		proxy = redistest.NewProxy(w, w.Mem.Connect)
		options = memredis.Options(proxy.Connect)
	} else {
		proxy = w.Server.Proxy()
		options = &redis.Options{Addr: proxy.Addr}
	}
	w.Tune(options)
	connect := redis.NewClient
	if w.Shards != nil {
		connect = redistest.TwemproxyClient
	}
	n := w.NodeOn(connect(options), opts...)
	n.Proxy = proxy
	return n
}

// NodeOn returns a node that uses rdb, and closes it with the test.
func (w *World) NodeOn(rdb redis.UniversalClient, opts ...interlock.ClientOption) *Node {
	n := &Node{Redis: rdb, w: w, changed: make(chan struct{})}
	rdb.AddHook(n)
	n.Client = interlock.New(rdb, append([]interlock.ClientOption{interlock.WithObserver(n.record)}, opts...)...)
	w.Cleanup(n.Crash)
	return n
}

// Ready returns a node whose script is loaded and whose subscription is confirmed.
func (w *World) Ready(opts ...interlock.ClientOption) *Node {
	w.Helper()
	return w.Node(opts...).Warm()
}

// Warm loads the scripts and subscribes by taking a lock once. It then clears the recorded events.
func (n *Node) Warm() *Node {
	n.w.Helper()
	names := []string{"warm-up"}
	if n.w.Shards != nil {
		names = []string{"warm-up 0", "warm-up 1"} // One on each shard.
	}
	for _, name := range names {
		n.w.Unlock(n.w.Lock(n.Mutex(name, LongTTL, interlock.WithMinHold(0), interlock.WithReplicas(0, 0))))
	}
	n.w.Until("the node has subscribed", func() bool { return n.w.Shards != nil || n.Gauges().Listening })
	n.Await(interlock.EventReleased, len(names))
	time.Sleep(time.Millisecond) // Advance the clock, so that even in virtual time the test starts after the subscription.
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = nil
	return n
}

// Crash stops the node as if its process had died: it sends nothing to Redis, so its holds remain.
func (n *Node) Crash() {
	_ = n.Redis.Close()
	_ = n.Close()
}

// DialHook implements redis.Hook.
func (n *Node) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessHook implements redis.Hook.
func (n *Node) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		n.count(cmd)
		defer n.measure(cmd)
		return next(ctx, cmd)
	}
}

// ProcessPipelineHook implements redis.Hook.
func (n *Node) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		n.count(cmds...)
		defer n.measure(cmds...)
		return next(ctx, cmds)
	}
}

func (n *Node) count(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if cmd.Name() != "hello" && cmd.Name() != "client" { // go-redis sends these to set up a connection.
			n.Commands.Add(1)
		}
	}
}

func (n *Node) measure(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if text, ok := cmd.(interface{ Val() string }); ok {
			n.Received.Add(int64(len(text.Val())))
		}
	}
}

func (n *Node) record(_ context.Context, e interlock.Event) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = append(n.events, e)
	close(n.changed)
	n.changed = make(chan struct{})
}

// Seen returns the node's events of a kind, and a channel that the next event closes.
func (n *Node) Seen(kind interlock.EventKind) (events []interlock.Event, changed <-chan struct{}) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for _, e := range n.events {
		if e.Kind == kind {
			events = append(events, e)
		}
	}
	return events, n.changed
}

// Await waits until the node has count events of the kind, and returns the last of those.
func (n *Node) Await(kind interlock.EventKind, count int) interlock.Event {
	n.w.Helper()
	for {
		events, changed := n.Seen(kind)
		if len(events) >= count {
			return events[count-1]
		}
		lost, _ := n.Seen(interlock.EventLost)
		n.w.Wait(changed, fmt.Sprintf("%s event %d; losses so far: %v", kind, count, lost))
	}
}

// State returns the result of Inspect, which must succeed.
func (n *Node) State(name string) interlock.State {
	n.w.Helper()
	s, err := n.Inspect(background, name)
	n.w.OK(err)
	return s
}

// ClusterNode returns a node on a Cluster, which may read from replicas.
func ClusterNode(w *World, c *redistest.Cluster, opts ...interlock.ClientOption) *Node {
	return w.NodeOn(redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), ReadOnly: true, RouteRandomly: true}), opts...)
}

// Names returns the sorted names of the locks that match pattern.
func (n *Node) Names(pattern string) (names []string) {
	n.w.Helper()
	for s, err := range n.List(background, pattern) {
		n.w.OK(err)
		names = append(names, s.Name)
	}
	slices.Sort(names)
	return names
}

// ModeOf returns the mode of a lock's first holder.
func (n *Node) ModeOf(name string) interlock.Mode {
	n.w.Helper()
	return n.State(name).Holders[0].Mode
}
