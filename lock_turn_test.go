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
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

var longTurn = interlock.WithTurn(time.Second)

func TestTurnServesCallsInOrderWithoutRedis(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL)
		b := w.Ready(longTTL)
		mutex := a.Mutex("job", longTurn)
		start := time.Now()
		lease := w.Lock(mutex)
		rival := b.Enqueue(b.Mutex("job"))
		sent := a.Commands.Load()
		var line []*locktest.Call
		for range 5 {
			line = append(line, a.Enqueue(a.Mutex("job", longTurn)))
		}
		quitter := a.Enqueue(mutex)
		line = append(line, a.Enqueue(mutex))
		quitter.Cancel()
		w.Is(quitter.Result(), context.Canceled, interlock.ErrLocked)
		for _, next := range line {
			next.StillWaiting()
			w.Taken(mutex)
			w.Unlock(lease)
			w.Assert(next.Granted().Fence() > lease.Fence(), "the fence %d came after %d", next.Lease.Fence(), lease.Fence())
			w.Is(context.Cause(lease.Context()), interlock.ErrNotHeld)
			w.Is(lease.Unlock(background), interlock.ErrNotHeld)
			w.OK(errors.Join(next.Lease.Err(), next.Lease.Context().Err()))
			lease = next.Lease
		}
		w.Unlock(lease)
		w.Assert(a.Await(interlock.EventReleased, 7).Fence == lease.Fence(), "the last lease has no release event of its own")
		w.Assert(a.Await(interlock.EventAcquired, 7).Fence == lease.Fence(), "the last lease has no acquire event of its own")
		w.Unlock(w.Must(mutex.TryLock(background)))
		w.Assert(a.Commands.Load() == sent, "the turn sent %d commands", a.Commands.Load()-sent)

		w.Assert(len(b.State("job").Holders) == 1, "got %v", b.State("job"))
		w.Assert(rival.Granted().Fence() > lease.Fence()+1, "Redis gave a fence that the turn had used")
		w.Took(start, time.Second, time.Second)
	})
}

func TestTurnEndsWithItsLastLease(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(interlock.WithTurn(100 * ms))
		b := w.Ready()
		lease := w.Lock(a.Mutex("job"))
		second := a.Enqueue(a.Mutex("job"))
		rival := b.Enqueue(b.Mutex("job"))
		time.Sleep(time.Minute)
		w.HeldInRedis(b, lease)
		start := time.Now()
		w.Unlock(lease)
		rival.Granted()
		second.StillWaiting()
		w.Unlock(rival.Lease)
		w.Unlock(second.Granted())
		w.Took(start, 0, 0)
		w.Empty()
		w.Assert(a.Gauges().Footprint == 0, "the client keeps something of the turn")
	})
}

func TestReadersShareATurnAndItsFence(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL, longTurn)
		b := w.Ready(longTTL)
		reader := a.RWMutex("doc").RLocker()
		first := w.Lock(reader)
		writer := b.Enqueue(b.RWMutex("doc"))
		sent := a.Commands.Load()
		second := w.Must(reader.TryLock(background))
		w.Unlock(first)
		w.Assert(second.Fence() == first.Fence(), "the second reader has a fence of its own")
		w.Assert(a.Commands.Load() == sent, "the second reader sent a command")
		w.HeldInRedis(b, second)

		time.Sleep(time.Second)
		late := a.Enqueue(reader)
		writer.StillWaiting()
		w.Unlock(second)
		w.Unlock(writer.Granted())
		w.Assert(late.Granted().Fence() > writer.Lease.Fence(), "a reader joined a turn that was over")
	})
}

func TestTurnsExcludeAndStarveNobody(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		nodes := []*locktest.Node{w.Ready(longTTL, interlock.WithTurn(100*time.Microsecond)), w.Ready(longTTL, interlock.WithTurn(2*ms)), w.Ready(longTTL)}
		var inside atomic.Int32
		var fence atomic.Int64
		w.Together(9, func(i int) error {
			for range w.Rounds(200) {
				if err := nodes[i%3].Mutex("job").WithLock(background, func(ctx context.Context) error {
					mine := interlock.FromContext(ctx).Fence()
					if last := fence.Swap(mine); inside.Add(1) != 1 || last >= mine {
						return fmt.Errorf("%d are inside, and the fence %d came after %d", inside.Load(), mine, last)
					}
					runtime.Gosched()
					inside.Add(-1)
					return nil
				}); err != nil {
					return err
				}
			}
			return nil
		})
		w.Empty()
	})
}

func TestFencesOfATurnStayBelowLaterGrants(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		b := w.Ready(longTTL)
		for name, end := range map[string]func(*locktest.Node, *interlock.Lease){
			"closed": func(n *locktest.Node, _ *interlock.Lease) { w.OK(n.Close()) },
			"deleted": func(_ *locktest.Node, l *interlock.Lease) {
				time.Sleep(ms)
				w.Admin.Del(background, "interlock:"+l.Name())
			},
			"broken": func(_ *locktest.Node, l *interlock.Lease) {
				broken, err := b.Break(background, l.Name(), l.Fence())
				w.Assert(broken, "Break does not know the fence of a lease in a turn: %v", err)
				w.Lost(l)
				w.Is(l.Unlock(background), interlock.ErrLeaseLost)
			},
		} {
			a := w.Ready(longTTL, longTurn)
			for range 2000 {
				w.OK(a.Mutex(name).WithLock(background, noWork))
			}
			lease := w.Lock(a.Mutex(name))
			end(a, lease)
			w.Assert(w.Lock(b.Mutex(name)).Fence() > lease.Fence(), "%s: the fence went back", name)
		}
	})
}

func TestLostTurnSendsItsWaitersBackToRedis(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL, longTurn)
		b := w.Ready(longTTL)
		lease := w.Lock(a.Mutex("job"))
		next := a.Enqueue(a.Mutex("job"))
		rival := b.Enqueue(b.Mutex("job"))
		_, err := b.BreakAll(background, "job")
		w.OK(err)
		w.Lost(lease)
		w.Is(lease.Unlock(background), interlock.ErrLeaseLost)
		rival.Granted()
		next.StillWaiting()
		w.Unlock(rival.Lease)
		w.HeldInRedis(b, next.Granted())

		// Even if a turn is longer than the TTL, it ends when its hold may have expired.
		short := a.Mutex("short", interlock.WithTTL(300*ms))
		w.Unlock(w.Lock(short))
		a.Proxy.BlackHole(true)
		w.Lock(b.Mutex("short"))
		w.Is(errorOf(short.Lock(w.Timeout(100*ms))), context.DeadlineExceeded)
	})
}

func TestClosingReleasesAnIdleTurnAtOnce(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		b := w.Ready(longTTL)
		for _, end := range []func(*locktest.Node) error{(*locktest.Node).Close, func(n *locktest.Node) error { return n.Shutdown(background) }} {
			a := w.Ready(longTTL, longTurn)
			start := time.Now()
			w.Unlock(w.Lock(a.Mutex("job")), w.Lock(a.RWMutex("doc").RLocker()))
			w.Taken(b.Mutex("job"))
			w.Taken(b.Mutex("doc"))
			w.OK(end(a))
			w.Free(b.Mutex("job"))
			w.Free(b.Mutex("doc"))
			w.Took(start, 0, 0)
			w.Is(errorOf(a.Mutex("job").Lock(background)), interlock.ErrClosed)
		}
	})
}

func TestOnlyEqualCallsShareATurn(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL, longTurn)
		w.Unlock(w.Lock(n.Mutex("job")))
		for _, opt := range []interlock.Option{
			interlock.WithTurn(0), interlock.WithTurn(999 * ms), interlock.WithTTL(time.Minute), interlock.WithPriority(time.Second),
			interlock.WithMetadata(map[string]string{"k": "v"}), interlock.WithMaxWaiters(1), interlock.WithReplicas(1, time.Second),
		} {
			w.Taken(n.Mutex("job", opt))
		}
		w.Taken(n.Queue("job"))
		w.Taken(n.RWMutex("job").RLocker())
		w.Free(n.Mutex("job"))
	})
}

func TestTurnIsSafeAsAClientsDefault(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL, longTurn)
		b := w.Ready(longTTL)
		for _, l := range []interlock.Locker{
			a.Queue("job"), a.Semaphore("job", 2), a.RWMutex("job"),
			a.Mutex("job", interlock.WithMaxHold(time.Hour)), a.Mutex("job", interlock.WithRenewal(false)),
			a.Mutex("job", interlock.WithMinHold(ms)),
			interlock.All(a.Mutex("job"), a.Mutex("other")), interlock.All(a.RWMutex("job").RLocker()),
			interlock.Majority(a.Mutex("job"), w.Node(longTurn).Mutex("second"), w.Node(longTurn).Mutex("third")),
		} {
			w.Unlock(w.Lock(l))
			time.Sleep(2 * ms)
			w.Free(b.Mutex("job"))
		}
		w.Is(w.Runner(a.Once("job", time.Hour)).Return("", errWork).Result(), errWork)
		w.Free(b.Mutex("job"))
		w.OK(a.Election("job").Run(background, "", noWork))
		w.Free(b.Mutex("job"))
	})
}

func TestLeaseOfATurnIsExtendedButNotUpgraded(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTurn)
		b := w.Ready(longTTL)
		lease := w.Lock(a.Mutex("job"))
		read := w.Lock(a.RWMutex("doc").RLocker())
		_, err := read.Detach(background)
		w.Invalid(err, "turn")
		w.Invalid(a.RWMutex("doc").Upgrade(background, read), "turn")
		w.HeldInRedis(b, read)

		start := time.Now()
		w.OK(lease.Extend(background, time.Hour))
		w.Assert(time.Until(lease.Deadline()) >= time.Hour, "the lease was not extended")
		w.HeldInRedis(b, lease)
		w.Unlock(lease)
		w.Lock(b.Mutex("job"))
		w.Took(start, 0, time.Second)
	})
}

func TestExtendEndsATurn(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTurn)
		b := w.Ready()
		lease := w.Lock(a.Mutex("job"))
		next := a.Enqueue(a.Mutex("job"))
		w.OK(lease.Extend(background, time.Hour))
		w.Unlock(lease)
		next.Granted()
		a.Crash()
		start := time.Now()
		w.Lock(b.Mutex("job"))
		w.Took(start, 0, 16*time.Second) // The next caller died with its own TTL, not with the extension.
	})
}

func TestReentryInATurn(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL, longTurn)
		w.Unlock(w.Lock(n.Mutex("job")))
		outer := w.Lock(n.Mutex("job"))
		next := n.Enqueue(n.Mutex("job"))
		w.Is(errorOf(n.Mutex("job").Lock(outer.Context())), interlock.ErrDeadlock)
		inner := w.Must(n.Mutex("job", interlock.WithReentry(interlock.ReentryShare)).Lock(outer.Context()))
		w.Assert(inner.Fence() == outer.Fence(), "the nested lease has another fence")
		w.Unlock(outer)
		time.Sleep(ms)
		next.StillWaiting()
		w.Unlock(inner)
		w.Assert(next.Granted().Fence() > outer.Fence(), "the fence did not rise")
	})
}

func TestTurnOutOfRangeIsInvalid(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		for _, d := range []time.Duration{-ms, 99 * time.Microsecond, 1001 * ms} {
			w.Invalid(errorOf(n.Mutex("job", interlock.WithTurn(d)).Lock(background)), d.String(), "100µs to 1s")
		}
		w.Assert(n.Commands.Load() == 0, "bad input reached Redis")
	})
}

// A broken turn keeps using fences until its client receives the message. The next grant must be above
// those fences, but not ahead of the clock.
func TestBrokenTurnKeepsTheLockUntilItStopsOrEnds(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a := w.Ready(longTTL, longTurn)
		b := w.Ready(longTTL)
		a.Proxy.LoseMessages(true)
		start := time.Now()
		lease := w.Lock(a.Mutex("job"))
		_, err := b.Break(background, "job", lease.Fence())
		w.OK(err)
		next := w.Lock(b.Mutex("job"))
		w.Took(start, time.Second, time.Second+10*ms)
		time.Sleep(ms)
		w.OK(w.Admin.FlushAll(background).Err())
		w.Assert(w.Lock(b.Mutex("job")).Fence() > next.Fence(), "the fence went back")

		start = time.Now()
		lease = w.Lock(b.Mutex("other", longTurn))
		_, err = b.Break(background, "other", lease.Fence())
		w.OK(err)
		w.Is(lease.Unlock(background), interlock.ErrLeaseLost)
		w.Free(a.Queue("other"))
		w.Took(start, 0, 10*ms)
	})
}

func TestTurnBrokenBeforeItsGrantArrivesIsRequestedAgain(t *testing.T) {
	for _, ttl := range []time.Duration{time.Second, 15 * time.Second} {
		t.Run(ttl.String(), func(t *testing.T) {
			locktest.InVirtualTime(t, func(w *locktest.World) {
				a := w.Ready(longTurn, interlock.WithTTL(ttl))
				b := w.Ready()
				trap := a.Proxy.Trap(locktest.Acquire, redistest.StallReply)
				attempt := w.Begin(a.Mutex("job").Lock)
				w.Wait(trap.Answered, "the grant")
				broken, err := b.BreakAll(background, "job")
				w.Assert(broken == 1, "%d were broken: %v", broken, err)
				a.Proxy.Cut()
				lease := attempt.Granted()
				w.OK(lease.Extend(background, time.Minute))
				w.Unlock(lease)
			})
		})
	}
}

func TestCallsShareATurnWhateverOtherLocksTheyHold(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		const turn = 100 * ms
		n := w.Ready(longTTL)
		blocker := w.Lock(w.Ready(longTTL).Mutex("hot"))
		var calls []*locktest.Call
		for i := range 20 {
			outer := w.Lock(n.Mutex(fmt.Sprint("outer ", i)))
			calls = append(calls, n.EnqueueCall(func(context.Context) (*interlock.Lease, error) {
				return nil, n.Mutex("hot", interlock.WithTurn(turn)).WithLock(outer.Context(), noWork)
			}))
		}
		start := time.Now()
		w.Unlock(blocker)
		for _, call := range calls {
			w.OK(call.Result())
		}
		w.Took(start, 0, turn/10)
	})
}
