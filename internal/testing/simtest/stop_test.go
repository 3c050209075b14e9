package simtest

import (
	"time"

	"github.com/interlock/interlock/internal/hold"
)

// checkStopTime checks that no rival enters within the stop time of a holder that has not unlocked.
// live has the callers that rely on their leases.
func (c *caller) checkStopTime(live []*caller) {
	stopTime := c.outermost().request.Spec.StopTime
	if stopTime == 0 || c.phase != holding || !c.isProtected() {
		return
	}
	w := c.w
	status := c.status()
	ended := c.client.trueTime(status.ValidUntil)
	if c.stopCause != nil {
		ended = min(ended, c.stoppedAt)
	}
	if at, broken := c.lock.brokenAt[status.Stamp]; broken {
		ended = min(ended, at)
	}
	if w.now < ended || w.now >= ended+stopTime-c.lock.server.tick {
		return
	}
	w.seen["is stopping"]++
	if c.lock.holder(status.Stamp) == nil && !c.lock.isMissing(status.Stamp) {
		w.fail("Redis has dropped %s within its stop time", c.name)
	}
	for _, other := range live {
		if other.status().Token != status.Token && c.conflictsWith(other) {
			w.fail("%s enters within the stop time of %s", other.name, c.name)
		}
	}
}

// isProtected reports whether the stop time promises the caller anything.
func (c *caller) isProtected() bool {
	status := c.status()
	if status.State == hold.Ended { // It was detached, or an outer lease has made a record.
		return false
	}
	if c.sharedWhenMarked {
		return false // It has left the hold to the leases that it shared it with.
	}
	return c.lock.canceled[status.Stamp] != dataLost && c.lock.server.steppedAt == 0
}

// trueTime returns when the process's clock shows t.
func (p *process) trueTime(t time.Time) time.Duration {
	return time.Duration(float64(t.Sub(epoch)-p.offset) / p.rate)
}
