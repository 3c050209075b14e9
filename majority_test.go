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
	"github.com/interlock/interlock/internal/memredis"
	"github.com/interlock/interlock/internal/redistest"
)

// fiveServers runs a test with five independent servers. The first is w's own.
func fiveServers(t *testing.T, test func(w *world, servers []*world)) {
	everywhere(t, func(w *world) {
		servers := []*world{w}
		for range 4 {
			if w.mem == nil {
				servers = append(servers, realWorld(w.T))
			} else {
				servers = append(servers, virtualWorld(w.T))
			}
		}
		test(w, servers)
	})
}

// A voter is one process's clients, one for each server.
type voter []*node

func newVoter(servers []*world, opts ...interlock.ClientOption) (v voter) {
	for _, server := range servers {
		v = append(v, server.ready(opts...))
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
		n.proxy.BlackHole(true)
	}
}

func TestMajorityOutlivesAMinority(t *testing.T) {
	fiveServers(t, func(w *world, servers []*world) {
		a, b := newVoter(servers, never), newVoter(servers, never)
		lease := w.lock(a.majority())
		w.until("the late votes join", func() bool { return len(lease.Parts()) == 5 })
		w.assert(lease.Fence() == 0 && lease.Name() == "job", "fence %d, name %q", lease.Fence(), lease.Name())
		w.taken(b.majority())
		w.is(failure(a.majority().Lock(lease.Context())), interlock.ErrDeadlock)
		for _, n := range b[:2] {
			_, err := n.BreakAll(background, "job")
			w.ok(err)
		}
		w.ok(lease.Extend(background, 2*time.Hour))
		w.assert(time.Until(lease.Deadline()) > 119*time.Minute, "the whole was not extended")
		w.unlock(lease)
		for _, server := range servers {
			server.empty()
		}
	})
}

func TestMajorityWithServersDown(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*world, *node){
		"hanging": func(_ *world, n *node) { n.proxy.BlackHole(true) },
		"dead": func(server *world, n *node) {
			if server.mem == nil {
				server.server.Kill()
			}
			n.proxy.Refuse(true)
		},
	} {
		t.Run(name, func(t *testing.T) {
			fiveServers(t, func(w *world, servers []*world) {
				v := newVoter(servers, never)
				fail(servers[3], v[3])
				fail(servers[4], v[4])
				start := time.Now()
				lease := w.lock(v.majority())
				w.taken(v.majority())
				w.ok(lease.Extend(background, time.Hour))
				w.unlock(lease)
				w.took(start, 0, 50*ms)

				fail(servers[2], v[2])
				err := failure(v.majority().Lock(background))
				w.isNot(err, interlock.ErrLocked)
				w.says(err, "3 of 5")
				servers[0].empty()
				servers[1].empty()
			})
		})
	}
}

func TestMajorityHolderIsToldBeforeARivalWins(t *testing.T) {
	fiveServers(t, func(w *world, servers []*world) {
		a, b := newVoter(servers, interlock.WithTTL(time.Second)), newVoter(servers, never)
		work, finish := w.running(a.majority())
		a[:3].hang()
		w.lock(b.majority())
		w.is(context.Cause(work), interlock.ErrLeaseLost)
		w.is(finish(), interlock.ErrLeaseLost)
	})
}

func TestMajorityRecoversFromASplitVote(t *testing.T) {
	fiveServers(t, func(w *world, servers []*world) {
		voters := []voter{newVoter(servers, never), newVoter(servers, never), newVoter(servers, never)}
		for i, v := range voters {
			// Each is nearest to one of the three servers that answer, and wins that one first.
			v[3:].hang()
			v[(i+1)%3].proxy.Delay(10 * ms)
			v[(i+2)%3].proxy.Delay(10 * ms)
		}
		var inside atomic.Int32
		ctx := w.timeout(redistest.Patience)
		w.together(3, func(i int) (err error) {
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
			server.empty()
		}
	})
}

func TestMajorityCrowdGetsThroughWithAServerDown(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		servers := []*world{w, virtualWorld(w.T), virtualWorld(w.T)}
		var voters []voter
		for i := range 8 {
			voters = append(voters, newVoter(servers, never))
			voters[i][i%2].proxy.Delay(ms)
			voters[i][2:].hang()
		}
		ctx := w.timeout(10 * time.Second)
		w.together(len(voters), func(i int) error { return voters[i].majority().WithLock(ctx, nothing) })
	})
}

func TestCombinedCallsGiveUpOnAnOutage(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		v := newVoter([]*world{w, virtualWorld(w.T), virtualWorld(w.T)}, interlock.WithMaxHold(3*time.Second))
		v[1:].hang()
		for _, l := range []interlock.Locker{v.majority(), interlock.All(v[0].Mutex("a"), v[1].Mutex("b"))} {
			w.isNot(w.begin(l.Lock).result(), interlock.ErrLocked)
		}
	})
}

func TestMajorityAfterASlowVote(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		v := newVoter([]*world{w, virtualWorld(w.T)}, interlock.WithTTL(500*ms), interlock.WithRenewal(false))
		vote := v[1].proxy.Trap("acquire ", redistest.StallRequest)
		time.AfterFunc(450*ms, vote.Release)
		w.assert(time.Until(w.lock(v.majority()).Deadline()) > 200*ms, "the lease has no time to work with")
	})
}

func TestVotesThatNeverLeftAreNotCleanedUp(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		n := w.nodeOn(redis.NewClient(memredis.Options(func() (net.Conn, error) {
			return nil, &net.OpError{Op: "dial", Err: errors.New("refused")}
		})), never)
		w.is(failure(n.Mutex("job").TryLock(w.timeout(ms))), context.DeadlineExceeded)
		w.until("nothing is being retried", func() bool { return interlock.Footprint(n.Client) == 0 })
	})
}

func TestMajorityWaitsNoLongerThanAsked(t *testing.T) {
	fiveServers(t, func(w *world, servers []*world) {
		v := newVoter(servers, never)
		w.lock(v.majority())
		start := time.Now()
		w.is(failure(v.majority(interlock.WithMaxWait(time.Second)).Lock(background)), interlock.ErrLocked, context.DeadlineExceeded)
		w.took(start, time.Second, time.Second)
	})
}

func TestMajorityRefusesWhatItCannotBound(t *testing.T) {
	t.Parallel()
	virtually(t, func(w *world) {
		a, b := w.node(), w.node()
		for reason, lockers := range map[string][]interlock.Locker{
			"semaphore":   {a.Semaphore("job", 2), b.Semaphore("job", 2)},
			"same client": {a.Mutex("job"), b.Mutex("job"), a.Mutex("job")},
			"mix":         {a.RWMutex("job"), b.RWMutex("job").RLocker()},
			"single":      {interlock.All(a.Mutex("job")), b.Mutex("job")},
		} {
			err := failure(interlock.Majority(lockers...).Lock(background))
			w.is(err, interlock.ErrInvalid)
			w.says(err, reason)
		}
	})
}
