package interlock_test

import (
	"context"
	"encoding/json"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func leaderOf(w *locktest.World, e *interlock.Election) interlock.Leader {
	w.Helper()
	leader, err := e.Leader(background)
	w.OK(err)
	return leader
}

func TestCandidatesLeadInTurn(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b, c := w.Ready(longTTL, interlock.WithOwner("alice")), w.Ready(longTTL, interlock.WithMaxWait(0)), w.Ready(longTTL)
		first, second, follower := a.Election("boss"), b.Election("boss"), c.Election("boss")
		observer := w.Observe(follower)
		w.Assert(observer.Sees(0) == interlock.Leader{} && leaderOf(w, follower) == interlock.Leader{}, "somebody leads already")
		w.Is(first.IsLeader(background), interlock.ErrNotHeld)

		const value = "10.0.0.1:80 &!done=\n\xff"
		start := time.Now()
		alice := w.RunForElection(first, value)
		term := alice.Elected().Fence()
		leader := observer.Sees(term)
		w.Assert(leader.Value == value && leader.Owner == "alice" && leader.Since.Sub(start).Abs() < time.Minute, "got %+v", leader)
		w.Assert(leaderOf(w, follower) == leader, "Leader and Observe differ")
		w.Assert(c.State("boss").Holders[0].Metadata == nil, "the value shows as metadata")
		bob, carol := b.EnqueueCandidate(second, ""), c.EnqueueCandidate(follower, "carol")
		w.OK(first.IsLeader(background))
		w.Is(second.IsLeader(background), interlock.ErrNotHeld)
		w.Is(a.Election("boss").IsLeader(background), interlock.ErrNotHeld)

		err := alice.Resign(errWork)
		w.Assert(err == errWork, "got %v, want lead's own error", err) //nolint:errorlint // It must not be wrapped.
		w.Is(first.IsLeader(background), interlock.ErrNotHeld)
		lease := bob.Elected()
		w.Assert(time.Until(lease.Deadline()) > 50*time.Minute, "the term began without its full TTL")
		w.Assert(observer.Sees(lease.Fence()).Value == "" && lease.Fence() > term, "after %d came %+v", term, observer.Shown())

		bob.Cancel()
		w.Is(bob.Result(), context.Canceled)
		observer.Sees(carol.Elected().Fence())
		w.OK(carol.Resign(nil))
		observer.Sees(0)
		w.Took(start, 0, 0)
		observer.Cancel()
		w.Is(observer.Result(), context.Canceled)
		w.Empty()
		w.Until("the client keeps nothing", func() bool { return c.Gauges().Footprint == 0 })
	})
}

func TestLeaderKeepsTheLockUntilLeadHasReturned(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(), w.Ready()
		ctx, cancel := context.WithCancel(background)
		w.Is(a.Election("boss").Run(ctx, "a", func(term context.Context) error {
			cancel()
			w.Wait(term.Done(), "lead's context to end")
			time.Sleep(time.Minute)
			w.Taken(b.Mutex("boss"))
			return nil
		}), context.Canceled)
		w.Free(b.Mutex("boss"))

		observer := w.Observe(b.Election("boss"))
		var start time.Time
		w.Is(w.Do(func(ctx context.Context) (err error) {
			defer func() { err, _ = recover().(error) }()
			return a.Election("boss").Run(ctx, "a", func(term context.Context) error {
				observer.Sees(interlock.FromContext(term).Fence())
				start = time.Now()
				panic(errWork)
			})
		}).Result(), errWork)
		observer.Sees(0)
		w.Took(start, 0, 0)
	})
}

func TestDeposedLeaderRunsForElectionAgain(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		election := a.Election("boss")
		alice := w.RunForElection(election, "alice")
		lease := alice.Elected()
		bob := b.EnqueueCandidate(b.Election("boss"), "bob")
		_, err := b.BreakAll(background, "boss")
		w.OK(err)
		w.Lost(lease)
		w.Is(election.IsLeader(background), interlock.ErrNotHeld)
		bob.Elected()
		a.Await(interlock.EventQueued, 1)
		w.OK(bob.Resign(nil))
		w.Assert(alice.Elected().Fence() > lease.Fence(), "the term went back")
		w.OK(election.IsLeader(background))
	})
}

func TestElectionKeepsTryingDuringOutages(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		election := n.Election("boss")
		n.Proxy.Refuse(true)
		candidate, observer := w.RunForElection(election, "a"), w.Observe(election)
		for range 2 {
			time.Sleep(time.Minute)
			w.Is(election.IsLeader(background), interlock.ErrNotHeld)
			_, err := election.Leader(background)
			w.IsNot(err, interlock.ErrLocked)
			n.Proxy.Refuse(false)
			start := time.Now()
			observer.Sees(candidate.Elected().Fence())
			w.Took(start, 0, 3*time.Second)
			n.Proxy.Refuse(true)
		}
		candidate.Cancel()
		w.Is(candidate.Result(), context.Canceled)
	})
}

func TestObserverSeesADeadLeaderGoAtTheEndOfItsLease(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		follower := w.Ready()
		observer := w.Observe(follower.Election("boss"))
		for _, ttl := range []time.Duration{1600 * ms, 3 * time.Second, 15 * time.Second} {
			n := w.Ready(interlock.WithTTL(ttl))
			observer.Sees(w.RunForElection(n.Election("boss"), "a").Elected().Fence())
			time.Sleep(7777 * ms)
			n.Crash()
			start, left := time.Now(), time.Until(follower.State("boss").Holders[0].Expires)
			observer.Sees(0)
			w.Took(start, left, left+2*ms)
		}
	})
}

func TestDeadCandidateIsNeverShownAsLeader(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b, c := w.Ready(), w.Ready(), w.Ready()
		observer := w.Observe(c.Election("boss"))
		lease := w.Lock(a.Mutex("boss"))
		w.Assert(leaderOf(w, c.Election("boss")) == interlock.Leader{}, "a Mutex is shown as leader")
		b.EnqueueCandidate(b.Election("boss"), "dead")
		nextHolder := a.EnqueueCandidate(a.Election("boss"), "heir")
		b.Crash()
		w.Unlock(lease)
		observer.Sees(nextHolder.Elected().Fence())
		w.Assert(len(observer.Shown()) == 2, "got %+v", observer.Shown())
	})
}

func TestObserversAreQuietAndOutliveLostMessages(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(interlock.WithTTL(time.Second)), w.Ready()
		election := a.Election("boss")
		candidate := w.RunForElection(election, "a")
		term := candidate.Elected().Fence()
		var observers []*locktest.Observer
		for range 20 {
			observers = append(observers, w.Observe(b.Election("boss")))
			observers[len(observers)-1].Sees(term)
		}
		time.Sleep(ms)
		sent := b.Commands.Load()
		time.Sleep(20 * time.Second)
		w.Assert(b.Commands.Load()-sent <= 20, "%d commands in 20 s", b.Commands.Load()-sent)
		sent = a.Commands.Load()
		w.OK(election.IsLeader(background))
		w.Assert(a.Commands.Load() == sent, "IsLeader sent a command")

		b.Proxy.LoseMessages(true)
		start := time.Now()
		w.OK(candidate.Resign(nil))
		for _, observer := range observers {
			observer.Sees(0)
			w.Assert(len(observer.Shown()) == 2, "got %+v", observer.Shown())
		}
		w.Took(start, 0, 1001*ms)
	})
}

func TestObserverReplacesASubscriptionThatGetsNoMessages(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(), w.Node()
		observer := w.Observe(b.Election("boss"))
		observer.Sees(0)
		time.Sleep(ms)
		b.Proxy.BlackHole(true)
		candidate := w.RunForElection(a.Election("boss"), "a")
		term := candidate.Elected().Fence()
		time.Sleep(ms)
		b.Proxy.BlackHole(false) // The connection that lost the message forwards nothing more.
		observer.Sees(term)

		time.Sleep(1500 * ms)
		start := time.Now()
		w.OK(candidate.Resign(nil))
		observer.Sees(0)
		w.Took(start, 0, 0)
	})
}

func TestSlowObserverSkipsToTheCurrentLeader(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		a, b := w.Ready(longTTL), w.Ready(longTTL)
		quick := w.Observe(b.Election("boss"))
		var shown []string
		for leader, err := range b.Election("boss").Observe(background) {
			w.OK(err)
			shown = append(shown, leader.Value)
			if len(shown) == 2 {
				break
			}
			w.OK(a.Election("boss").Run(background, "skipped", func(term context.Context) error {
				quick.Sees(interlock.FromContext(term).Fence())
				return nil
			}))
			quick.Sees(w.RunForElection(a.Election("boss"), "present").Elected().Fence())
		}
		w.Assert(shown[0] == "" && shown[1] == "present", "got %q", shown)
	})
}

func TestPriorityMakesAPreferredLeader(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		incumbent := w.RunForElection(n.Election("boss"), "incumbent")
		lease := incumbent.Elected()
		n.EnqueueCandidate(n.Election("boss"), "plain")
		preferred := n.EnqueueCandidate(n.Election("boss", interlock.WithPriority(time.Hour)), "preferred")
		w.HeldInRedis(n, lease)
		w.OK(incumbent.Resign(nil))
		preferred.Elected()
	})
}

func TestElectionEndsOnAPermanentError(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		w.OK(w.Admin.HSet(background, "interlock:hash", "a", "b").Err())
		fails := func(e *interlock.Election, target error) {
			w.Helper()
			w.Is(w.RunForElection(e, "").Result(), target)
			w.Is(w.Observe(e).Result(), target)
			_, err := e.Leader(background)
			w.Is(err, target)
		}
		fails(n.Election("hash"), interlock.ErrWrongKey)

		election := n.Election("boss")
		leader := w.RunForElection(election, "a")
		lease := leader.Elected()
		w.Is(election.Run(lease.Context(), "nested", noWork), interlock.ErrDeadlock)
		waiter, observer := n.EnqueueCandidate(election, "b"), w.Observe(election)
		observer.Sees(lease.Fence())
		w.OK(n.Close())
		for _, call := range []*locktest.Call{leader.Call, waiter.Call, observer.Call} {
			w.Is(call.Result(), interlock.ErrClosed)
		}
		fails(election, interlock.ErrClosed)
		w.Is(election.IsLeader(background), interlock.ErrClosed, interlock.ErrNotHeld)
		w.Free(w.Node().Mutex("boss"))
	})
}

func TestCandidateThatNeverLeadsIsNeverNamed(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t) // The WAIT of miniredis does not wait.
	a, b := w.Ready(longTTL), w.Ready(longTTL)
	observer := w.Observe(b.Election("boss"))
	confirmation := a.Proxy.Trap(locktest.Renew, redistest.StallRequest)
	w.RunForElection(a.Election("boss", interlock.WithReplicas(1, 50*ms)), "a") // There is no replica.
	w.Wait(confirmation.Caught, "the grant")
	w.Assert(len(b.State("boss").Holders) == 1 && leaderOf(w, b.Election("boss")) == interlock.Leader{}, "the candidate is named")
	confirmation.Release()
	a.Await(interlock.EventFailed, 2)
	observer.Sees(0)
	w.Assert(len(observer.Shown()) == 1, "got %+v", observer.Shown())
}

func TestLeaderIsNamedFromTheStartToTheEndOfLead(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		n := w.Ready(longTTL)
		election := n.Election("boss")
		observer := w.Observe(election)
		var nested *interlock.Lease
		w.OK(election.Run(background, "a", func(term context.Context) (err error) {
			w.Assert(leaderOf(w, election).Value == "a", "the leader does not see itself")
			observer.Sees(interlock.FromContext(term).Fence())
			nested, err = n.Mutex("boss", interlock.WithReentry(interlock.ReentryShare)).Lock(term)
			return err
		}))
		observer.Sees(0) // The nested lease keeps the lock, but not the office.
		w.HeldInRedis(n, nested)
	})
}

func TestElectionRefusesBadInput(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		n := w.Node()
		refuses := func(ctx context.Context, e *interlock.Election, part string) {
			w.Helper()
			w.Invalid(e.Run(ctx, "", noWork), part)
			w.Invalid(e.IsLeader(ctx), part)
			_, err := e.Leader(ctx)
			w.Invalid(err, part)
			var errs []error
			for _, err := range e.Observe(ctx) {
				errs = append(errs, err)
			}
			w.Assert(len(errs) == 1, "Observe yielded %v", errs)
			w.Invalid(errs[0], part)
		}
		election := n.Election("boss")
		refuses(background, n.Election(""), "name")
		refuses(background, n.Election("boss", interlock.WithTTL(0)), "TTL")
		refuses(background, new(interlock.Election), "Client")
		refuses(nil, election, "context")
		w.Invalid(election.Run(background, strings.Repeat("v", 1025), noWork), `"boss"`, "1025", "0 to 1024")
		w.Invalid(election.Run(background, "", nil), "function")
		w.Assert(n.Commands.Load() == 0, "bad input reached Redis")

		largest := strings.Repeat("\xff", 1024)
		w.RunForElection(election, largest).Elected()
		w.Assert(leaderOf(w, election).Value == largest, "the value was changed")
	})
}

func TestLeaderAndWaitAsJSON(t *testing.T) {
	t.Parallel()
	w := &locktest.World{T: t}
	text, err := json.Marshal([]any{
		interlock.Leader{Value: "v", Owner: "o", Term: 1, Since: time.Unix(0, 0).UTC()},
		interlock.Deadlock{{Owner: "o", Holds: "a", Wants: "b", Fence: 1}},
	})
	w.OK(err)
	const want = `[{"value":"v","owner":"o","term":1,"since":"1970-01-01T00:00:00Z"},[{"owner":"o","holds":"a","wants":"b","fence":1}]]`
	w.Assert(string(text) == want, "got %s", text)
}
