package faulttest

import (
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// These tests are about the calls that share a script.

// A busyNode takes many locks at once, and counts the scripts that it sends.
type busyNode struct {
	*locktest.Node
	w *locktest.World

	scripts             atomic.Int64
	oneKey, severalKeys atomic.Int64 // shared scripts
	surveys             atomic.Int64
	guarded             atomic.Int64
}

const busyLocks = 32

func newBusyNode(w *locktest.World, rdb redis.UniversalClient, opts ...interlock.ClientOption) *busyNode {
	n := &busyNode{w: w}
	rdb.AddHook(scriptHook(n.count))
	n.Node = w.NodeOn(rdb, append(opts, longTTL)...).Warm()
	n.surveys.Store(0)
	return n
}

func (n *busyNode) count(name string, keys []any) {
	n.scripts.Add(1)
	switch {
	case name == "batch" && len(keys) == 1:
		n.oneKey.Add(1)
	case name == "batch":
		n.severalKeys.Add(1)
	case name == "survey":
		n.surveys.Add(1)
	case len(keys) > 1:
		n.guarded.Add(1)
	}
}

func clientAt(addr string) *redis.Client { return redis.NewClient(&redis.Options{Addr: addr}) }

func busyName(i int) string { return "job " + strconv.Itoa(i) }

// hold takes the locks all at once, calls during, and unlocks them all at once.
func (n *busyNode) hold(lock func(i int) interlock.Locker, during func()) {
	n.w.Helper()
	leases := make([]*interlock.Lease, busyLocks)
	n.w.Together(busyLocks, func(i int) (err error) {
		leases[i], err = lock(i).Lock(n.w.Timeout(redistest.WaitLimit))
		return err
	})
	during()
	n.w.Together(busyLocks, func(i int) error { return leases[i].Unlock(background) })
}

// tryAll calls TryLock many times at once, and returns the errors.
func (n *busyNode) tryAll(lock interlock.Locker) []error {
	errs := make([]error, busyLocks)
	n.w.Together(busyLocks, func(i int) error {
		errs[i] = errorOf(lock.TryLock(background))
		return nil
	})
	return errs
}

func (n *busyNode) mutex(i int) interlock.Locker { return n.Mutex(busyName(i)) }

// workUntil keeps the node busy until one of its counters has risen.
func (n *busyNode) workUntil(what string, counter *atomic.Int64) {
	n.w.Helper()
	before := counter.Load()
	n.w.Until(what, func() bool {
		n.hold(n.mutex, func() {})
		return counter.Load() > before
	})
}

// excludes checks that a rival, whose calls go one at a time, finds each lock that the node holds.
func (n *busyNode) excludes(rival *locktest.Node) {
	n.w.Helper()
	for range 10 {
		n.hold(n.mutex, func() {
			for i := range busyLocks {
				n.w.Taken(rival.Mutex(busyName(i)))
			}
		})
	}
}

func behindShardingProxy(t *testing.T, shardOf func(key string) int) (*locktest.World, *redistest.ShardingProxy) {
	t.Helper()
	proxy := redistest.StartShardingProxy(t)
	proxy.Route(shardOf)
	return locktest.WorldOn(t, proxy.Shards[0]), proxy
}

func TestBusyClientSharesScripts(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	n := newBusyNode(w, clientAt(w.Server.Addr))
	n.workUntil("calls on several keys share a script", &n.severalKeys)
	w.Until("a round needs fewer scripts than it has locks", func() bool {
		before := n.scripts.Load()
		n.hold(n.mutex, func() {})
		return n.scripts.Load()-before < busyLocks
	})
	n.excludes(w.Ready())

	lease := w.Lock(n.Mutex("guard"))
	w.OK(lease.Eval(background, "return redis.call('MSET', KEYS[1], 1, KEYS[2], 2, KEYS[3], 3)", []string{"a", "b", "c"}).Err())
	w.Assert(n.guarded.Load() == 1, "a guarded script with three keys took %d commands", n.guarded.Load())
}

func TestSharedAcquiresAreRefusedByAServerThatEvicts(t *testing.T) {
	t.Parallel()
	w, proxy := behindShardingProxy(t, func(key string) int { return strings.Count(key, "evicted") })
	n := newBusyNode(w, clientAt(proxy.Addr))
	w.Free(n.Mutex("evicted"))
	proxy.Shards[1].Do("config", "set", "maxmemory", "1gb")
	proxy.Shards[1].Do("config", "set", "maxmemory-policy", "allkeys-lru")
	pool := n.Semaphore("evicted", 1e6)
	w.Until("the client has seen the policy", func() bool { return errorOf(pool.TryLock(background)) != nil })

	before := n.oneKey.Load()
	w.Until("acquires have shared a script", func() bool {
		w.Free(n.Mutex("job")) // The latest reply is now from the shard that does not evict.
		for _, err := range n.tryAll(pool) {
			w.Invalid(err, "allkeys")
		}
		return n.oneKey.Load() > before
	})
}

func TestOneCallsErrorFailsNoOther(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(server *redistest.Server){
		"a key of another type": func(s *redistest.Server) { s.Do("lpush", "interlock:bad", "item") },
		"a key that is denied":  func(s *redistest.Server) { s.Do("acl", "setuser", "default", "resetkeys", "~interlock:job*") },
		// A reply that had this text would have a line too many, and give the next call a grant.
		"a key with line breaks": func(s *redistest.Server) { s.Do("set", "interlock:bad", "x\n1\n1", "ex", 3600) },
	} {
		t.Run(name, func(t *testing.T) {
			w := locktest.RealWorld(t)
			rdb := clientAt(w.Server.Addr)
			var shared atomic.Bool
			rdb.AddHook(scriptHook(func(script string, keys []any) {
				if script == "batch" && strings.Contains(fmt.Sprint(keys), "interlock:bad") {
					shared.Store(true)
				}
			}))
			n := newBusyNode(w, rdb)
			prove := func() {
				n.workUntil("calls on several keys share a script", &n.severalKeys)
				w.Free(n.Mutex("bad")) // A key shares a script only after it has had one of its own.
			}
			prove()
			spoil(w.Server)
			w.Until("the bad call has shared a script", func() bool {
				w.Together(busyLocks, func(i int) error {
					if i != busyLocks/2 {
						return n.mutex(i).WithLock(background, noWork)
					}
					if errorOf(n.Mutex("bad").TryLock(background)) == nil {
						t.Error("the bad key was locked")
					}
					return nil
				})
				if !shared.Load() && name == "a key that is denied" { // The error has ended the proof, and the next one needs all keys.
					w.Server.Do("acl", "setuser", "default", "allkeys")
					prove()
					spoil(w.Server)
				}
				return shared.Load()
			})
		})
	}
}

func TestSharedAcquiresThatCannotBeWrittenAreNotGranted(t *testing.T) {
	t.Parallel()
	for refusal, spoil := range map[string]func(w *locktest.World){
		"OOM":      func(w *locktest.World) { w.Server.Do("config", "set", "maxmemory", 1) },
		"READONLY": func(w *locktest.World) { w.Server.Do("replicaof", "127.0.0.1", redistest.Start(w).Port) },
	} {
		t.Run(refusal, func(t *testing.T) {
			t.Parallel()
			w := locktest.RealWorld(t)
			n := newBusyNode(w, clientAt(w.Server.Addr), interlock.WithGracePeriod(0)) // So only the write can fail.
			spoil(w)
			w.Until("acquires have shared a script", func() bool {
				for _, err := range n.tryAll(n.Semaphore("pool", busyLocks)) {
					w.ErrorContains(err, refusal)
				}
				return n.oneKey.Load() > 0
			})
		})
	}
}

func TestOnAClusterOnlyCallsOnOneKeyShare(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	w := &shardedWorld{World: locktest.WorldOn(t, cluster.Primaries[0]), cluster: cluster}
	n := newBusyNode(w.World, redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()}), interlock.WithPrefix("{s}"))
	permit := func(int) interlock.Locker { return n.Semaphore("pool", busyLocks) }
	share := func() {
		goal := n.oneKey.Load() + 5
		w.Until("calls on one key share scripts", func() bool {
			n.hold(n.mutex, func() {})
			n.hold(permit, func() { w.Taken(permit(0)) })
			return n.oneKey.Load() >= goal
		})
	}
	share()
	w.moveSlot("{s}", share)
	w.Assert(n.severalKeys.Load() == 0, "%d scripts had several keys", n.severalKeys.Load())
}

func TestATraceOfASharedScriptHasNoMetadata(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	hook := &tracingHook{}
	rdb := clientAt(w.Server.Addr)
	rdb.AddHook(hook)
	n := newBusyNode(w, rdb, interlock.WithMetadata(map[string]string{"card": "s3cret"}))
	w.Until("acquires have shared a script", func() bool {
		before := n.oneKey.Load()
		var shared bool
		n.hold(func(int) interlock.Locker { return n.Semaphore("pool", busyLocks) }, func() { shared = n.oneKey.Load() > before })
		return shared
	})
	hook.mu.Lock()
	defer hook.mu.Unlock()
	w.Assert(strings.Contains(hook.trace.String(), "interlock:pool batch"), "the trace lacks the shared script")
	w.Assert(!strings.Contains(hook.trace.String(), "s3cret"), "the trace has the metadata")
}
