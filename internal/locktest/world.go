package locktest

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/memredis"
	"github.com/interlock/interlock/internal/redistest"
)

// A World is one test's Redis. A virtual one is miniredis inside a synctest bubble,
// where time is exact and a leaked goroutine fails the test.
type World struct {
	*testing.T
	Mem    *memredis.Server
	Server *redistest.Server
	Admin  *redis.Client
	// Shards are the servers behind Server, if that is twemproxy.
	Shards []*redistest.Server
	// Tune adjusts the go-redis options of each new node.
	Tune func(*redis.Options)
}

// A test in virtual time never waits, so several at once would starve those that run in real time.
var oneVirtualTest sync.Mutex

// Virtually runs a test on miniredis, in virtual time.
func Virtually(t *testing.T, test func(*World)) {
	t.Helper()
	oneVirtualTest.Lock()
	defer oneVirtualTest.Unlock()
	synctest.Test(t, func(t *testing.T) {
		// Calls that were walked away from run into their timeouts.
		t.Cleanup(func() { time.Sleep(time.Minute) })
		test(VirtualWorld(t))
	})
}

// VirtualWorld starts a miniredis. The caller is inside a synctest bubble.
func VirtualWorld(t *testing.T) *World {
	w := &World{T: t, Mem: memredis.New(), Tune: func(*redis.Options) {}}
	w.Admin = redis.NewClient(memredis.Options(w.Mem.Connect))
	t.Cleanup(func() {
		_ = w.Admin.Close()
		w.Mem.Close()
	})
	return w
}

// RealWorld starts a real server. args are more of its arguments.
func RealWorld(t *testing.T, args ...string) *World {
	t.Helper()
	server := redistest.Start(t, args...)
	return &World{T: t, Server: server, Admin: server.Admin, Tune: func(*redis.Options) {}}
}

// ShardedWorld starts twemproxy in front of two real servers. Its waiters poll.
func ShardedWorld(t *testing.T) *World {
	t.Helper()
	p := redistest.StartTwemproxy(t)
	return &World{T: t, Server: p.Front, Admin: p.Front.Admin, Shards: p.Shards, Tune: func(*redis.Options) {}}
}

// Busily runs a test alone: in virtual time, and with -long on a real server too.
func Busily(t *testing.T, test func(*World)) {
	t.Run("miniredis", func(t *testing.T) { Virtually(t, test) })
	t.Run("redis", func(t *testing.T) {
		OnlyIfLong(t)
		test(RealWorld(t))
	})
}

// Everywhere runs a test on both back ends, beside other tests.
func Everywhere(t *testing.T, test func(*World)) {
	t.Parallel()
	t.Run("miniredis", func(t *testing.T) { Virtually(t, test) })
	t.Run("redis", func(t *testing.T) { test(RealWorld(t)) })
}

// Quickly runs a test in virtual time alone, beside other tests.
func Quickly(t *testing.T, test func(*World)) {
	t.Parallel()
	Virtually(t, test)
}

// A Kind makes a lock that admits one holder.
type Kind func(n *Node, name string, opts ...interlock.Option) interlock.Locker

// Kinds are the four kinds of lock.
var Kinds = []struct {
	Name string
	Make Kind
}{
	{"Mutex", func(n *Node, name string, o ...interlock.Option) interlock.Locker { return n.Mutex(name, o...) }},
	{"Queue", func(n *Node, name string, o ...interlock.Option) interlock.Locker { return n.Queue(name, o...) }},
	{"Semaphore", func(n *Node, name string, o ...interlock.Option) interlock.Locker { return n.Semaphore(name, 1, o...) }},
	{"RWMutex", func(n *Node, name string, o ...interlock.Option) interlock.Locker { return n.RWMutex(name, o...) }},
}

// EachKind runs a test once for each kind, through run.
func EachKind(t *testing.T, run func(*testing.T, func(*World)), test func(*World, Kind)) {
	for _, k := range Kinds {
		t.Run(k.Name, func(t *testing.T) { run(t, func(w *World) { test(w, k.Make) }) })
	}
}

// Contract runs a test on every kind: on both back ends, and with -long through twemproxy.
func Contract(t *testing.T, test func(*World, Kind)) {
	t.Parallel()
	EachKind(t, func(t *testing.T, test func(*World)) {
		Everywhere(t, test)
		t.Run("twemproxy", func(t *testing.T) {
			OnlyIfLong(t)
			test(ShardedWorld(t))
		})
	}, test)
}

// DirectContract is Contract for a test that needs pub/sub, which twemproxy lacks.
func DirectContract(t *testing.T, test func(*World, Kind)) {
	t.Parallel()
	EachKind(t, Everywhere, test)
}

// Rounds is how often to repeat a race. miniredis is too slow for the full count.
func (w *World) Rounds(n int) int {
	if w.Mem != nil {
		return n / 20
	}
	return n
}

// Timeout returns a context that ends after d.
func (w *World) Timeout(d time.Duration) context.Context {
	ctx, cancel := context.WithTimeout(background, d)
	w.Cleanup(cancel)
	return ctx
}

// WriterFunc is an io.Writer that calls a function.
type WriterFunc func([]byte)

func (f WriterFunc) Write(p []byte) (int, error) {
	f(p)
	return len(p), nil
}
