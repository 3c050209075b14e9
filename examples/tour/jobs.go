package main

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/interlock/interlock"
)

func once(s *stage) string {
	var started, completed atomic.Int32
	for i := range 4 {
		s.startActor(fmt.Sprint("instance ", i+1), func(a *actor) error {
			migration := a.Once("migration", 5*time.Second, interlock.WithTTL(time.Second))
			result, ran, err := migration.Do(context.Background(), func(ctx context.Context) ([]byte, error) {
				if err := a.hold(ctx, busy(200*ms)); err != nil {
					return nil, err
				}
				if started.Add(1) == 1 {
					a.note = "died halfway"
					a.disconnect()
					return nil, errors.New(a.note)
				}
				completed.Add(1)
				a.note = "ran it"
				return []byte("v42"), nil
			})
			if err == nil && !ran {
				a.note = fmt.Sprintf("got its result, %s", result)
			}
			s.require(err != nil || string(result) == "v42", "%s got %q", a.name, result)
			return err
		}).awaitArrival()
	}
	s.end(1)
	s.require(completed.Load() == 1, "the work completed %d times", completed.Load())
	return "the work started twice and completed once"
}

func election(s *stage) string {
	const last = "node 3"
	followed, stopFollowing := context.WithTimeout(context.Background(), 20*time.Second)
	defer stopFollowing()
	for i, lead := range []func(context.Context, *actor) error{
		func(ctx context.Context, a *actor) error {
			a.note = "resigned"
			return busy(300*ms)(ctx, a)
		},
		func(ctx context.Context, a *actor) error {
			time.Sleep(200 * ms)
			a.note = "stopped: lease lost"
			a.disconnect()
			return busy(10*time.Second)(ctx, a)
		},
		func(ctx context.Context, a *actor) error {
			<-followed.Done()
			return busy(200*ms)(ctx, a)
		},
	} {
		s.startActor(fmt.Sprint("node ", i+1), func(a *actor) error {
			return a.Election("leader", interlock.WithTTL(time.Second)).Run(context.Background(), a.name, func(ctx context.Context) error {
				return a.hold(ctx, lead)
			})
		}).awaitArrival()
	}
	s.startActor("follower", func(a *actor) error {
		defer stopFollowing()
		var seen []string
		for leader, err := range a.Election("leader").Observe(followed) {
			if err != nil {
				return err
			}
			if leader.Term != 0 {
				seen = append(seen, leader.Value)
			}
			if leader.Value == last {
				break
			}
		}
		a.note = "saw " + strings.Join(seen, ", ")
		return nil
	})
	s.end(1)
	return "one leader at a time, and the follower ends on the last"
}
