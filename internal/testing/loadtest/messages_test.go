package loadtest_test

import (
	"fmt"
	"log/slog"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// prefixKeys is the hook of an application that keeps its tenants apart.
var prefixKeys = scriptHook{before: func(cmd redis.Cmder) {
	args := cmd.Args()
	keys, _ := strconv.Atoi(fmt.Sprint(args[2]))
	for i := 3; i < 3+keys; i++ {
		args[i] = "tenant:" + strings.TrimPrefix(fmt.Sprint(args[i]), "tenant:") // A command may be sent again.
	}
}}

// handOvers passes a lock to a new client three times, and returns the longest that
// it took and the number of that client's warnings about messages.
func handOvers(w *locktest.World, kind locktest.Kind, hook scriptHook) (longest time.Duration, warnings int64) {
	var warned atomic.Int64
	logger := slog.New(slog.NewTextHandler(locktest.WriterFunc(func(line []byte) {
		if strings.Contains(string(line), "no pub/sub") && strings.Contains(string(line), "poll") {
			warned.Add(1)
		}
	}), nil))
	a, b := w.Node(locktest.LongTTL), w.Node(locktest.LongTTL, interlock.WithLogger(logger))
	a.Redis.AddHook(hook)
	b.Redis.AddHook(hook)
	for range 3 {
		lease := w.Lock(kind(a, "job"))
		waiter := b.Enqueue(kind(b, "job"))
		// A new subscription makes a client poll its locks. The test must not find the grant that way.
		time.Sleep(20 * ms)
		w.Unlock(lease)
		start := time.Now()
		waiter.Granted()
		longest = max(longest, time.Since(start))
		w.Unlock(waiter.Lease)
	}
	w.OK(b.Close()) // It waits for the log.
	return longest, warned.Load()
}

// withinAPoll checks the time of a hand-over. On a real server it allows for a stall of the machine,
// but the limit is still less than the time between heartbeats.
func withinAPoll(w *locktest.World, took time.Duration) {
	w.Helper()
	limit := 100 * ms
	if w.Mem == nil {
		limit = 800 * ms
	}
	if took > limit {
		w.Errorf("a hand-over took %v, want at most %v", took, limit)
	}
}

func TestWaitersPollWhenScriptsCannotPublish(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, onRedis, func(w *locktest.World, kind locktest.Kind) {
		w.Server.Do("acl", "setuser", "default", "-publish")
		longest, warnings := handOvers(w, kind, scriptHook{})
		withinAPoll(w, longest)
		w.Assert(warnings == 1, "%d warnings", warnings)
	})
}

func TestHandOversArePromptWhenAHookPrefixesKeys(t *testing.T) {
	test := func(w *locktest.World, kind locktest.Kind) {
		longest, warnings := handOvers(w, kind, prefixKeys)
		withinAPoll(w, longest)
		// There is nothing to warn of if the messages arrive after all, which only virtual time can tell.
		polled := w.Mem != nil && longest > 0
		w.Assert(warnings == 1 || warnings == 0 && !polled, "%d warnings, and a hand-over took %v", warnings, longest)
	}
	t.Run("miniredis", func(t *testing.T) { locktest.EachKind(t, locktest.RunVirtual, test) })
	t.Run("redis", func(t *testing.T) {
		t.Parallel()
		locktest.EachKind(t, onRedis, test)
	})
}

func TestWaitersSurviveASubscriptionThatRedisCloses(t *testing.T) {
	onRedis(t, func(w *locktest.World) {
		w.Server.Do("config", "set", "client-output-buffer-limit", "pubsub 64kb 0 0")
		b := w.Ready(locktest.LongTTL)
		channels := w.Admin.PubSubChannels(background, "*").Val()
		w.Assert(len(channels) == 1, "the channels are %q", channels)
		subscribed := func() bool { return w.Admin.PubSubNumSub(background, channels[0]).Val()[channels[0]] == 1 }
		subscriptions := func() []string {
			return regexp.MustCompile(`(?m)^id=\d+`).FindAllString(w.Server.Do("client", "list", "type", "pubsub"), -1)
		}
		a, kept := w.Ready(locktest.LongTTL), shortLeases(w, b.Client, "kept:", 4)
		b.Proxy.Delay(50 * ms) // The hand-over comes before the new subscription.

		for _, k := range locktest.Kinds {
			lease := w.Lock(k.Make(a, "job"))
			waiter := b.Enqueue(k.Make(b, "job"))
			before := subscriptions()
			w.Server.Do("publish", channels[0], strings.Repeat("x", 128<<10))
			w.Until("Redis has cut the subscription", func() bool { return !slices.Equal(subscriptions(), before) })
			w.Unlock(lease)
			w.Unlock(waiter.Granted())
			w.Until("the client has subscribed again", subscribed)
		}
		noneLost(w, kept)
	})
}
