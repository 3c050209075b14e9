package quorum_test

import (
	"errors"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/quorum"
)

var (
	errLost     = lockerr.WithReason(lockerr.ErrLeaseLost, "it expired")
	errCanceled = errors.New("context canceled")
	errDown     = errors.New("connection refused")
	start       = time.Unix(1_800_000_000, 0)
)

// expect checks that got matches every wanted error, or is nil if there is none.
func expect(t *testing.T, got error, wanted ...error) {
	t.Helper()
	if len(wanted) == 0 && got != nil {
		t.Fatalf("got %v, want no error", got)
	}
	for _, want := range wanted {
		if !errors.Is(got, want) {
			t.Fatalf("got %v, want %v", got, want)
		}
	}
}

func newLease(t *testing.T, size, need, parts int) *quorum.Lease {
	l := &quorum.Lease{Size: size, Need: need}
	for want := range parts {
		if index, ok := l.Add(make([]error, want)); !ok || index != want {
			t.Fatalf("part %d was added as %d, %t", want, index, ok)
		}
	}
	return l
}

func TestLeaseIsLiveWhileEnoughPartsAre(t *testing.T) {
	l := newLease(t, 3, 2, 3)
	expect(t, l.Err([]error{nil, errLost, nil}))
	expect(t, l.Err([]error{nil, errLost, errLost}), errLost)
	expect(t, l.Err([]error{nil, nil, nil}), errLost) // It does not come back.

	expect(t, newLease(t, 2, 2, 2).Err([]error{lockerr.ErrClosed, nil}), lockerr.ErrClosed)
	expect(t, newLease(t, 2, 2, 2).Err([]error{lockerr.ErrNotHeld, nil}), lockerr.ErrLeaseLost)
}

func TestLeaseHasTheDeadlineOfThePartsThatItNeeds(t *testing.T) {
	deadlines := []time.Time{start.Add(time.Hour), start.Add(time.Second), start.Add(time.Minute)}
	for need, want := range map[int]time.Duration{3: time.Second, 2: time.Minute} {
		if got := newLease(t, 3, need, 3).Deadline(deadlines).Sub(start); got != want {
			t.Errorf("with %d needed, got %v, want %v", need, got, want)
		}
	}
}

func TestLateVoteDoesNotHideThatTheMajorityExpired(t *testing.T) {
	l := newLease(t, 3, 2, 2)
	if _, ok := l.Add([]error{nil, errLost}); ok {
		t.Fatal("the vote joined")
	}
	expect(t, l.Err([]error{nil, nil}), errLost)
}

func TestReactionToAPartThatStops(t *testing.T) {
	type stop struct {
		index int
		cause error
		want  quorum.Reaction
		err   error
	}
	for name, stops := range map[string][]stop{
		"two are lost":        {{0, errLost, quorum.Continue, nil}, {0, errLost, quorum.Continue, nil}, {1, errLost, quorum.LoseAll, errLost}},
		"two shut down":       {{0, lockerr.ErrClosed, quorum.ReleasePart, nil}, {0, lockerr.ErrClosed, quorum.Continue, nil}, {1, lockerr.ErrClosed, quorum.StopWork, lockerr.ErrClosed}},
		"a user unlocks some": {{2, lockerr.ErrNotHeld, quorum.Continue, nil}, {1, lockerr.ErrNotHeld, quorum.LoseAll, lockerr.ErrLeaseLost}},
	} {
		l := newLease(t, 3, 2, 3)
		for i, s := range stops {
			if got, err := l.OnPartStopped(s.index, s.cause); got != s.want || !errors.Is(err, s.err) {
				t.Errorf("%s, step %d: got %v and %v", name, i, got, err)
			}
		}
	}
}

func TestUnlock(t *testing.T) {
	for name, c := range map[string]struct {
		results   []error
		freeAfter int // results
		want      error
	}{
		"all are released":          {[]error{nil, nil, nil}, 2, nil},
		"one server is down":        {[]error{errDown, nil, nil}, 3, nil},
		"it fails after the others": {[]error{nil, nil, errDown}, 2, nil},
		"two servers are down":      {[]error{errDown, nil, errDown}, 4, errDown},
		"one part was lost":         {[]error{errLost, nil, nil}, 2, nil},
		"two parts were gone":       {[]error{errLost, lockerr.ErrNotHeld, nil}, 2, lockerr.ErrLeaseLost},
	} {
		l := newLease(t, 3, 2, 3)
		release := l.Unlock()
		for i, err := range c.results {
			if free := release.Add(err); free != (i+1 >= c.freeAfter) {
				t.Errorf("%s: after result %d, free is %t", name, i+1, free)
			}
		}
		if !errors.Is(release.Err(), c.want) || l.Unlock() != nil {
			t.Errorf("%s: got %v", name, release.Err())
		}
		expect(t, l.Err(nil), lockerr.ErrNotHeld)
	}

	l := newLease(t, 1, 1, 1)
	l.MarkLost(errLost)
	expect(t, l.Unlock().Err(), errLost)
}

func TestExtensionEndsAsSoonAsItsOutcomeIsKnown(t *testing.T) {
	for name, c := range map[string]struct {
		results []error
		want    quorum.Outcome
		failure error
	}{
		"two succeed":                       {[]error{nil, nil}, quorum.Won, nil},
		"the last decides":                  {[]error{nil, errDown, nil}, quorum.Won, errDown},
		"an outage says more than a loss":   {[]error{errLost, errDown}, quorum.Lost, errDown},
		"also when the outage is the first": {[]error{errDown, errLost}, quorum.Lost, errDown},
	} {
		e := quorum.Extension{Need: 2, Pending: 3}
		for _, err := range c.results {
			if e.Outcome() != quorum.Pending {
				t.Errorf("%s: it ended early", name)
			}
			e.Add(err)
		}
		if e.Outcome() != c.want || !errors.Is(e.Failure, c.failure) {
			t.Errorf("%s: got %v and %v", name, e.Outcome(), e.Failure)
		}
	}
}

func TestCallStartsAgainFiveTimesUnlessItWaitsForOthers(t *testing.T) {
	restart := quorum.Restart(errLost)
	if errors.Is(restart, lockerr.ErrLeaseLost) {
		t.Error("a restart looks like the loss of the caller's lease")
	}
	for _, c := range []struct {
		call    quorum.Call
		forEver bool
	}{{quorum.Call{}, false}, {quorum.Call{Waits: true}, false}, {quorum.Call{Locked: lockerr.ErrLocked}, false}, {quorum.Call{Waits: true, Locked: lockerr.ErrLocked}, true}} {
		for i := 1; i < 10; i++ {
			if again := c.call.Check(restart, nil) == nil; again != (i < 5 || c.forEver) {
				t.Errorf("%+v: after %d tries, again is %t", c.call, i, again)
			}
		}
	}
	call := quorum.Call{Waits: true, Locked: lockerr.ErrLocked}
	expect(t, call.Check(errDown, nil), errDown)
	expect(t, call.Check(restart, errCanceled), lockerr.ErrLocked, errCanceled)
}

func TestOutcomeOfAll(t *testing.T) {
	call := &quorum.Call{Waits: true}
	expect(t, call.FinishAll(nil, nil, nil))
	expect(t, call.FinishAll(errDown, nil, nil), errDown)
	expect(t, call.Locked)
	expect(t, call.FinishAll(errCanceled, lockerr.ErrClosed, nil), lockerr.ErrClosed)
	expect(t, call.FinishAll(errCanceled, errLost, errCanceled), errCanceled)
	expect(t, call.FinishAll(lockerr.ErrLocked, errLost, nil), quorum.ErrRestart)
	expect(t, call.Locked, lockerr.ErrLocked)
}
