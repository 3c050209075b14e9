package faulttest

import (
	"context"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/interlocktest"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

// eachVotingKind runs a test on both servers, for each kind of lock that Majority takes.
func eachVotingKind(t *testing.T, test func(*locktest.World, locktest.Kind)) {
	t.Parallel()
	for name, kind := range map[string]locktest.Kind{
		"Mutex": func(n *locktest.Node, name string, o ...interlock.Option) interlock.Locker {
			return n.Mutex(name, o...)
		},
		"Queue": func(n *locktest.Node, name string, o ...interlock.Option) interlock.Locker {
			return n.Queue(name, o...)
		},
		"RWMutex": func(n *locktest.Node, name string, o ...interlock.Option) interlock.Locker {
			return n.RWMutex(name, o...)
		},
		"RLocker": reading,
	} {
		t.Run(name, func(t *testing.T) { locktest.OnBothServers(t, func(w *locktest.World) { test(w, kind) }) })
	}
}

func reading(n *locktest.Node, name string, opts ...interlock.Option) interlock.Locker {
	return n.RWMutex(name, opts...).RLocker()
}

func writing(n *locktest.Node, name string, opts ...interlock.Option) interlock.Locker {
	return n.RWMutex(name, opts...)
}

// threeServers returns w and two more of its kind.
func threeServers(w *locktest.World) []*locktest.World {
	if w.Mem != nil {
		return []*locktest.World{w, locktest.VirtualWorld(w.T), locktest.VirtualWorld(w.T)}
	}
	return []*locktest.World{w, locktest.RealWorld(w.T), locktest.RealWorld(w.T)}
}

// majority returns a Majority over a new node on each server.
func majority(servers []*locktest.World, kind locktest.Kind) (interlock.Locker, []*locktest.Node) {
	var nodes []*locktest.Node
	var lockers []interlock.Locker
	for _, server := range servers {
		n := server.Ready(longTTL)
		nodes, lockers = append(nodes, n), append(lockers, kind(n, "job"))
	}
	return interlock.Majority(lockers...), nodes
}

// Each node has its own proxy, so the addresses do not show that the server is the same.
func TestMajorityOfOneServerIsInvalid(t *testing.T) {
	eachVotingKind(t, func(w *locktest.World, kind locktest.Kind) {
		l, _ := majority([]*locktest.World{w, w, w}, kind)
		w.Is(w.Begin(l.Lock).Result(), interlock.ErrInvalid)
		w.Empty()
		w.Is(errorOf(l.TryLock(background)), interlock.ErrInvalid)
		w.Empty()
	})
}

func TestMajorityOfDifferentLocksOnOneServer(t *testing.T) {
	locktest.OnBothServers(t, func(w *locktest.World) {
		a, b := w.Node(longTTL), w.Node(longTTL, interlock.WithPrefix("other:"))
		w.Tune = func(o *redis.Options) { o.DB = 1 }
		lease := w.Lock(interlock.Majority(a.Mutex("job"), b.Mutex("job"), w.Node(longTTL).Mutex("job")))
		w.Until("every part is granted", func() bool { return len(lease.Parts()) == 3 })
		w.Unlock(lease)
	})
}

func TestMajorityOfInterlocktestClients(t *testing.T) {
	t.Parallel()
	w := &locktest.World{T: t}
	l := interlock.Majority(interlocktest.New(t).Mutex("job"), interlocktest.New(t).Mutex("job"), interlocktest.New(t).Mutex("job"))
	lease := w.Lock(l)
	w.Until("every part is granted", func() bool { return len(lease.Parts()) == 3 })
	w.Taken(l)
	w.Unlock(lease)
}

func TestMajorityOutlivesTheShutdownOfOneClient(t *testing.T) {
	eachVotingKind(t, func(w *locktest.World, kind locktest.Kind) {
		servers := threeServers(w)
		l, nodes := majority(servers, kind)
		rival, _ := majority(servers, writing)
		lease := w.Lock(l)
		w.Until("every part is granted", func() bool { return len(lease.Parts()) == 3 })

		start := time.Now()
		w.OK(nodes[0].Shutdown(w.Timeout(redistest.WaitLimit)))
		w.Took(start, 0, 100*ms)
		w.OK(lease.Context().Err())
		w.OK(lease.Extend(background, 2*time.Hour))
		w.Taken(rival)

		// Shutting down the second client ends the majority, so it waits for the work to stop.
		second := w.Do(nodes[1].Shutdown)
		w.Wait(lease.Context().Done(), "the lease's context to end")
		second.StillWaiting()
		w.Taken(rival)
		_ = lease.Unlock(background) // It may report the closing.
		w.OK(second.Result())
		w.Lock(rival)
	})
}

func TestMajorityServesAWriterAmongOverlappingReaders(t *testing.T) {
	t.Parallel()
	locktest.RunVirtual(t, func(w *locktest.World) {
		servers := threeServers(w)
		readers, _ := majority(servers, reading)
		writer, _ := majority(servers, writing)
		stop := make(chan struct{})
		read := func(ctx context.Context) error {
			for {
				select {
				case <-stop:
					return nil
				default:
				}
				if err := readers.WithLock(ctx, func(context.Context) error {
					time.Sleep(400 * ms)
					return nil
				}); err != nil {
					return err
				}
			}
		}
		first := w.Do(read)
		time.Sleep(200 * ms)
		second := w.Do(read)
		time.Sleep(100 * ms)
		err := writer.WithLock(w.Timeout(3*time.Second), noWork)
		close(stop)
		w.OK(first.Result())
		w.OK(second.Result())
		w.OK(err)
	})
}

func TestAllWhoseFirstPartExpiresDuringEachWait(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.RunVirtual, func(w *locktest.World, kind locktest.Kind) {
		n, rival := w.Ready(), w.Ready(longTTL)
		blocker := w.Lock(kind(rival, "b"))
		all := interlock.All(kind(n, "a", interlock.WithMaxHold(time.Second)), kind(n, "b"))
		call := w.Do(func(ctx context.Context) error { return all.WithLock(ctx, noWork) })
		for range 8 {
			time.Sleep(600 * ms)
			next := rival.Enqueue(kind(rival, "b"))
			w.Unlock(blocker)
			blocker = next.Granted()
		}
		w.Unlock(blocker)
		if err := call.Result(); err != nil {
			w.ErrorContains(err, "maximum hold")
			w.Assert(!strings.Contains(err.Error(), "no answer"), "a healthy Redis is blamed: %v", err)
		}
		w.Empty()
	})
}

func TestCloseReleasesWhatIsLeftOfALostAll(t *testing.T) {
	t.Parallel()
	locktest.EachKind(t, locktest.OnBothServers, func(w *locktest.World, kind locktest.Kind) {
		n, other := w.Ready(longTTL), w.Ready(longTTL)
		lease := w.Lock(interlock.All(kind(n, "a"), kind(n, "b")))
		_, err := other.BreakAll(background, "a")
		w.OK(err)
		w.Lost(lease)
		w.Lost(lease.Parts()[1])
		w.OK(n.Close())
		w.Free(kind(other, "b"))
	})
}

func TestCloseReleasesWhatIsLeftOfALostMajority(t *testing.T) {
	eachVotingKind(t, func(w *locktest.World, kind locktest.Kind) {
		servers := threeServers(w)
		l, nodes := majority(servers, kind)
		lease := w.Lock(l)
		w.Until("every part is granted", func() bool { return len(lease.Parts()) == 3 })
		for _, n := range nodes[1:] {
			_, err := n.BreakAll(background, "job")
			w.OK(err)
		}
		for _, part := range lease.Parts() {
			w.Lost(part)
		}
		w.OK(nodes[0].Close())
		w.Free(w.Node().Mutex("job"))
	})
}

// A pausingVoter fails shortly after the others have granted. pause runs whenever a vote examines the
// error, which happens between counting the parts and taking them.
type pausingVoter struct {
	interlock.Locker
	pause func()
}

func (v pausingVoter) TryLock(context.Context) (*interlock.Lease, error) {
	time.Sleep(ms)
	return nil, &v
}

func (v *pausingVoter) Error() string { return "no vote" }

func (v *pausingVoter) Is(target error) bool {
	if target == lockerr.ErrDuplicateServer {
		v.pause()
	}
	return false
}

func TestMajorityStartsOverIfAPartEndsAsTheVoteIsWon(t *testing.T) {
	locktest.InVirtualTime(t, func(w *locktest.World) {
		servers := threeServers(w)
		a, b, c := servers[0].Ready(longTTL), servers[1].Ready(longTTL), servers[2].Ready(longTTL)
		breakOnce := sync.OnceFunc(func() { _, _ = a.BreakAll(background, "job") })
		whole := interlock.Majority(a.Mutex("job"), b.Mutex("job"), pausingVoter{c.Mutex("job"), breakOnce})
		lease := w.Begin(whole.TryLock).Granted()
		a.Await(interlock.EventLost, 1)
		w.Assert(len(lease.Parts()) == 2, "the lease has %d parts", len(lease.Parts()))
		w.Unlock(lease)
	})
}
