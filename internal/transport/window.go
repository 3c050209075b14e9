package transport

import "time"

const (
	// With two batches in flight, Redis works on one while the other's replies are read. A long link needs more.
	shortWindow = 2
	longWindow  = 4
	longLink    = 2 * time.Millisecond

	// A slow batch no longer counts towards the window, until maxSlow batches are in flight. After that,
	// one more is sent for each timeout, so that a lane whose connections are all dead still finds a live one.
	maxSlow     = 6
	maxInFlight = 12
)

// A laneState is all that decides when a lane may start its next batch.
type laneState struct {
	waiting int  // calls in the backlog
	ready   int  // those of them that are not held back by the budget for polls
	probing bool // the pool's idle connections are being tested

	inFlight    []*batch // the oldest first
	lastBatch   time.Time
	connections int // how many batches may be in flight, unless they time out

	rtt         rttEstimate
	link        time.Duration // the round trip without the server's work
	needsSample bool          // the next batch measures the link, so it must be alone
}

// nextStart returns the earliest time for the next batch, which may have passed. If ok
// is false, no time will do: the lane must wait for a call, a reply or the end of a probe.
func nextStart(s laneState, now time.Time) (at time.Time, ok bool) {
	inFlight := len(s.inFlight)
	if s.waiting == 0 || s.probing || inFlight >= maxInFlight {
		return time.Time{}, false
	}

	window := s.window()
	at = now
	switch {
	case s.ready == 0:
		at = now.Add(pollPause)
	case inFlight >= s.connections: // The newest batch must time out first.
		newest := s.inFlight[inFlight-1]
		at = s.lastBatch.Add(s.rtt.timeout() + newest.extraTime())
	case inFlight >= window: // The oldest batch in the window must become slow first.
		oldest := s.inFlight[inFlight-window]
		at = oldest.started.Add(s.rtt.usual() + oldest.extraTime())
	}

	// On a long link the batches of a full window would all start and end at about the same
	// time, and a new call would then wait a whole round trip. So their starts are spread over it.
	if window == longWindow && inFlight >= shortWindow {
		spread := s.lastBatch.Add(s.link / longWindow)
		if spread.After(at) {
			at = spread
		}
	}
	return at, true
}

// window is how many batches may be in flight while none is slow.
func (s laneState) window() int {
	switch {
	case s.needsSample:
		return 1
	case s.rtt.mean > longLink:
		return longWindow
	}
	return shortWindow
}
