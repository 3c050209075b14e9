package locktest

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A World is the Redis of one test, together with the test's helpers. A virtual World uses miniredis
// inside a synctest bubble, where time is exact and a leaked goroutine fails the test. It has Mem set.
// A real World has Server set.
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

// oneVirtualTest lets only one test run in virtual time at once. Such a test never really sleeps, so
// several of them would take all the CPU from the tests that run in real time.
var oneVirtualTest sync.Mutex

// RunVirtual runs a test on miniredis, in virtual time. It does not call t.Parallel.
func RunVirtual(t *testing.T, test func(*World)) {
	t.Helper()
	oneVirtualTest.Lock()
	defer oneVirtualTest.Unlock()
	synctest.Test(t, func(t *testing.T) {
		// Let abandoned requests time out, so that their goroutines end before the bubble does.
		t.Cleanup(func() { time.Sleep(time.Minute) })
		test(VirtualWorld(t))
	})
}

// VirtualWorld starts a miniredis. It must be called inside a synctest bubble.
func VirtualWorld(t *testing.T) *World {
	w := &World{T: t, Mem: memredis.New(), Tune: func(*redis.Options) {}}
	w.Admin = redis.NewClient(memredis.Options(w.Mem.Connect))
	t.Cleanup(func() {
		_ = w.Admin.Close()
		w.Mem.Close()
	})
	return w
}

// RealWorld starts a real server, with args as extra command-line arguments.
func RealWorld(t *testing.T, args ...string) *World {
	t.Helper()
	return WorldOn(t, redistest.Start(t, args...))
}

// WorldOn returns the World of a real server that has been started.
func WorldOn(t *testing.T, server *redistest.Server) *World {
	return &World{T: t, Server: server, Admin: server.Admin, Tune: func(*redis.Options) {}}
}

// ShardedWorld starts twemproxy in front of two real servers. twemproxy has no pub/sub, so waiters poll.
func ShardedWorld(t *testing.T) *World {
	t.Helper()
	p := redistest.StartTwemproxy(t)
	return &World{T: t, Server: p.Front, Admin: p.Front.Admin, Shards: p.Shards, Tune: func(*redis.Options) {}}
}

// Alone runs a test in virtual time, and with -long on a real server too. It does not call t.Parallel:
// use it for a test that needs so much CPU that it would stall the others.
func Alone(t *testing.T, test func(*World)) {
	t.Run("miniredis", func(t *testing.T) { RunVirtual(t, test) })
	t.Run("redis", func(t *testing.T) {
		OnlyIfLong(t)
		test(RealWorld(t))
	})
}

// OnBothServers runs a test on miniredis in virtual time and on a real server, in parallel with other tests.
func OnBothServers(t *testing.T, test func(*World)) {
	t.Parallel()
	t.Run("miniredis", func(t *testing.T) { RunVirtual(t, test) })
	t.Run("redis", func(t *testing.T) { test(RealWorld(t)) })
}

// InVirtualTime runs a test only on miniredis in virtual time, in parallel with other tests.
func InVirtualTime(t *testing.T, test func(*World)) {
	t.Parallel()
	RunVirtual(t, test)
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

// EachKind makes a subtest for each kind of lock. run, such as RunVirtual, provides its World.
func EachKind(t *testing.T, run func(*testing.T, func(*World)), test func(*World, Kind)) {
	for _, k := range Kinds {
		t.Run(k.Name, func(t *testing.T) { run(t, func(w *World) { test(w, k.Make) }) })
	}
}

// Contract runs a test for every kind of lock: on miniredis, on a real server, and with -long through twemproxy.
func Contract(t *testing.T, test func(*World, Kind)) {
	t.Parallel()
	EachKind(t, func(t *testing.T, test func(*World)) {
		OnBothServers(t, test)
		t.Run("twemproxy", func(t *testing.T) {
			OnlyIfLong(t)
			test(ShardedWorld(t))
		})
	}, test)
}

// DirectContract is Contract for a test that needs pub/sub, which twemproxy lacks.
func DirectContract(t *testing.T, test func(*World, Kind)) {
	t.Parallel()
	EachKind(t, OnBothServers, test)
}

// Rounds returns how often to repeat a race: n times on a real server, and fewer on miniredis, which is slow.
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
