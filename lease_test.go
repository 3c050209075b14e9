package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestReentryRules(t *testing.T) {
	const shares, fresh, deadlock = "shares", "is granted", "deadlocks"
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		locker := func(mode interlock.Mode, opts ...interlock.Option) interlock.Locker {
			return map[interlock.Mode]interlock.Locker{
				interlock.ModeExclusive: n.Queue("job", opts...),
				interlock.ModeRead:      n.RWMutex("job", opts...).RLocker(),
				interlock.ModePermits:   n.Semaphore("job", 2, opts...),
			}[mode]
		}
		const write, read, permit = interlock.ModeExclusive, interlock.ModeRead, interlock.ModePermits
		for _, rule := range []struct {
			outer, inner    interlock.Mode
			onFail, onShare string
		}{
			{write, write, deadlock, shares}, {write, read, deadlock, shares}, {write, permit, deadlock, deadlock},
			{read, write, deadlock, deadlock}, {read, read, shares, shares}, {read, permit, fresh, fresh},
			{permit, write, deadlock, deadlock}, {permit, read, fresh, fresh}, {permit, permit, fresh, fresh},
		} {
			for reentry, want := range map[interlock.Reentry]string{
				interlock.ReentryFail: rule.onFail, interlock.ReentryShare: rule.onShare, interlock.ReentryExtend: rule.onShare,
			} {
				outer := w.Lock(locker(rule.outer))
				between := w.Must(n.Mutex("unrelated").Lock(outer.Context()))
				inner, err := locker(rule.inner, interlock.WithReentry(reentry)).Lock(between.Context())
				got := fmt.Sprint(err)
				if errors.Is(err, interlock.ErrDeadlock) {
					got = deadlock
				} else if err == nil {
					got = map[bool]string{true: shares, false: fresh}[inner.Fence() == outer.Fence()]
					w.Unlock(inner)
				}
				w.Assert(got == want, "%s inside %s with strategy %d %s, and should be one that %s", rule.inner, rule.outer, reentry, got, want)
				if rule.outer == read && rule.inner == write {
					w.ErrorContains(err, "Upgrade")
				}
				w.HeldInRedis(n, outer)
				w.Unlock(between, outer)
			}
		}
		w.Empty()
	})
}

func TestSharedHoldGoesWithItsLastLease(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL, interlock.WithReentry(interlock.ReentryShare))
		m := n.Mutex("job")
		outer := w.Lock(m)
		sent := n.Commands.Load()
		middle := w.Must(m.Lock(outer.Context()))
		inner := w.Must(m.TryLock(middle.Context()))
		w.Unlock(outer, middle)
		w.Is(middle.Unlock(background), interlock.ErrNotHeld)
		w.Assert(n.Commands.Load() == sent, "sharing took a round trip")
		w.OK(inner.Context().Err())
		w.HeldInRedis(n, inner)
		w.Is(errorOf(m.TryLock(context.WithoutCancel(outer.Context()))), interlock.ErrLocked)
		w.Unlock(inner)
		w.Empty()

		outer = w.Lock(m)
		inner = w.Must(m.Lock(outer.Context()))
		w.Is(errorOf(w.Node().Mutex("job").TryLock(outer.Context())), interlock.ErrLocked)
		_, err := n.BreakAll(background, "job")
		w.OK(err)
		w.Lost(outer)
		w.Lost(inner)
	})
}

func TestReentryExtendRenews(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready()
		outer := w.Lock(n.Mutex("job", interlock.WithTTL(time.Minute)))
		w.Must(n.Mutex("job", longTTL, interlock.WithReentry(interlock.ReentryExtend)).Lock(outer.Context()))
		w.Assert(time.Until(outer.Deadline()) > 50*time.Minute, "the hold was not extended")
		w.HeldInRedis(n, outer)
	})
}

func TestReentryWaitQueuesLikeAnyOtherCaller(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL, interlock.WithReentry(interlock.ReentryWait))
		outer := w.Lock(kind(n, "job"))
		inner := n.EnqueueCall(func(context.Context) (*interlock.Lease, error) {
			return kind(n, "job").Lock(context.WithoutCancel(outer.Context()))
		})
		w.Unlock(outer)
		w.Assert(inner.Granted().Fence() > outer.Fence(), "it shared")
	})
}

func TestNestedRequestsNeverQueue(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		pool, doc := n.Semaphore("pool", 3), n.RWMutex("doc")
		permit, read := w.Lock(pool), w.Lock(doc.RLocker())
		w.Is(errorOf(pool.Acquire(permit.Context(), 3)), interlock.ErrDeadlock)
		n.EnqueuePermits(pool, 3)
		w.Is(errorOf(pool.Lock(permit.Context())), interlock.ErrDeadlock)
		n.Enqueue(doc)
		w.OK(doc.WithRLock(read.Context(), noWork))

		w.Is(interlock.All(n.Mutex("a"), n.Mutex("b")).WithLock(background, func(ctx context.Context) error {
			return n.Mutex("b").WithLock(ctx, noWork)
		}), interlock.ErrDeadlock)
	})
}

func TestDetachAndResume(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		web, worker := w.Ready(longTTL), w.Ready(longTTL, interlock.WithOwner("worker"))
		lease := w.Lock(kind(web, "job \xff", interlock.WithMetadata(map[string]string{"order": "7"})))
		waiter := worker.Enqueue(kind(worker, lease.Name()))
		handle := w.Detach(lease)
		w.Is(context.Cause(lease.Context()), interlock.ErrNotHeld)
		w.Is(lease.Unlock(background), interlock.ErrNotHeld)
		_, err := lease.Detach(background)
		w.Is(err, interlock.ErrNotHeld)
		w.OK(web.Close())

		w.Is(errorOf(w.Node(interlock.WithPrefix("other:")).Resume(background, handle)), interlock.ErrInvalid)
		w.Is(errorOf(worker.Resume(background, handle, interlock.WithTTL(30))), interlock.ErrInvalid)
		w.Is(errorOf(worker.Resume(background, handle[:len(handle)-1])), interlock.ErrInvalid)
		resumed := w.Must(worker.Resume(background, handle+"\n"))
		holder := worker.State(lease.Name()).Holders[0]
		w.Assert(resumed.Fence() == lease.Fence() && holder.Owner == "worker" && holder.Metadata["order"] == "7", "got %+v", holder)
		w.Is(errorOf(worker.Resume(background, handle)), interlock.ErrLeaseLost)
		w.HeldInRedis(worker, resumed)

		waiter.StillWaiting()
		w.Unlock(w.Must(worker.Resume(background, w.Detach(resumed))))
		w.Unlock(waiter.Granted())
		w.Empty()
	})
}

func TestOneOfTwoResumes(t *testing.T) {
	locktest.WithEachConfig(t, func(w *locktest.World, kind locktest.Kind) {
		nodes := []*locktest.Node{w.Ready(longTTL), w.Ready(longTTL)}
		for _, fault := range []redistest.Fault{redistest.LoseReply, redistest.SwallowReply, redistest.LoseRequest} {
			handle := w.Detach(w.Lock(kind(nodes[0], "job")))
			var calls []*locktest.Call
			for _, n := range nodes {
				n.Proxy.Trap(locktest.Transfer, fault)
				calls = append(calls, w.Begin(func(ctx context.Context) (*interlock.Lease, error) { return n.Resume(ctx, handle) }))
			}
			if calls[0].Result() != nil {
				calls[0], calls[1] = calls[1], calls[0]
			}
			w.Is(calls[1].Result(), interlock.ErrLeaseLost)
			w.HeldInRedis(nodes[0], calls[0].Granted())
			w.Unlock(calls[0].Lease)
		}
		w.Empty()
	})
}

func TestFailedResumeGivesTheHoldBack(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		handle := w.Detach(w.Lock(n.Mutex("job")))
		claim := n.Proxy.Trap(locktest.Renew, redistest.SwallowRequest)
		call := w.Begin(func(ctx context.Context) (*interlock.Lease, error) { return n.Resume(ctx, handle) })
		w.Wait(claim.Caught, "the hold to have moved")
		n.Proxy.Trap(locktest.Transfer, redistest.SwallowRequest)
		call.Cancel()
		w.Is(call.Result(), context.Canceled)
		w.HeldInRedis(n, w.Must(n.Resume(background, handle)))
	})
}

func TestHandleExpiresAndKeepsItsLimits(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		handle := w.Detach(w.Lock(n.Mutex("job", interlock.WithTTL(time.Second))))
		w.Unlock(w.Lock(n.Mutex("job")))
		w.Is(errorOf(n.Resume(background, handle)), interlock.ErrLeaseLost)

		start := time.Now()
		handle = w.Detach(w.Lock(n.Mutex("job", interlock.WithMaxHold(time.Second))))
		w.Lost(w.Must(n.Resume(background, handle)))
		w.Took(start, 900*ms, time.Second)

		w.Lost(w.Must(n.Resume(background, w.Detach(w.Lock(n.Mutex("stricter"))), interlock.WithMaxHold(time.Second))))

		w.Unlock(w.Must(n.Resume(background, w.Detach(w.Lock(n.Mutex("job", interlock.WithMinHold(time.Hour)))))))
		w.Taken(n.Mutex("job"))
	})
}

func TestReleaseOfAResumedHoldOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		n := w.Ready()
		lease := w.Must(n.Resume(background, w.Detach(w.Lock(n.Mutex("job", longTTL)))))
		n.Proxy.Refuse(true)
		w.ErrorContains(lease.Unlock(background), "no answer")
		time.Sleep(time.Minute)
		n.Proxy.Refuse(false)
		w.Empty()
	})
}

func TestFailedResumeOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		n := w.Ready()
		handle := w.Detach(w.Lock(n.Mutex("job", longTTL)))
		transfer := n.Proxy.Trap(locktest.Transfer, redistest.SwallowReply)
		call := w.Begin(func(ctx context.Context) (*interlock.Lease, error) { return n.Resume(ctx, handle) })
		w.Wait(transfer.Answered, "the hold to have moved")
		n.Proxy.Refuse(true)
		start := time.Now()
		w.IsNot(call.Result(), interlock.ErrLeaseLost)
		w.IsNot(errorOf(n.Resume(background, handle)), interlock.ErrLeaseLost)
		w.Took(start, 0, 5*time.Second)
		time.Sleep(time.Minute)
		n.Proxy.Refuse(false)
		lease := w.Must(n.Resume(background, handle, interlock.WithMaxHold(10*time.Minute)))
		w.Is(lease.Extend(background, 20*time.Minute), interlock.ErrInvalid)
	})
}

func TestResumedLeaseKeepsItsMode(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		rw := n.RWMutex("doc")
		lease := w.Lock(rw.RLocker())
		w.OK(rw.Upgrade(background, lease))
		resumed := w.Must(n.Resume(background, w.Detach(lease)))
		w.Assert(resumed.Fence() == lease.Fence(), "the fence changed")
		w.Taken(rw.RLocker())
		w.OK(rw.Downgrade(background, resumed))
		w.Free(rw.RLocker())
	})
}

func TestFailedDetachKeepsTheLease(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		w.Is(n.Mutex("job").WithLock(background, func(ctx context.Context) error {
			_, err := interlock.FromContext(ctx).Detach(ctx)
			return err
		}), interlock.ErrInvalid)

		lease := w.Lock(n.Mutex("job"))
		n.Proxy.Refuse(true)
		_, err := lease.Detach(background)
		w.Assert(err != nil && !errors.Is(err, interlock.ErrLeaseLost), "got %v", err)
		n.Proxy.Refuse(false)
		w.HeldInRedis(n, lease)
		w.Unlock(lease)
	})
}

func TestSyncLocker(t *testing.T) {
	locktest.DirectContract(t, func(w *locktest.World, kind locktest.Kind) {
		n, other := w.Ready(longTTL), w.Ready(longTTL)
		problems := make(chan error, 100)
		locker := interlock.SyncLocker(kind(n, "job"), func(err error) { problems <- err })
		count := 0
		w.Together(10, func(int) error {
			locker.Lock()
			defer locker.Unlock()
			count++
			return nil
		})
		w.Assert(count == 10 && len(problems) == 0, "counted %d, with %d problems", count, len(problems))
		locker.Unlock()
		w.Is(<-problems, interlock.ErrNotHeld)

		n.Proxy.Refuse(true)
		call := w.Do(func(context.Context) error {
			locker.Lock()
			return nil
		})
		w.IsNot(<-problems, interlock.ErrLocked)
		n.Proxy.Refuse(false)
		w.OK(call.Result())
		for len(problems) > 0 {
			w.IsNot(<-problems, interlock.ErrLocked)
		}
		_, err := other.BreakAll(background, "job")
		w.OK(err)
		w.Is(<-problems, interlock.ErrLeaseLost)
		locker.Unlock()
		w.Assert(len(problems) == 0, "the loss was reported twice")

		w.OK(n.Close())
		w.Is(lockPanic(locker), interlock.ErrClosed)
		w.Is(lockPanic(locker), interlock.ErrClosed)
		w.Is(lockPanic(interlock.SyncLocker(nil, nil)), interlock.ErrInvalid)
	})
}

func lockPanic(l sync.Locker) (err error) {
	defer func() { err, _ = recover().(error) }()
	l.Lock()
	defer l.Unlock()
	return nil
}

func TestSyncLockerOfASharedLock(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		readers := interlock.SyncLocker(n.RWMutex("doc").RLocker(), nil)
		readers.Lock()
		readers.Lock()
		w.Assert(len(n.State("doc").Holders) == 2, "got %v", n.State("doc"))
		readers.Unlock()
		w.Taken(n.RWMutex("doc"))
		readers.Unlock()
		w.Empty()
	})
}
