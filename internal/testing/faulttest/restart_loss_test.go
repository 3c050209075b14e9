package faulttest

import (
	"context"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

// These are the leases that a restart does not keep.

func TestRestartEndsALeaseThatHasWritten(t *testing.T) {
	t.Parallel()
	t.Run("its next write fails", func(t *testing.T) {
		t.Parallel()
		s := serverSite(t).with(oneSecond)
		lease := s.Lock(s.knownClient().Mutex("account"))
		s.OK(lease.Do(background, "incr", "count").Err())
		s.Server.Restart()
		eventually(s.World, interlock.ErrLeaseLost, func() error { return lease.Do(background, "incr", "count").Err() })
		s.Assert(s.Server.Do("exists", "count") == "0", "it has written")
	})
	t.Run("it is told before a rival enters", func(t *testing.T) {
		t.Parallel()
		s := serverSite(t)
		lease := s.Lock(s.knownClient().Mutex("account", longTTL))
		s.OK(lease.Do(background, "incr", "count").Err())
		s.Server.Restart()
		s.Lock(s.client().Mutex("account"))
		s.Is(context.Cause(lease.Context()), interlock.ErrLeaseLost)
	})
	t.Run("it has its time to stop", func(t *testing.T) {
		t.Parallel()
		s := serverSite(t).with(oneSecond)
		lease := s.Lock(s.knownClient().Mutex("account", interlock.WithStopTime(time.Hour)))
		s.OK(lease.Do(background, "incr", "count").Err())
		s.Server.Restart()
		s.Lost(lease)
		rival := s.client().Mutex("account")
		s.Taken(rival)
		s.Is(lease.Unlock(background), interlock.ErrLeaseLost)
		s.Unlock(s.Lock(rival))
	})
	t.Run("a first write after the restart works", func(t *testing.T) {
		t.Parallel()
		s := serverSite(t).with(oneSecond)
		lease := s.Lock(s.knownClient().Mutex("account"))
		s.Server.Restart()
		s.awaitGrants()
		s.OK(lease.Do(background, "incr", "count").Err())
	})
}

func TestRestartKeepsTheStopTimeOfALeaseThatTheOutageEnded(t *testing.T) {
	t.Parallel()
	s := serverSite(t).with(oneSecond)
	lease := s.Lock(s.knownClient().Mutex("job", interlock.WithTTL(time.Second), interlock.WithStopTime(time.Hour)))
	s.Server.Kill()
	s.Lost(lease)
	s.Server.Restart()
	rival := s.client().Mutex("job")
	s.Taken(rival)
	s.Is(lease.Unlock(background), interlock.ErrLeaseLost)
	s.Unlock(s.Lock(rival))
}

func TestRestartBringsBackNoLockWhoseHolderMissedTheBreak(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t, "--appendonly", "yes", "--appendfsync", "always")
	holder := w.Ready(oneSecond, longTTL)
	lease := w.Lock(holder.Mutex("job"))
	holder.Proxy.Refuse(true)
	operator := w.Node(oneSecond)
	_, err := operator.BreakAll(background, "job")
	w.OK(err)
	w.Free(operator.Mutex("job"))
	w.Server.Restart()
	holder.Proxy.Refuse(false)
	w.Is(lease.Extend(background, time.Hour), interlock.ErrLeaseLost)
}

func TestRestartBringsBackNoLockThatHasEnded(t *testing.T) {
	t.Parallel()
	for name, end := range map[string]func(*site, *interlock.Lease){
		"unlocked during the outage": func(s *site, lease *interlock.Lease) {
			s.Server.Kill()
			unlock := s.Do(lease.Unlock)
			s.Wait(lease.Context().Done(), "Unlock to begin")
			s.Server.Restart()
			s.OK(unlock.Result())
		},
		"unlocked in the grace period": func(s *site, lease *interlock.Lease) {
			s.Server.Restart()
			s.Unlock(lease)
		},
		"broken before": func(s *site, lease *interlock.Lease) {
			_, err := s.client().BreakAll(background, "job")
			s.OK(err)
			s.Lost(lease)
			s.Server.Restart()
		},
		"broken in the grace period": func(s *site, lease *interlock.Lease) {
			s.Server.Restart()
			operator := s.client()
			s.Until("the lock is back, and is broken", func() bool {
				broken, err := operator.BreakAll(background, "job")
				return err == nil && broken == 1
			})
			s.Lost(lease)
		},
		"FLUSHALL": func(s *site, lease *interlock.Lease) {
			s.Server.Do("flushall")
			s.Is(lease.Extend(background, time.Hour), interlock.ErrLeaseLost)
		},
		"DEL, and then a first replica": func(s *site, lease *interlock.Lease) {
			s.Server.Do("del", "interlock:job")
			startFirstReplica(s)
			s.Lost(lease)
		},
		"DEL after it was reclaimed": func(s *site, lease *interlock.Lease) {
			s.Server.Restart()
			s.OK(lease.Extend(background, time.Hour))
			s.Server.Do("del", "interlock:job")
			s.Is(lease.Extend(background, time.Hour), interlock.ErrLeaseLost)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := serverSite(t).with(oneSecond, longTTL)
			end(s, s.Lock(s.knownClient().Mutex("job")))
			s.Free(s.client().Mutex("job"))
			s.Empty()
		})
	}
}

// A holder that misses the whole period is not covered. But it must not take the lock back from the next one.
func TestRestartWhileTheHolderIsCutOff(t *testing.T) {
	t.Parallel()
	for name, rivalStays := range map[string]bool{"the rival holds the lock": true, "the rival has been and gone": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := locktest.RealWorld(t)
			holder := w.Ready(oneSecond, longTTL)
			lease := w.Lock(holder.Mutex("job"))
			holder.Proxy.Refuse(true)
			w.Server.Restart()
			rival := w.Node(oneSecond, longTTL)
			next := w.Lock(rival.Mutex("job"))
			if !rivalStays {
				w.Unlock(next)
			}
			holder.Proxy.Refuse(false)
			w.Lost(lease)
			if rivalStays {
				w.HeldInRedis(rival, next)
				w.Unlock(next)
			}
			w.Free(rival.Mutex("job"))
		})
	}
}

func TestRestartWithAPeriodAsLongAsTheLease(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	holder := w.Ready(oneSecond)
	lease := w.Lock(holder.Mutex("job", interlock.WithTTL(time.Second)))
	holder.Proxy.Refuse(true)
	w.Server.Restart()
	w.Lock(w.Node(oneSecond).Mutex("job"))
	w.Is(lease.Err(), interlock.ErrLeaseLost)
}
