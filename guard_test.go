package interlock_test

import (
	"context"
	"fmt"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func hasValue(w *locktest.World, key, want string) {
	w.Helper()
	got := w.Admin.Get(background, key).Val()
	w.Assert(got == want, "%q is %q, want %q", key, got, want)
}

func TestGuardedWriteOfEveryKindOfHold(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.OnBothServers, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		first := w.Lock(kind(a, "x"))
		w.OK(first.Do(background, "set", "data", "alone").Err())
		waiter := b.Enqueue(kind(b, "x"))
		w.OK(first.Do(background, "append", "data", ", with a waiter").Err())
		w.Unlock(first)
		second := waiter.Granted()
		w.OK(second.Do(background, "append", "data", ", handed over").Err())
		resumed := w.Must(a.Resume(background, w.Detach(second)))
		w.OK(resumed.Do(background, "append", "data", ", resumed").Err())

		w.Is(first.Do(background, "del", "data").Err(), interlock.ErrNotHeld)
		w.Is(second.Do(background, "del", "data").Err(), interlock.ErrNotHeld)
		hasValue(w, "data", "alone, with a waiter, handed over, resumed")
	})
}

func TestGuardedWriteOfAHolderThatDoesNotKnowItsLoss(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.OnBothServers, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		a.Proxy.LoseMessages(true)
		stale := w.Lock(kind(a, "x"))
		nested := w.Lock(kind(a, "other"))
		_, err := b.BreakAll(background, "x")
		w.OK(err)
		w.OK(w.Lock(kind(b, "x")).Do(background, "set", "data", "new").Err())
		w.OK(stale.Err())

		w.Is(stale.Do(background, "set", "data", "stale").Err(), interlock.ErrLeaseLost)
		w.Is(context.Cause(stale.Context()), interlock.ErrLeaseLost)
		a.Await(interlock.EventLost, 1)
		w.OK(nested.Err())
		before := a.Commands.Load()
		w.Is(stale.Eval(background, "return 1", nil).Err(), interlock.ErrLeaseLost)
		w.Assert(a.Commands.Load() == before, "a lease that has ended sent a request")
		hasValue(w, "data", "new")
	})
}

func TestGuardedRepliesAreThoseOfEval(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		lease := w.Lock(n.Mutex("x"))
		const odd = "\x00\xff' \"]] --\r\n%d"
		for _, c := range []struct {
			script string
			keys   []string
			args   []any
		}{
			{"return {#KEYS, #ARGV, KEYS, ARGV}", nil, nil},
			{"return ARGV", nil, []any{[]string{"a", "b"}}},
			{"return ARGV", nil, []any{map[string]string{"a": "b"}}},
			{"-- a comment\nreturn redis.call('get', KEYS[1])", []string{"missing"}, nil},
			{"return redis.status_reply('FINE')", nil, nil},
			{"return redis.error_reply('INTERLOCK nobody absent')", nil, nil},
			{"(function() end)() return 3.9", nil, nil},
			{"", nil, nil},
			// This one is last, because a second key makes the client ask whether one server has both.
			{"return {#KEYS, #ARGV, KEYS, ARGV}", []string{odd, ""}, []any{odd, []byte(odd), "", 7, 1.5, true}},
		} {
			before := n.Commands.Load()
			got, want := lease.Eval(background, c.script, c.keys, c.args...), w.Admin.Eval(background, c.script, c.keys, c.args...)
			w.Assert(reflect.DeepEqual(got.Val(), want.Val()) && fmt.Sprint(got.Err()) == fmt.Sprint(want.Err()), "got %v, want %v", got, want)
			if len(c.keys) <= 1 {
				w.Assert(n.Commands.Load() == before+1, "%q took %d commands", c.script, n.Commands.Load()-before)
			}
		}
		w.OK(lease.Do(background, "set", []byte(odd), odd).Err())
		hasValue(w, odd, odd)
		w.Is(lease.Do(background, "get", "missing").Err(), redis.Nil)
		w.OK(lease.Do(background, "del", "missing").Err())
		w.ErrorContains(lease.Do(background, "hset", odd, "field", 1).Err(), "WRONGTYPE")
		w.ErrorContains(lease.Eval(background, "local a\nlocal b\nerror('third')", nil).Err(), ":3: third")
		if w.Mem == nil {
			w.ErrorContains(lease.Eval(background, "return now", nil).Err(), "nonexistent global variable 'now'")
			w.OK(lease.Do(background, append([]any{"rpush", "list"}, make([]any, 6998)...)...).Err())
		}
		w.Unlock(lease)
	})
}

func TestGuardedWriteFollowsChangesOfMode(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		rw := n.RWMutex("x")
		lease := w.Lock(rw.RLocker())
		w.OK(lease.Do(background, "incr", "data").Err())
		w.OK(rw.Upgrade(background, lease))
		w.OK(lease.Do(background, "incr", "data").Err())
		w.OK(rw.Downgrade(background, lease))
		w.OK(lease.Do(background, "incr", "data").Err())
		w.OK(w.Must(rw.RLock(lease.Context())).Do(background, "incr", "data").Err())
		hasValue(w, "data", "4")
	})
}

func TestGuardedWriteDuringAChangeOfModeCostsNoLease(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		rw := n.RWMutex("x")
		lease := w.Lock(rw.RLocker())
		for _, change := range []func(context.Context, *interlock.Lease) error{rw.Upgrade, rw.Downgrade} {
			// Stalling one request is not enough, because the client would ask again on another connection and
			// complete the change. So all traffic is stalled, and the trap only shows that the change has begun.
			n.Proxy.Stall(true)
			trap := n.Proxy.Trap("interlock:x", redistest.StallRequest)
			changing := w.Do(func(ctx context.Context) error { return change(ctx, lease) })
			w.Wait(trap.Caught, "the change of mode")
			w.Invalid(lease.Do(w.Timeout(time.Second), "incr", "data").Err(), "change of mode")
			trap.Release()
			n.Proxy.Stall(false)
			w.OK(changing.Result())
			w.OK(lease.Do(background, "incr", "data").Err())
		}
		hasValue(w, "data", "2")
	})
}

func TestGuardedWriteInAOnceAndAnElection(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		write := func(ctx context.Context) error { return interlock.FromContext(ctx).Do(ctx, "incr", "data").Err() }
		_, _, err := n.Once("once", time.Minute).Do(background, func(ctx context.Context) ([]byte, error) { return nil, write(ctx) })
		w.OK(err)
		w.OK(n.Election("election").Run(background, "value", write))
		hasValue(w, "data", "2")
	})
}

func TestGuardedWriteChecksEveryPart(t *testing.T) {
	for _, broken := range []string{"a", "b", "c"} {
		t.Run(broken, func(t *testing.T) {
			locktest.OnBothServers(t, func(w *locktest.World) {
				n := w.Ready(longTTL)
				n.Proxy.LoseMessages(true)
				all := w.Lock(interlock.All(n.Mutex("a", interlock.WithTurn(time.Second)), n.Semaphore("b", 2), n.RWMutex("c").RLocker()))
				w.OK(all.Do(background, "set", "data", "held").Err())
				_, err := w.Node().BreakAll(background, broken)
				w.OK(err)
				w.Is(all.Do(background, "set", "data", "stale").Err(), interlock.ErrLeaseLost)
				w.Lost(all)
				hasValue(w, "data", "held")
			})
		})
	}
}

func TestGuardedWriteRefusesWhatItCannotCheck(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n, other := w.Ready(longTTL), w.Ready(longTTL)
		lease := w.Lock(n.Mutex("x"))
		for reason, l := range map[string]interlock.Locker{
			"turn":            n.RWMutex("turn", interlock.WithTurn(time.Second)).RLocker(),
			"several clients": interlock.All(n.Mutex("a"), other.Mutex("b")),
			"majority":        interlock.Majority(n.Mutex("m")),
			"of a majority":   interlock.All(n.Mutex("c"), interlock.Majority(n.Mutex("d"))),
		} {
			held := w.Lock(l)
			w.Invalid(held.Do(background, "set", "data", 1).Err(), reason)
			w.Unlock(held)
		}
		before := n.Commands.Load()
		w.Invalid(lease.Eval(background, "#!lua\nreturn 1", nil).Err(), "#!")
		w.Invalid(lease.Do(background, "ping").Err(), "is 1, want 2 to 7000")
		w.Invalid(lease.Do(background, make([]any, 7001)...).Err(), "is 7001")
		w.Invalid(lease.Do(background, "set", 7, 1).Err(), "int")
		for _, command := range [][]any{{"mset", "data", 1, "b", 2}, {"Del", "a", "b"}, {[]byte("rename"), "a", "data"}, {"xgroup", "destroy", "a", "b"}} {
			w.Invalid(lease.Do(background, command...).Err(), "Eval")
		}
		w.Invalid(lease.Do(nil, "set", "data", 1).Err(), "nil") //nolint:staticcheck // The nil is what is tested.
		w.Is(lease.Do(w.Timeout(0), "set", "data", 1).Err(), context.DeadlineExceeded)
		w.Is((*interlock.Lease)(nil).Do(background, "set", "data", 1).Err(), interlock.ErrNotHeld)
		w.Assert(n.Commands.Load() == before, "a bad call was sent")
		w.Unlock(lease)
		hasValue(w, "data", "")
	})
}

func TestGuardedWriteWhileClosing(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		work, finish := w.Running(n.Mutex("x"))
		lease := interlock.FromContext(work)
		shutdown := w.Do(n.Shutdown)
		w.Wait(work.Done(), "the shutdown")
		w.OK(lease.Do(background, "set", "data", "saved").Err())
		w.OK(n.Close())
		w.Is(lease.Do(background, "set", "data", "too late").Err(), interlock.ErrClosed)
		_, err := interlock.Fence(work, "x")
		w.Is(err, interlock.ErrClosed)
		_, _ = finish(), shutdown.Result()
		hasValue(w, "data", "saved")
	})
}

func TestFenceByName(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		outer := w.Lock(n.Mutex("outer"))
		all := w.Must(interlock.All(n.Mutex("a"), n.Semaphore("b", 2), interlock.Majority(n.Mutex("m"))).Lock(outer.Context()))
		inner := w.Must(n.Mutex("inner").Lock(all.Context()))
		ctx := inner.Context()
		for _, name := range []string{"outer", "a", "b", "inner"} {
			fence, err := interlock.Fence(ctx, name)
			w.OK(err)
			w.Assert(fence > 0 && fence == n.State(name).Holders[0].Fence, "the fence of %s is %d", name, fence)
		}
		fails := func(ctx context.Context, name string, want error) {
			w.Helper()
			fence, err := interlock.Fence(ctx, name)
			w.Is(err, want)
			w.Assert(fence == 0 && strings.Contains(err.Error(), name), "got %d and %v", fence, err)
		}
		fails(ctx, "m", interlock.ErrInvalid)
		fails(nil, "a", interlock.ErrInvalid)
		fails(ctx, "unknown", interlock.ErrNotHeld)
		fails(ctx, all.Name(), interlock.ErrNotHeld)
		fails(outer.Context(), "inner", interlock.ErrNotHeld)
		fails(background, "outer", interlock.ErrNotHeld)

		_, err := n.BreakAll(background, "a")
		w.OK(err)
		fails(ctx, "a", interlock.ErrLeaseLost)
		fails(ctx, "b", interlock.ErrLeaseLost)
		w.Unlock(inner)
		fails(ctx, "inner", interlock.ErrNotHeld)
	})
}
