package transport

import (
	"cmp"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
)

const (
	// briefly is how long a call with the least patience rides out errors.
	briefly = time.Second

	firstBackoff = 5 * time.Millisecond
	maxBackoff   = 250 * time.Millisecond
	// In a long outage the back-off grows on, to an eighth of its length so far.
	outageBackoff = 2 * time.Second
)

var errLate = errors.New("the request reached Redis too late to count")

// read turns the outcome of a command into a result, and learns from it.
func (ln *lane) read(cmd *command, now time.Time) wire.Result {
	r := wire.Result{Sent: cmd.batch.sent(), Replicated: cmd.replicated || ln.replicas.Count == 0}
	text, err := cmd.Result()
	if err == nil {
		r.Reply, err = wire.ParseReply(text)
	} else if reply, ok := wire.ParseError(err); ok {
		r.Reply, err = reply, nil
	}
	if r.Err = err; err != nil {
		r.MayHaveRun, r.Permanent = cmd.name.written.Load() && !refusedUnrun(err), Permanent(err)
		if isReadOnly(err) {
			ln.sweep(cmd.key, now)
		}
		return r
	}
	ln.server.Observe(&r.Reply, now)
	if script := cmd.name.script; cmd.source && !slices.Contains(ln.loaded, script) {
		ln.loaded = append(ln.loaded, script)
	}
	if r.Status == wire.Late {
		r.Err = errLate
	}
	return r
}

// conclude decides what the result of one copy means for its call.
func (ln *lane) conclude(b *batch, cmd *command, r wire.Result, now time.Time) {
	c := cmd.call
	c.flying--
	c.doubt = c.doubt || r.MayHaveRun
	// Only the latest copy decides on another, or one error would start a second chain of them.
	latest := c.state == sent && c.latest == b
	switch {
	case c.state == over:
		return
	case r.Err == nil && c.state != withdrawn && ln.awaitsReplicas(c, &r, now),
		r.Err != nil && c.state != withdrawn && c.needsOnlyResending(cmd, r.Err):
		if c.doubt = c.doubt || r.Err == nil; latest { // A copy that lacked only its replicas did run.
			ln.transport.enqueue(c, now)
		}
		return
	case r.Err == nil, c.state == withdrawn && c.flying == 0, c.state != withdrawn && c.givesUp(&r, now):
		c.stop()
		r.Final, r.MayHaveRun = true, c.doubt || c.flying > 0
	case latest:
		c.backOff(now)
	}
	b.reports = append(b.reports, report{c.onResult, r})
}

// awaitsReplicas reports whether a call has time left to wait for replicas. WAIT is sent in slices.
func (ln *lane) awaitsReplicas(c *Call, r *wire.Result, now time.Time) bool {
	c.firstSent = cmp.Or(c.firstSent, r.Sent)
	return !r.Replicated && (r.Holds() || r.Status == wire.Done) && now.Sub(c.firstSent) < ln.replicas.Timeout
}

// needsOnlyResending reports whether err says nothing of the server's health, and mends its cause.
func (c *Call) needsOnlyResending(cmd *command, err error) bool {
	switch {
	case redis.HasErrorPrefix(err, "NOSCRIPT") && !cmd.source:
		c.source = true
		return true
	case errors.Is(err, errLate) && c.latest != cmd.batch: // A later copy is on its way.
		return true
	case errors.Is(err, errLate) && c.failures < 2: // Its reply gave a fresh reading of the clock.
		c.failures++
		return true
	}
	return false
}

func (c *Call) givesUp(r *wire.Result, now time.Time) bool {
	return errors.Is(r.Err, redis.ErrClosed) || r.Permanent && c.Retry != wire.RetryAlways ||
		c.Retry == wire.RetryBriefly && now.Sub(c.started) >= briefly
}

func (c *Call) backOff(now time.Time) {
	limit := min(max(maxBackoff, now.Sub(c.started)/8), outageBackoff)
	if c.AttemptTimeout > 0 {
		limit = min(limit, max(c.AttemptTimeout, firstBackoff))
	}
	d := min(firstBackoff<<min(c.failures, 10), limit)
	c.state, c.failures = pausing, c.failures+1
	c.pause = time.AfterFunc(Jitter(d), func() {
		t := c.transport
		t.mu.Lock()
		defer t.mu.Unlock()
		if c.state == pausing {
			t.enqueue(c, time.Now())
		}
	})
}

// failWaiting gives err to the waiting calls whose patience has run out. Behind
// a server that does not answer, their turn to fail could be minutes away.
func (ln *lane) failWaiting(b *batch, err error, now time.Time) {
	for i := range ln.queues {
		for c := ln.queues[i].first; c != nil; {
			next := c.next
			if r := (wire.Result{Err: err, Final: true, Permanent: Permanent(err)}); c.givesUp(&r, now) {
				c.stop()
				r.MayHaveRun = c.doubt || c.flying > 0
				b.reports = append(b.reports, report{c.onResult, r})
			}
			c = next
		}
	}
}

// Jitter returns between half of d and d, so that retries spread out.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }
