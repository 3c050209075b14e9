package interlock

import "time"

// trusted returns until when this process may act on a reply's deadline.
//
// Redis read its clock no earlier than the request was sent, so the time left,
// counted from the sending, ends no later than it does at Redis. No wall clocks
// are compared, and a slow reply only shortens the result.
func (r *reply) trusted() time.Time {
	return r.sent.Add(r.left() - margin(r.left()))
}

// margin allows 1% for drift between the clocks, and a little more for the timer
// to fire and the holder to stop.
func margin(d time.Duration) time.Duration {
	return d/100 + min(d/20, 50*time.Millisecond) + time.Millisecond
}

// A clockReading says that the server's clock showed now at some moment after sent.
type clockReading struct {
	sent time.Time
	now  int64
}

// dated ties a message to an earlier reading, since it may itself be arbitrarily
// late. If the two disagree, as after a failover, the message earns no trust.
func (r *reply) dated(reading clockReading) reply {
	dated := *r
	dated.sent, dated.now, dated.replicated = reading.sent, reading.now, true
	if time.Until(dated.trusted()) > r.left() {
		return *r
	}
	return dated
}
