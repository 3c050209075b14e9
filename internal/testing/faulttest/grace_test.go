package faulttest

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// The short period takes half of the caller's time. Without that rule, none of these calls could succeed.
func TestGraceOfANewServerFitsAShortDeadline(t *testing.T) {
	for name, call := range map[string]func(context.Context, []*locktest.Node) error{
		"Lock":    func(ctx context.Context, n []*locktest.Node) error { return errorOf(n[0].Mutex("a").Lock(ctx)) },
		"TryLock": func(ctx context.Context, n []*locktest.Node) error { return errorOf(n[0].Mutex("a").TryLock(ctx)) },
		"WithMaxWait": func(_ context.Context, n []*locktest.Node) error {
			return errorOf(n[0].Mutex("a", interlock.WithMaxWait(200*ms)).Lock(background))
		},
		"Once": func(ctx context.Context, n []*locktest.Node) error {
			_, _, err := n[0].Once("a", time.Hour).Do(ctx, locktest.Returning("result"))
			return err
		},
		"All": func(ctx context.Context, n []*locktest.Node) error {
			return errorOf(interlock.All(n[0].Mutex("a"), n[0].Mutex("b")).Lock(ctx))
		},
		"All on three servers": func(ctx context.Context, n []*locktest.Node) error {
			return errorOf(interlock.All(n[0].Mutex("a"), n[1].Mutex("b"), n[2].Mutex("c")).Lock(ctx))
		},
		"Any": func(ctx context.Context, n []*locktest.Node) error {
			return errorOf(interlock.Any(n[0].Mutex("a"), n[0].Mutex("b")).Lock(ctx))
		},
		"Majority": func(ctx context.Context, n []*locktest.Node) error {
			return errorOf(interlock.Majority(n[0].Mutex("a"), n[1].Mutex("a"), n[2].Mutex("a")).Lock(ctx))
		},
		"Election": func(ctx context.Context, n []*locktest.Node) error { return n[0].Election("a").Run(ctx, "me", noWork) },
	} {
		// These do not run in parallel, because they have little time to spare.
		t.Run(name, func(t *testing.T) {
			locktest.OnlyIfLong(t)
			s := serverSite(t)
			nodes := []*locktest.Node{s.client(), serverSite(t).client(), serverSite(t).client()}
			s.OK(call(s.Timeout(200*ms), nodes))
		})
	}
}

func TestGraceOfANewServerIsShort(t *testing.T) {
	t.Parallel()
	for name, args := range map[string][]string{"no persistence": nil, "an empty append-only file": {"--appendonly", "yes"}} {
		t.Run(name, func(t *testing.T) {
			s := serverSite(t, args...)
			start := time.Now()
			// The full period would outlast this deadline, and half of it would be more than the short one.
			s.Must(s.client().Mutex("job").Lock(s.Timeout(2500 * ms)))
			s.Took(start, 250*ms, 400*ms)
		})
	}
}

func TestGraceMakesCallsWaitAndSaysWhy(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(interlock.WithGracePeriod(time.Minute))
	n := s.client()
	calls := []func(context.Context) error{
		func(ctx context.Context) error { return errorOf(n.Mutex("a").Lock(ctx)) },
		func(ctx context.Context) error { return errorOf(n.Mutex("b").TryLock(ctx)) },
		func(ctx context.Context) error { return errorOf(n.Semaphore("c", 2).Acquire(ctx, 1)) },
		func(ctx context.Context) error { return errorOf(interlock.All(n.Mutex("d"), n.Mutex("e")).Lock(ctx)) },
		func(ctx context.Context) error { return errorOf(interlock.Any(n.Mutex("f"), n.Mutex("g")).Lock(ctx)) },
		func(ctx context.Context) error {
			_, _, err := n.Once("h", time.Hour).Do(ctx, locktest.Returning("result"))
			return err
		},
	}
	ctx := s.Timeout(time.Second)
	var waiting []*locktest.Call
	for _, call := range calls {
		waiting = append(waiting, s.Do(func(context.Context) error { return call(ctx) }))
	}
	for _, call := range waiting {
		s.Is(call.Result(), context.DeadlineExceeded)
		s.ErrorContains(call.Err, "grace period")
	}
	s.Empty()
}

func TestGraceDelaysNoRenewalOrRelease(t *testing.T) {
	t.Parallel()
	s := serverSite(t)
	s.Free(s.client().Mutex("first")) // This opens the server, so that the client with the long period need not wait yet.
	n := s.with(interlock.WithGracePeriod(10 * time.Minute)).knownClient()
	lease := s.Lock(n.Mutex("job"))
	s.Server.Restart()
	s.OK(lease.Extend(s.Timeout(redistest.WaitLimit), time.Hour))
	s.HeldInRedis(n, lease)
	s.Unlock(lease)
	s.Empty()
}

func TestGraceEndsAlthoughEveryProcessGivesUp(t *testing.T) {
	t.Parallel()
	primary := redistest.Start(t)
	s := serverSite(t, "--replicaof", "127.0.0.1", primary.Port)
	s.Until("it is a replica", func() bool { return s.Server.ReplyContains("master_link_status:up", "info", "replication") })
	s.Server.Do("replicaof", "no", "one")
	start := time.Now()
	s.Until("a process gets the lock", func() (locked bool) {
		s.inNewProcess(func(c *interlock.Client) { locked = errorOf(c.Mutex("job").Lock(s.Timeout(400*ms))) == nil })
		return locked
	})
	s.Took(start, 3*time.Second, 4*time.Second)
}

func startFirstReplica(s *site) { redistest.StartReplica(s, s.Server, s.Server.Port) }

func TestGracePausesNobodyWhoKnowsTheServer(t *testing.T) {
	t.Parallel()
	for name, change := range map[string]func(*site){
		"SCRIPT FLUSH":    func(s *site) { s.Server.Do("script", "flush") },
		"FLUSHALL":        func(s *site) { s.Server.Do("flushall") },
		"a first replica": startFirstReplica,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serverSite(t)
			s.Free(s.client().Mutex("first"))
			s.with(interlock.WithGracePeriod(10 * time.Minute)) // Any pause now fails the test.
			idle := s.knownClient()
			busy := s.knownClient()
			s.keepBusy(busy)
			change(s)
			for _, n := range []*locktest.Node{idle, busy} {
				s.Unlock(s.Lock(n.Mutex("job")))
			}
		})
	}
}

func TestGraceChecksFewCallsOfABusyClient(t *testing.T) {
	t.Parallel()
	s := serverSite(t)
	lock := s.client().Mutex("job")
	for range 2 {
		s.Until("100 calls need few checks", func() bool {
			before := s.Server.Calls("info")
			for range 50 {
				s.OK(lock.WithLock(background, noWork))
			}
			return s.Server.Calls("info")-before < 10
		})
		s.Server.Do("script", "flush")
	}
}

func TestGraceIsOff(t *testing.T) {
	t.Parallel()
	for name, start := range map[string]func(*testing.T) *site{
		"by the option": func(t *testing.T) *site { return serverSite(t).with(interlock.WithGracePeriod(0)) },
		"for a user without INFO": func(t *testing.T) *site {
			s := serverSite(t, "--user", "locks", "on", ">password", "~*", "&*", "+@all", "-info")
			s.Tune = asUser("locks")
			return s.with(interlock.WithGracePeriod(10 * time.Minute))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			exercise(s.World, s.knownClient(), s.knownClient())
			lease := s.Lock(s.knownClient().Mutex("job"))
			s.Server.Restart()
			s.Lock(s.client().Mutex("job"))
			s.Lost(lease)
		})
	}
}

// Surveys must not use up the attempts that go-redis's pool makes to connect. It would then refuse the renewal.
func TestGraceLetsAShortLeaseSurviveAnOutage(t *testing.T) {
	locktest.OnlyIfLong(t)
	for _, poolSize := range []int{1, 2, 20} {
		t.Run(fmt.Sprint("pool of ", poolSize), func(t *testing.T) {
			t.Parallel()
			s := serverSite(t)
			s.Tune = func(o *redis.Options) { o.PoolSize = poolSize }
			lease := s.Lock(s.knownClient().Mutex("job", interlock.WithTTL(1200*ms)))
			s.Server.Kill()
			time.Sleep(600 * ms)
			s.Server.Restart()
			s.awaitGrants()
			s.Unlock(lease)
		})
	}
}
