package transport_test

import (
	"io"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

var (
	read  = wire.Call{Key: "read", Op: &wire.Page{}, Priority: wire.PriorityAcquire}
	write = wire.Call{Key: "write", Op: &wire.Release{}, Priority: wire.PriorityRelease, Retry: wire.RetryAlways}
)

// watchOutages returns a function that gives what has been reported so far.
func (f *fixture) watchOutages() func() []string {
	var events []string
	record := func(event string) { f.locked(func() { events = append(events, event) }) }
	f.transport.Outages = &transport.Outages{
		Began: func(*redis.Client, error) { record("began") },
		Ended: func(*redis.Client, time.Duration) { record("ended") },
	}
	return func() (all []string) {
		f.locked(func() { all = events })
		return all
	}
}

func TestReadsDoNotEndTheOutageOfAServerThatRefusesWrites(t *testing.T) {
	for _, refusal := range []error{readOnly, errorReply("NOREPLICAS Not enough good replicas"), errorReply("MISCONF Errors writing")} {
		setup{kind: unknownClient, roundTrip: ms}.run(t, func(f *fixture) {
			events := f.watchOutages()
			f.answerWith(func(r request) reply {
				if r.key() == "write" {
					return reply{err: refusal}
				}
				return reply{}
			})
			refused := f.send(write)
			for range 300 {
				f.succeed(f.send(read))
				time.Sleep(10 * ms)
			}
			expectList(f, "while it refuses", events(), "began")
			f.answerAll(reply{})
			f.succeed(refused)
			expectList(f, "after a write", events(), "began", "ended")
		})
	}
}

func TestAnyAnswerEndsTheOutageOfAServerThatWasUnreachable(t *testing.T) {
	setup{roundTrip: ms}.run(t, func(f *fixture) {
		events := f.watchOutages()
		f.answerAll(reply{err: io.EOF})
		f.send(read).final()
		f.answerAll(reply{})
		f.succeed(f.send(read))
		expectList(f, "events", events(), "began", "ended")
	})
}

func TestTwoFailuresFarApartAreNoOutage(t *testing.T) {
	setup{kind: unknownClient, roundTrip: ms}.run(t, func(f *fixture) {
		events := f.watchOutages()
		for _, err := range []error{readOnly, io.EOF} {
			f.answerNext(reply{err: err})
			f.succeed(f.send(read))
			time.Sleep(time.Minute)
			f.succeed(f.send(read))
		}
		expectList(f, "events", events())
	})
}
