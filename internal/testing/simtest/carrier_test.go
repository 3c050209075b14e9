package simtest

import (
	"errors"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// readTimeout is when go-redis gives up on a reply.
const readTimeout = 3 * time.Second

var (
	errTimeout   = errors.New("timeout")
	errLate      = errors.New("late")
	errWithdrawn = errors.New("withdrawn")
)

// A link is what a carrier runs on.
type link interface {
	clock() time.Time
	after(d time.Duration, do func())
	// transmit takes an attempt to Redis. It calls finish if a reply comes back.
	transmit(a *attempt)
}

// A carrier stands in for the transport, for one call. It keeps the transport's promises and no
// more than those. TestTransportContract checks that the two behave alike.
type carrier struct {
	link      link
	call      *wire.Call
	report    func(*attempt, *wire.Result)
	started   time.Time
	roundTrip time.Duration

	attempts, inFlight  int
	mayHaveRun          bool
	withdrawn, finished bool
	delayed             bool // it waits for an epoch
}

// An attempt is one sending of a call.
type attempt struct {
	*carrier
	number int
	sent   time.Time
	ended  bool // its sender has had its outcome
}

// Withdraw implements [hold.Carrier].
func (c *carrier) Withdraw() wire.Result {
	if c.finished {
		return wire.Result{Err: errWithdrawn}
	}
	c.withdrawn, c.finished = true, c.inFlight == 0
	return wire.Result{Err: errWithdrawn, Final: c.finished, MayHaveRun: c.mayHaveRun}
}

// Promote implements [hold.Carrier]. The stand-in has no backlog, so that makes no difference to it.
func (c *carrier) Promote() {}

// attemptAfter sends an attempt after d, unless another has been sent by then.
func (c *carrier) attemptAfter(d time.Duration) {
	attempts := c.attempts
	c.link.after(d, func() {
		if !c.finished && !c.withdrawn && !c.delayed && c.attempts == attempts {
			c.attempt()
		}
	})
}

func (c *carrier) attempt() {
	c.attempts++
	c.inFlight++
	a := &attempt{carrier: c, number: c.attempts, sent: c.link.clock()}
	timeout := 500 * ms
	if c.call.AttemptTimeout > 0 {
		timeout = min(timeout, max(c.call.AttemptTimeout, 20*ms, 2*c.roundTrip))
	}
	c.attemptAfter(timeout << min(c.attempts-1, 3))
	c.link.after(readTimeout, func() { a.finish(wire.Result{Err: errTimeout, MayHaveRun: true}) })
	c.link.transmit(a)
}

// finish takes the outcome of an attempt.
func (a *attempt) finish(r wire.Result) {
	if a.ended {
		return
	}
	c := a.carrier
	a.ended, r.Sent = true, a.sent
	c.mayHaveRun = c.mayHaveRun || r.MayHaveRun
	c.inFlight--
	if c.finished {
		return
	}
	if r.Status == wire.Late {
		r.Err = errLate
	}
	retry := c.call.Retry
	givesUp := r.Permanent && retry != wire.RetryAlways || retry == wire.RetryBriefly && c.link.clock().Sub(c.started) >= time.Second
	givesUp = (givesUp || retry == wire.RetryNever) && !errors.Is(r.Err, errGrace)
	c.finished = r.Err == nil || c.withdrawn && c.inFlight == 0 || !c.withdrawn && givesUp
	if c.finished {
		r.Final, r.MayHaveRun = true, c.mayHaveRun || c.inFlight > 0
	} else if a.number == c.attempts {
		c.attemptAfter(min(5*ms<<min(c.attempts, 10), time.Second))
	}
	c.report(a, &r)
}
