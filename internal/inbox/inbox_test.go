package inbox_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/inbox"
	"github.com/interlock/interlock/internal/memredis"
	"github.com/interlock/interlock/internal/redistest"
)

// A rig is an Inbox in virtual time, whose owner writes down what it is told.
type rig struct {
	*testing.T
	*inbox.Inbox
	server *memredis.Server
	proxy  *redistest.Proxy
	told   chan string
	unused atomic.Bool
}

func virtually(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, server: memredis.New(), told: make(chan string, 100)}
		t.Cleanup(r.server.Close)
		r.proxy = redistest.NewProxy(t, r.server.Connect)
		rdb := redis.NewClient(memredis.Options(r.proxy.Connect))
		defer rdb.Close()
		r.Inbox = inbox.New(rdb, inbox.Owner{
			Message:    func(channel, payload string) { r.told <- channel + ": " + payload },
			Subscribed: func(channel string) { r.told <- "subscribed to " + channel },
			Failed:     func(error) { r.told <- "failed" },
			Needed:     func() bool { return !r.unused.Load() },
		})
		defer r.Close(context.Background())
		r.Add("a")
		r.expect("subscribed to a")
		test(r)
	})
}

// expect checks all that the owner is told in the next minute.
func (r *rig) expect(news ...string) {
	r.Helper()
	time.Sleep(time.Minute)
	if len(r.told) != len(news) {
		r.Errorf("the owner was told %d things, and not %q", len(r.told), news)
	}
	for i := 0; len(r.told) > 0; i++ {
		if got := <-r.told; i >= len(news) || got != news[i] {
			r.Errorf("the owner was told %q", got)
		}
	}
}

func TestChannelsComeAndGo(t *testing.T) {
	virtually(t, func(r *rig) {
		r.Add("a")
		r.Add("b")
		r.expect("subscribed to b")
		r.Remove("a")
		r.expect()
		r.server.Publish("a", "unheard")
		r.server.Publish("b", "heard")
		r.expect("b: heard")
	})
}

func TestALostOrRestartedSubscriptionIsReportedAndReplaced(t *testing.T) {
	virtually(t, func(r *rig) {
		for _, end := range []func(){r.proxy.Cut, r.Restart} {
			end()
			r.expect("failed", "subscribed to a")
			r.server.Publish("a", "heard")
			r.expect("a: heard")
		}
	})
}

func TestAnUnneededSubscriptionReturnsWithTheNextAdd(t *testing.T) {
	virtually(t, func(r *rig) {
		r.proxy.Cut()
		r.expect("failed", "subscribed to a")
		r.unused.Store(true)
		r.proxy.Cut()
		r.expect("failed")
		r.Add("a")
		r.expect("subscribed to a")
	})
}

func TestCloseIsForGood(t *testing.T) {
	virtually(t, func(r *rig) {
		r.Close(context.Background())
		r.Add("b")
		r.server.Publish("a", "unheard")
		r.expect()
	})
}
