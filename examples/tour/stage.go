package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
)

// A stage runs one scene, which is a demonstration of one kind of lock. It records when each actor
// waited for the lock and held it.
type stage struct {
	prefix  string
	start   time.Time
	actors  []*actor
	playing sync.WaitGroup

	mu         sync.Mutex
	violations []string
}

// An actor represents a process: it has its own client and connections.
type actor struct {
	*interlock.Client
	name, note                      string
	rdb                             *redis.Client
	arrived                         chan struct{}
	asked, entered, left, cut, done time.Time
	err                             error
}

func newStage() *stage {
	return &stage{prefix: "interlock:tour:" + rand.Text() + ":", start: time.Now()}
}

func (s *stage) require(holds bool, format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !holds {
		s.violations = append(s.violations, fmt.Sprintf(format, args...))
	}
}

// startActor runs role in the background as a new actor, whose client stays open until role returns.
func (s *stage) startActor(name string, role func(*actor) error) *actor {
	a := &actor{name: name, rdb: connect(), asked: time.Now(), arrived: make(chan struct{})}
	announce := sync.OnceFunc(func() { close(a.arrived) })
	a.Client = interlock.New(a.rdb, interlock.WithPrefix(s.prefix), interlock.WithOwner(name), interlock.WithMaxWait(10*time.Second),
		interlock.WithObserver(func(context.Context, interlock.Event) { announce() }))
	s.actors = append(s.actors, a)
	s.playing.Go(func() {
		a.err = role(a)
		a.done = time.Now()
		s.require(a.err == nil || !a.cut.IsZero(), "%s: %v", name, a.err)
		_ = a.Close()
		_ = a.rdb.Close()
	})
	return a
}

// enter starts an actor that works under a lock, and waits for it to arrive.
func (s *stage) enter(name string, lock func(*actor) interlock.Locker, work func(context.Context, *actor) error) *actor {
	a := s.startActor(name, func(a *actor) error {
		return lock(a).WithLock(context.Background(), func(ctx context.Context) error { return a.hold(ctx, work) })
	})
	a.awaitArrival()
	return a
}

// awaitArrival returns once the actor holds its lock or has a place in the queue.
func (a *actor) awaitArrival() { <-a.arrived }

// hold does the work, and records when.
func (a *actor) hold(ctx context.Context, work func(context.Context, *actor) error) error {
	a.entered = time.Now()
	defer func() { a.left = time.Now() }()
	return work(ctx, a)
}

// disconnect leaves the actor without Redis, so that it can neither renew nor release.
func (a *actor) disconnect() {
	a.cut = time.Now()
	_ = a.rdb.Close()
}

// concurrentWith returns the actors that held the lock when a got it, including a.
func (s *stage) concurrentWith(a *actor) (together []*actor) {
	for _, other := range s.actors {
		if !other.entered.After(a.entered) && other.left.After(a.entered) {
			together = append(together, other)
		}
	}
	return together
}

// end waits for the scene, checks that at most limit held at once, and returns how many did.
func (s *stage) end(limit int) (most int) {
	s.playing.Wait()
	for _, a := range s.actors {
		most = max(most, len(s.concurrentWith(a)))
	}
	s.require(most <= limit, "%d held at once, and the limit is %d", most, limit)
	return most
}

func (s *stage) timeline() string {
	const width = 56
	length := time.Since(s.start)
	column := func(t time.Time) int { return int(min(t.Sub(s.start)*width/length, width-1)) }
	var out strings.Builder
	for _, a := range s.actors {
		lane := []byte(strings.Repeat(" ", width))
		paint := func(from, to time.Time, mark byte) {
			for i := column(from); !from.IsZero() && i < max(column(to), column(from)+1); i++ {
				lane[i] = mark
			}
		}
		paint(a.asked, cmp.Or(a.entered, a.done), '.')
		paint(a.entered, a.left, '#')
		paint(a.cut, a.cut, 'x')
		fmt.Fprintln(&out, strings.TrimRight(fmt.Sprintf("  %-9s |%s| %s", a.name, lane, a.note), " "))
	}
	fmt.Fprintf(&out, "  %-9s 0%*s\n", "", width+1, length.Round(time.Millisecond))
	return out.String()
}
