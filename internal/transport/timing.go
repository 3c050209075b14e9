package transport

import "time"

const (
	// firstTimeout serves until a round trip has been measured.
	firstTimeout = time.Second
	minTimeout   = 500 * time.Millisecond
	maxTimeout   = 4 * time.Second
	// A batch that takes longer than usual, and at least minSlow, no longer holds up the others.
	minSlow, firstSlow = 5 * time.Millisecond, 50 * time.Millisecond
	// connecting is how many timeouts a copy gets before it is written. A new connection takes several round trips.
	connecting = 5
)

// roundTrip estimates a lane's round trip as TCP does (RFC 6298).
type roundTrip struct {
	mean, deviation, latest time.Duration
	measured                bool
}

func (r *roundTrip) add(sample time.Duration) {
	if !r.measured {
		*r = roundTrip{sample, sample / 4, sample, true}
		return
	}
	sample = min(sample, r.timeout()) // One stall must not leave the lane sluggish.
	r.deviation += ((r.mean - sample).Abs() - r.deviation) / 4
	r.mean += (sample - r.mean) / 8
	r.latest = sample
}

// usual is the longest that a batch takes while all is well.
func (r *roundTrip) usual() time.Duration {
	if !r.measured {
		return firstSlow
	}
	return max(2*r.mean+4*r.deviation, minSlow)
}

// timeout is the silence after which a request is taken for lost.
func (r *roundTrip) timeout() time.Duration {
	if !r.measured {
		return firstTimeout
	}
	return min(max(r.usual(), minTimeout), maxTimeout)
}

// timeoutFor is shorter for a call that cannot afford to wait, and doubles with each silence.
func (r *roundTrip) timeoutFor(c *Call) time.Duration {
	d := r.timeout()
	if c.AttemptTimeout > 0 && r.measured {
		d = min(d, max(c.AttemptTimeout, 2*min(r.latest, r.mean), 4*minSlow))
	}
	return min(d<<min(max(c.silences-1, 0), 8), maxTimeout)
}

// A budget limits the copies that silence causes, so that they cannot multiply a load.
// It earns a tenth of a copy for each answer, and a few copies a second regardless.
type budget struct {
	copies float64
	topped time.Time
}

const (
	firstCopies, maxCopies = 64, 1024
	copiesASecond          = 20
	copiesAnAnswer         = 0.1
)

func (b *budget) earn(copies float64) { b.copies = min(b.copies+copies, maxCopies) }

func (b *budget) spend(now time.Time) bool {
	if b.copies < firstCopies {
		b.copies = min(b.copies+now.Sub(b.topped).Seconds()*copiesASecond, firstCopies)
	}
	if b.topped = now; b.copies < 1 {
		return false
	}
	b.copies--
	return true
}
