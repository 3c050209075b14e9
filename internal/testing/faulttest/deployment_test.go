package faulttest

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// exercise takes two nodes through every operation of the script.
func exercise(w *locktest.World, a, b *locktest.Node) {
	w.Helper()
	for _, k := range locktest.Kinds {
		lease := w.Lock(k.Make(a, k.Name, longTTL))
		waiter := b.Enqueue(k.Make(b, k.Name, longTTL))
		w.OK(lease.Extend(background, 2*time.Hour))
		w.Unlock(w.Must(b.Resume(background, w.Detach(lease))))
		w.HeldInRedis(a, waiter.Granted())
	}
	w.Assert(len(a.Names("*")) == len(locktest.Kinds), "listed %v", a.Names("*"))
	for _, k := range locktest.Kinds {
		broken, err := b.BreakAll(background, k.Name)
		w.Assert(broken == 1, "broke %d: %v", broken, err)
	}
	rw := a.RWMutex("doc", longTTL)
	lease, other := w.Lock(rw.RLocker()), w.Lock(rw.RLocker())
	w.Unlock(other)
	w.OK(errors.Join(rw.Upgrade(background, lease), rw.Downgrade(background, lease), lease.Unlock(background)))
	w.Together(64, func(i int) error {
		return interlock.All(a.Mutex(fmt.Sprint(i)), a.Queue(fmt.Sprint(63-i))).WithLock(background, noWork)
	})
	exerciseJobs(w, a, b)
}

// exerciseJobs does the same for what is built on locks.
func exerciseJobs(w *locktest.World, a, b *locktest.Node) {
	w.Helper()
	runner := w.Runner(a.Once("once", time.Hour, longTTL))
	caller := b.EnqueueOnce(b.Once("once", time.Hour, longTTL), "second")
	runner.Return("first", nil).Made("first")
	caller.Got("first")
	w.OK(b.Once("once", time.Hour).Forget(background))

	failing := w.Runner(a.Once("once", time.Hour, longTTL, interlock.WithRunTimeout(time.Hour), interlock.WithRetryAfter(time.Hour)))
	caller = b.EnqueueOnce(b.Once("once", time.Hour, longTTL), "third")
	declined := errors.New("declined")
	w.Is(failing.Return("", declined).Result(), declined)
	w.Is(caller.Result(), interlock.ErrRunFailed)
	w.OK(b.Once("once", time.Hour).Forget(background))

	observer, candidate := w.Observe(b.Election("election")), w.RunForElection(a.Election("election", longTTL), "a")
	observer.Sees(candidate.Elected().Fence())
	w.OK(candidate.Resign(nil))
	observer.Sees(0)
	observer.Cancel()

	w.OK(a.SetCapacity(background, "pool", 0, time.Hour))
	waiter := b.Enqueue(b.Semaphore("pool", 1, longTTL, interlock.WithPriority(time.Hour)))
	deadlocks, err := a.Deadlocks(background)
	w.Assert(err == nil && len(deadlocks) == 0, "got %v and %v", deadlocks, err)
	w.OK(a.ResetCapacity(background, "pool"))
	w.Unlock(waiter.Granted())
	for range 2 {
		w.Unlock(w.Lock(a.Mutex("turn", longTTL, interlock.WithTurn(10*ms))))
	}
	w.Unlock(w.Lock(b.Mutex("turn", longTTL)))
}

func TestDeploymentOtherDatabase(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	inZero := w.Lock(w.Node(longTTL).Mutex("Mutex"))
	w.Tune = func(o *redis.Options) { o.DB = 5 }
	exercise(w, w.Node(), w.Node())
	w.Unlock(inZero)
}

func TestDeploymentTLS(t *testing.T) {
	t.Parallel()
	server, addr, file := redistest.StartTLS(t)
	w := locktest.WorldOn(t, server)
	certificate, err := tls.LoadX509KeyPair(file, file)
	w.OK(err)
	roots := x509.NewCertPool()
	roots.AddCert(certificate.Leaf)
	w.Tune = func(o *redis.Options) {
		o.Addr, o.TLSConfig = addr, &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{certificate}}
	}
	exercise(w, w.Ready(), w.Ready())
}

// aclRule returns the words of the command that docs/deployment.md gives, as far as the server can take them.
func aclRule(w *locktest.World) (command []any) {
	page, err := os.ReadFile("../../../docs/deployment.md")
	w.OK(err)
	rule := regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindString(string(page))
	if w.Server.IsRedis6() {
		rule = strings.Replace(rule, "+spublish +ssubscribe +sunsubscribe", "", 1)
	}
	for word := range strings.FieldsSeq(rule) {
		command = append(command, word)
	}
	return command
}

// aclWorld applies that rule, and then changes.
func aclWorld(t *testing.T, changes ...any) *locktest.World {
	w := locktest.RealWorld(t)
	w.Server.Do(append(aclRule(w), changes...)...)
	w.Tune = func(o *redis.Options) { o.Username, o.Password = "locks", "password" }
	return w
}

func TestDeploymentACL(t *testing.T) {
	t.Parallel()
	w := aclWorld(t)
	n := w.Ready()
	exercise(w, n, w.Ready())
	w.OK(w.Admin.Set(background, "interlock:theirs", "token", time.Hour).Err())
	w.Taken(n.Mutex("theirs"))
	w.Assert(!regexp.MustCompile(`lua|channel|subscribe`).MatchString(w.Server.Do("acl", "log")), "refused: %s", w.Server.Do("acl", "log"))

	// A permanent error is not retried, and does not fail the other calls in the same batch.
	outsider := w.Node(interlock.WithPrefix(""))
	w.Assert(redis.IsPermissionError(errorOf(outsider.Mutex("job").Lock(background))), "a key outside the prefix was not refused")
	w.Assert(outsider.Commands.Load() == 1, "it sent %d commands", outsider.Commands.Load())
	w.Together(64, func(i int) error {
		err := outsider.Mutex([]string{"interlock:", ""}[i%2]+fmt.Sprint(i)).WithLock(background, noWork)
		if i%2 == 1 && redis.IsPermissionError(err) {
			return nil
		}
		return err
	})

	w.Lock(n.Mutex("job", longTTL))
	waiter := n.Enqueue(n.Mutex("job"))
	w.Server.Do("acl", "setuser", "locks", "-time")
	w.IsNot(waiter.Result(), interlock.ErrLocked)

	w.Tune = func(o *redis.Options) { o.Username, o.Password = "locks", "wrong" }
	w.Assert(redis.IsAuthError(errorOf(w.Node().Mutex("job").Lock(background))), "a wrong password was not reported")
}

// Such a user could write a thin lock, and then neither renew nor release it.
func TestDeploymentACLWithSetButNotGet(t *testing.T) {
	t.Parallel()
	w := aclWorld(t, "-get")
	n := w.Node(longTTL)
	for _, name := range []string{"first", "second"} {
		lease := w.Lock(n.Mutex(name))
		w.OK(lease.Extend(background, 2*time.Hour))
		w.Unlock(lease)
	}
	w.Empty()
}

func TestDeploymentACLWithoutChannels(t *testing.T) {
	t.Parallel()
	w := aclWorld(t, "resetchannels")
	var warnings atomic.Int32
	n := w.Node(interlock.WithLogger(slog.New(slog.NewTextHandler(locktest.WriterFunc(func(p []byte) {
		if strings.Contains(string(p), "no pub/sub") {
			warnings.Add(1)
		}
	}), nil))))
	exercise(w, n, n)
	w.Until("it warns", func() bool { return warnings.Load() > 0 })
	w.OK(n.Close())
	w.Assert(warnings.Load() == 1, "%d warnings", warnings.Load())
}

var oneReplica = interlock.WithReplicas(1, 5*time.Second)

// A scenario has a holder and a waiter for each kind of lock. All must survive a change in the deployment.
type scenario struct {
	w       *locktest.World
	leases  []*interlock.Lease
	waiters []*locktest.Call
}

func newScenario(w *locktest.World, a, b *locktest.Node, tag string, opts ...interlock.Option) *scenario {
	s := &scenario{w: w}
	for _, k := range locktest.Kinds {
		s.leases = append(s.leases, w.Lock(k.Make(a, tag+k.Name, append(opts, longTTL)...)))
		s.waiters = append(s.waiters, b.Enqueue(k.Make(b, tag+k.Name, append(opts, longTTL)...)))
	}
	return s
}

func (s *scenario) finish() {
	w := s.w
	w.Helper()
	for i, lease := range s.leases {
		w.Until("the lease can be extended", func() bool {
			w.OK(lease.Err())
			return lease.Extend(background, time.Hour) == nil
		})
		s.waiters[i].StillWaiting()
		w.Unlock(lease)
		w.Assert(s.waiters[i].Granted().Fence() > lease.Fence(), "the fence went back")
		w.Unlock(s.waiters[i].Lease)
	}
}

func TestDeploymentSentinelFailover(t *testing.T) {
	t.Parallel()
	w, s := &locktest.World{T: t}, redistest.StartSentinel(t)
	connect := func(opts ...interlock.ClientOption) *locktest.Node {
		return w.NodeOn(redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.Name, SentinelAddrs: []string{s.Sentinel.Addr}}), opts...)
	}
	exercise(w, connect(oneReplica), connect(oneReplica))
	a, b := connect(), connect()
	scenario := newScenario(w, a, b, "")
	w.Free(a.Mutex("barrier", oneReplica))

	s.Primary.Kill()
	w.Until("the replica is promoted", func() bool {
		return s.Sentinel.ReplyContains(s.Replica.Port, "sentinel", "get-master-addr-by-name", s.Name)
	})
	scenario.finish()
	w.OK(w.Lock(b.Mutex("held")).Do(background, "set", "data", "guarded").Err())
	w.Assert(s.Replica.Do("get", "data") == "guarded", "the guarded write is not on the new primary")
	w.Until("messages flow again", func() bool { return b.Gauges().Listening })
	w.Is(errorOf(a.Mutex("job", interlock.WithReplicas(1, 50*ms)).Lock(background)), interlock.ErrNotReplicated)
}

func TestDeploymentClusterMigration(t *testing.T) {
	t.Parallel()
	w, c := &locktest.World{T: t}, redistest.StartCluster(t, true)
	a, b := locktest.ClusterNode(w, c), locktest.ClusterNode(w, c)
	exercise(w, a, b)
	exercise(w, locktest.ClusterNode(w, c, oneReplica), locktest.ClusterNode(w, c, oneReplica))

	slot, index := c.Locate("{slot}")
	source, target := c.Primaries[index], c.Primaries[(index+1)%3]
	scenarios := func(when string) []*scenario {
		return []*scenario{newScenario(w, a, b, "{slot}"+when), newScenario(w, a, b, "{slot}replicated"+when, oneReplica)}
	}
	finish := func(scenarios []*scenario) {
		for _, s := range scenarios {
			s.finish()
		}
	}
	onSource, moved, afterwards := scenarios("source"), scenarios("moved"), scenarios("afterwards")
	target.Do("cluster", "setslot", slot, "importing", source.ID())
	source.Do("cluster", "setslot", slot, "migrating", target.ID())
	finish(onSource)
	finish(scenarios("new"))
	for _, key := range source.Admin.ClusterGetKeysInSlot(background, int(slot), 100).Val() {
		source.Do("migrate", "127.0.0.1", target.Port, key, 0, 5000)
	}
	finish(moved)
	for _, node := range append([]*redistest.Server{target}, c.Primaries...) {
		node.Do("cluster", "setslot", slot, "node", target.ID())
	}
	finish(afterwards)
	w.Until("no key remains", func() bool {
		return source.Do("dbsize") == "0" && target.Do("dbsize") == "0"
	})
}

func TestDeploymentClusterFailover(t *testing.T) {
	t.Parallel()
	w, c := &locktest.World{T: t}, redistest.StartCluster(t, true)
	a, b := locktest.ClusterNode(w, c), locktest.ClusterNode(w, c)
	scenario := newScenario(w, a, b, "{slot}")
	w.Free(a.Mutex("{slot}barrier", oneReplica))

	_, index := c.Locate("{slot}")
	c.Primaries[index].Kill()
	w.Until("the replica is promoted", func() bool {
		return c.Replicas[index].ReplyContains("role:master", "info", "replication") && c.Replicas[index].ReplyContains("cluster_state:ok", "cluster", "info")
	})
	scenario.finish()
	w.Is(errorOf(a.Mutex("{slot}job", interlock.WithReplicas(1, 50*ms)).Lock(background)), interlock.ErrNotReplicated)
}

// One node that has every slot is what a clustered proxy looks like to a plain client.
func TestDeploymentClusteredProxy(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t, "--cluster-enabled", "yes")
	command := []any{"cluster", "addslots"}
	for slot := range 16384 {
		command = append(command, slot)
	}
	w.Server.Do(command...)
	w.Until("the node is up", func() bool { return w.Server.ReplyContains("cluster_state:ok", "cluster", "info") })
	n := w.Ready()
	n.Proxy.Delay(ms) // The delay makes calls accumulate into batches.
	exercise(w, n, n)
	w.Assert(!w.Server.ReplyContains("CROSSSLOT", "info", "errorstats"), "a script call had several keys")
}

func TestFaultReplicationStalls(t *testing.T) {
	t.Parallel()
	locktest.OnRealServers(t, func(w *locktest.World, kind locktest.Kind) {
		link := w.Server.Proxy()
		redistest.StartReplica(w, w.Server, link.Port)
		n, impatient := w.Ready(longTTL), interlock.WithReplicas(1, 100*ms)
		renewed := w.Lock(kind(n, "renewed", interlock.WithTTL(2*time.Second), interlock.WithReplicas(1, time.Second)))
		n.Await(interlock.EventExtended, 1)
		reader := w.Lock(n.RWMutex("doc", interlock.WithReplicas(1, time.Second)).RLocker())
		blocker := w.Lock(kind(n, "handed over"))
		waiter := n.Enqueue(kind(n, "handed over", impatient))
		link.BlackHole(true)
		n.Enqueue(kind(n, "handed over", interlock.WithReplicas(1, time.Hour))).Cancel() // Joining does not wait for replicas.

		w.Is(errorOf(kind(n, "direct", impatient, interlock.WithMinHold(time.Hour)).Lock(background)), interlock.ErrNotReplicated)
		w.Unlock(w.Lock(kind(n, "direct")))
		// The retry uses a new connection, where WAIT succeeds at once unless the script writes.
		other := w.Ready(longTTL)
		other.Proxy.Trap(locktest.Renew, redistest.LoseReply)
		w.Is(errorOf(kind(other, "repeated", impatient).Lock(background)), interlock.ErrNotReplicated)

		w.Unlock(blocker)
		w.Is(waiter.Result(), interlock.ErrNotReplicated)
		w.Unlock(w.Lock(kind(n, "handed over")))

		w.Is(n.RWMutex("doc").Upgrade(background, reader), interlock.ErrNotReplicated)
		w.Unlock(w.Lock(n.RWMutex("doc").RLocker()))
		w.Is(reader.Extend(context.Background(), time.Hour), interlock.ErrNotReplicated)
		w.Lost(renewed)
	})
}
