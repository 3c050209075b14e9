package faulttest

import (
	"fmt"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestRestartKeepsEveryKindOfLock(t *testing.T) {
	t.Parallel()
	for name, prepare := range map[string]func(*site){
		"default options":            func(*site) {},
		"RESP2":                      func(s *site) { s.with(oneSecond).Tune = func(o *redis.Options) { o.Protocol = 2 } },
		"one connection":             func(s *site) { s.Tune = func(o *redis.Options) { o.PoolSize = 1 } },
		"no permission for channels": func(s *site) { s.with(oneSecond).Tune = asUser("deaf") },
		"a hook that rewrites keys": func(s *site) {
			connect := s.with(oneSecond).connect
			s.connect = func() redis.UniversalClient {
				rdb := connect()
				rdb.AddHook(tenantHook)
				return rdb
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serverSite(t, "--user", "deaf", "on", ">password", "~*", "resetchannels", "+@all")
			prepare(s)
			busy := s.client()
			s.keepBusy(busy)
			c := s.contest(append(s.startJobs(s.client(), "idle "), s.startJobs(busy, "busy ")...)...)
			s.Server.Restart()
			c.finish()
		})
	}
}

// Only new processes are rivals here, so nobody but the holder knows that the server was in use.
func TestRestartAfterALongOutage(t *testing.T) {
	t.Parallel()
	locktest.OnlyIfLong(t)
	for _, poolSize := range []int{1, 20} {
		t.Run(fmt.Sprint("pool of ", poolSize), func(t *testing.T) {
			t.Parallel()
			s := serverSite(t)
			s.Tune = func(o *redis.Options) { o.PoolSize = poolSize }
			c := &contest{site: s, jobs: s.startJobs(s.knownClient(), "")}
			s.Server.Kill()
			time.Sleep(6 * time.Second)
			s.Server.Restart()
			s.inNewProcess(func(client *interlock.Client) { c.tryAll(background, client) })
			c.expectSurvival()
		})
	}
}

// The holder's connections hang, so its calls are far apart. It must not end a short period itself before it has reclaimed.
func TestRestartBehindConnectionsThatHang(t *testing.T) {
	t.Parallel()
	locktest.OnlyIfLong(t)
	for _, outage := range []time.Duration{time.Second, 5200 * ms, 5900 * ms, 8 * time.Second} {
		t.Run(outage.String(), func(t *testing.T) {
			t.Parallel()
			s := serverSite(t)
			holder := s.Ready()
			c := &contest{site: s, jobs: s.startJobs(holder, "")}
			holder.Proxy.BlackHole(true)
			s.Server.Restart()
			time.Sleep(outage)
			holder.Proxy.BlackHole(false)
			s.Until("a lock is back or lost", func() bool { return s.Server.Do("dbsize") != "0" || c.jobs[0].lease.Err() != nil })
			c.expectSurvival()
		})
	}
}

func TestRestartDuringATurn(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(oneSecond)
	lock := s.knownClient().Mutex("job", interlock.WithTurn(time.Second))
	first := s.Lock(lock)
	second := s.Begin(lock.Lock)
	s.Unlock(first)
	c := s.contest(mutexJob(second.Granted()))
	s.Server.Restart()
	c.finish()
}

func TestRestartKeepsThePermitsOfAResumedLease(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(oneSecond)
	holder := s.knownClient()
	detached, err := holder.Semaphore("pool", 3).Acquire(background, 3)
	s.OK(err)
	handle, err := detached.Detach(background)
	s.OK(err)
	lease, err := holder.Resume(background, handle)
	s.OK(err)
	s.Server.Restart()
	s.Taken(s.client().Semaphore("pool", 3))
	s.Unlock(lease)
}

func TestRestartKeepsTheMetadataOfAResumedLease(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(oneSecond)
	holder := s.knownClient()
	detached := s.Lock(holder.Mutex("job", interlock.WithMetadata(map[string]string{"order": "4 & 2"})))
	lease := s.Must(holder.Resume(background, s.Detach(detached)))
	s.Server.Restart()
	s.OK(lease.Extend(background, time.Minute)) // This waits until the lease has been reclaimed.
	state, err := holder.Inspect(background, "job")
	s.OK(err)
	s.Assert(state.Holders[0].Metadata["order"] == "4 & 2", "the metadata is %v", state.Holders[0].Metadata)
}

func TestRestartTwiceInOneGracePeriod(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(oneSecond)
	c := s.contest(s.startJobs(s.knownClient(), "")...)
	s.Server.Restart()
	for _, j := range c.jobs {
		s.OK(j.lease.Extend(background, time.Minute)) // This waits until the lease has been reclaimed.
	}
	s.Server.Restart()
	c.finish()
}

func TestRestartFromAnOlderSnapshot(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(oneSecond)
	earlier := s.startJobs(s.knownClient(), "")
	holder := s.knownClient()
	blocker := s.Lock(s.client().Queue("waited for"))
	waiter := holder.Enqueue(holder.Queue("waited for"))
	s.Server.Do("save")
	for _, j := range earlier {
		s.Unlock(j.lease)
	}
	s.Unlock(blocker)

	c := s.contest(append(s.startJobs(holder, ""), mutexJob(waiter.Granted()))...)
	s.Server.Restart()
	c.expectSurvival()
	for _, name := range []string{"{slot}mutex", "{slot}queue", "{slot}writer", "{slot}stop time", "waited for"} {
		for _, j := range c.jobs {
			if j.lease.Name() == name {
				s.HeldInRedis(holder, j.lease)
			}
		}
	}
}

func TestRestartWithAnAppendOnlyFile(t *testing.T) {
	t.Parallel()
	s := serverSite(t, "--appendonly", "yes", "--appendfsync", "always").with(oneSecond)
	holder := s.knownClient()
	writer := s.Lock(holder.Mutex("writer"))
	s.OK(writer.Do(background, "incr", "count").Err())
	c := s.contest(append(s.startJobs(holder, ""), mutexJob(writer))...)
	s.Server.Restart()
	c.expectSurvival()
	s.OK(writer.Do(background, "incr", "count").Err()) // Redis has forgotten nothing, so the lease goes on.
	s.Assert(s.Server.Do("get", "count") == "2", "the count is %s", s.Server.Do("get", "count"))
	c.finish()
}

func TestRestartLosesAChangeOfMode(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(oneSecond)
	a := s.knownClient()
	b := s.knownClient()
	upgraded := s.Lock(a.RWMutex("upgraded").RLocker())
	departed := s.Lock(b.RWMutex("upgraded").RLocker())
	downgraded := s.Lock(a.RWMutex("downgraded"))
	s.Server.Do("save")
	s.Unlock(departed)
	s.OK(a.RWMutex("upgraded").Upgrade(background, upgraded))
	s.OK(a.RWMutex("downgraded").Downgrade(background, downgraded))
	joined := s.Lock(b.RWMutex("downgraded").RLocker())

	reader := func(c *interlock.Client) interlock.Locker { return c.RWMutex("upgraded").RLocker() }
	c := s.contest(job{lease: upgraded, conflict: reader}, mutexJob(downgraded), mutexJob(joined))
	s.Server.Restart()
	c.expectSurvival()
	s.HeldInRedis(a, upgraded)
	s.Assert(len(a.State("downgraded").Holders) == 2, "Redis has %+v", a.State("downgraded"))
	s.Free(b.RWMutex("downgraded").RLocker())
	c.finish()
}

func TestRestartWhileAnUpgradeWaits(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	a := w.Ready(oneSecond)
	b := w.Ready(oneSecond)
	lease := w.Lock(a.RWMutex("doc").RLocker())
	other := w.Lock(b.RWMutex("doc").RLocker())
	upgrade := a.Upgrading(lease)
	w.Server.Restart()
	w.Unlock(w.Lock(w.Node(oneSecond).Mutex("probe")))
	upgrade.StillWaiting()
	w.Unlock(other)
	w.OK(upgrade.Result())
	w.HeldInRedis(b, lease)
}

func TestRestartKeepsTheOrderOfWaiters(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(oneSecond)
	lease := s.Lock(s.knownClient().Queue("job"))
	var waiters []*locktest.Call
	for range 3 {
		n := s.client()
		waiters = append(waiters, n.Enqueue(n.Queue("job")))
	}
	s.Server.Restart()
	s.awaitGrants()
	observer := s.client()
	s.Until("the waiters are back", func() bool { return len(observer.State("job").Waiters) == len(waiters) })
	for _, waiter := range waiters {
		waiter.StillWaiting()
		s.Unlock(lease)
		lease = waiter.Granted()
	}
}

func TestRestartDuringAOnce(t *testing.T) {
	t.Parallel()
	for _, when := range []string{"during the outage", "in the grace period", "afterwards"} {
		t.Run("it finishes "+when, func(t *testing.T) {
			t.Parallel()
			s := serverSite(t).with(oneSecond)
			runner := s.Runner(s.knownClient().Once("report", time.Hour))
			old := s.knownClient()
			waiter := old.EnqueueOnce(old.Once("report", time.Hour), "second")
			finishIf := func(now string) {
				if now == when {
					s.OK(runner.Work.Err())
					runner.Return("first", nil)
				}
			}
			s.Server.Kill()
			finishIf("during the outage")
			s.Server.Restart()
			newcomer := s.Once(s.client().Once("report", time.Hour), locktest.Returning("third"))
			s.Until("the Once is back", func() bool { return s.Server.Do("exists", "interlock:report") == "1" })
			finishIf("in the grace period")
			s.awaitGrants()
			finishIf("afterwards")
			runner.Made("first")
			waiter.Got("first")
			newcomer.Got("first")
		})
	}
}

func TestRestartKeepsTheLeader(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(oneSecond)
	leader := s.RunForElection(s.knownClient().Election("boss"), "first")
	term := leader.Elected()
	old := s.knownClient()
	follower := old.EnqueueCandidate(old.Election("boss"), "second")
	s.Server.Restart()
	s.awaitGrants()
	s.OK(term.Err())
	shown := s.Observe(s.client().Election("boss")).Sees(term.Fence())
	s.Assert(shown.Value == "first", "the leader is %+v", shown)
	s.OK(leader.Resign(nil))
	s.Assert(follower.Elected().Fence() > term.Fence(), "the term went back")
}

func TestRestartOfEachServerOfAMajority(t *testing.T) {
	t.Parallel()
	locktest.OnlyIfLong(t)
	sites := []*site{serverSite(t), serverSite(t), serverSite(t)}
	newMajority := func() interlock.Locker {
		var parts []interlock.Locker
		for _, s := range sites {
			parts = append(parts, s.client().Mutex("job"))
		}
		return interlock.Majority(parts...)
	}
	w := sites[0].World
	lease := w.Lock(newMajority())
	for _, s := range sites {
		observer := s.client()
		w.Until("each server has its part", func() bool { return len(observer.State("job").Holders) == 1 })
	}
	waiter := w.Begin(newMajority().Lock)
	for _, s := range sites {
		s.Server.Restart()
		s.awaitGrants()
		w.Taken(newMajority())
		waiter.StillWaiting()
	}
	w.Unlock(lease)
	waiter.Granted()
}

// It does not run in parallel, because it needs much CPU.
func TestRestartWithThreeThousandLeases(t *testing.T) {
	locktest.OnlyIfLong(t)
	s := serverSite(t)
	holder := s.knownClient()
	leases := make([]*interlock.Lease, 3000)
	s.Together(len(leases), func(i int) (err error) {
		leases[i], err = holder.Mutex(fmt.Sprint(i)).Lock(background)
		return err
	})
	s.Server.Restart()
	s.awaitGrants()
	rival := s.client()
	for _, lease := range leases {
		s.Taken(rival.Mutex(lease.Name()))
		s.Unlock(lease)
	}
	s.Empty()
}
