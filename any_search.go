package interlock

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/transport"
)

const (
	// groupGrowth is how much larger each group of locks is than the one before. Six groups cover 1,024 locks.
	// Doubling would need eleven, and a large group takes several round trips.
	groupGrowth = 4
	// minPatience is the least time that a server gets to answer before Any goes on to other locks.
	minPatience = 50 * time.Millisecond
	// candidateRetryPause is about how long a lock that has failed is left alone. Thousands may have failed together.
	candidateRetryPause = 500 * time.Millisecond
	// maxCleanupWait bounds the wait for calls that have been cancelled. Each returns after hold.CleanupWait, unless a wrapper delays it.
	maxCleanupWait = 10 * hold.CleanupWait
)

// A search is one call of an Any. It has a goroutine for each lock that it has asked for so far.
type search struct {
	candidates []candidate
	wait       hold.Wait
	started    time.Time

	// allTried is closed when every lock has been tried. Nothing queues before that, since a later lock may be free.
	allTried chan struct{}
	// changed is notified when a group has answered, a lock is taken, all have failed, or no goroutine is left.
	changed chan struct{}

	mu      sync.Mutex
	running int // goroutines
	// failures has the error of each candidate that has failed, until that is asked to wait again.
	failures map[*lock]error
	// refusal is the latest error that matched ErrLocked.
	refusal error
	winner  *Lease
	// over means that the outcome is decided. Any further lease is given back.
	over bool
}

// A group is the locks that are tried at once. It is guarded by the mutex of the search.
type group struct{ unanswered int }

func newSearch(candidates []candidate, wait hold.Wait, started time.Time) *search {
	return &search{
		candidates: candidates,
		wait:       wait,
		started:    started,
		allTried:   make(chan struct{}),
		changed:    make(chan struct{}, 1),
		failures:   map[*lock]error{},
	}
}

func (s *search) locked(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fn()
}

func (s *search) run(ctx context.Context) (*Lease, error) {
	calls, cancel := context.WithCancel(ctx)
	defer cancel()
	s.tryInGroups(calls)
	s.await(ctx.Done(), Forever, func() bool { return s.over })

	var winner *Lease
	s.locked(func() {
		s.over = true
		winner = s.winner
	})
	cancel()

	// The calls that were cancelled get a moment to leave their queues and give back their grants.
	// Otherwise the caller's next TryLock could find a lock taken that nobody uses.
	cleanupWait := maxCleanupWait
	if winner != nil {
		winner.choose(s.started)
		cleanupWait = min(cleanupWait, time.Until(winner.Deadline())/4)
	}
	s.await(nil, cleanupWait, func() bool { return s.running == 0 })
	if winner != nil {
		return winner, nil
	}
	return nil, s.failure(ctx)
}

// await waits until reached, which is called under the mutex, returns true. It gives up after limit, or when done is closed.
func (s *search) await(done <-chan struct{}, limit time.Duration, reached func() bool) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	for {
		var ok bool
		s.locked(func() { ok = reached() })
		if ok {
			return
		}
		select {
		case <-s.changed:
		case <-timer.C:
			return
		case <-done:
			return
		}
	}
}

// tryInGroups starts the goroutines, until a lock is taken. The groups grow, so that a call needs
// few commands if most locks are free, and few round trips if most are taken.
func (s *search) tryInGroups(ctx context.Context) {
	untried := s.candidates
	for size := 1; len(untried) > 0; size *= groupGrowth {
		members := drawGroup(untried, size)
		untried = untried[len(members):]
		g := &group{unanswered: len(members)}
		s.locked(func() { s.running += len(members) })
		for _, c := range members {
			go s.pursue(ctx, c, g)
		}

		over := false
		s.await(ctx.Done(), members[0].patience(), func() bool {
			over = s.over
			return over || g.unanswered == 0
		})
		if over || ctx.Err() != nil {
			return
		}
	}
	close(s.allTried)
}

// drawGroup moves up to size random candidates to the front, and returns them. It leaves those
// whose servers have stopped answering for last, so that only the first calls wait for such a server.
func drawGroup(candidates []candidate, size int) []candidate {
	size = min(size, len(candidates))
	swap := func(i, j int) { candidates[i], candidates[j] = candidates[j], candidates[i] }
	drawn := 0
	for end := len(candidates); drawn < size && drawn < end; {
		swap(drawn, drawn+rand.N(end-drawn))
		if candidates[drawn].isSilent() {
			end--
			swap(drawn, end)
		} else {
			drawn++
		}
	}
	if drawn == 0 { // Only silent ones are left.
		drawn = size
	}
	return candidates[:drawn]
}

// patience is how long the candidate's server may take to answer.
func (c candidate) patience() time.Duration {
	return max(c.lock.client.transport.UsualDelay(c.lock.key), minPatience)
}

func (c candidate) isSilent() bool {
	silence := c.lock.client.transport.Silence(c.lock.key)
	return silence >= minPatience && silence >= c.patience()
}

// pursue asks for one lock until it has it, or the search is over.
func (s *search) pursue(ctx context.Context, c candidate, g *group) {
	defer s.locked(func() {
		s.running--
		if s.running == 0 {
			notify(s.changed)
		}
	})
	err := s.ask(ctx, c, false)
	s.locked(func() {
		g.unanswered--
		if g.unanswered == 0 {
			notify(s.changed)
		}
	})

	for err != nil {
		if s.waitsAfter(err) {
			if err = s.queue(ctx, c, err); err == nil {
				return
			}
		}
		s.onFailed(c, err)
		if s.wait == hold.NoWait || ctx.Err() != nil {
			return
		}
		if isPermanent(err) {
			c.lock.client.reporter.warn("one of the locks of an Any cannot be used", c.lock.name, err)
			return
		}
		if !sleep(ctx, transport.Jitter(candidateRetryPause)) {
			return
		}
		err = s.ask(ctx, c, false)
	}
}

// waitsAfter reports whether to wait for a lock whose TryLock has returned err. It is the rule of a plain call:
// without a limit, wait only after Redis has said that the lock is taken.
func (s *search) waitsAfter(err error) bool {
	if s.wait == hold.NoWait || isPermanent(err) {
		return false
	}
	return s.wait == hold.WaitThroughOutage || errors.Is(err, ErrLocked)
}

// queue waits for a lock whose TryLock has returned tryErr. It returns that error if the search ends before the wait begins.
func (s *search) queue(ctx context.Context, c candidate, tryErr error) error {
	s.locked(func() { delete(s.failures, c.lock) })
	select {
	case <-s.allTried:
	case <-ctx.Done():
	}
	if ctx.Err() != nil {
		return tryErr
	}
	return s.ask(ctx, c, true)
}

// ask calls Lock or TryLock. It keeps the lease if that is the first, and otherwise gives it back.
func (s *search) ask(ctx context.Context, c candidate, waits bool) error {
	p := &part{lock: c.lock, candidate: true, outlastsOutage: s.wait == hold.WaitThroughOutage}
	lease, err := p.take(ctx, c.locker, waits)
	if err == nil && lease.isZero() {
		err = withReason(ErrInvalid, "a wrapper has returned neither a lease nor an error")
	}
	if err != nil {
		if errors.Is(err, ErrLocked) {
			s.locked(func() { s.refusal = c.explain(err) })
		}
		return err
	}
	won := false
	s.locked(func() {
		won = !s.over
		if won {
			s.winner = lease
			s.over = true
			notify(s.changed)
		}
	})
	if !won {
		lease.discard()
	}
	return nil
}

func (s *search) onFailed(c candidate, err error) {
	s.locked(func() {
		// A call that was cancelled after the outcome was decided must not hide why its lock had failed before.
		if s.over && s.failures[c.lock] != nil {
			return
		}
		s.failures[c.lock] = err
		if len(s.failures) == len(s.candidates) {
			s.over = true
			notify(s.changed)
		}
	})
}

// failure returns the error of a search without a winner.
func (s *search) failure(ctx context.Context) (err error) {
	ended := contextError(ctx)
	s.locked(func() {
		waitRanOut := s.wait != hold.NoWait && ended != nil
		if waitRanOut && s.refusal != nil {
			err = s.refusal
		} else {
			err = s.chooseFailure()
		}
	})
	if ended != nil && !errors.Is(err, ctx.Err()) {
		err = joinErrors(err, ended)
	}
	return err
}

// chooseFailure returns ErrLocked only if each lock was taken. Otherwise it prefers an error that may end by
// itself, so that callers who retry such errors do not give up while one of the locks may still work.
func (s *search) chooseFailure() error {
	var permanent error
	for _, c := range s.candidates {
		err := s.failures[c.lock]
		if err == nil || errors.Is(err, ErrLocked) {
			continue
		}
		if !isPermanent(err) {
			return c.explain(err)
		}
		permanent = c.explain(err)
	}
	if permanent == nil && len(s.failures) == len(s.candidates) {
		return s.refusal
	}
	return permanent
}

// explain turns the error of the candidate's call into a cause for the error of the Any.
func (c candidate) explain(err error) error {
	if acquire, ok := err.(*AcquireError); ok { //nolint:errorlint // What a wrapper has added must stay.
		err = acquire.Err
	}
	return fmt.Errorf("%s: %w", quote(c.lock.name), err)
}

// sleep waits for d, and reports whether ctx has not ended first.
func sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}
