package interlock_test

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// These tests are the contract of every kind of lock. They run on miniredis, on a real server and through twemproxy.

func TestOneHolderAtATime(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Node(longTTL, interlock.WithOwner("alice")), w.Node(longTTL)
		shared := kind(a, "job")
		lease := w.Lock(shared)
		w.Assert(shared.Name() == "job" && lease.Name() == "job" && lease.Parts() == nil, "names %q and %q", shared.Name(), lease.Name())
		w.Taken(shared)
		err := errorOf(kind(b, "job").TryLock(background))
		w.Is(err, interlock.ErrLocked)
		w.ErrorContains(err, `"job"`, "alice")
		var acquireErr *interlock.AcquireError
		w.Assert(errors.As(err, &acquireErr) && acquireErr.Name == "job", "got %#v, want an AcquireError", err)
		w.Free(kind(b, "other"))

		w.Unlock(lease)
		w.Is(context.Cause(lease.Context()), interlock.ErrNotHeld)
		w.Is(lease.Err(), interlock.ErrNotHeld)
		w.Assert(!lease.Deadline().After(time.Now()), "an unlocked lease has a deadline ahead")
		next := w.Lock(kind(b, "job"))
		w.Is(lease.Unlock(background), interlock.ErrNotHeld)
		w.Is(lease.Extend(background, time.Minute), interlock.ErrNotHeld)
		w.Taken(shared)
		w.Unlock(next)
		w.Empty()
	})
}

func TestFencesRise(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Node(longTTL)
		var last int64
		for range 20 {
			lease := w.Lock(kind(n, "job"))
			next := n.Enqueue(kind(n, "job"))
			w.Unlock(lease)
			w.Unlock(next.Granted())
			w.Assert(last < lease.Fence() && lease.Fence() < next.Lease.Fence() && next.Lease.Fence() < 1<<53,
				"fences %d, %d, %d", last, lease.Fence(), next.Lease.Fence())
			last = next.Lease.Fence()
		}
	})
}

func TestExpiredHolderCannotTouchItsSuccessor(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(), w.Ready(longTTL)
		start := time.Now()
		stale := w.Lock(kind(a, "job", interlock.WithTTL(300*ms), interlock.WithRenewal(false)))
		next := w.Lock(kind(b, "job"))
		w.Took(start, 300*ms, 310*ms)
		w.Lost(stale)
		w.Is(stale.Extend(background, time.Minute), interlock.ErrLeaseLost)
		w.Is(stale.Unlock(background), interlock.ErrLeaseLost)
		w.Taken(kind(a, "job"))
		w.Unlock(next)
		w.Is(stale.Extend(background, time.Minute), interlock.ErrLeaseLost)
		w.Empty()
	})
}

// Here the holder does not know that its key is gone, so Redis must check the token.
func TestRedisChecksTheToken(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		for _, misuse := range []func(*interlock.Lease) error{
			func(l *interlock.Lease) error { return l.Unlock(background) },
			func(l *interlock.Lease) error { return l.Extend(background, time.Minute) },
		} {
			stale := w.Lock(kind(a, "job"))
			w.OK(w.Admin.Del(background, "interlock:job").Err())
			next := w.Lock(kind(b, "job"))
			time.Sleep(ms) // The scripts take their fast paths only after the clock has advanced.
			w.Is(misuse(stale), interlock.ErrLeaseLost)
			w.Taken(kind(a, "job"))
			w.Unlock(next)
		}
	})
}

func TestUnlockRacesWithTries(t *testing.T) {
	locktest.EachKind(t, locktest.Alone, func(w *locktest.World, kind locktest.Kind) {
		nodes := []*locktest.Node{w.Node(longTTL), w.Node(longTTL), w.Node(longTTL)}
		var inside atomic.Int32
		ctx := w.Timeout(redistest.WaitLimit)
		w.Together(3, func(i int) error {
			l := kind(nodes[i], "job")
			take := l.TryLock
			if i == 0 {
				take = l.Lock
			}
			for range w.Rounds(1000) {
				lease, err := take(ctx)
				if i > 0 && errors.Is(err, interlock.ErrLocked) {
					continue
				} else if err != nil {
					return err
				}
				if inside.Add(1) != 1 {
					return errors.New("two holders")
				}
				runtime.Gosched()
				inside.Add(-1)
				if err := lease.Unlock(ctx); err != nil {
					return err
				}
			}
			return nil
		})
		w.Empty()
	})
}

func TestFailedTryChangesNothing(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		tryAndFail := func() {
			before := w.Stored("job")
			w.Taken(kind(n, "job", interlock.WithTTL(2*time.Hour)))
			w.Assert(w.Stored("job") == before, "%s became %s", before, w.Stored("job"))
			ttl := w.Admin.PTTL(background, "interlock:job").Val()
			w.Assert(ttl > 0 && ttl <= time.Hour+ms, "the key expires in %v", ttl)
		}
		w.Lock(kind(n, "job"))
		tryAndFail()
		w.MakeSet("job")
		tryAndFail()
	})
}

func TestTwoBuyersOneItem(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		w.OK(w.Admin.Set(background, "stock", 1, 0).Err())
		buyers := []*locktest.Node{w.Node(), w.Node()}
		var sales atomic.Int32
		w.Together(2, func(i int) error {
			return kind(buyers[i], "book").WithLock(background, func(ctx context.Context) error {
				stock, err := w.Admin.Get(ctx, "stock").Int()
				if err != nil || stock == 0 {
					return err
				}
				// The other buyer gets its chance between the read and the write.
				buyers[1-i].Await(interlock.EventQueued, 1)
				sales.Add(1)
				return w.Admin.Set(ctx, "stock", stock-1, 0).Err()
			})
		})
		w.Assert(sales.Load() == 1, "%d sales", sales.Load())
	})
}

func TestCancelAtTheHandOver(t *testing.T) {
	locktest.EachKind(t, locktest.Alone, func(w *locktest.World, kind locktest.Kind) {
		a, b, c := w.Ready(longTTL), w.Ready(longTTL), w.Ready(longTTL)
		for range w.Rounds(100) {
			lease := w.Lock(kind(a, "job"))
			quitter, next := b.Enqueue(kind(b, "job")), c.Enqueue(kind(c, "job"))
			go quitter.Cancel()
			start := time.Now()
			w.Unlock(lease)
			if err := quitter.Result(); err == nil {
				w.Unlock(quitter.Lease)
			} else {
				w.Is(err, context.Canceled)
			}
			w.Unlock(next.Granted())
			w.Took(start, 0, 0)
		}
		w.Empty()
	})
}

func TestCancelAfterAGrantThatWasNotReceived(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL, interlock.WithMinHold(time.Hour))
		lease := w.Lock(kind(a, "job"))
		b.Proxy.LoseMessages(true)
		b.Proxy.Trap(locktest.Renew, redistest.StallRequest)
		quitter, next := b.Enqueue(kind(b, "job")), a.Enqueue(kind(a, "job"))
		w.Unlock(lease)
		start := time.Now()
		quitter.Cancel()
		w.Is(quitter.Result(), context.Canceled)
		w.Unlock(next.Granted())
		w.Took(start, 0, 0)
	})
}

func TestReleaseBeforeTheWaiterSubscribes(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Node(longTTL)
		lease := w.Lock(kind(a, "job"))
		subscription := b.Proxy.Trap("subscribe", redistest.StallRequest)
		waiter := b.Enqueue(kind(b, "job"))
		w.Unlock(lease)
		start := time.Now()
		subscription.Release()
		w.Unlock(waiter.Granted())
		w.Took(start, 0, 0)
	})
}

func TestGrantOvertakesTheReplyThatQueued(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		lease := w.Lock(kind(a, "job"))
		reply := b.Proxy.Trap(locktest.Acquire, redistest.StallReply)
		waiter := w.Begin(kind(b, "job").Lock)
		w.Wait(reply.Answered, "the waiter to be queued")
		w.Unlock(lease)
		start := time.Now()
		reply.Release()
		w.Unlock(waiter.Granted())
		w.Took(start, 0, 0)
		w.Empty()
	})
}

func TestWaitLongerThanTheTTL(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		a, b := w.Ready(longTTL), w.Ready(interlock.WithTTL(time.Second))
		lease := w.Lock(kind(a, "job"))
		waiter := b.Enqueue(kind(b, "job"))
		time.Sleep(3 * time.Second)
		w.Unlock(lease)
		w.HeldInRedis(a, waiter.Granted())
	})
}

func TestContextBoundsOnlyTheWait(t *testing.T) {
	type key struct{}
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		ctx, cancel := context.WithCancel(context.WithValue(background, key{}, "value"))
		lease := w.Must(kind(n, "job").Lock(ctx))
		cancel()
		w.OK(lease.Context().Err())
		w.Assert(lease.Context().Value(key{}) == "value" && interlock.FromContext(lease.Context()) == lease, "the lease's context lacks values")
		w.Assert(interlock.FromContext(ctx) == nil, "the acquiring context has a lease")

		sent := n.Commands.Load()
		err := errorOf(kind(n, "free").Lock(ctx))
		w.Is(err, context.Canceled)
		w.IsNot(err, interlock.ErrLocked)
		w.Assert(n.Commands.Load() == sent, "a context that was over sent a request")

		start := time.Now()
		w.Is(errorOf(kind(n, "job").Lock(w.Timeout(time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		w.Took(start, time.Second, time.Second)
		w.Is(errorOf(kind(n, "job", interlock.WithMaxWait(time.Second)).Lock(background)), interlock.ErrLocked, context.DeadlineExceeded)
		w.Is(errorOf(kind(n, "job", interlock.WithMaxWait(0)).Lock(background)), interlock.ErrLocked)
		w.Took(start, 2*time.Second, 2*time.Second)
		w.Unlock(lease)
		w.Empty()

		w.OK(kind(n, "job", interlock.WithMaxWait(500*ms)).WithLock(background, func(ctx context.Context) error {
			time.Sleep(600 * ms)
			return ctx.Err()
		}))
	})
}

func TestWithLock(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		l := kind(n, "job")
		failed := errors.New("the job failed")
		var inner context.Context
		err := l.WithLock(background, func(ctx context.Context) error {
			inner = ctx
			w.HeldInRedis(n, interlock.FromContext(ctx))
			return failed
		})
		w.Assert(err == failed, "got %v, want fn's own error", err) //nolint:errorlint // It must not be wrapped.
		w.Is(context.Cause(inner), interlock.ErrNotHeld)
		w.Free(l)

		for _, leave := range []func(){func() { panic(failed) }, runtime.Goexit} {
			call := w.Do(func(ctx context.Context) (err error) {
				defer func() { err, _ = recover().(error) }()
				return l.WithLock(ctx, func(context.Context) error {
					leave()
					return nil
				})
			})
			if err := call.Result(); err != nil {
				w.Is(err, failed)
			}
			w.Free(l)
		}

		ctx, cancel := context.WithCancel(background)
		w.Is(l.WithLock(ctx, func(ctx context.Context) error {
			cancel()
			w.Taken(l) // The lock is kept until fn returns.
			return ctx.Err()
		}), context.Canceled)
		w.OK(l.WithLock(background, func(ctx context.Context) error { return interlock.FromContext(ctx).Unlock(ctx) }))
		w.Empty()
	})
}

func TestWithLockReportsLoss(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		err := kind(n, "job", interlock.WithTTL(300*ms), interlock.WithRenewal(false)).WithLock(background, func(ctx context.Context) error {
			w.Wait(ctx.Done(), "fn's context to end")
			w.Is(context.Cause(ctx), interlock.ErrLeaseLost)
			return ctx.Err()
		})
		w.Is(err, interlock.ErrLeaseLost, context.Canceled)

		err = kind(n, "job").WithLock(background, func(ctx context.Context) error { return w.Admin.Del(ctx, "interlock:job").Err() })
		w.Is(err, interlock.ErrLeaseLost)
		w.Assert(!errors.As(err, new(*interlock.AcquireError)), "a loss looks like a failure to acquire")
	})
}

func TestOneNameIsOneLock(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Node(longTTL)
		lease := w.Lock(kind(n, "\x00any {bytes}\xff\n"))
		w.Taken(n.Mutex(lease.Name()))
		w.Free(kind(w.Node(interlock.WithPrefix("other:")), lease.Name()))
		w.Unlock(lease)
		lease = w.Lock(n.Mutex(lease.Name()))
		w.Taken(n.RWMutex(lease.Name()).RLocker())
		w.Taken(n.Semaphore(lease.Name(), 100))

		// A client with another prefix may come to the same key, and gets its messages.
		bare := w.Ready(interlock.WithPrefix(""))
		waiter := bare.Enqueue(kind(bare, "interlock:"+lease.Name()))
		start := time.Now()
		w.Unlock(lease)
		waiter.Granted()
		w.Took(start, 0, 0)
	})
}
