package main

import (
	"context"
	"testing"

	"github.com/interlock/interlock"
)

func TestTheStageNoticesTwoHolders(t *testing.T) {
	t.Setenv("REDIS_URL", "")
	s := newStage()
	inside, leave := make(chan struct{}), make(chan struct{})
	for _, name := range []string{"one lock", "another"} {
		s.enter(name, func(a *actor) interlock.Locker { return a.Mutex(name) }, func(context.Context, *actor) error {
			inside <- struct{}{}
			<-leave
			return nil
		})
		<-inside
	}
	close(leave)
	if most := s.end(1); most != 2 || len(s.violations) != 1 {
		t.Fatalf("%d held at once; violations: %v", most, s.violations)
	}
}

func TestTheJobScenesBreakNoRule(t *testing.T) {
	t.Setenv("REDIS_URL", "")
	for _, play := range []func(*stage) string{once, election, gpuPool, partitions} {
		s := newStage()
		play(s)
		if len(s.violations) > 0 {
			t.Errorf("%v\n%s", s.violations, s.timeline())
		}
	}
}
