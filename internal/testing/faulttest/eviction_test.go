package faulttest

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

const memoryLimit = 32 << 20

// eachVolatilePolicy runs a test on a server with a memory limit.
func eachVolatilePolicy(t *testing.T, test func(*site)) {
	t.Parallel()
	for _, policy := range []string{"volatile-lru", "volatile-ttl"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			test(serverSite(t, "--maxmemory", fmt.Sprint(memoryLimit), "--maxmemory-policy", policy))
		})
	}
}

// cache stores entries that expire later than any lock, and take about that share of the server's memory.
func cache(s *site, name string, share float64) {
	value := strings.Repeat("x", 64<<10-100)
	for i := range int(share * memoryLimit / (64 << 10)) {
		s.Server.Do("set", fmt.Sprint("cache:", name, i), value, "ex", 100_000)
	}
}

// overfill makes the server evict every key that it may.
func overfill(s *site) {
	cache(s, "overflow", 3)
	s.Assert(s.Server.Stat("evicted_keys:") > 0, "nothing was evicted")
}

func emptyCache(s *site) {
	s.OK(s.Admin.Del(background, s.Admin.Keys(background, "cache:*").Val()...).Err())
}

// awaitExpiries waits until all locks have an expiry, or none has.
func awaitExpiries(s *site, wanted bool) {
	s.Helper()
	for _, key := range s.Admin.Keys(background, "interlock:*").Val() {
		s.Until(fmt.Sprintf("it is %t that %q expires", wanted, key), func() bool { return (s.Server.Do("pttl", key) != "-1") == wanted })
	}
}

func TestEvictionSparesLocksThatAreTakenOnAFullServer(t *testing.T) {
	eachVolatilePolicy(t, func(s *site) {
		cache(s, "first", 1.2)
		busy := s.knownClient()
		stop := s.keepBusy(busy)
		jobs := append(s.startJobs(s.client(), "idle "), s.startJobs(busy, "busy ")...)
		first := s.Lock(busy.Queue("handed over"))
		waiter := busy.Enqueue(busy.Queue("handed over"))
		s.Unlock(first)
		c := s.contest(append(jobs, mutexJob(waiter.Granted()))...)
		overfill(s)
		c.finish()
		stop()
		emptyCache(s)
		s.Empty()
	})
}

func TestEvictionSparesLocksThatWereTakenEarlier(t *testing.T) {
	eachVolatilePolicy(t, func(s *site) {
		c := &contest{site: s, jobs: s.startJobs(s.with(longTTL).knownClient(), ""), old: s.client()}
		awaitExpiries(s, true)
		cache(s, "first", 0.8)
		awaitExpiries(s, false)
		overfill(s)
		c.expectSurvival()
		emptyCache(s)
		awaitExpiries(s, true)
		c.finish()
		s.Empty()
	})
}

func TestEvictionSparesARunningOnceButNotItsRecord(t *testing.T) {
	eachVolatilePolicy(t, func(s *site) {
		cache(s, "first", 1.2)
		runner := s.Runner(s.client().Once("report", time.Hour))
		overfill(s)
		other := s.client()
		caller := other.EnqueueOnce(other.Once("report", time.Hour), "second")
		emptyCache(s)
		runner.Return("first", nil).Made("first")
		caller.Got("first")
		awaitExpiries(s, true)
	})
}

func TestEvictionSparesAHolderBesideAMinimumHold(t *testing.T) {
	eachVolatilePolicy(t, func(s *site) {
		cache(s, "first", 0.8)
		n := s.with(interlock.WithTTL(time.Minute)).client()
		lease := s.Lock(n.Semaphore("pool", 2))
		s.Unlock(s.Lock(n.Semaphore("pool", 2, interlock.WithMinHold(time.Hour))))
		overfill(s)
		emptyCache(s)
		s.OK(lease.Extend(background, time.Minute))
	})
}

func TestEvictionLeavesNoKeyOfADeadHolder(t *testing.T) {
	eachVolatilePolicy(t, func(s *site) {
		cache(s, "first", 0.8)
		dead := s.with(interlock.WithTTL(time.Second)).client()
		s.Lock(dead.Mutex("wanted"))
		s.Lock(dead.Mutex("abandoned"))
		s.Lock(dead.RWMutex("read").RLocker())
		awaitExpiries(s, false)
		dead.Crash()

		n := s.client()
		s.Unlock(s.Lock(n.Mutex("wanted")))
		s.Until("List shows no lock", func() bool { return len(n.Names("*")) == 0 })
		emptyCache(s)
		s.Empty()
	})
}

func TestEvictionOfAnyKeyIsRefused(t *testing.T) {
	t.Parallel()
	for _, policy := range []string{"allkeys-lru", "allkeys-lfu", "allkeys-random"} {
		t.Run(policy, func(t *testing.T) {
			s := serverSite(t, "--maxmemory", "1gb", "--maxmemory-policy", policy)
			n := s.client()
			for _, k := range locktest.Kinds {
				s.Invalid(s.Begin(k.Make(n, "job", interlock.WithMaxWait(time.Hour)).Lock).Result(), "maxmemory-policy", "WithGracePeriod(0)")
			}
			s.Invalid(s.Once(n.Once("job", time.Hour), locktest.Returning("result")).Result(), "maxmemory-policy")
			s.Invalid(s.RunForElection(n.Election("job"), "me").Result(), "maxmemory-policy")
			s.Empty()
			s.Free(s.with(interlock.WithGracePeriod(0)).client().Mutex("job"))
			s.Server.Do("config", "set", "maxmemory", "0") // Without a limit nothing is evicted.
			s.Free(n.Mutex("job"))
		})
	}
}

func TestEvictionPolicyChangesWhileClientsRun(t *testing.T) {
	t.Parallel()
	s := serverSite(t, "--maxmemory", "1gb")
	idle := s.knownClient()
	busy := s.knownClient()
	s.keepBusy(busy)
	held := s.Lock(idle.Mutex("held"))
	s.Server.Do("config", "set", "maxmemory-policy", "allkeys-lru")
	for _, n := range []*locktest.Node{idle, busy} {
		eventually(s.World, interlock.ErrInvalid, func() error { return n.Mutex("job").WithLock(background, noWork) })
	}
	s.OK(held.Extend(background, time.Hour))
	s.Unlock(held)
	s.Server.Do("config", "set", "maxmemory-policy", "noeviction")
	for _, n := range []*locktest.Node{idle, busy} {
		s.Free(n.Mutex("job"))
	}
}
