package transport

import (
	"testing"
	"time"
)

func TestWhenTheNextBatchMayStart(t *testing.T) {
	const (
		ms    = time.Millisecond
		never = time.Duration(-1)
	)
	now := time.Unix(1000, 0)
	longLink := func(s *laneState) { // A batch is slow after 80 ms.
		s.rtt = rttEstimate{mean: 40 * ms, measured: true}
		s.link = 40 * ms
	}
	for _, c := range []struct {
		name   string
		ages   []time.Duration // of the batches in flight
		change func(*laneState)
		wait   time.Duration
	}{
		{name: "nothing in flight", wait: 0},
		{name: "no calls", change: func(s *laneState) { s.waiting = 0 }, wait: never},
		{name: "during a probe", change: func(s *laneState) { s.probing = true }, wait: never},
		{name: "only polls over their budget", change: func(s *laneState) { s.ready = 0 }, wait: 10 * ms},
		{name: "room in the window", ages: []time.Duration{0}, wait: 0},
		{name: "a full window", ages: []time.Duration{2 * ms, ms}, wait: 3 * ms},
		{name: "a slow batch has left the window", ages: []time.Duration{6 * ms, ms}, wait: 0},
		{name: "a full window after a slow batch", ages: []time.Duration{9 * ms, ms, 0}, wait: 4 * ms},
		{name: "measuring the link", ages: []time.Duration{ms}, change: func(s *laneState) { s.needsSample = true }, wait: 4 * ms},
		{name: "no connection left", ages: []time.Duration{100 * ms}, change: func(s *laneState) { s.connections = 1 }, wait: 400 * ms},
		{name: "no connection left after a timeout", ages: []time.Duration{500 * ms}, change: func(s *laneState) { s.connections = 1 }, wait: 0},
		{name: "the most batches in flight", ages: make([]time.Duration, 12), wait: never},
		{name: "a long link with one batch", ages: []time.Duration{0}, change: longLink, wait: 0},
		{name: "a long link spreads its batches", ages: []time.Duration{ms, ms}, change: longLink, wait: 9 * ms},
		{name: "a long link has a larger window", ages: []time.Duration{30 * ms, 20 * ms, 10 * ms}, change: longLink, wait: 0},
		{name: "a long link with a full window", ages: []time.Duration{30 * ms, 20 * ms, 10 * ms, 0}, change: longLink, wait: 50 * ms},
		{
			name: "a batch that waits for replicas is slow later", ages: []time.Duration{0, 0},
			change: func(s *laneState) { s.inFlight[0].replicaWait = time.Second }, wait: 1005 * ms,
		},
	} {
		t.Run(c.name, func(t *testing.T) {
			// A batch is slow after 5 ms, and times out after 500 ms.
			s := laneState{waiting: 1, ready: 1, connections: 6, rtt: rttEstimate{mean: ms, measured: true}, link: ms}
			for _, age := range c.ages {
				s.lastBatch = now.Add(-age)
				s.inFlight = append(s.inFlight, &batch{lane: &lane{}, started: s.lastBatch})
			}
			if c.change != nil {
				c.change(&s)
			}
			wait := never
			if at, ok := nextStart(s, now); ok {
				wait = max(at.Sub(now), 0)
			}
			if wait != c.wait {
				t.Errorf("got a wait of %v, want %v", wait, c.wait)
			}
		})
	}
}
