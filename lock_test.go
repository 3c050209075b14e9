package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

// This is the contract that every kind of lock keeps, on both back ends.

const ms = time.Millisecond

func TestOneHolderAtATime(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.node(never, interlock.WithOwner("alice")), w.node(never)
		shared := kind(a, "job")
		lease := w.lock(shared)
		w.assert(shared.Name() == "job" && lease.Name() == "job" && lease.Parts() == nil, "names %q and %q", shared.Name(), lease.Name())
		w.taken(shared)
		err := failure(kind(b, "job").TryLock(background))
		w.is(err, interlock.ErrLocked)
		w.says(err, `"job"`, "alice")
		acquireErr, ok := errors.AsType[*interlock.AcquireError](err)
		w.assert(ok && acquireErr.Name == "job", "got %#v, want an AcquireError", err)
		w.free(kind(b, "other"))

		w.unlock(lease)
		w.is(context.Cause(lease.Context()), interlock.ErrNotHeld)
		w.is(lease.Err(), interlock.ErrNotHeld)
		w.assert(!lease.Deadline().After(time.Now()), "an unlocked lease has a deadline ahead")
		next := w.lock(kind(b, "job"))
		w.is(lease.Unlock(background), interlock.ErrNotHeld)
		w.is(lease.Extend(background, time.Minute), interlock.ErrNotHeld)
		w.taken(shared)
		w.unlock(next)
		w.empty()
	})
}

func TestFencesRise(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.node(never)
		var last int64
		for range 20 {
			lease := w.lock(kind(n, "job"))
			next := n.queue(kind(n, "job"))
			w.unlock(lease)
			w.unlock(next.granted())
			w.assert(last < lease.Fence() && lease.Fence() < next.lease.Fence() && next.lease.Fence() < 1<<53,
				"fences %d, %d, %d", last, lease.Fence(), next.lease.Fence())
			last = next.lease.Fence()
		}
	})
}

func TestExpiredHolderCannotTouchItsSuccessor(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.ready(), w.ready(never)
		start := time.Now()
		stale := w.lock(kind(a, "job", interlock.WithTTL(300*ms), interlock.WithRenewal(false)))
		next := w.lock(kind(b, "job"))
		w.took(start, 300*ms, 310*ms)
		w.lost(stale)
		w.is(stale.Extend(background, time.Minute), interlock.ErrLeaseLost)
		w.is(stale.Unlock(background), interlock.ErrLeaseLost)
		w.taken(kind(a, "job"))
		w.unlock(next)
		w.is(stale.Extend(background, time.Minute), interlock.ErrLeaseLost)
		w.empty()
	})
}

// Here the holder does not know that its key is gone, so Redis must check the token.
func TestRedisChecksTheToken(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.ready(never)
		for _, misuse := range []func(*interlock.Lease) error{
			func(l *interlock.Lease) error { return l.Unlock(background) },
			func(l *interlock.Lease) error { return l.Extend(background, time.Minute) },
		} {
			stale := w.lock(kind(a, "job"))
			w.ok(w.admin.Del(background, "interlock:job").Err())
			next := w.lock(kind(b, "job"))
			time.Sleep(ms) // The shortcuts need a clock that has moved.
			w.is(misuse(stale), interlock.ErrLeaseLost)
			w.taken(kind(a, "job"))
			w.unlock(next)
		}
	})
}

func TestUnlockRacesWithTries(t *testing.T) {
	eachKind(t, busily, func(w *world, kind kind) {
		nodes := []*node{w.node(never), w.node(never), w.node(never)}
		var inside atomic.Int32
		ctx := w.timeout(redistest.Patience)
		w.together(3, func(i int) error {
			l := kind(nodes[i], "job")
			take := l.TryLock
			if i == 0 {
				take = l.Lock
			}
			for range w.rounds(1000) {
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
		w.empty()
	})
}

func TestFailedAttemptChangesNothing(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.ready(never)
		w.lock(kind(n, "job"))
		stored := func() string { return fmt.Sprint(w.admin.ZRange(background, "interlock:job", 0, -1).Val()) }
		before := stored()
		w.taken(kind(n, "job", interlock.WithTTL(2*time.Hour)))
		w.assert(stored() == before, "%s became %s", before, stored())
		ttl := w.admin.PTTL(background, "interlock:job").Val()
		w.assert(ttl > 0 && ttl <= time.Hour+ms, "the key expires in %v", ttl)
	})
}

func TestTwoBuyersOneCopy(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		w.ok(w.admin.Set(background, "stock", 1, 0).Err())
		buyers := []*node{w.node(), w.node()}
		var sales atomic.Int32
		w.together(2, func(i int) error {
			return kind(buyers[i], "book").WithLock(background, func(ctx context.Context) error {
				stock, err := w.admin.Get(ctx, "stock").Int()
				if err != nil || stock == 0 {
					return err
				}
				// The other buyer gets its chance between the read and the write.
				buyers[1-i].await(interlock.EventQueued, 1)
				sales.Add(1)
				return w.admin.Set(ctx, "stock", stock-1, 0).Err()
			})
		})
		w.assert(sales.Load() == 1, "%d sales", sales.Load())
	})
}

func TestWaitersAreServedInOrder(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		nodes := []*node{w.node(never), w.node(never), w.node(never)}
		lease := w.lock(kind(nodes[0], "job"))
		var line []*attempt
		for i := range 9 {
			line = append(line, nodes[i%3].queue(kind(nodes[i%3], "job")))
			position := nodes[i%3].await(interlock.EventQueued, i/3+1).Position
			w.assert(position == i+1, "waiter %d has the position %d", i+1, position)
		}
		for _, next := range line {
			next.stillWaiting()
			w.unlock(lease)
			w.taken(kind(nodes[0], "job"))
			lease = next.granted()
		}
		w.unlock(lease)
		w.empty()
	})
}

func TestWaiterKeepsItsPlaceForAnHour(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		a, b := w.node(), w.node()
		lease := w.lock(a.Queue("job"))
		first := b.queue(b.Queue("job"))
		since := b.state("job").Waiters[0].Since
		time.Sleep(time.Hour)
		second := a.queue(a.Queue("job"))
		w.assert(b.state("job").Waiters[0].Since.Equal(since), "the waiter rejoined")
		w.unlock(lease)
		w.assert(time.Until(first.granted().Deadline()) > time.Second, "the lease has no time to work with")
		second.stillWaiting()
	})
}

func TestCancelAtTheHandOver(t *testing.T) {
	eachKind(t, busily, func(w *world, kind kind) {
		a, b, c := w.ready(never), w.ready(never), w.ready(never)
		for range w.rounds(100) {
			lease := w.lock(kind(a, "job"))
			quitter, next := b.queue(kind(b, "job")), c.queue(kind(c, "job"))
			go quitter.cancel()
			start := time.Now()
			w.unlock(lease)
			if err := quitter.result(); err == nil {
				w.unlock(quitter.lease)
			} else {
				w.is(err, context.Canceled)
			}
			w.unlock(next.granted())
			w.took(start, 0, 0)
		}
		w.empty()
	})
}

func TestCancelAfterAGrantThatWasNotHeard(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.ready(never, interlock.WithMinHold(time.Hour))
		lease := w.lock(kind(a, "job"))
		b.proxy.LoseMessages(true)
		b.proxy.Trap("keep ", redistest.StallRequest)
		quitter, next := b.queue(kind(b, "job")), a.queue(kind(a, "job"))
		w.unlock(lease)
		start := time.Now()
		quitter.cancel()
		w.is(quitter.result(), context.Canceled)
		w.unlock(next.granted())
		w.took(start, 0, 0)
	})
}

func TestReleaseBeforeTheWaiterSubscribes(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.node(never)
		lease := w.lock(kind(a, "job"))
		subscription := b.proxy.Trap("subscribe", redistest.StallRequest)
		waiter := b.queue(kind(b, "job"))
		w.unlock(lease)
		start := time.Now()
		subscription.Release()
		w.unlock(waiter.granted())
		w.took(start, 0, 0)
	})
}

func TestGrantOvertakesTheReplyThatQueued(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.ready(never)
		lease := w.lock(kind(a, "job"))
		reply := b.proxy.Trap("acquire ", redistest.StallReply)
		waiter := w.begin(kind(b, "job").Lock)
		w.wait(reply.Answered, "the waiter to be queued")
		w.unlock(lease)
		start := time.Now()
		reply.Release()
		w.unlock(waiter.granted())
		w.took(start, 0, 0)
		w.empty()
	})
}

func TestWaitLongerThanTheTTL(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.ready(never), w.ready(interlock.WithTTL(time.Second))
		lease := w.lock(kind(a, "job"))
		waiter := b.queue(kind(b, "job"))
		time.Sleep(3 * time.Second)
		w.unlock(lease)
		w.agrees(a, waiter.granted())
	})
}

// agrees checks that a lease is live, and that Redis has it for at least as long.
func (w *world) agrees(observer *node, lease *interlock.Lease) {
	w.Helper()
	deadline := lease.Deadline()
	holders := observer.state(lease.Name()).Holders
	w.ok(lease.Err())
	w.assert(len(holders) == 1 && holders[0].Fence == lease.Fence() && holders[0].Expires.After(deadline),
		"the lease has the fence %d until %v, and Redis has %+v", lease.Fence(), deadline, holders)
}

func TestUnlockRacesWithRenewal(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.ready(interlock.WithTTL(1500 * ms))
		renewal := n.proxy.Trap("keep ", redistest.StallRequest)
		lease := w.lock(kind(n, "job"))
		w.wait(renewal.Caught, "a renewal")
		w.unlock(lease)
		renewal.Release()
		w.wait(renewal.Answered, "the renewal to land")
		w.assert(len(n.state("job").Holders) == 0, "the renewal revived the hold")

		for range w.rounds(100) {
			lease := w.lock(kind(n, "job", never))
			extension := w.do(func(ctx context.Context) error { return lease.Extend(ctx, time.Hour) })
			w.unlock(lease)
			if err := extension.result(); err != nil {
				w.is(err, interlock.ErrNotHeld)
			}
		}
		w.empty()
		w.ok(n.Close())
		losses, _ := n.seen(interlock.EventLost)
		w.assert(len(losses) == 0, "false reports of loss: %v", losses)
	})
}

func TestUnlockOutlivesItsContext(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.node(never)
		cancelled, cancel := context.WithCancel(background)
		cancel()
		for _, ctx := range []context.Context{cancelled, w.timeout(-time.Second)} {
			w.ok(w.lock(kind(n, "job")).Unlock(ctx))
			w.assert(len(n.state("job").Holders) == 0, "Unlock returned before the release")
		}
	})
}

func TestContextBoundsOnlyTheWait(t *testing.T) {
	type key struct{}
	contract(t, func(w *world, kind kind) {
		n := w.ready(never)
		ctx, cancel := context.WithCancel(context.WithValue(background, key{}, "value"))
		lease := w.must(kind(n, "job").Lock(ctx))
		cancel()
		w.ok(lease.Context().Err())
		w.assert(lease.Context().Value(key{}) == "value" && interlock.FromContext(lease.Context()) == lease, "the lease's context lacks values")
		w.assert(interlock.FromContext(ctx) == nil, "the acquiring context has a lease")

		sent := n.commands.Load()
		err := failure(kind(n, "free").Lock(ctx))
		w.is(err, context.Canceled)
		w.isNot(err, interlock.ErrLocked)
		w.assert(n.commands.Load() == sent, "a context that was over sent a request")

		start := time.Now()
		w.is(failure(kind(n, "job").Lock(w.timeout(time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		w.took(start, time.Second, time.Second)
		w.is(failure(kind(n, "job", interlock.WithMaxWait(time.Second)).Lock(background)), interlock.ErrLocked, context.DeadlineExceeded)
		w.is(failure(kind(n, "job", interlock.WithMaxWait(0)).Lock(background)), interlock.ErrLocked)
		w.took(start, 2*time.Second, 2*time.Second)
		w.unlock(lease)
		w.empty()

		w.ok(kind(n, "job", interlock.WithMaxWait(500*ms)).WithLock(background, func(ctx context.Context) error {
			time.Sleep(600 * ms)
			return ctx.Err()
		}))
	})
}

func TestWithLock(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.ready(never)
		l := kind(n, "job")
		failed := errors.New("the job failed")
		var inner context.Context
		err := l.WithLock(background, func(ctx context.Context) error {
			inner = ctx
			w.agrees(n, interlock.FromContext(ctx))
			return failed
		})
		w.assert(err == failed, "got %v, want fn's own error", err) //nolint:errorlint // It must not be wrapped.
		w.is(context.Cause(inner), interlock.ErrNotHeld)
		w.free(l)

		for _, leave := range []func(){func() { panic(failed) }, runtime.Goexit} {
			call := w.do(func(ctx context.Context) (err error) {
				defer func() { err, _ = recover().(error) }()
				return l.WithLock(ctx, func(context.Context) error {
					leave()
					return nil
				})
			})
			if err := call.result(); err != nil {
				w.is(err, failed)
			}
			w.free(l)
		}

		ctx, cancel := context.WithCancel(background)
		w.is(l.WithLock(ctx, func(ctx context.Context) error {
			cancel()
			w.taken(l) // The lock is kept until fn returns.
			return ctx.Err()
		}), context.Canceled)
		w.ok(l.WithLock(background, func(ctx context.Context) error { return interlock.FromContext(ctx).Unlock(ctx) }))
		w.empty()
	})
}

func TestWithLockReportsLoss(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.ready(never)
		err := kind(n, "job", interlock.WithTTL(300*ms), interlock.WithRenewal(false)).WithLock(background, func(ctx context.Context) error {
			w.wait(ctx.Done(), "fn's context to end")
			w.is(context.Cause(ctx), interlock.ErrLeaseLost)
			return ctx.Err()
		})
		w.is(err, interlock.ErrLeaseLost, context.Canceled)

		err = kind(n, "job").WithLock(background, func(ctx context.Context) error { return w.admin.Del(ctx, "interlock:job").Err() })
		w.is(err, interlock.ErrLeaseLost)
		_, neverRan := errors.AsType[*interlock.AcquireError](err)
		w.assert(!neverRan, "a loss looks like a failure to acquire")
	})
}

func TestRenewalAndExtension(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.ready(interlock.WithTTL(1500 * ms))
		lease := w.lock(kind(n, "job"))
		n.await(interlock.EventExtended, 4) // That is more than a TTL.
		w.agrees(n, lease)

		start := time.Now()
		w.ok(lease.Extend(background, time.Hour))
		w.ok(lease.Extend(background, time.Second))
		sent := n.commands.Load()
		w.until("two more renewals", func() bool { return n.commands.Load() >= sent+2 })
		w.assert(lease.Deadline().Sub(start) >= time.Hour, "the deadline is %v ahead", lease.Deadline().Sub(start))
		w.agrees(n, lease)
		w.assert(w.admin.PTTL(background, "interlock:job").Val() > 59*time.Minute, "the key expires before the lease")
		w.unlock(lease)
		w.empty()
	})
}

func TestHandedOverLeaseWithoutRenewalLastsOneTTL(t *testing.T) {
	t.Parallel()
	eachKind(t, virtually, func(w *world, kind kind) {
		n := w.ready()
		lease := w.lock(kind(n, "job"))
		waiter := n.queue(kind(n, "job", interlock.WithRenewal(false)))
		time.Sleep(20 * time.Second)
		w.unlock(lease)
		start := time.Now()
		w.lost(waiter.granted())
		w.took(start, 14700*ms, 15*time.Second)
		w.lock(kind(n, "job"))
		w.took(start, 15*time.Second, 15010*ms)
	})
}

func TestMaxHold(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.ready(never)
		start := time.Now()
		hung := w.lock(kind(n, "job", interlock.WithTTL(time.Second), interlock.WithMaxHold(1500*ms)))
		err := hung.Extend(background, time.Hour)
		w.is(err, interlock.ErrInvalid)
		w.says(err, "maximum hold of 1.5s")
		w.lock(kind(n, "job"))
		w.took(start, 1500*ms, 1510*ms)
		w.lost(hung)
		w.says(hung.Err(), "maximum hold")
	})
}

func TestMinHold(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.ready(never, interlock.WithMinHold(500*ms)), w.ready(never)
		start := time.Now()
		lease := w.lock(kind(a, "job"))
		waiter := b.queue(kind(b, "job"))
		w.unlock(lease)
		w.took(start, 0, 0)
		w.unlock(waiter.granted())
		w.took(start, 500*ms, 510*ms)

		w.lock(kind(a, "job", interlock.WithMinHold(time.Hour), interlock.WithTTL(time.Minute)))
		w.ok(a.Close())
		w.assert(time.Until(b.state("job").Holders[0].Expires) > 59*time.Minute, "Close ignored the minimum hold")
	})
}

func TestOneRunATick(t *testing.T) {
	t.Parallel()
	eachKind(t, virtually, func(w *world, kind kind) {
		replicas := []*node{w.ready(), w.ready(), w.ready()}
		var runs [5]atomic.Int32
		start := time.Now()
		w.together(3, func(i int) error {
			for tick := range runs {
				time.Sleep(time.Until(start.Add(time.Duration(tick)*time.Second + time.Duration(i)*80*ms)))
				lease, err := kind(replicas[i], "cron", interlock.WithMinHold(500*ms)).TryLock(background)
				if err == nil {
					runs[tick].Add(1)
					time.Sleep(20 * ms)
					err = lease.Unlock(background)
				}
				if err != nil && !errors.Is(err, interlock.ErrLocked) {
					return err
				}
			}
			return nil
		})
		for tick := range runs {
			w.assert(runs[tick].Load() == 1, "tick %d ran %d times", tick, runs[tick].Load())
		}
	})
}

func TestQueueFull(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		a, b := w.ready(never, interlock.WithMaxWaiters(2)), w.ready(never)
		w.lock(kind(a, "job"))
		w.is(failure(kind(a, "job", interlock.WithMaxWaiters(0)).Lock(background)), interlock.ErrQueueFull)
		a.queue(kind(a, "job"))
		b.queue(kind(b, "job"))
		w.is(failure(kind(a, "job").Lock(background)), interlock.ErrQueueFull)

		b.die()
		w.until("the dead waiter lapses", func() bool { return len(a.state("job").Waiters) == 1 })
		a.queue(kind(a, "job"))
		w.is(failure(kind(a, "job").Lock(background)), interlock.ErrQueueFull)
	})
}

func TestOneNameIsOneLock(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		n := w.node(never)
		lease := w.lock(kind(n, "\x00any {bytes}\xff\n"))
		w.taken(n.Mutex(lease.Name()))
		w.free(kind(w.node(interlock.WithPrefix("other:")), lease.Name()))
		w.unlock(lease)
		lease = w.lock(n.Mutex(lease.Name()))
		w.taken(n.RWMutex(lease.Name()).RLocker())
		w.taken(n.Semaphore(lease.Name(), 100))

		// A client with another prefix may come to the same key, and gets its messages.
		bare := w.ready(interlock.WithPrefix(""))
		waiter := bare.queue(kind(bare, "interlock:"+lease.Name()))
		start := time.Now()
		w.unlock(lease)
		waiter.granted()
		w.took(start, 0, 0)
	})
}
