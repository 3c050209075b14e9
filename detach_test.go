package interlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestDetachAndResume(t *testing.T) {
	locktest.Contract(t, func(w *locktest.World, kind locktest.Kind) {
		web := w.Ready(longTTL)
		worker := w.Ready(longTTL, interlock.WithOwner("worker"))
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
		w.Assert(resumed.Fence() == lease.Fence(), "the fence changed")
		w.Assert(holder.Owner == "worker", "got the owner %q", holder.Owner)
		w.Assert(holder.Metadata["order"] == "7", "got the metadata %v", holder.Metadata)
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
		w.IsNot(err, interlock.ErrLeaseLost)
		n.Proxy.Refuse(false)
		w.HeldInRedis(n, lease)
		w.Unlock(lease)
	})
}
