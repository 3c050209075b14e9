//go:build unix

package main

import (
	"time"

	"golang.org/x/sys/unix"
)

// A deadline is a moment that interlock can send to the guard. It is not a duration, because a delay
// in sending would move that.
//
// Like the end of a lease, it has passed when either clock says so: the monotonic clock may stop while
// the machine sleeps, and the wall clock can be set back.
type deadline struct {
	Monotonic time.Duration // by systemClock
	Wall      time.Duration // since 1970
}

func deadlineAt(t time.Time) deadline {
	now := systemClock() // It is read first, so that a pause after this line cannot make the deadline late.
	return deadline{Monotonic: now + time.Until(t), Wall: time.Duration(t.UnixNano())}
}

// earlier returns the deadline that passes as soon as either d or other does.
func (d deadline) earlier(other deadline) deadline {
	return deadline{Monotonic: min(d.Monotonic, other.Monotonic), Wall: min(d.Wall, other.Wall)}
}

func (d deadline) left() time.Duration {
	return min(d.Monotonic-systemClock(), d.Wall-time.Duration(time.Now().UnixNano()))
}

// systemClock reads a monotonic clock that all processes share.
func systemClock() time.Duration {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // It fails only for an unknown clock.
	return time.Duration(now.Nano())
}
