package grace

import (
	"testing"
	"time"
)

const ms = time.Millisecond

var start = time.Unix(1_800_000_000, 0)

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func check(trust *Trust, e *Epoch, times int, sent time.Time) {
	for range times {
		trust.OnChecked(e, sent)
	}
}

func isTrusted(trust *Trust, now time.Time) bool {
	_, ok := trust.Epoch(now)
	return ok
}

func TestTrustNeedsRecentChecksOfOneOpenEpoch(t *testing.T) {
	a := &Epoch{id: "a", step: open}
	for name, test := range map[string]struct {
		events func(*Trust)
		after  time.Duration
		want   bool
	}{
		"no check":            {events: func(*Trust) {}},
		"too few checks":      {events: func(trust *Trust) { check(trust, a, firstStreak-1, start) }},
		"enough checks":       {events: func(trust *Trust) { check(trust, a, firstStreak, start) }, after: trustTime - ms, want: true},
		"checks that are old": {events: func(trust *Trust) { check(trust, a, firstStreak, start) }, after: trustTime},
		"a grace period":      {events: func(trust *Trust) { check(trust, &Epoch{step: waiting}, firstStreak, start) }},
		"a server that evicts any key": {events: func(trust *Trust) {
			check(trust, &Epoch{step: open, evictsAnyKey: true}, firstStreak, start)
		}},
		"another epoch in between": {events: func(trust *Trust) {
			check(trust, a, firstStreak, start)
			check(trust, &Epoch{id: "b", step: open}, 1, start)
			check(trust, a, firstStreak-1, start)
		}},
		"an error": {events: func(trust *Trust) {
			check(trust, a, firstStreak, start)
			trust.Suspend(start)
		}},
		"a check that was sent before the error": {events: func(trust *Trust) {
			trust.Suspend(start.Add(ms))
			check(trust, a, firstStreak, start)
		}},
		"one check after the error": {want: true, events: func(trust *Trust) {
			check(trust, a, firstStreak, start)
			trust.Suspend(start)
			check(trust, a, 1, start)
		}},
	} {
		var trust Trust
		test.events(&trust)
		expect(t, name, isTrusted(&trust, start.Add(test.after)), test.want)
	}
}

func TestTrustThatWasWrongNeedsTwiceAsManyChecks(t *testing.T) {
	var trust Trust
	e := &Epoch{id: "a", step: open}
	for _, want := range []int{8, 16, 32, 64, 128, 256, 512, 1024, 1024} {
		checks := 0
		for ; checks <= maxStreak && !isTrusted(&trust, start); checks++ {
			trust.OnChecked(e, start)
		}
		expect(t, "checks", checks, want)
		trust.OnScriptMissing(start)
		trust.OnScriptMissing(start) // Another call of the same batch does not count again.
	}
}

func TestTrustTakesOneCheckASecond(t *testing.T) {
	var trust Trust
	trust.OnChecked(&Epoch{step: open}, start)
	expect(t, "before a second", trust.TakeCheck(start.Add(checkInterval-ms)), false)
	expect(t, "after a second", trust.TakeCheck(start.Add(checkInterval)), true)
	expect(t, "the next call", trust.TakeCheck(start.Add(checkInterval)), false)
}

func TestTrustLeavesAServerThatShowsNothingAloneForAMinute(t *testing.T) {
	var trust Trust
	expect(t, "at first", trust.IsHidden(start), false)
	trust.OnChecked(nil, start)
	expect(t, "within the minute", trust.IsHidden(start.Add(hiddenInterval-ms)), true)
	expect(t, "after it", trust.IsHidden(start.Add(hiddenInterval)), false)
}
