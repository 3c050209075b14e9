package inbox_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/inbox"
	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// A fixture is an Inbox in virtual time, whose owner records every callback.
type fixture struct {
	*testing.T
	*inbox.Inbox
	server    *memredis.Server
	proxy     *redistest.Proxy
	callbacks chan string
	unused    atomic.Bool
}

func runVirtual(t *testing.T, test func(*fixture)) {
	synctest.Test(t, func(t *testing.T) {
		r := &fixture{T: t, server: memredis.New(), callbacks: make(chan string, 100)}
		t.Cleanup(r.server.Close)
		r.proxy = redistest.NewProxy(t, r.server.Connect)
		rdb := redis.NewClient(memredis.Options(r.proxy.Connect))
		defer rdb.Close()
		r.Inbox = inbox.New(rdb, inbox.Plain, inbox.Owner{
			Message:    func(channel, payload string) { r.callbacks <- channel + ": " + payload },
			Subscribed: func(channel string) { r.callbacks <- "subscribed to " + channel },
			Failed:     func(error) { r.callbacks <- "failed" },
			Needed:     func() bool { return !r.unused.Load() },
		})
		defer r.Close(context.Background())
		r.Add("a")
		r.expect("subscribed to a")
		test(r)
	})
}

// expect checks the callbacks that the owner receives in the next minute.
func (r *fixture) expect(want ...string) {
	r.Helper()
	time.Sleep(time.Minute)
	if len(r.callbacks) != len(want) {
		r.Errorf("the owner got %d callbacks, want %q", len(r.callbacks), want)
	}
	for i := 0; len(r.callbacks) > 0; i++ {
		if got := <-r.callbacks; i >= len(want) || got != want[i] {
			r.Errorf("the owner got the callback %q", got)
		}
	}
}

func TestChannelsComeAndGo(t *testing.T) {
	runVirtual(t, func(r *fixture) {
		r.Add("a")
		r.Add("b")
		r.expect("subscribed to b")
		r.Remove("a")
		r.expect()
		r.server.Publish("a", "unhello")
		r.server.Publish("b", "hello")
		r.expect("b: hello")
	})
}

func TestALostOrRestartedSubscriptionIsReportedAndReplaced(t *testing.T) {
	runVirtual(t, func(r *fixture) {
		for _, end := range []func(){r.proxy.Cut, r.Restart} {
			end()
			r.expect("failed", "subscribed to a")
			r.server.Publish("a", "hello")
			r.expect("a: hello")
		}
	})
}

func TestAnUnneededSubscriptionReturnsWithTheNextAdd(t *testing.T) {
	runVirtual(t, func(r *fixture) {
		r.proxy.Cut()
		r.expect("failed", "subscribed to a")
		r.unused.Store(true)
		r.proxy.Cut()
		r.expect("failed")
		r.Add("a")
		r.expect("subscribed to a")
	})
}

func TestCloseIsPermanent(t *testing.T) {
	runVirtual(t, func(r *fixture) {
		r.Close(context.Background())
		r.Add("b")
		r.server.Publish("a", "unhello")
		r.expect()
	})
}
