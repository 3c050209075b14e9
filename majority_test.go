package interlock_test

import (
	"context"
	"errors"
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
		a := newVoter(servers, longTTL)
		b := newVoter(servers, longTTL)
		lease := w.Lock(a.majority())
		w.Until("the late votes join", func() bool { return len(lease.Parts()) == 5 })
		w.Assert(lease.Fence() == 0, "got the fence %d", lease.Fence())
		w.Assert(lease.Name() == "job", "got the name %q", lease.Name())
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
		a := newVoter(servers, interlock.WithTTL(time.Second))
		b := newVoter(servers, longTTL)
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
		a := w.Node()
		b := w.Node()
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
