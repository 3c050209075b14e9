//go:build unix

package main

import (
	"testing"
	"time"
)

func TestDeadlinePassesByEitherClock(t *testing.T) {
	inAMinute := deadlineAt(time.Now().Add(time.Minute))
	if inAMinute.left() <= 0 {
		t.Fatal("a deadline in the future has passed")
	}
	for name, d := range map[string]deadline{
		"the machine has slept":       {Monotonic: inAMinute.Monotonic, Wall: inAMinute.Wall - time.Hour},
		"the wall clock was set back": {Monotonic: inAMinute.Monotonic - time.Hour, Wall: inAMinute.Wall},
	} {
		if d.left() > 0 {
			t.Errorf("%s: the deadline has not passed", name)
		}
		if d.earlier(inAMinute).left() > 0 {
			t.Errorf("%s: a later deadline has replaced it", name)
		}
	}
}
