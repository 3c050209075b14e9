package loadtest_test

import (
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// An idleCase is a pool that a busy moment has left with idle connections.
type idleCase struct {
	idle int
	pool pool
}

var idleCases = []idleCase{{5, defaultPool}, {20, defaultPool}, {20, pool{20, true}}, {2, pool{2, true}}}

func (c idleCase) String() string { return fmt.Sprintf("%d idle,%v", c.idle, c.pool) }

func (c idleCase) node(w *locktest.World) (*locktest.Node, *balancer) {
	w.Helper()
	n, b := balancedNode(w, c.pool)
	// The delay makes the pipelines overlap, so that their own pool fills too.
	n.Proxy.Delay(10 * ms)
	w.Together(c.idle, func(int) error {
		_, err := n.Redis.Pipelined(background, func(pipe redis.Pipeliner) error { return pipe.Ping(background).Err() })
		return err
	})
	n.Proxy.Delay(0)
	for range c.idle {
		conn := n.Redis.(*redis.Client).Conn()
		defer conn.Close()
		w.OK(conn.Ping(background).Err())
	}
	return n, b
}

// dropSilently makes every existing connection stop forwarding permanently. New connections work.
func dropSilently(w *locktest.World, b *balancer) {
	b.target.Swap(newProxy(w)).BlackHole(true)
}

func eachIdleCase(t *testing.T, test func(*locktest.World, idleCase)) {
	for _, c := range idleCases {
		run := func(w *locktest.World) { test(w, c) }
		t.Run("miniredis/"+c.String(), func(t *testing.T) { runVirtual(t, run) })
		t.Run("redis/"+c.String(), func(t *testing.T) {
			locktest.OnlyIfLong(t)
			onRedis(t, run)
		})
	}
}

func TestLockGetsPastSilentlyDroppedConnections(t *testing.T) {
	eachIdleCase(t, func(w *locktest.World, c idleCase) {
		n, b := c.node(w)
		dropSilently(w, b)
		for _, k := range locktest.Kinds {
			w.Unlock(w.Lock(k.Make(n, "job", locktest.LongTTL)))
		}
		w.Empty()
	})
}

func TestHoldersGetPastSilentlyDroppedConnections(t *testing.T) {
	eachIdleCase(t, func(w *locktest.World, c idleCase) {
		const ttl = 6 * time.Second
		n, b := c.node(w)
		lease := w.Lock(n.Mutex("job", interlock.WithTTL(ttl)))
		dropSilently(w, b)
		time.Sleep(ttl) // By now the lease is alive only because it was renewed.
		w.OK(lease.Err())
		w.HeldInRedis(w.Node(), lease)
		w.Unlock(lease)
	})
}

func TestCallsReachTheNewPrimaryBehindOneAddress(t *testing.T) {
	t.Parallel()
	for _, c := range idleCases {
		t.Run(c.String(), func(t *testing.T) {
			onRedis(t, func(w *locktest.World) {
				promoted := redistest.StartReplica(w, w.Server, w.Server.Port)
				locker, lockerAddress := c.node(w)
				holder, holderAddress := c.node(w)
				held := w.Lock(holder.Mutex("held", locktest.LongTTL))
				w.Free(w.Node().Mutex("barrier", interlock.WithReplicas(1, redistest.WaitLimit)))

				promoted.Do("replicaof", "no", "one")
				w.Server.Do("replicaof", "127.0.0.1", promoted.Port)
				lockerAddress.target.Store(promoted.Proxy())
				holderAddress.target.Store(promoted.Proxy())

				observer := w.NodeOn(redis.NewClient(&redis.Options{Addr: promoted.Addr}))
				w.HeldInRedis(observer, w.Lock(locker.Mutex("job", locktest.LongTTL)))
				w.Unlock(held)
				w.Free(observer.Mutex("held"))
				w.Assert(w.Server.ReplyContains("READONLY", "info", "errorstats"), "the old primary refused nothing, so nothing was tested")
			})
		})
	}
}

func TestAReleaseOutlastsAChangeOfPassword(t *testing.T) {
	t.Run("miniredis", func(t *testing.T) { locktest.EachKind(t, locktest.RunVirtual, changePassword) })
	t.Run("redis", func(t *testing.T) {
		onRedis(t, func(w *locktest.World) { changePassword(w, locktest.Kinds[0].Make) })
	})
}

func changePassword(w *locktest.World, kind locktest.Kind) {
	require := func(user, password string) {
		if w.Mem != nil {
			w.Mem.RequireUserAuth(user, password)
		} else {
			w.Server.Do("acl", "setuser", user, "on", "resetpass", ">"+password, "allkeys", "allchannels", "allcommands")
		}
	}
	require("holder", "old")
	require("waiter", "unchanged")
	var provided atomic.Value
	provided.Store("old")
	w.Tune = func(o *redis.Options) {
		o.CredentialsProvider = func() (string, string) { return "holder", provided.Load().(string) }
	}
	holder := w.Ready(locktest.LongTTL)
	w.Tune = func(o *redis.Options) { o.Username, o.Password = "waiter", "unchanged" }
	other := w.Ready()
	lease := w.Lock(kind(holder, "job"))
	waiter := other.Enqueue(kind(other, "job"))

	require("holder", "new")
	holder.Proxy.Cut()
	w.Do(lease.Unlock) // It may report the error, as long as the release goes on.
	time.Sleep(1500 * ms)
	waiter.StillWaiting()
	provided.Store("new")
	w.Unlock(waiter.Granted())
}
