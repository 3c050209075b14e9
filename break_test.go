package interlock_test

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestBreak(t *testing.T) {
	locktest.DirectContract(t, func(w *locktest.World, kind locktest.Kind) {
		n := w.Ready(longTTL)
		operator := w.Ready()
		lease := w.Lock(kind(n, "job"))
		first := n.Enqueue(kind(n, "job"))
		second := n.Enqueue(kind(n, "job"))
		broken, err := operator.Break(background, "job", lease.Fence()+1)
		w.OK(err)
		w.Assert(!broken, "a wrong fence broke the hold")
		_, err = operator.Break(background, "job", 0)
		w.Is(err, interlock.ErrInvalid)

		start := time.Now()
		broken, err = operator.Break(background, "job", lease.Fence())
		w.OK(err)
		w.Assert(broken, "the hold was not broken")
		w.Lost(lease)
		w.ErrorContains(lease.Unlock(background), "broken")
		first.Granted()
		w.Took(start, 0, 0)

		// The repeat of a BreakAll must spare the successor.
		operator.Proxy.Trap(locktest.Break, redistest.LoseReply)
		count, err := operator.BreakAll(background, "job")
		w.OK(err)
		w.Assert(count == 1, "broke %d", count)
		w.Lost(first.Lease)
		w.HeldInRedis(operator, second.Granted())
	})
}

func TestBreakBeforeTheHolderSubscribes(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Node(longTTL)
		subscription := n.Proxy.Trap("subscribe", redistest.StallRequest)
		lease := w.Lock(n.Mutex("job"))
		_, err := w.Node().BreakAll(background, "job")
		w.OK(err)
		subscription.Release()
		w.Lost(lease)
	})
}

func TestBreakFollowsAResumedHold(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		operator := w.Ready()
		lease := w.Lock(n.Mutex("job"))
		handle := w.Detach(lease)
		page := operator.Proxy.Trap(locktest.Page, redistest.StallReply)
		call := w.Do(func(ctx context.Context) error {
			_, err := operator.Break(ctx, "job", lease.Fence())
			return err
		})
		w.Wait(page.Answered, "the operator to have read the lock")
		resumed := w.Must(n.Resume(background, handle))
		page.Release()
		w.OK(call.Result())
		w.Lost(resumed)
	})
}
