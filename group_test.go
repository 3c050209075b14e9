package interlock_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func TestAllTakesEveryLockOrNone(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		all := interlock.All(a.Semaphore("c", 1), interlock.All(b.Queue("b"), a.Mutex("a")), a.RWMutex("d").RLocker(), a.Queue("a"))
		lease := w.Lock(all)
		var names []string
		for _, part := range lease.Parts() {
			names = append(names, part.Name())
			w.HeldInRedis(a, part)
		}
		w.Assert(fmt.Sprint(names) == "[a b c d]" && lease.Fence() == 0 && lease.Name() == all.Name(), "parts %v, fence %d", names, lease.Fence())
		w.OK(lease.Extend(background, 2*time.Hour))
		w.Assert(time.Until(lease.Deadline()) > 119*time.Minute, "the whole was not extended")
		w.Unlock(lease)
		w.Is(lease.Unlock(background), interlock.ErrNotHeld)
		w.Empty()

		// The caller never received a part that is rolled back, so the minimum hold does not apply.
		blocker := w.Lock(b.Mutex("z"))
		all = interlock.All(a.Mutex("a", interlock.WithMinHold(time.Hour)), a.Mutex("z"))
		w.Taken(all)
		w.Is(errorOf(all.Lock(w.Timeout(time.Second))), interlock.ErrLocked, context.DeadlineExceeded)
		w.Unlock(blocker)
		w.Empty()
	})
}

func TestCombinedLeaseHasTheDeadlineOfThePartsThatItNeeds(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		lock := func(ttl time.Duration) interlock.Locker {
			return locktest.VirtualWorld(w.T).Node().Mutex(ttl.String(), interlock.WithTTL(ttl))
		}
		all := w.Lock(interlock.All(lock(time.Hour), lock(time.Second), lock(time.Minute)))
		left := time.Until(all.Deadline())
		w.Assert(left > 0 && left < time.Second, "All is valid for %v", left)

		majority := w.Lock(interlock.Majority(lock(time.Hour), lock(time.Second), lock(time.Minute)))
		w.Until("every vote has joined", func() bool { return len(majority.Parts()) == 3 })
		left = time.Until(majority.Deadline())
		w.Assert(left > time.Second && left < time.Minute, "Majority is valid for %v", left)
	})
}

// A delayedLocker delays returning its lease until a time that the test sends to it.
type delayedLocker struct {
	interlock.Locker
	until chan time.Time
}

func (d delayedLocker) Lock(ctx context.Context) (*interlock.Lease, error) {
	lease, err := d.Locker.Lock(ctx)
	time.Sleep(time.Until(<-d.until))
	return lease, err
}

// After a pause, a late vote may be handled before the timer of a part that has expired. Virtual time has no
// pauses, so here the two are due at the same instant, and the rounds run them in both orders.
func TestLateVoteDoesNotHideThatTheMajorityExpired(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		v := newVoter([]*locktest.World{w, locktest.VirtualWorld(w.T), locktest.VirtualWorld(w.T)})
		for range 30 {
			late := delayedLocker{v[2].Mutex("job"), make(chan time.Time)}
			short := v[0].Mutex("job", interlock.WithTTL(time.Second), interlock.WithRenewal(false))
			lease := w.Lock(interlock.Majority(short, v[1].Mutex("job"), late))
			late.until <- lease.Deadline()
			time.Sleep(2 * time.Second)
			w.Is(lease.Unlock(background), interlock.ErrLeaseLost)
		}
	})
}

func TestAllRefusesConflicts(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		a, b := w.Node(), w.Node()
		var many []interlock.Locker
		for i := range 1001 {
			many = append(many, a.Mutex(fmt.Sprint(i)))
		}
		for _, lockers := range [][]interlock.Locker{
			{a.Mutex("job"), b.Mutex("job")}, {a.RWMutex("job"), a.RWMutex("job").RLocker()},
			{a.Mutex("a"), a.Mutex("b", interlock.WithTTL(30))}, many,
		} {
			w.Is(errorOf(interlock.All(lockers...).Lock(background)), interlock.ErrInvalid)
		}
		w.Assert(a.Commands.Load() == 0, "bad input reached Redis")
	})
}

func TestAllInOppositeOrders(t *testing.T) {
	locktest.Alone(t, func(w *locktest.World) {
		nodes := []*locktest.Node{w.Node(longTTL), w.Node(longTTL)}
		ctx := w.Timeout(time.Minute)
		w.Together(2, func(i int) (err error) {
			both := []interlock.Locker{nodes[i].Mutex("a"), nodes[i].Queue("b")}
			for range w.Rounds(200) {
				err = errors.Join(err, interlock.All(both[i], both[1-i]).WithLock(ctx, noWork))
			}
			return err
		})
		w.Empty()
	})
}

func TestAllAndALostPart(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		breakA := func() {
			broken, err := b.BreakAll(background, "a")
			w.Assert(broken == 1, "broke %d: %v", broken, err)
		}
		blocker := w.Lock(b.Mutex("b"))
		call := a.Enqueue(interlock.All(a.Mutex("a"), a.Mutex("b")))
		breakA()
		a.Await(interlock.EventQueued, 2)
		w.Unlock(blocker)
		lease := call.Granted()
		w.HeldInRedis(b, lease.Parts()[0])

		breakA()
		w.Lost(lease)
		w.Lost(lease.Parts()[1]) // This keeps it from being renewed forever.
		w.Taken(b.Mutex("b"))    // The work may still be stopping.
		w.Is(lease.Unlock(background), interlock.ErrLeaseLost)
		w.Empty()
	})
}

func TestAllAfterALongWait(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		n := w.Ready()
		for _, opt := range []interlock.Option{interlock.WithRenewal(false), interlock.WithMaxHold(15 * time.Second)} {
			blocker := w.Lock(n.Mutex("b"))
			call := n.Enqueue(interlock.All(n.Mutex("a", opt), n.Mutex("b")))
			time.Sleep(14700 * ms)
			w.Unlock(blocker)
			w.Assert(time.Until(call.Granted().Deadline()) > time.Second, "the lease has no time to work with")
			w.Unlock(call.Lease)
		}

		w.Lock(n.Mutex("b"))
		start := time.Now()
		restarting := interlock.All(n.Mutex("a", interlock.WithMaxHold(time.Second)), n.Mutex("b", interlock.WithMaxWait(2500*ms)))
		w.Is(errorOf(restarting.Lock(w.Timeout(time.Minute))), interlock.ErrLocked, context.DeadlineExceeded)
		w.Took(start, 2500*ms, 2500*ms)
	})
}

func TestCloseDuringAllAppliesNoMinimumHold(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n, other := w.Ready(longTTL, interlock.WithMinHold(time.Hour)), w.Ready(longTTL)
		w.Lock(other.Mutex("b"))
		call := n.Enqueue(interlock.All(n.Mutex("a"), n.Mutex("b")))
		w.OK(n.Close())
		w.Is(call.Result(), interlock.ErrClosed)
		w.Free(other.Mutex("a"))
	})
}

func TestLostAllKeepsAHoldThatItShares(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL, interlock.WithReentry(interlock.ReentryShare))
		outer := w.Lock(n.Mutex("a"))
		whole := w.Must(interlock.All(n.Mutex("a"), n.Mutex("b")).Lock(outer.Context()))
		_, err := n.BreakAll(background, "b")
		w.OK(err)
		w.Lost(whole)
		w.Is(whole.Unlock(background), interlock.ErrLeaseLost)
		w.HeldInRedis(n, outer)
		w.Unlock(outer)
		w.Empty()
	})
}

type countingLocker struct {
	interlock.Locker
	calls *int
}

func (c countingLocker) Lock(ctx context.Context) (*interlock.Lease, error) {
	*c.calls++
	return c.Locker.Lock(ctx)
}

func TestAllGoesThroughWrappers(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		calls := 0
		w.OK(interlock.All(countingLocker{w.Node().Mutex("job"), &calls}).WithLock(background, noWork))
		w.Assert(calls == 1, "the wrapper was called %d times", calls)
	})
}

// fiveServers runs a test with five independent servers. The first is w's own.
func fiveServers(t *testing.T, test func(w *locktest.World, servers []*locktest.World)) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		servers := []*locktest.World{w}
		for range 4 {
			if w.Mem == nil {
				servers = append(servers, locktest.RealWorld(w.T))
			} else {
				servers = append(servers, locktest.VirtualWorld(w.T))
			}
		}
		test(w, servers)
	})
}

// A voter is one process's clients, one for each server.
type voter []*locktest.Node

func newVoter(servers []*locktest.World, opts ...interlock.ClientOption) (v voter) {
	for _, server := range servers {
		v = append(v, server.Ready(opts...))
	}
	return v
}

func (v voter) majority(opts ...interlock.Option) interlock.Locker {
	var lockers []interlock.Locker
	for _, n := range v {
		lockers = append(lockers, n.Mutex("job", opts...))
	}
	return interlock.Majority(lockers...)
}

func (v voter) hang() {
	for _, n := range v {
		n.Proxy.BlackHole(true)
	}
}

func TestMajoritySurvivesTheLossOfAMinority(t *testing.T) {
	fiveServers(t, func(w *locktest.World, servers []*locktest.World) {
		a, b := newVoter(servers, longTTL), newVoter(servers, longTTL)
		lease := w.Lock(a.majority())
		w.Until("the late votes join", func() bool { return len(lease.Parts()) == 5 })
		w.Assert(lease.Fence() == 0 && lease.Name() == "job", "fence %d, name %q", lease.Fence(), lease.Name())
		w.Taken(b.majority())
		w.Is(errorOf(a.majority().Lock(lease.Context())), interlock.ErrDeadlock)
		for _, n := range b[:2] {
			_, err := n.BreakAll(background, "job")
			w.OK(err)
		}
		w.OK(lease.Extend(background, 2*time.Hour))
		w.Assert(time.Until(lease.Deadline()) > 119*time.Minute, "the whole was not extended")
		w.Unlock(lease)
		for _, server := range servers {
			server.Empty()
		}
	})
}

func TestMajorityWithServersDown(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*locktest.World, *locktest.Node){
		"hanging": func(_ *locktest.World, n *locktest.Node) { n.Proxy.BlackHole(true) },
		"dead": func(server *locktest.World, n *locktest.Node) {
			if server.Mem == nil {
				server.Server.Kill()
			}
			n.Proxy.Refuse(true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			fiveServers(t, func(w *locktest.World, servers []*locktest.World) {
				v := newVoter(servers, longTTL)
				fail(servers[3], v[3])
				fail(servers[4], v[4])
				start := time.Now()
				lease := w.Lock(v.majority())
				w.Taken(v.majority())
				w.OK(lease.Extend(background, time.Hour))
				w.Unlock(lease)
				w.Took(start, 0, 50*ms)

				fail(servers[2], v[2])
				err := errorOf(v.majority().Lock(background))
				w.IsNot(err, interlock.ErrLocked)
				w.ErrorContains(err, "3 of 5")
				servers[0].Empty()
				servers[1].Empty()
			})
		})
	}
}

func TestMajorityHolderIsToldBeforeARivalWins(t *testing.T) {
	fiveServers(t, func(w *locktest.World, servers []*locktest.World) {
		a, b := newVoter(servers, interlock.WithTTL(time.Second)), newVoter(servers, longTTL)
		work, finish := w.Running(a.majority())
		a[:3].hang()
		w.Lock(b.majority())
		w.Is(context.Cause(work), interlock.ErrLeaseLost)
		w.Is(finish(), interlock.ErrLeaseLost)
	})
}

func TestMajorityRecoversFromASplitVote(t *testing.T) {
	fiveServers(t, func(w *locktest.World, servers []*locktest.World) {
		voters := []voter{newVoter(servers, longTTL), newVoter(servers, longTTL), newVoter(servers, longTTL)}
		for i, v := range voters {
			// Each is nearest to one of the three servers that answer, and wins that one first.
			v[3:].hang()
			v[(i+1)%3].Proxy.Delay(10 * ms)
			v[(i+2)%3].Proxy.Delay(10 * ms)
		}
		var inside atomic.Int32
		ctx := w.Timeout(redistest.WaitLimit)
		w.Together(3, func(i int) (err error) {
			for range 3 {
				err = errors.Join(err, voters[i].majority().WithLock(ctx, func(context.Context) error {
					defer inside.Add(-1)
					if inside.Add(1) > 1 {
						return errors.New("two holders")
					}
					time.Sleep(5 * ms)
					return nil
				}))
			}
			return err
		})
		for _, server := range servers[:3] {
			server.Empty()
		}
	})
}

func TestMajorityCrowdGetsThroughWithAServerDown(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		servers := []*locktest.World{w, locktest.VirtualWorld(w.T), locktest.VirtualWorld(w.T)}
		var voters []voter
		for i := range 8 {
			voters = append(voters, newVoter(servers, longTTL))
			voters[i][i%2].Proxy.Delay(ms)
			voters[i][2:].hang()
		}
		ctx := w.Timeout(10 * time.Second)
		w.Together(len(voters), func(i int) error { return voters[i].majority().WithLock(ctx, noWork) })
	})
}

func TestCombinedCallsGiveUpOnAnOutage(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		v := newVoter([]*locktest.World{w, locktest.VirtualWorld(w.T), locktest.VirtualWorld(w.T)}, interlock.WithMaxHold(3*time.Second))
		v[1:].hang()
		for _, l := range []interlock.Locker{v.majority(), interlock.All(v[0].Mutex("a"), v[1].Mutex("b"))} {
			w.IsNot(w.Begin(l.Lock).Result(), interlock.ErrLocked)
		}
	})
}

func TestMajorityAfterASlowVote(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		v := newVoter([]*locktest.World{w, locktest.VirtualWorld(w.T)}, interlock.WithTTL(500*ms), interlock.WithRenewal(false))
		vote := v[1].Proxy.Trap(locktest.Acquire, redistest.StallRequest)
		time.AfterFunc(450*ms, vote.Release)
		w.Assert(time.Until(w.Lock(v.majority()).Deadline()) > 200*ms, "the lease has no time to work with")
	})
}

func TestVotesThatWereNeverSentAreNotCleanedUp(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		n := w.NodeOn(redis.NewClient(memredis.Options(func() (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: errors.New("refused")}
		})), longTTL)
		w.Is(errorOf(n.Mutex("job").TryLock(w.Timeout(ms))), context.DeadlineExceeded)
		w.Until("nothing is being retried", func() bool { return n.Gauges().Footprint == 0 })
	})
}

func TestMajorityWaitsNoLongerThanAsked(t *testing.T) {
	fiveServers(t, func(w *locktest.World, servers []*locktest.World) {
		v := newVoter(servers, longTTL)
		w.Lock(v.majority())
		start := time.Now()
		w.Is(errorOf(v.majority(interlock.WithMaxWait(time.Second)).Lock(background)), interlock.ErrLocked, context.DeadlineExceeded)
		w.Took(start, time.Second, time.Second)
	})
}

func TestMajorityRefusesWhatItCannotBound(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		a, b := w.Node(), w.Node()
		for reason, lockers := range map[string][]interlock.Locker{
			"semaphore":   {a.Semaphore("job", 2), b.Semaphore("job", 2)},
			"same client": {a.Mutex("job"), b.Mutex("job"), a.Mutex("job")},
			"mix":         {a.RWMutex("job"), b.RWMutex("job").RLocker()},
			"single":      {interlock.All(a.Mutex("job")), b.Mutex("job")},
		} {
			err := errorOf(interlock.Majority(lockers...).Lock(background))
			w.Is(err, interlock.ErrInvalid)
			w.ErrorContains(err, reason)
		}
	})
}
