package quorum

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
)

// A Lease is a combined lease. It is to have Size parts, and is live while Need of them are.
type Lease struct {
	Size, Need int

	parts    int
	stopped  []int // the parts whose contexts have ended
	end      error // why it is no longer live
	givenUp  bool  // its holder ended it while it was live
	unlocked bool
}

// Err takes the present Err of each part. It returns nil while the lease is live, and after that always the same error.
func (l *Lease) Err(parts []error) error {
	failed := slices.DeleteFunc(slices.Clone(parts), func(err error) bool { return err == nil })
	if len(failed) > 0 && len(parts)-len(failed) < l.Need {
		l.MarkLost(causeOfLoss(failed[len(failed)-1]))
	}
	return l.end
}

// MarkLost ends the lease, unless it has ended already.
func (l *Lease) MarkLost(cause error) { l.end = cmp.Or(l.end, cause) }

// causeOfLoss turns the end of a part into the end of the combined lease.
func causeOfLoss(partErr error) error {
	if errors.Is(partErr, lockerr.ErrClosed) || errors.Is(partErr, lockerr.ErrLeaseLost) {
		return partErr
	}
	return lockerr.WithReason(lockerr.ErrLeaseLost, "a part was unlocked")
}

// Add gives a new part its index, or reports that it comes too late.
//
// It takes the present Err of the earlier parts. After a pause of the process one of them may have expired
// unnoticed, and a rival may have had the lock meanwhile. A late vote must not hide that.
func (l *Lease) Add(parts []error) (index int, ok bool) {
	if l.Err(parts) != nil {
		return 0, false
	}
	l.parts++
	return l.parts - 1, true
}

// Deadline takes those of the parts, and returns until when Need of them are valid.
func (l *Lease) Deadline(parts []time.Time) time.Time {
	return slices.SortedFunc(slices.Values(parts), time.Time.Compare)[len(parts)-l.Need]
}

// A Reaction is what the driver must do when the context of a part has ended.
type Reaction uint8

// The reactions.
const (
	Continue    Reaction = iota
	ReleasePart          // The part's client is shutting down, and the lease can do without it.
	StopWork             // A part that it needs is shutting down. All parts stay held while the work stops.
	LoseAll              // The lease is lost, so no part should be renewed any more.
)

// OnPartStopped is called, perhaps more than once, when the context of a part ends. It also returns the cause for the lease.
func (l *Lease) OnPartStopped(index int, cause error) (Reaction, error) {
	first := !slices.Contains(l.stopped, index)
	if first {
		l.stopped = append(l.stopped, index)
	}
	enough := l.parts-len(l.stopped) >= l.Need
	switch closing := errors.Is(cause, lockerr.ErrClosed); {
	case !enough && closing:
		return StopWork, cause
	case !enough:
		return LoseAll, causeOfLoss(cause)
	case closing && first:
		return ReleasePart, nil
	}
	return Continue, nil
}

// End takes the present Err of each part, and ends the lease for its holder, who is about to unlock it.
// It returns why the lease has ended, which may be an earlier loss.
func (l *Lease) End(parts []error) error {
	if l.Err(parts) == nil {
		l.end = lockerr.ErrNotHeld
		l.givenUp = true
	}
	return l.end
}

// Unlock ends the lease. It returns the tally for releasing its parts, or nil if it was unlocked before.
func (l *Lease) Unlock() *Release {
	if l.unlocked {
		return nil
	}
	r := &Release{lease: l, parts: l.parts, held: l.parts}
	if !l.givenUp {
		r.Loss = l.end
	}
	l.unlocked = true
	l.MarkLost(lockerr.ErrNotHeld)
	return r
}

// A Release counts the results of unlocking the parts.
type Release struct {
	// Loss is why the lease had ended before Unlock, if it had.
	Loss error

	lease             *Lease
	parts, held, lost int
	failure           error
}

// Add takes the result for one part. It reports whether enough parts are free for someone else to take the lock.
func (r *Release) Add(err error) (free bool) {
	switch {
	case err == nil:
		r.held--
	case errors.Is(err, lockerr.ErrLeaseLost), errors.Is(err, lockerr.ErrNotHeld):
		r.held--
		r.lost++
		if r.parts-r.lost < r.lease.Need {
			r.Loss = cmp.Or(r.Loss, causeOfLoss(err))
		}
	default:
		r.failure = err
	}
	free = r.held <= r.lease.Size-r.lease.Need
	if free {
		r.failure = nil
	}
	return free
}

// Err is the result of Unlock.
func (r *Release) Err() error { return cmp.Or(r.Loss, r.failure) }

// An Extension counts the results of extending the parts.
type Extension struct {
	Need, Pending int
	// Failure is the error to report if the outcome is Lost.
	Failure error
}

// Add takes the result for one part.
func (e *Extension) Add(err error) {
	e.Pending--
	if err == nil {
		e.Need--
	} else if e.Failure == nil || errors.Is(e.Failure, lockerr.ErrLeaseLost) {
		e.Failure = err // Any other error is more useful, since the loss of a part need not be the loss of the lease.
	}
}

// Outcome is Won when enough parts have been extended, and Lost when that can no longer happen.
func (e *Extension) Outcome() Outcome {
	switch {
	case e.Need <= 0:
		return Won
	case e.Pending < e.Need:
		return Lost
	}
	return Pending
}
