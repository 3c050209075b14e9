package faulttest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A shardedWorld has two clients on a Cluster.
type shardedWorld struct {
	*locktest.World
	cluster *redistest.Cluster
	live    []*redistest.Server
	a, b    *locktest.Node
}

func newShardedWorld(t *testing.T, replicas bool, opts ...interlock.ClientOption) *shardedWorld {
	w := &shardedWorld{World: &locktest.World{T: t}, cluster: redistest.StartCluster(t, replicas)}
	w.live = w.cluster.Nodes()
	if !w.live[0].ReplyContains("ssubscribe", "command", "info", "ssubscribe") {
		t.Skip("the server has no sharded pub/sub")
	}
	w.a, w.b = locktest.ClusterNode(w.World, w.cluster, opts...), locktest.ClusterNode(w.World, w.cluster, opts...)
	return w
}

func (w *shardedWorld) calls(command string) (n int) {
	for _, node := range w.live {
		n += node.Calls(command)
	}
	return n
}

// handOver passes a lock from a to b.
func (w *shardedWorld) handOver(name string) {
	w.Helper()
	lease := w.Lock(w.a.Mutex(name))
	waiter := w.b.Enqueue(w.b.Mutex(name))
	w.Unlock(lease)
	w.Unlock(waiter.Granted())
}

// untilSharded waits until 20 hand-overs in a row were each sent by a sharded message, with no broadcast and no poll.
func (w *shardedWorld) untilSharded(name string) {
	w.Helper()
	w.Until("hand-overs are by sharded message", func() bool {
		broadcasts, sharded, scripts := w.calls("publish"), w.calls("spublish"), w.calls("evalsha")
		for range 20 {
			w.handOver(name)
		}
		// A hand-over is four calls. One that is found by polling has two more.
		return w.calls("publish") == broadcasts && w.calls("spublish") >= sharded+20 && w.calls("evalsha") < scripts+20*5
	})
}

func TestHandOversStayOffTheClusterBus(t *testing.T) {
	t.Parallel()
	for _, prefix := range []string{"interlock:", "{tagged}:", "open{"} {
		t.Run(prefix, func(t *testing.T) {
			w := newShardedWorld(t, false, interlock.WithPrefix(prefix))
			for _, name := range []string{"job", "{a}b", "x}y", "{}\xff"} {
				w.untilSharded(name)
			}
			for _, node := range w.live {
				// On each new connection, go-redis itself tries up to three commands that a server may lack.
				expected := 3*node.Stat("total_connections_received:") + 4
				w.Assert(node.Stat("total_error_replies:") <= expected, "want at most %v errors: %s", expected, node.Do("info", "errorstats"))
			}
		})
	}
}

func TestRecordsAreShardedToo(t *testing.T) {
	t.Parallel()
	w := newShardedWorld(t, false, longTTL)
	w.untilSharded("job")
	broadcasts := w.calls("publish")
	runner := w.Runner(w.a.Once("job", time.Hour))
	waiter := w.b.EnqueueOnce(w.b.Once("job", time.Hour), "second")
	runner.Return("first", nil).Made("first")
	waiter.Got("first")
	w.Assert(w.calls("publish") == broadcasts, "%d messages were broadcast", w.calls("publish")-broadcasts)
}

func TestPlainMessagesServeWithoutThePermission(t *testing.T) {
	t.Parallel()
	for _, denied := range []string{"-ssubscribe", "-spublish"} {
		t.Run(denied, func(t *testing.T) {
			w := newShardedWorld(t, false)
			for _, node := range w.live {
				node.Do("acl", "setuser", "default", denied)
			}
			w.Until("hand-overs are by plain message", func() bool {
				broadcasts, scripts := w.calls("publish"), w.calls("evalsha")
				for range 20 {
					w.handOver("job")
				}
				return w.calls("publish") >= broadcasts+20 && w.calls("evalsha") < scripts+20*5
			})
		})
	}
}

// moveSlot migrates the slot of a key to the next primary, and pauses between the steps.
func (w *shardedWorld) moveSlot(key string, pause func()) (to int) {
	slot, from := w.cluster.Locate(key)
	to = (from + 1) % len(w.cluster.Primaries)
	source, target := w.cluster.Primaries[from], w.cluster.Primaries[to]
	target.Do("cluster", "setslot", slot, "importing", source.ID())
	source.Do("cluster", "setslot", slot, "migrating", target.ID())
	pause()
	for _, key := range source.Admin.ClusterGetKeysInSlot(background, int(slot), 1000).Val() {
		source.Do("migrate", "127.0.0.1", target.Port, key, 0, 5000)
	}
	pause()
	for _, node := range append([]*redistest.Server{target}, w.cluster.Primaries...) {
		node.Do("cluster", "setslot", slot, "node", target.ID())
	}
	pause()
	return to
}

// contend has both clients take a lock in a loop, and checks exclusion and fences. progress waits for some more sections.
func (w *shardedWorld) contend(name string) (progress, stop func()) {
	var inside, fence, sections atomic.Int64
	section := func(ctx context.Context) error {
		defer inside.Add(-1)
		own := interlock.FromContext(ctx).Fence()
		if holders, earlier := inside.Add(1), fence.Swap(own); holders != 1 || earlier >= own {
			return fmt.Errorf("%d holders, and the fence %d after %d", holders, own, earlier)
		}
		time.Sleep(ms)
		sections.Add(1)
		return nil
	}
	var calls []*locktest.Call
	for _, n := range []*locktest.Node{w.a, w.b, w.a, w.b} {
		calls = append(calls, w.Do(func(ctx context.Context) error {
			for ctx.Err() == nil {
				if err := n.Mutex(name, oneReplica).WithLock(ctx, section); err != nil && !interlock.NeverRan(err) && !errors.Is(err, interlock.ErrLeaseLost) {
					return err
				}
			}
			return nil
		}))
	}
	progress = func() {
		goal := sections.Load() + 20
		w.Until("the lock is passed on", func() bool { return sections.Load() >= goal })
	}
	return progress, func() {
		for _, call := range calls {
			call.Cancel()
			w.OK(call.Result())
		}
	}
}

func TestPromisesHoldThroughRebalanceAndFailover(t *testing.T) {
	test := func(t *testing.T) {
		w := newShardedWorld(t, true)
		w.untilSharded("{s}quiet")
		leader := w.RunForElection(w.a.Election("{s}election"), "a")
		term := leader.Elected()
		successor := w.b.EnqueueCandidate(w.b.Election("{s}election"), "b")
		observer := w.Observe(w.b.Election("{s}election"))
		observer.Sees(term.Fence())
		runner := w.Runner(w.a.Once("{s}once", time.Hour))
		waiter := w.b.EnqueueOnce(w.b.Once("{s}once", time.Hour), "second")
		progress, stop := w.contend("{s}hot")

		shard := w.moveSlot("{s}", progress)
		replica := w.cluster.Replicas[shard]
		replica.Do("cluster", "failover")
		w.Until("the replica is promoted", func() bool { return replica.ReplyContains("role:master", "info", "replication") })
		progress()
		stop()

		runner.Return("first", nil).Made("first")
		waiter.Got("first")
		w.OK(term.Err())
		w.OK(leader.Resign(nil))
		observer.Sees(successor.Elected().Fence())
		w.untilSharded("{s}quiet")

		// Now the primary dies, and the former one takes over again.
		w.Free(w.a.Mutex("{s}barrier", oneReplica))
		replica.Kill()
		w.live = slices.DeleteFunc(w.live, func(node *redistest.Server) bool { return node == replica })
		w.Until("the shard serves again", func() bool {
			return w.a.Mutex("{s}quiet").WithLock(background, noWork) == nil && w.b.Mutex("{s}quiet").WithLock(background, noWork) == nil
		})
		w.untilSharded("{s}quiet")
	}
	locktest.OnlyIfLong(t)
	t.Run("redis", test)
	t.Run("valkey", func(t *testing.T) {
		if os.Getenv("VALKEY_SERVER") == "" {
			t.Skip("it needs VALKEY_SERVER")
		}
		t.Setenv("REDIS_SERVER", os.Getenv("VALKEY_SERVER"))
		test(t)
	})
}

// Redis may count a sharded subscriber whose connection is dead, and which the client has given up.
func TestBreakIsAlsoPublishedInThePlainWay(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	w := locktest.WorldOn(t, cluster.Primaries[0])
	holder := locktest.ClusterNode(w, cluster, longTTL).Warm()
	lease := w.Lock(holder.Mutex("x"))
	_, i := cluster.Locate("interlock:x")
	primary := cluster.Primaries[i]
	note := regexp.MustCompile(`\d+ (\S{22}) \S* \S*&!shard=(\w+)`).FindStringSubmatch(primary.Do("zrange", "interlock:x", 0, -1))
	stranger := primary.Admin.SSubscribe(background, "interlock:"+note[1]+note[2])
	defer stranger.Close()
	if _, err := stranger.Receive(background); err != nil {
		t.Skip("the server has no sharded pub/sub: ", err)
	}
	_, err := locktest.ClusterNode(w, cluster).BreakAll(background, "x")
	w.OK(err)
	w.Lost(lease)
}
