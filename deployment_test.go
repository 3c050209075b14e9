package interlock_test

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

// exercise takes two nodes through every operation of the script.
func (w *world) exercise(a, b *node) {
	w.Helper()
	for _, k := range kinds {
		lease := w.lock(k.make(a, k.name, never))
		waiter := b.queue(k.make(b, k.name, never))
		w.ok(lease.Extend(background, 2*time.Hour))
		w.unlock(w.must(b.Resume(background, w.detach(lease))))
		w.agrees(a, waiter.granted())
	}
	w.assert(len(a.list("*")) == len(kinds), "listed %v", a.list("*"))
	for _, k := range kinds {
		broken, err := b.BreakAll(background, k.name)
		w.assert(broken == 1, "broke %d: %v", broken, err)
	}
	rw := a.RWMutex("doc", never)
	lease, other := w.lock(rw.RLocker()), w.lock(rw.RLocker())
	w.unlock(other)
	w.ok(errors.Join(rw.Upgrade(background, lease), rw.Downgrade(background, lease), lease.Unlock(background)))
	w.together(64, func(i int) error {
		return interlock.All(a.Mutex(fmt.Sprint(i)), a.Queue(fmt.Sprint(63-i))).WithLock(background, nothing)
	})
}

func TestDeploymentOtherDatabase(t *testing.T) {
	t.Parallel()
	w := realWorld(t)
	inZero := w.lock(w.node(never).Mutex("Mutex"))
	w.tune = func(o *redis.Options) { o.DB = 5 }
	w.exercise(w.node(), w.node())
	w.unlock(inZero)
}

func TestDeploymentTLS(t *testing.T) {
	t.Parallel()
	w := &world{T: t}
	public, private, err := ed25519.GenerateKey(rand.Reader)
	w.ok(err)
	template := &x509.Certificate{IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, NotAfter: time.Now().Add(time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	w.ok(err)
	key, err := x509.MarshalPKCS8PrivateKey(private)
	w.ok(err)
	certificate, file := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), filepath.Join(t.TempDir(), "server.pem")
	w.ok(os.WriteFile(file, append(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), certificate...), 0o600))

	port := redistest.FreePort(t)
	w = realWorld(t, "--tls-port", port, "--tls-cert-file", file, "--tls-key-file", file, "--tls-auth-clients", "no")
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(certificate)
	w.tune = func(o *redis.Options) { o.Addr, o.TLSConfig = "127.0.0.1:"+port, &tls.Config{RootCAs: roots} }
	w.exercise(w.ready(), w.ready())
}

// aclWorld applies the rule that docs/deployment.md gives, and then changes.
func aclWorld(t *testing.T, changes ...any) *world {
	w := realWorld(t)
	page, err := os.ReadFile("docs/deployment.md")
	w.ok(err)
	var command []any
	for word := range strings.FieldsSeq(regexp.MustCompile(`(?m)^ACL SETUSER .*`).FindString(string(page))) {
		command = append(command, word)
	}
	w.server.Do(append(command, changes...)...)
	w.tune = func(o *redis.Options) { o.Username, o.Password = "locks", "password" }
	return w
}

func TestDeploymentACL(t *testing.T) {
	t.Parallel()
	w := aclWorld(t)
	n := w.ready()
	w.exercise(n, w.ready())
	w.ok(w.admin.Set(background, "interlock:theirs", "token", time.Hour).Err())
	w.taken(n.Mutex("theirs"))
	w.assert(!regexp.MustCompile(`lua|channel`).MatchString(w.server.Do("acl", "log")), "refused: %s", w.server.Do("acl", "log"))

	// What can never pass is not retried, and does not fail the calls that travel with it.
	outsider := w.node(interlock.WithPrefix(""))
	w.assert(redis.IsPermissionError(failure(outsider.Mutex("job").Lock(background))), "a key outside the prefix was not refused")
	w.assert(outsider.commands.Load() == 1, "it sent %d commands", outsider.commands.Load())
	w.together(64, func(i int) error {
		err := outsider.Mutex([]string{"interlock:", ""}[i%2]+fmt.Sprint(i)).WithLock(background, nothing)
		if i%2 == 1 && redis.IsPermissionError(err) {
			return nil
		}
		return err
	})

	w.lock(n.Mutex("job", never))
	waiter := n.queue(n.Mutex("job"))
	w.server.Do("acl", "setuser", "locks", "-time")
	w.isNot(waiter.result(), interlock.ErrLocked)

	w.tune = func(o *redis.Options) { o.Username, o.Password = "locks", "wrong" }
	w.assert(redis.IsAuthError(failure(w.node().Mutex("job").Lock(background))), "a wrong password was not reported")
}

func TestDeploymentACLWithoutChannels(t *testing.T) {
	t.Parallel()
	w := aclWorld(t, "resetchannels")
	var warnings atomic.Int32
	n := w.node(interlock.WithLogger(slog.New(slog.NewTextHandler(writerFunc(func(p []byte) {
		if strings.Contains(string(p), "no pub/sub") {
			warnings.Add(1)
		}
	}), nil))))
	w.exercise(n, n)
	w.until("it warns", func() bool { return warnings.Load() > 0 })
	w.ok(n.Close())
	w.assert(warnings.Load() == 1, "%d warnings", warnings.Load())
}

var oneReplica = interlock.WithReplicas(1, 5*time.Second)

// A scene is a holder and a waiter of each kind, which must come through a disturbance.
type scene struct {
	w       *world
	leases  []*interlock.Lease
	waiters []*attempt
}

func (w *world) scene(a, b *node, tag string, opts ...interlock.Option) *scene {
	s := &scene{w: w}
	for _, k := range kinds {
		s.leases = append(s.leases, w.lock(k.make(a, tag+k.name, append(opts, never)...)))
		s.waiters = append(s.waiters, b.queue(k.make(b, tag+k.name, append(opts, never)...)))
	}
	return s
}

func (s *scene) finish() {
	w := s.w
	w.Helper()
	for i, lease := range s.leases {
		w.until("the lease can be extended", func() bool {
			w.ok(lease.Err())
			return lease.Extend(background, time.Hour) == nil
		})
		s.waiters[i].stillWaiting()
		w.unlock(lease)
		w.assert(s.waiters[i].granted().Fence() > lease.Fence(), "the fence went back")
		w.unlock(s.waiters[i].lease)
	}
}

func TestDeploymentSentinelFailover(t *testing.T) {
	t.Parallel()
	w, s := &world{T: t}, redistest.StartSentinel(t)
	connect := func(opts ...interlock.ClientOption) *node {
		return w.nodeOn(redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.Name, SentinelAddrs: []string{s.Sentinel.Addr}}), opts...)
	}
	w.exercise(connect(oneReplica), connect(oneReplica))
	a, b := connect(), connect()
	scene := w.scene(a, b, "")
	w.free(a.Mutex("barrier", oneReplica))

	s.Primary.Kill()
	w.until("the replica is promoted", func() bool {
		return s.Sentinel.Says(s.Replica.Port, "sentinel", "get-master-addr-by-name", s.Name)
	})
	scene.finish()
	w.lock(b.Mutex("held"))
	w.until("messages flow again", func() bool { return interlock.Listening(b.Client) })
	w.is(failure(a.Mutex("job", interlock.WithReplicas(1, 50*ms)).Lock(background)), interlock.ErrNotReplicated)
}

func clusterNode(w *world, c *redistest.Cluster, opts ...interlock.ClientOption) *node {
	return w.nodeOn(redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), ReadOnly: true, RouteRandomly: true}), opts...)
}

func TestDeploymentClusterMigration(t *testing.T) {
	t.Parallel()
	w, c := &world{T: t}, redistest.StartCluster(t, true)
	a, b := clusterNode(w, c), clusterNode(w, c)
	w.exercise(a, b)
	w.exercise(clusterNode(w, c, oneReplica), clusterNode(w, c, oneReplica))

	slot, index := c.Locate("{slot}")
	source, target := c.Primaries[index], c.Primaries[(index+1)%3]
	scenes := func(when string) []*scene {
		return []*scene{w.scene(a, b, "{slot}"+when), w.scene(a, b, "{slot}replicated"+when, oneReplica)}
	}
	finish := func(scenes []*scene) {
		for _, s := range scenes {
			s.finish()
		}
	}
	onSource, moved, afterwards := scenes("source"), scenes("moved"), scenes("afterwards")
	target.Do("cluster", "setslot", slot, "importing", source.ID())
	source.Do("cluster", "setslot", slot, "migrating", target.ID())
	finish(onSource)
	finish(scenes("new"))
	for _, key := range source.Admin.ClusterGetKeysInSlot(background, int(slot), 100).Val() {
		source.Do("migrate", "127.0.0.1", target.Port, key, 0, 5000)
	}
	finish(moved)
	for _, node := range append([]*redistest.Server{target}, c.Primaries...) {
		node.Do("cluster", "setslot", slot, "node", target.ID())
	}
	finish(afterwards)
	w.until("no key remains", func() bool {
		return source.Do("dbsize") == "0" && target.Do("dbsize") == "0"
	})
}

func TestDeploymentClusterFailover(t *testing.T) {
	t.Parallel()
	w, c := &world{T: t}, redistest.StartCluster(t, true)
	a, b := clusterNode(w, c), clusterNode(w, c)
	scene := w.scene(a, b, "{slot}")
	w.free(a.Mutex("{slot}barrier", oneReplica))

	_, index := c.Locate("{slot}")
	c.Primaries[index].Kill()
	w.until("the replica is promoted", func() bool {
		return c.Replicas[index].Says("role:master", "info", "replication") && c.Replicas[index].Says("cluster_state:ok", "cluster", "info")
	})
	scene.finish()
	w.is(failure(a.Mutex("{slot}job", interlock.WithReplicas(1, 50*ms)).Lock(background)), interlock.ErrNotReplicated)
}

// One node that has every slot is what a clustered proxy looks like to a plain client.
func TestDeploymentClusteredProxy(t *testing.T) {
	t.Parallel()
	w := realWorld(t, "--cluster-enabled", "yes")
	command := []any{"cluster", "addslots"}
	for slot := range 16384 {
		command = append(command, slot)
	}
	w.server.Do(command...)
	w.until("the node is up", func() bool { return w.server.Says("cluster_state:ok", "cluster", "info") })
	n := w.ready()
	n.proxy.Delay(ms) // Calls gather behind one another.
	w.exercise(n, n)
	w.assert(w.server.Says("CROSSSLOT", "info", "errorstats"), "no call was merged, so nothing was tested")
}

func TestFaultReplicationStalls(t *testing.T) {
	t.Parallel()
	onServers(t, func(w *world, kind kind) {
		link := w.server.Proxy()
		redistest.StartReplica(w, w.server, link.Port)
		n, impatient := w.ready(never), interlock.WithReplicas(1, 100*ms)
		renewed := w.lock(kind(n, "renewed", interlock.WithTTL(2*time.Second), interlock.WithReplicas(1, time.Second)))
		n.await(interlock.EventExtended, 1)
		reader := w.lock(n.RWMutex("doc", interlock.WithReplicas(1, time.Second)).RLocker())
		blocker := w.lock(kind(n, "handed over"))
		waiter := n.queue(kind(n, "handed over", impatient))
		link.BlackHole(true)
		n.queue(kind(n, "handed over", interlock.WithReplicas(1, time.Hour))).cancel() // Joining does not wait for replicas.

		w.is(failure(kind(n, "direct", impatient, interlock.WithMinHold(time.Hour)).Lock(background)), interlock.ErrNotReplicated)
		w.unlock(w.lock(kind(n, "direct")))
		// The repeat comes on a fresh connection, where WAIT succeeds unless the script writes.
		other := w.ready(never)
		other.proxy.Trap("keep ", redistest.LoseReply)
		w.is(failure(kind(other, "repeated", impatient).Lock(background)), interlock.ErrNotReplicated)

		w.unlock(blocker)
		w.is(waiter.result(), interlock.ErrNotReplicated)
		w.unlock(w.lock(kind(n, "handed over")))

		w.is(n.RWMutex("doc").Upgrade(background, reader), interlock.ErrNotReplicated)
		w.unlock(w.lock(n.RWMutex("doc").RLocker()))
		w.is(reader.Extend(context.Background(), time.Hour), interlock.ErrNotReplicated)
		w.lost(renewed)
	})
}
