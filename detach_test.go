package interlock_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/redistest"
)

func (w *world) detach(lease *interlock.Lease) string {
	w.Helper()
	handle, err := lease.Detach(background)
	w.ok(err)
	return handle
}

func TestDetachAndResume(t *testing.T) {
	contract(t, func(w *world, kind kind) {
		web, worker := w.ready(never), w.ready(never, interlock.WithOwner("worker"))
		lease := w.lock(kind(web, "job \xff", interlock.WithMetadata(map[string]string{"order": "7"})))
		waiter := worker.queue(kind(worker, lease.Name()))
		handle := w.detach(lease)
		w.is(context.Cause(lease.Context()), interlock.ErrNotHeld)
		w.is(lease.Unlock(background), interlock.ErrNotHeld)
		_, err := lease.Detach(background)
		w.is(err, interlock.ErrNotHeld)
		w.ok(web.Close())

		w.is(failure(w.node(interlock.WithPrefix("other:")).Resume(background, handle)), interlock.ErrInvalid)
		w.is(failure(worker.Resume(background, handle, interlock.WithTTL(30))), interlock.ErrInvalid)
		w.is(failure(worker.Resume(background, handle[:len(handle)-1])), interlock.ErrInvalid)
		resumed := w.must(worker.Resume(background, handle+"\n"))
		holder := worker.state(lease.Name()).Holders[0]
		w.assert(resumed.Fence() == lease.Fence() && holder.Owner == "worker" && holder.Metadata["order"] == "7", "got %+v", holder)
		w.is(failure(worker.Resume(background, handle)), interlock.ErrLeaseLost)
		w.agrees(worker, resumed)

		waiter.stillWaiting()
		w.unlock(w.must(worker.Resume(background, w.detach(resumed))))
		w.unlock(waiter.granted())
		w.empty()
	})
}

func TestOneOfTwoResumes(t *testing.T) {
	faulty(t, func(w *world, kind kind) {
		nodes := []*node{w.ready(never), w.ready(never)}
		for _, fault := range []redistest.Fault{redistest.LoseReply, redistest.SwallowReply, redistest.LoseRequest} {
			handle := w.detach(w.lock(kind(nodes[0], "job")))
			var calls []*attempt
			for _, n := range nodes {
				n.proxy.Trap("transfer ", fault)
				calls = append(calls, w.begin(func(ctx context.Context) (*interlock.Lease, error) { return n.Resume(ctx, handle) }))
			}
			if calls[0].result() != nil {
				calls[0], calls[1] = calls[1], calls[0]
			}
			w.is(calls[1].result(), interlock.ErrLeaseLost)
			w.agrees(nodes[0], calls[0].granted())
			w.unlock(calls[0].lease)
		}
		w.empty()
	})
}

func TestFailedResumeGivesTheHoldBack(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		handle := w.detach(w.lock(n.Mutex("job")))
		claim := n.proxy.Trap("keep ", redistest.SwallowRequest)
		call := w.begin(func(ctx context.Context) (*interlock.Lease, error) { return n.Resume(ctx, handle) })
		w.wait(claim.Caught, "the hold to have moved")
		n.proxy.Trap("transfer ", redistest.SwallowRequest)
		call.cancel()
		w.is(call.result(), context.Canceled)
		w.agrees(n, w.must(n.Resume(background, handle)))
	})
}

func TestHandleLapsesAndKeepsItsLimits(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		handle := w.detach(w.lock(n.Mutex("job", interlock.WithTTL(time.Second))))
		w.unlock(w.lock(n.Mutex("job")))
		w.is(failure(n.Resume(background, handle)), interlock.ErrLeaseLost)

		start := time.Now()
		handle = w.detach(w.lock(n.Mutex("job", interlock.WithMaxHold(time.Second))))
		w.lost(w.must(n.Resume(background, handle)))
		w.took(start, 900*ms, time.Second)

		w.lost(w.must(n.Resume(background, w.detach(w.lock(n.Mutex("stricter"))), interlock.WithMaxHold(time.Second))))

		w.unlock(w.must(n.Resume(background, w.detach(w.lock(n.Mutex("job", interlock.WithMinHold(time.Hour)))))))
		w.taken(n.Mutex("job"))
	})
}

func TestReleaseOfAResumedHoldOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		n := w.ready()
		lease := w.must(n.Resume(background, w.detach(w.lock(n.Mutex("job", never)))))
		n.proxy.Refuse(true)
		w.says(lease.Unlock(background), "no answer")
		time.Sleep(time.Minute)
		n.proxy.Refuse(false)
		w.empty()
	})
}

func TestFailedResumeOutlastsAnOutage(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		n := w.ready()
		handle := w.detach(w.lock(n.Mutex("job", never)))
		transfer := n.proxy.Trap("transfer ", redistest.SwallowReply)
		call := w.begin(func(ctx context.Context) (*interlock.Lease, error) { return n.Resume(ctx, handle) })
		w.wait(transfer.Answered, "the hold to have moved")
		n.proxy.Refuse(true)
		start := time.Now()
		w.isNot(call.result(), interlock.ErrLeaseLost)
		w.isNot(failure(n.Resume(background, handle)), interlock.ErrLeaseLost)
		w.took(start, 0, 5*time.Second)
		time.Sleep(time.Minute)
		n.proxy.Refuse(false)
		lease := w.must(n.Resume(background, handle, interlock.WithMaxHold(10*time.Minute)))
		w.is(lease.Extend(background, 20*time.Minute), interlock.ErrInvalid)
	})
}

func TestResumedLeaseKeepsItsMode(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		rw := n.RWMutex("doc")
		lease := w.lock(rw.RLocker())
		w.ok(rw.Upgrade(background, lease))
		resumed := w.must(n.Resume(background, w.detach(lease)))
		w.assert(resumed.Fence() == lease.Fence(), "the fence changed")
		w.taken(rw.RLocker())
		w.ok(rw.Downgrade(background, resumed))
		w.free(rw.RLocker())
	})
}

func TestFailedDetachKeepsTheLease(t *testing.T) {
	everywhere(t, func(w *world) {
		n := w.ready(never)
		w.is(n.Mutex("job").WithLock(background, func(ctx context.Context) error {
			_, err := interlock.FromContext(ctx).Detach(ctx)
			return err
		}), interlock.ErrInvalid)

		lease := w.lock(n.Mutex("job"))
		n.proxy.Refuse(true)
		_, err := lease.Detach(background)
		w.assert(err != nil && !errors.Is(err, interlock.ErrLeaseLost), "got %v", err)
		n.proxy.Refuse(false)
		w.agrees(n, lease)
		w.unlock(lease)
	})
}
