package faulttest

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// This file has what the tests of the grace period share: jobs that hold locks, and rivals that try to take them.

// oneSecond keeps a test short. The first lock on a new server waits for it too.
var oneSecond = interlock.WithGracePeriod(time.Second)

// A site is a deployment of Redis, and the way in which all of its clients connect.
// They use no fault proxy, because go-redis treats a refused connection differently from a closed one.
type site struct {
	*locktest.World
	connect func() redis.UniversalClient
	options []interlock.ClientOption
}

// serverSite starts one server.
func serverSite(t *testing.T, args ...string) *site {
	t.Helper()
	w := locktest.RealWorld(t, args...)
	return &site{World: w, connect: func() redis.UniversalClient {
		options := &redis.Options{Addr: w.Server.Addr}
		w.Tune(options)
		return redis.NewClient(options)
	}}
}

func (s *site) with(options ...interlock.ClientOption) *site {
	s.options = options
	return s
}

func asUser(name string) func(*redis.Options) {
	return func(o *redis.Options) {
		o.Username = name
		o.Password = "password"
	}
}

func (s *site) client() *locktest.Node { return s.NodeOn(s.connect(), s.options...) }

// knownClient returns a client that has used the server, and has subscribed.
func (s *site) knownClient() *locktest.Node { return s.client().Warm() }

// inNewProcess runs fn with a client that knows nothing yet.
func (s *site) inNewProcess(fn func(*interlock.Client)) {
	rdb := s.connect()
	client := interlock.New(rdb, s.options...)
	fn(client)
	var closing sync.WaitGroup
	closing.Go(func() { _ = client.Close() }) // It may wait for a server that is down.
	// A failover client that is closed while it connects leaks a goroutine, so this is left for later.
	s.Cleanup(func() {
		closing.Wait()
		_ = rdb.Close()
	})
}

// repeat runs fn again and again, until stop is called or the test ends.
func (s *site) repeat(pause time.Duration, fn func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(background)
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			fn(ctx)
			time.Sleep(pause)
		}
	})
	stop = func() {
		cancel()
		running.Wait()
	}
	s.Cleanup(stop)
	return stop
}

// keepBusy makes a client call so often that it uses the unchecked scripts.
func (s *site) keepBusy(n *locktest.Node) (stop func()) {
	lock := n.Mutex(fmt.Sprintf("{slot}busy %p", n))
	for range 50 {
		s.OK(lock.WithLock(background, noWork))
	}
	return s.repeat(5*ms, func(ctx context.Context) { _ = lock.WithLock(ctx, noWork) }) // It fails during an outage.
}

// awaitGrants waits until the server of the jobs grants locks.
func (s *site) awaitGrants() {
	s.Helper()
	n := s.client()
	s.Until("Redis grants a lock", func() bool { return n.Mutex("{slot}probe").WithLock(s.Timeout(10*time.Second), noWork) == nil })
}

// A job is a lease that must survive, and a lock that conflicts with it.
type job struct {
	lease    *interlock.Lease
	conflict func(*interlock.Client) interlock.Locker
}

func mutexJob(lease *interlock.Lease) job {
	return job{lease: lease, conflict: func(c *interlock.Client) interlock.Locker { return c.Mutex(lease.Name()) }}
}

// startJobs takes a lock of each kind. Their names begin with prefix, and they are all on one node of a Cluster.
func (s *site) startJobs(n *locktest.Node, prefix string) (jobs []job) {
	s.Helper()
	prefix = "{slot}" + prefix
	for _, l := range []interlock.Locker{
		n.Mutex(prefix + "mutex"),
		n.Mutex(prefix+"no renewal", longTTL, interlock.WithRenewal(false)),
		n.Mutex(prefix+"stop time", interlock.WithStopTime(time.Minute)),
		n.Mutex(prefix+"limited", interlock.WithMaxHold(time.Hour)),
		interlock.Any(n.Mutex(prefix + "any")),
		n.Queue(prefix + "queue"),
		n.RWMutex(prefix + "writer"),
		n.RWMutex(prefix + "readers").RLocker(),
		n.RWMutex(prefix + "readers").RLocker(),
	} {
		jobs = append(jobs, mutexJob(s.Lock(l)))
	}
	resumed := s.Must(n.Resume(background, s.Detach(s.Lock(n.Mutex(prefix+"resumed")))))
	jobs = append(jobs, mutexJob(resumed))
	pool := func(c *interlock.Client) interlock.Locker { return c.Semaphore(prefix+"pool", 3) }
	for _, permits := range []int64{1, 2} {
		jobs = append(jobs, job{lease: s.Must(n.Semaphore(prefix+"pool", 3).Acquire(background, permits)), conflict: pool})
	}
	all := s.Lock(interlock.All(n.Mutex(prefix+"first part"), n.Mutex(prefix+"second part")))
	return append(jobs, job{lease: all, conflict: func(c *interlock.Client) interlock.Locker { return c.Mutex(prefix + "second part") }})
}

// A contest is jobs, and the rivals that keep trying to take their locks: a busy client that
// knows the server, and one new process after another. It fails the test if a rival gets a lock.
type contest struct {
	*site
	jobs  []job
	old   *locktest.Node
	stops []func()
}

func (s *site) contest(jobs ...job) *contest {
	c := &contest{site: s, jobs: jobs, old: s.client()}
	c.stops = []func(){
		s.keepBusy(c.old),
		s.repeat(20*ms, func(ctx context.Context) { c.tryAll(ctx, c.old.Client) }),
		s.repeat(50*ms, func(ctx context.Context) { s.inNewProcess(func(client *interlock.Client) { c.tryAll(ctx, client) }) }),
	}
	return c
}

func (c *contest) tryAll(ctx context.Context, client *interlock.Client) {
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	var calls sync.WaitGroup
	for _, j := range c.jobs {
		calls.Go(func() {
			if lease, err := j.conflict(client).TryLock(ctx); err == nil {
				c.Errorf("a rival got %q; the job's lease has the error %v", lease.Name(), j.lease.Err())
			}
		})
	}
	calls.Wait()
}

// expectSurvival waits for the grace period to end, and checks that each job still has its lock.
func (c *contest) expectSurvival() {
	c.Helper()
	c.awaitGrants()
	late := c.client()
	for _, j := range c.jobs {
		c.OK(j.lease.Err())
		c.Taken(j.conflict(late.Client))
	}
}

func (c *contest) stopRivals() {
	for _, stop := range c.stops {
		stop()
	}
}

// finish checks that the jobs have survived, and that the next holders get higher fences.
func (c *contest) finish() {
	c.Helper()
	c.expectSurvival()
	c.stopRivals()
	for _, j := range c.jobs {
		c.Unlock(j.lease)
	}
	for _, j := range c.jobs {
		next := c.Lock(j.conflict(c.old.Client))
		c.Assert(next.Fence() > j.lease.Fence(), "the fence of %q went back", next.Name())
		c.Unlock(next)
	}
}

// stopReplicating makes a replica miss all later writes.
func stopReplicating(primary, replica *redistest.Server) {
	replica.Do("config", "set", "masteruser", "nobody")
	replica.Do("config", "set", "masterauth", "wrong")
	primary.Do("client", "kill", "type", "replica")
}

// eventually waits until a call that fails during an outage gives nil, or the error want.
func eventually(w *locktest.World, want error, call func() error) {
	w.Helper()
	w.Until(fmt.Sprintf("a call returns %v", want), func() bool { return errors.Is(call(), want) })
}
