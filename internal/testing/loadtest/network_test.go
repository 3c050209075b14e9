package loadtest_test

import (
	"context"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/loadtest"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A pool is the size of go-redis's main pool. Unless it is shared, pipelines have ten more connections.
type pool struct {
	size   int
	shared bool
}

var defaultPool = pool{size: 20}

func (p pool) String() string {
	if p.shared {
		return fmt.Sprint("shared pool of ", p.size)
	}
	return fmt.Sprint("pool of ", p.size)
}

func (p pool) tune(o *redis.Options) {
	o.PoolSize = p.size
	if p.shared {
		o.PipelinePoolSize = -1
	}
}

// A balancer is one address, whose new connections can be sent elsewhere while the old ones stay.
type balancer struct {
	target atomic.Pointer[redistest.Proxy]
}

func (b *balancer) dial(context.Context, string, string) (net.Conn, error) {
	proxy := b.target.Load()
	if proxy.Addr == "" {
		return proxy.Connect()
	}
	return net.Dial("tcp", proxy.Addr)
}

// balancedNode returns a node that reaches its server through a balancer, which starts at n.Proxy.
func balancedNode(w *locktest.World, p pool) (*locktest.Node, *balancer) {
	defer func(tune func(*redis.Options)) { w.Tune = tune }(w.Tune)
	b := &balancer{}
	w.Tune = func(o *redis.Options) {
		p.tune(o)
		o.Dialer = b.dial
	}
	n := w.Node()
	b.target.Store(n.Proxy)
	return n.Warm(), b
}

func newProxy(w *locktest.World) *redistest.Proxy {
	if w.Mem != nil {
		return redistest.NewProxy(w, w.Mem.Connect)
	}
	return w.Server.Proxy()
}

// freezable returns options for a client a round trip away, and a function that freezes its server for a time.
func freezable(w *locktest.World, roundTrip time.Duration) (*redis.Options, func(time.Duration) error) {
	if w.Mem == nil {
		options := &redis.Options{Addr: w.Server.Addr}
		if roundTrip > 0 {
			proxy := w.Server.Proxy()
			proxy.Delay(roundTrip / 2)
			options.Addr = proxy.Addr
		}
		return options, func(d time.Duration) error { return loadtest.Freeze(w.Server.Process(), d) }
	}
	var thaw atomic.Int64
	proxy := redistest.NewProxy(w, func() (net.Conn, error) {
		conn, err := w.Mem.Connect()
		return frozenConn{conn, &thaw}, err
	})
	proxy.Delay(roundTrip / 2)
	return memredis.Options(proxy.Connect), func(d time.Duration) error {
		thaw.Store(time.Now().Add(d).UnixNano())
		time.Sleep(d)
		return nil
	}
}

// A frozenConn delays requests to miniredis until a given time.
type frozenConn struct {
	net.Conn
	thaw *atomic.Int64
}

func (c frozenConn) Write(data []byte) (int, error) {
	time.Sleep(time.Until(time.Unix(0, c.thaw.Load())))
	return c.Conn.Write(data)
}

// clientOn returns a client without the observer of a node, whose record of events grows with the load.
func clientOn(w *locktest.World, rdb *redis.Client, opts ...interlock.ClientOption) *interlock.Client {
	c := interlock.New(rdb, opts...)
	w.Cleanup(func() {
		_ = rdb.Close()
		_ = c.Close()
	})
	return c
}

// A scriptHook shows each script call to before and after, either of which may be nil.
type scriptHook struct {
	before, after func(redis.Cmder)
}

func (h scriptHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h scriptHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		showScripts(h.before, cmd)
		cmd.SetErr(next(ctx, cmd))
		showScripts(h.after, cmd)
		return cmd.Err()
	}
}

func (h scriptHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		showScripts(h.before, cmds...)
		defer showScripts(h.after, cmds...)
		return next(ctx, cmds)
	}
}

func showScripts(see func(redis.Cmder), cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if name := cmd.Name(); see != nil && (name == "eval" || name == "evalsha" || name == "script") {
			see(cmd)
		}
	}
}
