package interlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/transport"
)

// A call brings one ticket to every server, so all queues have the same order, and the
// servers hand the lock to the same contender. Their first grants may still be split. So a
// contender that sits on a minority yields it from time to time: it queues again with its
// ticket, and then releases. The earliest contender gets its parts back, and the others' too.
const (
	firstYield, maxYield = 20 * time.Millisecond, time.Second
	// tieTimeout is the silence after which TryLock does not await a server to break a tie.
	tieTimeout = 250 * time.Millisecond
)

// A ballot is what one call has in all of its votes.
type ballot struct {
	*majority
	restarts
	waits       bool
	tokenPrefix string
	ticket      int64
}

// A vote collects parts until it has a majority. Those that are granted later still join it.
type vote struct {
	*ballot
	group   *group
	tries   context.Context // ends with the group's lease
	running sync.WaitGroup
	changed chan struct{}

	mu      sync.Mutex // A client's mutex may be held when it is taken.
	servers []server
	decided bool
}

// A server is what a vote knows of one voter.
type server struct {
	part    *Lease
	asking  bool
	queued  bool      // the call that is asking has joined the queue
	err     error     // of the last call
	silent  time.Time // since when the server has not answered, if it is asking
	retryAt time.Time
}

// A tally is the state of a vote.
type tally struct {
	granted, refused, failed, isPermanent int
	refusal, failure, lapse               error
	silent                                time.Time // the latest among the servers that have yet to answer
}

func (v *vote) run(ctx context.Context) error {
	// The lease's own context would make each part look nested in the whole.
	tries, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	g := v.group
	g.lease.onStop(cancel)
	v.tries, v.changed, v.servers = tries, make(chan struct{}, 1), make([]server, g.size)
	err := v.collect(ctx)

	v.mu.Lock()
	v.decided = true
	servers := slices.Clone(v.servers)
	v.mu.Unlock()
	for _, s := range servers {
		if s.part != nil && !g.add(s.part) {
			s.part.discard()
		}
	}
	if err == nil {
		if cause := cmp.Or(g.refresh(ctx), g.ending(), contextError(ctx)); cause != nil {
			err = lapsed(cause)
		}
	}
	if err == nil {
		return nil
	}
	g.lease.discard()
	if ctx.Err() == nil {
		return err
	}
	// The calls are ending, and only they know if they waited behind another library's lock.
	v.running.Wait()
	if v.locked == nil && slices.ContainsFunc(v.servers, func(s server) bool { return s.part == nil && errors.Is(s.err, ErrLocked) }) {
		v.locked = ErrLocked
	}
	return joinErrors(v.locked, contextError(ctx))
}

// collect returns nil once a majority has granted.
func (v *vote) collect(ctx context.Context) error {
	need, spare := v.group.need, v.group.size-v.group.need
	var yieldAt time.Time
	for pause := firstYield; ; {
		now := time.Now()
		yielding := !yieldAt.IsZero() && !now.Before(yieldAt)
		t := v.count(now, yielding)
		if t.refused > 0 {
			v.locked = t.refusal
		}
		if t.lapse != nil {
			if err := v.check(ctx, v.waits, lapsed(t.lapse)); err != nil {
				return err
			}
		}
		wake := now.Add(maxYield)
		switch {
		case errors.Is(t.failure, hold.ErrDuplicateServer):
			return t.failure
		case t.granted >= need:
			if wake = t.silent.Add(hold.CleanupWait); v.checked.Load() || !wake.After(now) {
				v.checked.Store(true)
				return nil
			}
		case t.isPermanent > spare, t.failed > spare && (!v.waits || v.locked == nil):
			return fmt.Errorf("no majority: %d of %d servers failed: %w", t.failed, v.group.size, t.failure)
		case !v.waits && t.refused > spare:
			return t.refusal
		case !v.waits && t.refused > 0 && (t.granted+t.refused >= need || t.silent.IsZero()):
			if wake = t.silent.Add(tieTimeout); !wake.After(now) {
				return t.refusal
			}
		case v.waits && t.granted > 0 && t.refused > 0:
			if yielding || yieldAt.IsZero() {
				yieldAt, pause = now.Add(transport.Jitter(pause)), min(2*pause, maxYield)
			}
			wake = yieldAt
		default:
			yieldAt = time.Time{}
		}
		if t.failed > 0 && wake.Sub(now) > retryPause {
			wake = now.Add(retryPause)
		}
		select {
		case <-v.changed:
		case <-time.After(time.Until(wake)):
		case <-ctx.Done():
			return contextError(ctx)
		}
	}
}

// count brings each server up to date, asks those that should be asked, and sums up.
func (v *vote) count(now time.Time, yielding bool) (t tally) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for i := range v.servers {
		s := &v.servers[i]
		var dropped *Lease
		if s.part != nil && (s.queued || s.part.stopCause() != nil) {
			t.lapse, dropped, s.part = cmp.Or(t.lapse, s.part.stopCause()), s.part, nil
		}
		retry := s.err == nil || v.waits && !isPermanent(s.err) && !now.Before(s.retryAt)
		asks := !s.asking && (s.part == nil && retry || s.part != nil && yielding)
		if asks {
			s.asking, s.silent = true, now.Add(-v.voterLocks[i].client.transport.Silence(v.voterLocks[i].key))
		}
		if asks || dropped != nil {
			v.running.Go(func() {
				if dropped != nil {
					dropped.discard() // First, or the call would take its own part for a rival's.
				}
				if asks {
					v.ask(i)
				}
			})
		}
		t.add(s)
	}
	return t
}

func (t *tally) add(s *server) {
	switch {
	case s.part != nil:
		t.granted++
	case s.queued || errors.Is(s.err, ErrLocked):
		t.refused, t.refusal = t.refused+1, cmp.Or(s.err, t.refusal, ErrLocked)
	case s.err != nil:
		if t.failed++; isPermanent(s.err) || errors.Is(s.err, ErrQueueFull) {
			t.isPermanent++
		}
		// The failure that is reported is one that may pass, if any may. But twins come first.
		if t.failure == nil || errors.Is(s.err, hold.ErrDuplicateServer) || isPermanent(t.failure) && !errors.Is(t.failure, hold.ErrDuplicateServer) {
			t.failure = s.err
		}
	case s.silent.After(t.silent):
		t.silent = s.silent
	}
}

// ask makes one call to one server.
func (v *vote) ask(i int) {
	s := &v.servers[i]
	p := &part{lock: v.voterLocks[i], tokenPrefix: v.tokenPrefix, ticket: v.ticket}
	p.onQueued = func() { v.update(func() { s.queued, s.err = true, nil }) }
	lease, err := p.take(v.tries, v.voters[i], v.waits)
	if cause := (*AcquireError)(nil); errors.As(err, &cause) {
		err = cause.Err
	}
	var late bool
	var earlier *Lease
	v.update(func() {
		s.asking, s.queued, s.err, s.retryAt = false, false, err, time.Now().Add(transport.Jitter(retryPause))
		if late, earlier = v.decided, s.part; !late {
			s.part = lease
		}
	})
	switch {
	case late && lease != nil && (earlier != nil || !v.group.add(lease)):
		lease.discard()
	case late:
	case lease != nil:
		lease.onStop(func(error) { v.update(func() {}) })
		fallthrough
	default:
		if earlier != nil {
			earlier.discard()
		}
	}
}

func (v *vote) update(change func()) {
	v.mu.Lock()
	defer v.mu.Unlock()
	change()
	select {
	case v.changed <- struct{}{}:
	default:
	}
}
