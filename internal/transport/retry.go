package transport

import (
	"errors"
	"math/rand/v2"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/wire"
)

const (
	// briefRetry is for how long errors are retried under [wire.RetryBriefly].
	briefRetry = time.Second

	firstBackoff = 5 * time.Millisecond
	maxBackoff   = 250 * time.Millisecond
	// In a long outage the back-off grows further: to an eighth of the outage so far, up to this.
	outageBackoff = 2 * time.Second
)

var (
	errLate    = errors.New("the request reached Redis too late to count")
	errSkipped = errors.New("the script that it shared had too much other work")
	errLarge   = errors.New("the reply was too long for its lane")
)

func isNoScript(err error) bool { return redis.HasErrorPrefix(err, "NOSCRIPT") }

// onAttemptResult decides what the result of one attempt means for its call.
func (c *Call) onAttemptResult(cmd *command, r wire.Result, epoch *grace.Epoch, now time.Time) {
	c.inFlight--
	c.mayHaveRun = c.mayHaveRun || r.MayHaveRun
	// Only the latest attempt may cause another. Otherwise each error would start a series of its own.
	isLatest := c.state == sent && c.latest == cmd.batch
	switch {
	case c.state == finished: // Another attempt has been answered.
	case c.state != withdrawn && c.needsAnotherAttempt(cmd, &r, now):
		if r.Err == nil && r.Status != wire.Gone { // An attempt that only lacks its replicas did run.
			c.mayHaveRun = true
		}
		if r.Status == wire.Done {
			done := r
			c.unreplicated = &done
		}
		if isLatest {
			c.repeat(cmd.batch, r.Err, now)
		}
	case c.state != withdrawn && epoch != nil && errors.Is(r.Err, errGrace):
		if isLatest {
			c.waitForEpoch(epoch, r.Status, now)
		}
		cmd.batch.results = append(cmd.batch.results, callResult{call: c, result: r}) // A caller that gives up can say why.
	case r.Status == wire.Gone && c.unreplicated != nil: // What it wrote has expired while it waited for the replicas.
		c.finishWith(cmd.batch, *c.unreplicated)
	case c.endsWith(&r, now):
		c.finishWith(cmd.batch, r)
	default: // The caller learns of the error, and the call goes on.
		if isLatest {
			c.startBackOff(now)
		}
		cmd.batch.results = append(cmd.batch.results, callResult{call: c, result: r})
	}
}

// repeat queues the next attempt without a back-off. If the attempt in b did nothing only because it was
// late or skipped, or its script was missing, the call keeps its place before those that were made after it.
func (c *Call) repeat(b *batch, err error, now time.Time) {
	if errors.Is(err, errLate) || errors.Is(err, errSkipped) || isNoScript(err) {
		b.again = append(b.again, c)
		return
	}
	c.enqueue(now)
}

// endsWith reports whether r is the call's final result.
func (c *Call) endsWith(r *wire.Result, now time.Time) bool {
	switch {
	case r.Err == nil:
		return true
	case c.state == withdrawn:
		return c.inFlight == 0
	}
	return c.givesUp(r, now)
}

func (c *Call) finishWith(b *batch, r wire.Result) {
	c.finish()
	r.Final = true
	r.MayHaveRun = c.mayHaveRun || c.inFlight > 0
	isOnly := r.Err == nil && c.attempts == 1 && c.timeouts == 0
	b.results = append(b.results, callResult{call: c, result: r, isOnly: isOnly})
}

// needsAnotherAttempt reports whether to retry at once, without telling the caller: after
// too few acknowledgements from replicas, after NOSCRIPT, after an error of a shared command,
// or after an attempt that came too late, was skipped, or had too long a reply.
func (c *Call) needsAnotherAttempt(cmd *command, r *wire.Result, now time.Time) bool {
	_, renews := c.Op.(*wire.Renew)
	switch {
	case renews && r.Status == wire.Gone && cmd.version.kind == unchecked:
		// A lease depends on it, so it must be certain that this server is still the primary, and in the same epoch.
		cmd.batch.lane.server.unchecked.trust.Suspend(now)
		return true
	case r.Err == nil: // It may have time left to wait for replicas.
		if c.firstAnswered.IsZero() {
			c.firstAnswered = r.Sent
		}
		needsReplicas := r.Holds() || r.Status == wire.Done
		return needsReplicas && !r.Replicated && now.Sub(c.firstAnswered) < c.Replicas.Timeout
	case cmd.shared != nil && isErrorReply(r.Err) && !isNoScript(r.Err):
		c.goesAlone = true // The error may be about another call, such as one whose key this user may not touch.
		return true
	case r.Status == wire.Skipped:
		c.goesAlone = true // Another shared script could skip it again.
		return true
	case isNoScript(r.Err) && !cmd.withSource:
		c.missedScript = true
		return true
	case r.Status == wire.Large:
		c.replySize = int(r.Size)
		return true
	case errors.Is(r.Err, errLate) && c.latest != cmd.batch: // A later attempt is in flight.
		return true
	case errors.Is(r.Err, errLate) && c.failures < 2: // Its reply has corrected the estimate of the server's clock.
		c.failures++
		return true
	}
	return false
}

func (c *Call) givesUp(r *wire.Result, now time.Time) bool {
	switch {
	case errors.Is(r.Err, redis.ErrClosed), c.Retry == wire.RetryNever:
		return true
	case r.Permanent:
		return c.Retry != wire.RetryAlways
	}
	return c.Retry == wire.RetryBriefly && now.Sub(c.started) >= briefRetry
}

func (c *Call) startBackOff(now time.Time) {
	limit := min(max(maxBackoff, now.Sub(c.started)/8), outageBackoff)
	if c.AttemptTimeout > 0 {
		limit = min(limit, max(c.AttemptTimeout, firstBackoff))
	}
	d := min(firstBackoff<<min(c.failures, 10), limit)
	c.state = backingOff
	c.failures++
	c.backOff = time.AfterFunc(Jitter(d), func() {
		c.transport.locked(func(now time.Time) {
			if c.state == backingOff {
				c.enqueue(now)
			}
		})
	})
}

// failWaiting gives err to the waiting calls that would give up on it. If the server does not
// answer, it could take minutes until each of them has been sent and has failed by itself.
func (ln *lane) failWaiting(b *batch, err error, now time.Time) {
	r := wire.Result{Err: err, Permanent: Permanent(err)}
	for _, c := range ln.backlog.all() {
		if c.givesUp(&r, now) {
			c.finishWith(b, r)
		}
	}
}

// Jitter returns between half of d and d, so that retries spread out.
func Jitter(d time.Duration) time.Duration { return d/2 + rand.N(d/2+1) }
