package faulttest

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A report has a line for each finding: its level, topic, server and message.
type report struct {
	w     *locktest.World
	lines []string
}

func checked(w *locktest.World, n *locktest.Node) report {
	w.Helper()
	findings, err := n.Check(background)
	w.OK(err)
	r := report{w: w}
	for _, f := range findings {
		r.lines = append(r.lines, fmt.Sprint(f.Level, " ", f.Topic, " ", f.Server, " ", f.Message))
	}
	return r
}

// has checks how many findings contain all of the parts.
func (r report) has(want int, parts ...string) report {
	r.w.Helper()
	got := 0
	for _, line := range r.lines {
		if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
			got++
		}
	}
	r.w.Assert(got == want, "%d findings have %q, want %d:\n%s", got, parts, want, strings.Join(r.lines, "\n"))
	return r
}

const lockWorks = "taken, queued for, handed over, renewed and released"

func TestCheckOfAGoodServer(t *testing.T) {
	t.Parallel()
	w := aclWorld(t)
	w.Server.Do("config", "set", "appendonly", "yes")
	n := w.Node()
	checked(w, n).has(0, "ERROR").has(0, "WARN").has(0, "denied").has(1, lockWorks).has(9, "INFO ", n.Proxy.Addr)
	w.Assert(w.Server.Do("dbsize") == "0", "it left a key")
	events, _ := n.Seen(interlock.EventAcquired)
	w.Assert(len(events) == 0, "the client's observer saw the scratch locks")
}

func TestCheckInMemory(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node(interlock.WithTTL(time.Second))
		checked(w, n).has(0, "ERROR").has(1, lockWorks).has(1, "WARN eviction", "could not be checked")

		n.Proxy.Delay(100 * ms)
		checked(w, n).has(1, "WARN latency", "takes 200ms").has(1, lockWorks)
		n.Proxy.Delay(0)
		n.Proxy.LoseMessages(true)
		checked(w, n).has(1, "WARN pubsub", "did not arrive").has(1, lockWorks)

		n.Proxy.Stall(true)
		start := time.Now()
		_, err := n.Check(w.Timeout(time.Second))
		w.Is(err, context.DeadlineExceeded)
		w.Took(start, time.Second, time.Second)
		n.Proxy.Stall(false)

		_, err = w.Node(interlock.WithTTL(0)).Check(background)
		w.Invalid(err, "TTL")
		w.OK(n.Close())
		_, err = n.Check(background)
		w.Is(err, interlock.ErrClosed)
	})
}

func TestCheckFindsBadSettings(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t, "--maxmemory", "100mb", "--maxmemory-policy", "allkeys-lru", "--rename-command", "CONFIG", "")
	checked(w, w.Node()).has(1, "ERROR").has(1, "ERROR eviction", "allkeys-lru", "noeviction").has(1, "WARN persistence")

	w = locktest.RealWorld(t, "--maxmemory-policy", "allkeys-lru", "--rename-command", "TIME", "", "--rename-command", "SUBSCRIBE", "")
	checked(w, w.Node()).has(1, "ERROR").has(1, "ERROR commands", "TIME").has(1, "WARN pubsub", "SUBSCRIBE").has(1, "WARN eviction")

	w = locktest.RealWorld(t, "--maxmemory", "1")
	checked(w, w.Node()).has(1, "ERROR commands", "memory is full")

	w = locktest.RealWorld(t, "--requirepass", "password")
	_, err := w.Node().Check(background)
	w.Assert(redis.IsAuthError(err), "got %v", err)
	w.Server.Kill()
	_, err = w.Node().Check(background)
	w.Assert(err != nil, "a dead server was checked")
}

func worldWithoutWrites(t *testing.T) *locktest.World {
	w := locktest.RealWorld(t, "--min-replicas-to-write", "1")
	if w.Server.IsRedis6() {
		t.Skip("scripts ignore min-replicas-to-write")
	}
	return w
}

func TestCheckReportsAServerThatTakesNoWritesOnce(t *testing.T) {
	t.Parallel()
	w := worldWithoutWrites(t)
	checked(w, w.Node()).has(1, "ERROR").has(1, "ERROR commands", "min-replicas-to-write").has(0, "allows it")
}

func TestCheckFindsAClockThatIsOff(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		w.Mem.SetTime(time.Now().Add(5 * time.Second))
		checked(w, w.Node()).has(1, "WARN clock", "5s")
	})
}

func TestCheckNamesEachMissingPermission(t *testing.T) {
	t.Parallel()
	w := aclWorld(t)
	rule := aclRule(w)
	harmless := strings.Fields("+set +get +mget +unsubscribe +spublish +ssubscribe +sunsubscribe " +
		"+persist +wait +scan +info +select +asking +readonly +command +cluster|slots &interlock:*")
	for i, word := range rule {
		permission := word.(string)
		if !strings.ContainsAny(permission[:1], "+~&") {
			continue
		}
		w.Server.Do("acl", "setuser", "locks", "reset")
		w.Server.Do(slices.Delete(slices.Clone(rule), i, i+1)...)
		name, _, _ := strings.Cut(strings.ToUpper(permission[1:]), "|")
		r := checked(w, w.Node())
		switch {
		case permission[0] == '~':
			r.has(2, "ERROR commands", "~PREFIX*")
		case permission[0] == '&':
			r.has(0, "ERROR").has(2, "WARN pubsub", "&PREFIX*")
		case permission == "+info":
			r.has(0, "ERROR").has(1, "WARN server", "+info").has(1, "WARN grace", "+info").has(1, "WARN eviction", "could not be checked")
		case permission == "+publish" || permission == "+subscribe":
			r.has(0, "ERROR").has(1, "WARN pubsub", name+" is denied").has(1, "WARN grace", name+" is denied").has(2, "denied").has(1, lockWorks)
		case slices.Contains(harmless, permission):
			r.has(0, "ERROR").has(1, " "+name+" is denied").has(1, "denied").has(1, lockWorks)
		default:
			r.has(1, "ERROR").has(1, "ERROR commands", " "+name+" is denied", permission)
		}
		w.Assert(w.Server.Do("dbsize") == "0", "without %s it left a key", permission)
	}

	w.Server.Do(append(rule, "-select")...)
	w.Tune = func(o *redis.Options) { o.Username, o.Password, o.DB = "locks", "password", 3 }
	checked(w, w.Node()).has(1, "ERROR").has(1, "ERROR commands", "+select")
}

func TestCheckOfACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	w, odd := locktest.WorldOn(t, cluster.Primaries[0]), cluster.Primaries[2]
	rule := aclRule(w)
	checkWith := func(changes ...any) report {
		for _, node := range cluster.Nodes() {
			node.Do(append(rule, changes...)...)
		}
		return checked(w, w.NodeOn(redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs(), Username: "locks", Password: "password"})))
	}
	checkWith().has(0, "ERROR").has(0, "denied").has(3, lockWorks)
	checkWith("-asking").has(3, "ERROR commands", "+asking")
	checkWith("-cluster").has(1, "ERROR commands", "+cluster|slots")
	if slices.Contains(rule, "+ssubscribe") {
		checkWith("-ssubscribe").has(0, "ERROR").has(3, "WARN pubsub", "+ssubscribe")
	}
	checked(w, locktest.ClusterNode(w, cluster, interlock.WithPrefix("{tag}"))).has(0, "ERROR").has(1, lockWorks).has(3, "INFO eviction")

	odd.Do("config", "set", "maxmemory", "100mb")
	odd.Do("config", "set", "maxmemory-policy", "allkeys-lru")
	checkWith().has(1, "ERROR").has(1, "ERROR eviction", odd.Addr)
	for _, node := range cluster.Nodes() {
		w.Assert(node.Do("dbsize") == "0", "it left a key")
	}
}

func TestCheckOfASentinel(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	s := redistest.StartSentinel(t)
	w := locktest.WorldOn(t, s.Primary)
	check := func(opts ...interlock.ClientOption) report {
		return checked(w, w.NodeOn(redis.NewFailoverClient(&redis.FailoverOptions{MasterName: s.Name, SentinelAddrs: []string{s.Sentinel.Addr}}), opts...))
	}
	check().has(0, "ERROR").has(1, lockWorks).has(1, "WARN replicas", "WithReplicas(1")
	check(interlock.WithReplicas(1, time.Minute)).has(0, "ERROR").has(1, "INFO replicas")
	check(interlock.WithReplicas(2, 10*ms)).has(1, "ERROR replicas")
	checked(w, locktest.WorldOn(t, s.Replica).Node()).has(1, "ERROR server", "replica")
}

func TestCheckThroughTwemproxy(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w := locktest.ShardedWorld(t)
	checked(w, w.Node()).has(0, slog.LevelError.String()).has(1, lockWorks).has(1, "WARN pubsub").has(3, "WARN", "could not be checked")
}
