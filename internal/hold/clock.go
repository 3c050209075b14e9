package hold

import "time"

// A time from time.Now has two readings. The monotonic clock never steps, but it stops while the machine
// sleeps, and so do timers. The wall clock goes on, but it can be set back. So a lease ends when either says so.

const (
	// sleepCheckInterval is the longest that the table lets the driver's timer run, so that it notices a sleep soon after waking.
	sleepCheckInterval = 500 * time.Millisecond
	// minSleep is how far the wall clock must get ahead between two inputs to count as a sleep.
	// The two clocks are not read at the same instant, so they always differ a little.
	minSleep = 10 * time.Millisecond
)

// SetTime begins the handling of one input.
func (t *Table) SetTime(now time.Time) {
	slept := wallTimeBetween(t.now, now) - now.Sub(t.now)
	t.now = now
	if slept >= minSleep {
		t.onWaking()
	}
}

func wallTimeBetween(from, to time.Time) time.Duration {
	return time.Duration(to.UnixNano() - from.UnixNano())
}

// timeUntil returns the time until a deadline, by the clock that gives less.
func (t *Table) timeUntil(deadline time.Time) time.Duration {
	return min(deadline.Sub(t.now), wallTimeBetween(t.now, deadline))
}

// wakeBy limits the time of the next tick. The clocks of tests have one reading, and cannot sleep.
func (t *Table) wakeBy(at time.Time) time.Time {
	if t.now == t.now.Round(0) { //nolint:staticcheck // Only == tells whether a time has a monotonic reading.
		return at
	}
	return earlier(at, t.now.Add(sleepCheckInterval))
}

// onWaking ends the holds that have expired during a sleep. The others have less time left than their timers assume.
func (t *Table) onWaking() {
	for _, h := range sortedValues(t.holds) {
		if h.checkValid() {
			h.renewWithin(0)
		}
	}
}
