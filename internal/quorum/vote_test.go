package quorum_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/quorum"
)

const ms = time.Millisecond

var errPassword = errors.New("wrong password")

// A poll is a vote whose parts are names, with its own clock.
type poll struct {
	*testing.T
	*quorum.Vote[string]
	now     time.Time
	stopped map[string]error
	silence map[int]time.Duration
}

// newPoll returns a vote that has asked every server.
func newPoll(t *testing.T, servers int, waits bool, silence map[int]time.Duration) *poll {
	p := &poll{T: t, now: start, stopped: map[string]error{}, silence: silence}
	p.Vote = quorum.NewVote(&quorum.Call{Waits: waits}, servers, quorum.Env[string]{
		StopCause:   func(part string) error { return p.stopped[part] },
		Silence:     func(server int) time.Duration { return p.silence[server] },
		IsPermanent: func(err error) bool { return errors.Is(err, errPassword) || errors.Is(err, lockerr.ErrInvalid) },
		Jitter:      func(d time.Duration) time.Duration { return d },
	})
	var calls string
	for i := range servers {
		calls += fmt.Sprintf("call %d, ", i)
	}
	p.expect(calls + "wait 1s")
	return p
}

// answer gives each server its answer. nil means that there is none yet.
func (p *poll) answer(answers ...error) {
	for server, err := range answers {
		switch {
		case errors.Is(err, granted):
			p.OnReturn(p.now, server, fmt.Sprint("part", server), nil)
		case errors.Is(err, queued):
			p.OnQueued(server)
		case err != nil:
			p.OnReturn(p.now, server, "", err)
		}
	}
}

var granted, queued = errors.New("granted"), errors.New("queued") //nolint:staticcheck // They stand for answers, not for errors.

func (p *poll) after(d time.Duration) *poll {
	p.now = p.now.Add(d)
	return p
}

// expect takes a step, and compares its actions and its outcome.
func (p *poll) expect(want string) {
	p.Helper()
	var got []string
	step := p.Step(p.now)
	for _, action := range step.Actions {
		if action.Release != "" || !action.Call {
			got = append(got, "release "+action.Release)
		}
		if action.Call {
			got = append(got, fmt.Sprint("call ", action.Server))
		}
	}
	got = append(got, map[quorum.Outcome]string{
		quorum.Pending: fmt.Sprint("wait ", step.WakeAt.Sub(p.now)), quorum.Won: "won", quorum.Lost: fmt.Sprint("lost: ", step.Err),
	}[step.Outcome])
	if text := strings.Join(got, ", "); text != want {
		p.Fatalf("got %q, want %q", text, want)
	}
}

func TestDecision(t *testing.T) {
	locked, byBob, full := lockerr.ErrLocked, fmt.Errorf("%w by bob", lockerr.ErrLocked), lockerr.ErrQueueFull
	duplicate := "lost: " + lockerr.ErrDuplicateServer.Error()
	for _, c := range []struct {
		answers   []error
		try, lock string
	}{
		{[]error{granted, granted, nil}, "won", "won"},
		{[]error{granted, nil, nil}, "wait 1s", "wait 1s"},
		{[]error{granted, granted, errDown}, "won", "won"},
		{[]error{locked, nil, nil}, "wait 1s", ""},
		{[]error{locked, byBob, nil}, "lost: locked by bob", ""},
		{[]error{queued, queued, nil}, "", "wait 1s"},
		{[]error{granted, locked, nil}, "wait 250ms", ""},
		{[]error{granted, queued, nil}, "", "wait 20ms"},
		{[]error{granted, locked, errDown}, "lost: locked", ""},
		{[]error{locked, errDown, errDown, granted, nil}, "wait 100ms", ""},
		{[]error{locked, errDown, errDown, granted}, "lost: no majority: 2 of 4 servers failed: connection refused", ""},
		{[]error{locked, errDown, granted, granted}, "lost: locked", ""},
		{[]error{errDown, nil, nil}, "wait 100ms", "wait 100ms"},
		{[]error{errDown, errDown, nil}, "lost: no majority: 2 of 3 servers failed: connection refused", "lost: no majority: 2 of 3 servers failed: connection refused"},
		{[]error{errDown, errDown, locked}, "lost: no majority: 2 of 3 servers failed: connection refused", ""},
		{[]error{errDown, errDown, queued}, "", "wait 100ms"},
		{[]error{errPassword, full, queued}, "", "lost: no majority: 2 of 3 servers failed: queue full"},
		{[]error{errDown, errPassword, nil}, "lost: no majority: 2 of 3 servers failed: connection refused", ""},
		{[]error{errDown, lockerr.ErrDuplicateServer, errDown}, duplicate, duplicate},
		{[]error{granted, granted, lockerr.ErrDuplicateServer}, duplicate, duplicate},
	} {
		for waits, want := range map[bool]string{false: c.try, true: c.lock} {
			if want == "" {
				continue
			}
			t.Run(fmt.Sprint(c.answers, waits), func(t *testing.T) {
				p := newPoll(t, len(c.answers), waits, nil)
				p.answer(c.answers...)
				p.expect(want)
			})
		}
	}
}

func TestFirstVoteWaitsAMomentForADuplicateServer(t *testing.T) {
	p := newPoll(t, 3, true, nil)
	p.AwaitAll = true
	p.answer(granted)
	p.expect("wait 1s")
	p.answer(nil, granted)
	p.after(5 * ms).expect("wait 15ms")
	p.after(15 * ms).expect("won")
}

func TestTryLockWaitsForTheDecidingVoteOnlyWhileItsServerMayAnswer(t *testing.T) {
	p := newPoll(t, 5, false, map[int]time.Duration{3: 100 * ms, 4: 200 * ms})
	p.answer(granted, granted, lockerr.ErrLocked)
	p.expect("wait 150ms")
	p.after(150 * ms).expect("lost: locked")
}

func TestOnlyLockAsksAgainAndOnlyAfterATransientError(t *testing.T) {
	p := newPoll(t, 5, true, nil)
	p.answer(errDown, errPassword)
	p.after(99 * ms).expect("wait 100ms")
	p.after(ms).expect("call 0, wait 100ms")
	p.answer(queued)
	p.after(time.Second).expect("wait 100ms")

	p = newPoll(t, 3, false, nil)
	p.answer(errDown)
	p.after(time.Second).expect("wait 100ms")
}

func TestSplitVoteIsGivenUpLessAndLessOften(t *testing.T) {
	p := newPoll(t, 3, true, nil)
	p.answer(granted, queued)
	p.expect("wait 20ms")
	p.after(5 * ms).expect("wait 15ms")
	p.after(15 * ms).expect("call 0, wait 40ms")
	p.answer(queued) // It has its place in the queue, so it can let the part go.
	p.expect("release part0, wait 1s")
	p.answer(granted)
	p.expect("wait 80ms")

	// If the call gets a part instead of a place, as a reader may, that replaces the old one.
	p.after(80 * ms).expect("call 0, wait 160ms")
	if release, late := p.OnReturn(p.now, 0, "second", nil); release != "part0" || late != "" {
		t.Fatalf("got %q and %q", release, late)
	}
}

func TestPartThatExpiresIsAskedForAgainFiveTimes(t *testing.T) {
	p := newPoll(t, 3, true, nil)
	p.stopped["part0"] = errLost
	for range 4 {
		p.answer(granted)
		p.expect("release part0, call 0, wait 1s")
	}
	p.answer(granted)
	p.expect("release part0, call 0, lost: " + quorum.Restart(errLost).Error())
}

func TestPartsThatComeAfterTheVote(t *testing.T) {
	p := newPoll(t, 3, true, nil)
	p.answer(granted, granted)
	if parts := p.Finish(); !slices.Equal(parts, []string{"part0", "part1"}) {
		t.Fatalf("got the parts %q", parts)
	}
	if release, late := p.OnReturn(p.now, 2, "part2", nil); release != "" || late != "part2" {
		t.Errorf("a late vote: got %q and %q", release, late)
	}
	if release, late := p.OnReturn(p.now, 0, "second", nil); release != "second" || late != "" {
		t.Errorf("a second part on one server: got %q and %q", release, late)
	}
}

func TestCanceledVoteSaysWhetherOthersHadTheLock(t *testing.T) {
	p := newPoll(t, 3, true, nil)
	p.answer(errCanceled)
	if err := p.Canceled(errCanceled); errors.Is(err, lockerr.ErrLocked) {
		t.Fatalf("got %v", err)
	}
	p.answer(nil, lockerr.Join(lockerr.ErrLocked, errCanceled))
	expect(t, p.Canceled(errCanceled), lockerr.ErrLocked, errCanceled)
}
