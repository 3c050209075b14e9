package faulttest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
	"github.com/interlock/interlock/scripts"
)

func TestFaultGuardedWriteIsSentOnce(t *testing.T) {
	locktest.EachFault(t, func(w *locktest.World, fault redistest.Fault) {
		n := w.Ready(longTTL)
		lease := w.Lock(n.Mutex("x"))
		trap := n.Proxy.Trap("counter", fault)
		write := w.Do(func(ctx context.Context) error { return lease.Do(ctx, "incr", "counter").Err() })
		w.Wait(trap.Caught, "the write")
		want := "1"
		switch fault {
		case redistest.LoseRequest, redistest.LoseReply, redistest.ReplaceReply:
		default:
			write.Cancel() // Nothing else would end the wait.
		}
		if fault == redistest.LoseRequest || fault == redistest.SwallowRequest {
			want = ""
		}
		w.IsNot(write.Result(), interlock.ErrLeaseLost)
		w.ReleaseTrap(trap, fault)
		w.Until("the write has run, if it got through", func() bool { return w.Admin.Get(background, "counter").Val() >= want })
		w.Unlock(lease)
		got := w.Admin.Get(background, "counter").Val()
		w.Assert(got == want, "the counter is %q, want %q", got, want)
	})
}

func TestFaultLateGuardedWrite(t *testing.T) {
	t.Parallel()
	unlock := func(w *locktest.World, _ *locktest.Node, l *interlock.Lease) { w.Unlock(l) }
	for name, c := range map[string]struct {
		read   bool
		option interlock.Option
		then   func(*locktest.World, *locktest.Node, *interlock.Lease)
	}{
		"released":     {false, longTTL, unlock},
		"minimum hold": {false, interlock.WithMinHold(time.Minute), unlock},
		"taken again": {false, longTTL, func(w *locktest.World, n *locktest.Node, l *interlock.Lease) {
			w.Unlock(l)
			w.Lock(n.Mutex("x"))
		}},
		"resumed": {false, longTTL, func(w *locktest.World, n *locktest.Node, l *interlock.Lease) {
			w.Must(n.Resume(background, w.Detach(l)))
		}},
		"downgraded": {false, longTTL, func(w *locktest.World, n *locktest.Node, l *interlock.Lease) {
			w.OK(n.RWMutex("x").Downgrade(background, l))
		}},
		"upgraded": {true, longTTL, func(w *locktest.World, n *locktest.Node, l *interlock.Lease) {
			w.OK(n.RWMutex("x").Upgrade(background, l))
		}},
		"expired beside another reader": {true, interlock.WithMaxHold(time.Second), func(w *locktest.World, n *locktest.Node, l *interlock.Lease) {
			w.Lock(n.RWMutex("x").RLocker()) // It keeps the key, and no script removes the expired holder.
			w.Lost(l)
			time.Sleep(100 * time.Millisecond) // The lease ends here a little before it does in Redis.
		}},
	} {
		t.Run(name, func(t *testing.T) {
			locktest.OnBothServers(t, func(w *locktest.World) {
				n := w.Ready(longTTL)
				var l interlock.Locker = n.RWMutex("x", c.option)
				if c.read {
					l = n.RWMutex("x", c.option).RLocker()
				}
				lease := w.Lock(l)
				trap := n.Proxy.Trap("counter", redistest.StallRequest)
				write := w.Do(func(ctx context.Context) error { return lease.Do(ctx, "incr", "counter").Err() })
				w.Wait(trap.Caught, "the write")
				c.then(w, n, lease)
				w.ReleaseTrap(trap, redistest.StallRequest)
				err := write.Result()
				w.Assert(err != nil && lease.Err() != nil, "the write returned %v, and the lease has %v", err, lease.Err())
				w.Is(w.Admin.Get(background, "counter").Err(), redis.Nil)
			})
		})
	}
}

// checkShards tries to write keys on every shard, alone and after a key on the lock's shard. The first two keys have the lock's hash tag.
func checkShards(w *locktest.World, n *locktest.Node, shards []*redistest.Server, keys []string) {
	lease := w.Lock(n.Mutex("{account:7}"))
	isStored := func(key string) (anywhere bool) {
		for _, shard := range shards {
			anywhere = anywhere || len(shard.Admin.Keys(background, key).Val()) > 0
		}
		return anywhere
	}
	var near, far []string
	for _, key := range keys {
		if err := lease.Do(background, "set", key, "guarded").Err(); err == nil {
			w.Assert(n.Redis.GetSet(background, key, "").Val() == "guarded", "%s was written on the wrong shard", key)
			near = append(near, key)
		} else {
			w.Invalid(err, "{account:7}:balance")
			far = append(far, key)
		}
	}
	w.Assert(len(near) > 1 && near[0] == keys[0] && near[1] == keys[1] && len(far) > 0, "%q were accepted, and %q refused", near, far)

	const both = "redis.call('set', KEYS[1], 'both') return redis.call('set', KEYS[2], 'both')"
	for _, key := range far {
		w.Invalid(lease.Eval(background, both, []string{near[0], key}).Err(), "shard")
		w.Invalid(lease.Eval(background, both, []string{key, near[0]}).Err(), "shard")
		w.Assert(!isStored(key) && n.Redis.Get(background, near[0]).Val() == "", "something was written with %s", key)
	}
	w.OK(lease.Eval(background, both, near[:2]).Err())
	w.Assert(n.Redis.Get(background, near[1]).Val() == "both", "the second key was not written")
	const frozen = "redis.call('append', KEYS[1], '+') return redis.error_reply('READONLY the account is frozen')"
	w.ErrorContains(lease.Eval(background, frozen, near[:1]).Err(), "frozen")
	w.Assert(n.Redis.Get(background, near[0]).Val() == "both+", "a script was repeated because of its own error")
	w.OK(lease.Err())

	w.OK(n.Redis.Del(background, "interlock:{account:7}").Err())
	w.Is(lease.Do(background, "set", near[0], "stale").Err(), interlock.ErrLeaseLost)
}

func TestGuardedWriteOnACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, false)
	w := locktest.WorldOn(t, cluster.Primaries[0])
	checkShards(w, locktest.ClusterNode(w, cluster, longTTL), cluster.Primaries,
		[]string{"{account:7}:balance", "{account:7}:history", "{account:8}:balance", "a", "b", "c", "d"})
}

func TestGuardedWriteThroughTwemproxy(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Parallel()
	w := locktest.ShardedWorld(t)
	keys := []string{"{account:7}:balance", "{account:7}:history"}
	for i := range 10 {
		keys = append(keys, fmt.Sprint("key", i))
	}
	checkShards(w, w.Node(longTTL), w.Shards, keys)
}

func TestScriptsOfAnyLengthPassTwemproxy(t *testing.T) {
	t.Parallel()
	w := locktest.ShardedWorld(t)
	lease := w.Lock(w.Node(longTTL).Mutex("{x}"))
	const firstBufferEnds = 16336
	for length := firstBufferEnds - 64; length < firstBufferEnds; length++ {
		w.OK(lease.Eval(background, fmt.Sprintf("%*s", length-len(scripts.Guard), "return 1"), []string{"{x}:data"}).Err())
	}
}
