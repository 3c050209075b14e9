package hold

import (
	"fmt"
	"slices"
)

// State is where a hold is in its life.
type State uint8

const (
	acquiring     State = iota // an acquire is in flight, or will be sent after a pause
	resuming                   // a transfer from a handle's token is in flight
	queued                     // the token waits in Redis's queue
	confirming                 // granted, but a renewal must succeed before a caller gets it
	held                       // callers may act on it
	upgrading                  // held for reading, and waiting to write
	detaching                  // held, and Redis is being told that a handle will take it over
	lost                       // no longer valid, and waiting for its leases to be unlocked
	recording                  // the result of a Once is being recorded
	withdrawing                // no longer wanted; the transport is about to say whether its acquire was sent
	releasing                  // a release is in flight
	releasePaused              // a release will be sent again after a pause
	done
)

// states has the name of each state, and the states that may follow it.
var states = [...]struct {
	name string
	next []State
}{
	acquiring:     {"acquiring", []State{queued, confirming, held, withdrawing, releasing, done}},
	resuming:      {"resuming", []State{confirming, withdrawing, releasing, done}},
	queued:        {"queued", []State{acquiring, confirming, held, withdrawing, releasing, done}},
	confirming:    {"confirming", []State{acquiring, held, releasing}},
	held:          {"held", []State{upgrading, detaching, lost, recording, releasing}},
	upgrading:     {"upgrading", []State{held, lost, releasing}},
	detaching:     {"detaching", []State{held, lost, releasing, done}},
	lost:          {"lost", []State{releasing, done}},
	recording:     {"recording", []State{releasing, done}},
	withdrawing:   {"withdrawing", []State{releasing, done}},
	releasing:     {"releasing", []State{releasePaused, done}},
	releasePaused: {"releasePaused", []State{releasing, done}},
	done:          {"done", nil},
}

func (s State) String() string { return states[s].name }

// isHeld reports whether callers may act on a hold in this state, until its time runs out.
func (s State) isHeld() bool { return s == held || s == upgrading || s == detaching }

// isReleasing reports whether the hold is in one of the phases of a release.
func (s State) isReleasing() bool { return s == withdrawing || s == releasing || s == releasePaused }

// isEnding reports whether the hold has been given up, and Redis has yet to confirm that.
func (s State) isEnding() bool { return s == recording || s.isReleasing() }

// setState is the only way in which a hold changes its state. It stops the hold's timer,
// because each state gives the timer its own meaning.
func (h *hold) setState(next State) {
	t := h.table
	if next != h.state {
		if !slices.Contains(states[h.state].next, next) {
			t.warn("this is a bug in the library", fmt.Errorf("%w from %v to %v", ErrIllegalTransition, h.state, next))
		}
		if t.config.OnTransition != nil {
			t.config.OnTransition(h.token, h.state, next)
		}
	}
	t.countByState[h.state]--
	t.countByState[next]++
	h.state = next
	t.stopTimer(&h.timer)
	if next != queued {
		h.stopHeartbeats()
	}
	if !next.isHeld() && next != recording {
		h.stopReclaiming()
		if next != lost || h.spec.StopTime == 0 {
			h.leaveEpochGroup()
		}
	}
	if next == done {
		delete(t.holds, h.token)
		if h.user != nil {
			h.user.onDone()
		}
	}
	t.checkClosing()
}
