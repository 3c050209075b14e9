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
	"github.com/interlock/interlock/internal/introspect"
	"github.com/interlock/interlock/internal/memredis"
	"github.com/interlock/interlock/internal/redistest"
)

// A Node is one process's client, behind a proxy of its own.
type Node struct {
	*interlock.Client
	Redis redis.UniversalClient
	Proxy *redistest.Proxy
	w     *World
	// Commands counts what the node sends, and Received the bytes of the replies that are text.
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
	w.Cleanup(n.Die)
	return n
}

// Ready returns a node whose script is loaded and whose subscription is confirmed.
func (w *World) Ready(opts ...interlock.ClientOption) *Node {
	w.Helper()
	return w.Node(opts...).Warm()
}

// Warm makes the node ready, and forgets its events so far.
func (n *Node) Warm() *Node {
	n.w.Helper()
	names := []string{"warm-up"}
	if n.w.Shards != nil {
		names = []string{"warm-up 0", "warm-up 1"} // One on each shard.
	}
	for _, name := range names {
		n.w.Unlock(n.w.Lock(n.Mutex(name, Never, interlock.WithMinHold(0), interlock.WithReplicas(0, 0))))
	}
	n.w.Until("the node has subscribed", func() bool { return n.w.Shards != nil || n.Gauges().Listening })
	n.Await(interlock.EventReleased, len(names))
	time.Sleep(time.Millisecond) // In virtual time too, what follows is after the subscription.
	n.mu.Lock()
	defer n.mu.Unlock()
	n.events = nil
	return n
}

// Die stops the node without a word to Redis.
func (n *Node) Die() {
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
		if cmd.Name() != "hello" && cmd.Name() != "client" { // These open a connection.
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

// Await returns the node's count'th event of a kind, once there is one.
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

// State inspects a lock.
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

// Names lists the locks that match, in order.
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

// Gauges reads what the node's API does not show.
func (n *Node) Gauges() introspect.Gauges { return introspect.Of(n.Client) }
