// Package interlocktest helps to test code that uses locks. It needs no server and
// no sleeping, and works inside testing/synctest.
//
//	locks := interlocktest.New(t)
//	err := locks.Mutex("report").WithLock(t.Context(), func(ctx context.Context) error {
//		interlocktest.Lose(t, locks, "report")
//		return buildReport(ctx) // must notice that ctx has ended
//	})
//
// [Peer] adds a second process, and [Outage] cuts one off. Inside testing/synctest, the
// wait for a lease to expire takes no real time.
package interlocktest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/memredis"
)

// A server is one in-memory Redis, shared by a client and its peers.
type server struct {
	*memredis.Server
	peers atomic.Int64
}

// links has the *link of each *interlock.Client that was made here, until its test ends.
var links sync.Map

// New returns a client with an in-memory Redis of its own, which runs the real
// scripts. Both are closed when the test ends.
func New(t testing.TB, opts ...interlock.ClientOption) *interlock.Client {
	t.Helper()
	s := &server{Server: memredis.New()}
	t.Cleanup(s.Close)
	return s.newClient(t, opts)
}

// Peer returns another client of c's server, as a second process would have. c must
// come from [New] or Peer. The peer is closed when the test ends.
//
// It inherits none of c's options, so repeat any [interlock.WithPrefix]. Unless opts
// name an owner, the peers of a server are peer-1, peer-2 and so on.
func Peer(t testing.TB, c *interlock.Client, opts ...interlock.ClientOption) *interlock.Client {
	t.Helper()
	s := linkOf(t, c).server
	owner := interlock.WithOwner(fmt.Sprint("peer-", s.peers.Add(1)))
	return s.newClient(t, append([]interlock.ClientOption{owner}, opts...))
}

// Redis returns a client of c's server, for the data that a test guards with [interlock.Lease.Do]. c must
// come from [New] or [Peer]. An [Outage] does not affect the client, and it is closed when the test ends.
func Redis(t testing.TB, c *interlock.Client) redis.UniversalClient {
	t.Helper()
	rdb := redis.NewClient(memredis.Options(linkOf(t, c).server.Connect))
	t.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// Outage cuts c off from its server until restore is called or the test ends. c must
// come from [New] or [Peer], and its peers are not affected.
//
// Its requests fail and its messages are lost. As in a real partition, its leases
// are lost only when they expire, and it recovers at its next retry.
// Outages may overlap, and restore may be called again and from any goroutine.
func Outage(t testing.TB, c *interlock.Client) (restore func()) {
	t.Helper()
	l := linkOf(t, c)
	l.wasCut.Store(true)
	l.outages.Add(1)
	restore = sync.OnceFunc(func() { l.outages.Add(-1) })
	t.Cleanup(restore)
	return restore
}

func (s *server) newClient(t testing.TB, opts []interlock.ClientOption) *interlock.Client {
	l := &link{server: s}
	rdb := redis.NewClient(memredis.Options(l.connect))
	c := interlock.New(rdb, opts...)
	links.Store(c, l)
	t.Cleanup(func() {
		links.Delete(c)
		// After an outage, a release may still be waiting for its next retry.
		if err := c.Close(); err != nil && !l.wasCut.Load() {
			t.Errorf("interlocktest: %v", err)
		}
		letCallsReturn()
		_ = rdb.Close()
	})
	return c
}

// letCallsReturn gives the calls that Close has ended, such as an Election's Run, a moment to clean
// up. synctest stops its clock after the test, and panics if a goroutine is still waiting then.
func letCallsReturn() {
	// synctest has no function that says whether it is in use, but its clock starts in 2000.
	if inBubble := time.Now().Year() < 2020; inBubble {
		time.Sleep(100 * time.Millisecond)
	}
}

func linkOf(t testing.TB, c *interlock.Client) *link {
	t.Helper()
	l, ok := links.Load(c)
	if !ok {
		t.Fatalf("interlocktest: the client does not come from New or Peer, or its test has ended")
	}
	return l.(*link)
}

// Lose takes the lock of that name from its holders. When it returns, the leases
// that c had on it are lost and their contexts have ended. It fails the test if
// nobody holds the lock, and may be called from any goroutine.
func Lose(t testing.TB, c *interlock.Client, name string) {
	t.Helper()
	if broken, err := c.BreakAll(context.Background(), name); err != nil {
		t.Errorf("interlocktest: %v", err)
	} else if broken == 0 {
		t.Errorf("interlocktest: nobody holds the lock %q, so it cannot be lost", name)
	}
}
