package interlock

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/interlock/interlock/internal/transport"
)

const (
	// maxSilence bounds the time between copies of a request that get no answer.
	maxSilence = 4 * time.Second

	firstBackoff = 5 * time.Millisecond
	maxBackoff   = 250 * time.Millisecond
	// In a long outage the back-off grows on, to an eighth of its length so far.
	outageBackoff = 2 * time.Second

	// briefly is how long an ordinary call tolerates errors.
	briefly = time.Second
)

var (
	errNoAnswer = errors.New("no answer from Redis")
	// errStopped never reaches a caller: whoever passed the channel knows the reason.
	errStopped = errors.New("stopped")
)

// An exchange sends copies of a request until one is answered. It runs on timers
// and callbacks, so it goes on when nobody waits for it.
type exchange struct {
	request
	client  *Client
	started time.Time
	done    chan struct{}

	mu               sync.Mutex
	timer            *time.Timer // made at the first trouble
	first            transport.Call
	latest           *transport.Call
	silence, backoff time.Duration
	unanswered       int
	uncertain, ended bool
	lastErr          error
	outcome          reply // set before done is closed
}

func (c *Client) start(req request) *exchange {
	x := &exchange{request: req, client: c, started: time.Now(), done: make(chan struct{}), backoff: firstBackoff}
	c.exchanges.add()
	x.mu.Lock()
	defer x.mu.Unlock()
	x.sendCopy(&x.first)
	return x
}

// call runs an exchange until it ends, ctx ends or stop is closed.
func (c *Client) call(ctx context.Context, stop <-chan struct{}, req request) reply {
	x := c.start(req)
	select {
	case <-x.done:
	case <-ctx.Done():
		x.end(reply{abandoned: true, err: both(contextError(ctx), x.failure())})
	case <-stop:
		x.end(reply{abandoned: true, err: errStopped})
	}
	<-x.done
	return x.outcome
}

func (x *exchange) sendCopy(call *transport.Call) {
	x.unanswered++
	if x.late != nil {
		x.client.exchanges.add()
	}
	x.latest = x.client.send(call, &x.request, x)
}

// forgetCopy accounts for a copy that landed or was withdrawn.
func (x *exchange) forgetCopy() {
	if x.late != nil {
		x.client.exchanges.done()
	}
}

// Overdue sends another copy: at once the first time, and then ever less eagerly.
func (x *exchange) Overdue() {
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.ended {
		x.retryAfter(x.silence + x.replicas.Timeout)
		x.silence = min(2*x.silence+transport.OverdueAfter, maxSilence)
	}
}

func (x *exchange) retryAfter(d time.Duration) {
	if x.timer == nil {
		x.timer = time.AfterFunc(d, x.retry)
	} else {
		x.timer.Reset(d)
	}
}

func (x *exchange) retry() {
	if x.client.closed.Load() && time.Since(x.started) >= closeTimeout {
		x.end(reply{err: both(errNoAnswer, x.failure())})
		return
	}
	x.mu.Lock()
	defer x.mu.Unlock()
	if !x.ended && !x.latest.Queued() {
		x.sendCopy(new(transport.Call))
	}
}

// Done takes the result of one copy.
func (x *exchange) Done(result transport.Result) {
	defer x.forgetCopy()
	r := x.client.receive(x.key, result)
	x.mu.Lock()
	x.unanswered--
	ended, final := x.ended, r.err == nil || x.givesUp(r.err)
	switch {
	case ended:
		x.uncertain = x.uncertain || r.err == nil || r.uncertain
	case final:
		x.endLocked(r)
	default:
		x.uncertain, x.lastErr = x.uncertain || r.uncertain, r.err
		x.retryAfter(jitter(x.backoff))
		x.backoff = min(2*x.backoff, max(maxBackoff, time.Since(x.started)/8), outageBackoff)
	}
	neverRan := x.outcome.abandoned && x.unanswered == 0 && !x.uncertain
	x.mu.Unlock()

	switch {
	case !ended && final:
		x.announce()
	case !ended || x.late == nil:
	case neverRan:
		x.late.untouched.Store(true)
	case r.err == nil || r.uncertain:
		x.late.undoAgain()
	}
}

func (x *exchange) givesUp(err error) bool {
	return transport.Permanent(err) || x.moot != nil && x.moot.Load() || time.Since(x.started) >= max(x.patience, briefly)
}

// end ends the exchange with the outcome given, unless it has ended.
func (x *exchange) end(r reply) {
	x.mu.Lock()
	ended := x.ended
	if !ended {
		x.endLocked(r)
	}
	x.mu.Unlock()
	if !ended {
		x.announce()
	}
}

func (x *exchange) endLocked(r reply) {
	x.ended = true
	if x.timer != nil {
		x.timer.Stop()
	}
	if x.latest.Withdraw() {
		x.unanswered--
		x.forgetCopy()
	}
	r.uncertain = r.uncertain || x.uncertain || x.unanswered > 0
	x.outcome = r
}

func (x *exchange) announce() {
	if x.then != nil {
		x.then(x.outcome)
	}
	close(x.done)
	x.client.exchanges.done()
}

// failure returns the latest error that the exchange rode out, if any.
func (x *exchange) failure() error {
	x.mu.Lock()
	defer x.mu.Unlock()
	return x.lastErr
}

// wait reports whether the exchange ended within d. It goes on regardless.
func (x *exchange) wait(d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-x.done:
		return true
	case <-timer.C:
		return false
	}
}

// jitter returns between half of d and d, so that retries spread out.
func jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }

// sleep waits for d, and returns early with an error if ctx ends or stop is closed.
func sleep(ctx context.Context, stop <-chan struct{}, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return contextError(ctx)
	case <-stop:
		return errStopped
	}
}
