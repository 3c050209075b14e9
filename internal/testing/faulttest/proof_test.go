package faulttest

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

// These tests are about the proof that lets calls on several keys share a script.

// workUntilKeysAreTried keeps the node busy until a proof has had its echo, and has sent a survey for each of 64 keys.
func (n *busyNode) workUntilKeysAreTried() {
	n.w.Helper()
	n.w.Until("a proof has tried its keys", func() bool {
		n.hold(n.mutex, func() {})
		return n.surveys.Load() > 64
	})
}

func TestBusyClientBehindAShardingProxy(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]interlock.ClientOption{"default": nil, "no grace period": {interlock.WithGracePeriod(0)}} {
		t.Run(name, func(t *testing.T) {
			// Only the epochs of the keys show that there are shards. Both have the scripts,
			// as after another client's work, and the first random key is on the one that answers INFO.
			var firstRandom atomic.Pointer[string]
			w, proxy := behindShardingProxy(t, func(key string) int {
				if len(key) == len("interlock:"+wire.NewToken()) {
					firstRandom.CompareAndSwap(nil, &key)
					if key == *firstRandom.Load() {
						return 0
					}
				}
				return redistest.ShardByHash(key)
			})
			for _, shard := range proxy.Shards {
				for _, script := range []*scripts.Script{scripts.Survey.Checked, scripts.Acquire, scripts.Release} {
					shard.Do("script", "load", script.Source)
				}
			}
			n := newBusyNode(w, clientAt(proxy.Addr), opts...)
			n.workUntilKeysAreTried()
			n.excludes(w.NodeOn(clientAt(proxy.Addr), opts...))
			w.Assert(n.severalKeys.Load() == 0, "%d scripts had several keys", n.severalKeys.Load())
		})
	}
}

func TestBusyClientWithAHookThatRewritesKeys(t *testing.T) {
	t.Parallel()
	for name, most := range map[string]int{"the first": 1, "all": 1000} {
		t.Run(name, func(t *testing.T) {
			w := locktest.RealWorld(t)
			connect := func() *redis.Client {
				rdb := clientAt(w.Server.Addr)
				rdb.AddHook(scriptHook(func(_ string, keys []any) {
					for i := range min(len(keys), most) {
						keys[i] = fmt.Sprintf("tenant:%s", keys[i])
					}
				}))
				return rdb
			}
			n := newBusyNode(w, connect(), interlock.WithGracePeriod(0)) // So only a proof sends a survey.
			n.workUntil("a proof is tried", &n.surveys)
			n.excludes(w.NodeOn(connect(), interlock.WithGracePeriod(0)))
			w.Assert(n.severalKeys.Load() == 0, "%d scripts had several keys", n.severalKeys.Load())
		})
	}
}

// Random keys do not find a shard that has only the names of one rule.
func TestBusyClientRemembersAKeyOfAnotherShard(t *testing.T) {
	t.Parallel()
	w, proxy := behindShardingProxy(t, func(key string) int { return strings.Count(key, "eu:") })
	n := newBusyNode(w, clientAt(proxy.Addr))
	w.Free(n.Mutex("eu:job"))
	n.workUntilKeysAreTried()
	n.excludes(w.NodeOn(clientAt(proxy.Addr)))
	w.Assert(n.severalKeys.Load() == 0, "%d scripts had several keys", n.severalKeys.Load())
}

// takeNewName takes the lock "eu:job" among many others. Its call is at risk only if it is not the first of its batch, so this tries it several times.
func (n *busyNode) takeNewName(rival *locktest.Node) {
	n.w.Helper()
	n.w.Free(rival.Mutex("eu:job"))
	n.workUntil("calls on several keys share a script", &n.severalKeys)
	withNewName := func(i int) interlock.Locker {
		if i == busyLocks/2 {
			return n.Mutex("eu:job")
		}
		return n.mutex(i)
	}
	for range 5 {
		n.hold(withNewName, func() { n.w.Taken(rival.Mutex("eu:job")) })
	}
}

// The proof cannot have tried a name that is first used after it was made.
func TestBusyClientTakesANewNameOnItsOwnShard(t *testing.T) {
	t.Parallel()
	for range 3 { // The name's first script ends the proof, so each try needs a new client.
		w, proxy := behindShardingProxy(t, func(key string) int { return strings.Count(key, "eu:") })
		newBusyNode(w, clientAt(proxy.Addr)).takeNewName(w.NodeOn(clientAt(proxy.Addr)))
	}
}

func TestBusyClientTakesANewNameAsAHookRewritesIt(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	connect := func() *redis.Client {
		rdb := clientAt(w.Server.Addr)
		rdb.AddHook(scriptHook(func(_ string, keys []any) {
			renames := map[any]string{"interlock:old": "interlock:eu:job", "interlock:eu:job": "tenant:interlock:eu:job"}
			if len(keys) > 0 && renames[keys[0]] != "" {
				keys[0] = renames[keys[0]]
			}
		}))
		return rdb
	}
	n := newBusyNode(w, connect())
	n.workUntil("calls on several keys share a script", &n.severalKeys)
	w.Free(n.Mutex("old")) // This script has the new name as its key, but says nothing about that name's own.
	n.takeNewName(w.NodeOn(connect()))
}

func TestBusyClientNoticesThatItsServerHasGotShards(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]interlock.ClientOption{"default": nil, "no grace period": {interlock.WithGracePeriod(0)}} {
		t.Run(name, func(t *testing.T) {
			w, proxy := behindShardingProxy(t, func(string) int { return 0 })
			n := newBusyNode(w, clientAt(proxy.Addr), opts...)
			n.workUntil("calls on several keys share a script", &n.severalKeys)

			proxy.Route(redistest.ShardByHash)
			for i := range busyLocks { // Some of these reach the new shard.
				w.Unlock(w.Lock(n.mutex(i)))
			}
			n.excludes(w.NodeOn(clientAt(proxy.Addr), opts...))
		})
	}
}

// All locks are on one shard then, but the keys of a guarded script need not be.
func TestGuardedScriptBehindAShardingProxyWithATaggedPrefix(t *testing.T) {
	t.Parallel()
	w, proxy := behindShardingProxy(t, func(key string) int { return 1 - strings.Count(key, "{locks}") })
	n := newBusyNode(w, clientAt(proxy.Addr), interlock.WithPrefix("{locks}:"))
	n.workUntil("calls on several keys share a script", &n.severalKeys)

	lease := w.Lock(n.Mutex("guard"))
	err := lease.Eval(background, "return redis.call('SET', KEYS[2], 1)", []string{"{locks}:data", "elsewhere"}).Err()
	w.Invalid(err, "not on the lock's shard")
}
