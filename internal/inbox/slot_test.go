package inbox_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/interlock/interlock/internal/inbox"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestChannelIsInTheSlotOfItsKey(t *testing.T) {
	node := redistest.Start(t, "--cluster-enabled", "yes").Admin
	text := rapid.SliceOfN(rapid.SampledFrom([]byte("{{}}ab:\x00\xff")), 0, 6)
	rapid.Check(t, func(t *rapid.T) {
		prefix := string(text.Draw(t, "prefix"))
		key, channel := prefix+string(text.Draw(t, "name")), prefix+"client"
		channel += inbox.NewShards(channel, inbox.ShardOwner{}).Suffix(key)
		want, err := node.ClusterKeySlot(context.Background(), key).Result()
		if got := node.ClusterKeySlot(context.Background(), channel).Val(); err != nil || got != want {
			t.Fatalf("%q is in slot %d, and %q in %d: %v", channel, got, key, want, err)
		}
	})
}

func TestEverySlotHasASuffix(t *testing.T) {
	shards, seen := inbox.NewShards("p:client", inbox.ShardOwner{}), map[string]bool{}
	for i := range 400_000 {
		seen[shards.Suffix(fmt.Sprint("p:", i))] = true
	}
	if len(seen) != 16384 || seen[""] {
		t.Fatalf("got %d suffixes", len(seen))
	}
}

func TestShardedSubscriptionsAreBoundedAndEndWhenIdle(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	if !server.ReplyContains("ssubscribe", "command", "info", "ssubscribe") {
		t.Skip("the server has no sharded pub/sub")
	}
	shards := inbox.NewShards("p:client", inbox.ShardOwner{
		Primary: func(string) *redis.Client { return server.Admin },
		Lost:    func(func(string) bool) { t.Error("a healthy connection was dropped") },
	})
	defer shards.Close(context.Background())
	expect := func(n int) {
		redistest.Until(t, fmt.Sprint("there are ", n, " channels"), func() bool {
			return len(server.Admin.PubSubShardChannels(context.Background(), "*").Val()) == n
		})
	}
	for i := range 3000 {
		shards.WantGrants(fmt.Sprint("p:", i))
	}
	expect(1024)
	shards.Sweep()
	shards.WantGrants("p:0")
	shards.Sweep()
	expect(1)
	redistest.Until(t, "a quiet connection has been tested", func() bool { return server.Calls("unsubscribe") > 0 })
	shards.Sweep()
	expect(0)
	if n := server.Calls("ssubscribe"); n != 1024 {
		t.Errorf("it subscribed %d times", n)
	}
}

func TestSilentShardedConnectionIsReported(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t)
	if !server.ReplyContains("ssubscribe", "command", "info", "ssubscribe") {
		t.Skip("the server has no sharded pub/sub")
	}
	proxy, lost := server.Proxy(), make(chan [2]bool, 1)
	node := redis.NewClient(&redis.Options{Addr: proxy.Addr})
	defer node.Close()
	shards := inbox.NewShards("p:client", inbox.ShardOwner{
		Primary: func(string) *redis.Client { return node },
		Lost:    func(affects func(string) bool) { lost <- [2]bool{affects("p:a"), affects("p:b")} },
	})
	defer shards.Close(context.Background())
	shards.WantGrants("p:a")
	redistest.Until(t, "it has subscribed", func() bool { return server.Calls("ssubscribe") > 0 })
	proxy.BlackHole(true)
	select {
	case got := <-lost:
		if got != [2]bool{true, false} {
			t.Errorf("the loss affects %v", got)
		}
	case <-time.After(redistest.WaitLimit):
		t.Error("the silence was not noticed")
	}
}
