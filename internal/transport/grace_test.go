package transport_test

import (
	"cmp"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/grace"
	"github.com/interlock/interlock/internal/lockerr"
	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

// An epochServer has a script cache, and answers as the frames of the scripts do. Its fields are under the server's mutex.
type epochServer struct {
	*fixture
	epoch, history string
	memory         string // the flag k or e
	cache          map[string]string
	status         string // of the scripts that run
	// failures is how many of the next requests fail.
	failures int
	// epochOfLoader, unless empty, is shown to the connection that is about to load an unchecked script.
	epochOfLoader string

	latestVersion string
	loads         int
	ran           []string // the keys of the acquires that were not refused
}

const (
	longRunning = ",1000,run,0,0,0"
	justStarted = ",0,run,0,0,0"
	promoted    = ",1000,run,1,0,0"
)

func withEpochs(t *testing.T, test func(*epochServer)) {
	setup{kind: connectedClient, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.transport.Epochs = grace.NewTracker(grace.Config{Period: grace.DefaultPeriod, Channel: "holders"})
		s := &epochServer{fixture: f, epoch: "a", history: longRunning, cache: map[string]string{}, status: "done"}
		marker := wire.SetMarker(wire.OpenMarker(s.epoch)).Script()
		s.cache[marker.SHA] = marker.Source
		f.answerWith(s.answer)
		test(s)
	})
}

func (s *epochServer) answer(r request) reply {
	if s.failures > 0 {
		s.failures--
		return reply{err: loading}
	}
	sha := r.args[1]
	if r.name() == "eval" {
		sum := sha1.Sum([]byte(r.args[1]))
		sha = hex.EncodeToString(sum[:])
		s.cache[sha] = r.args[1]
	}
	source, found := s.cache[sha]
	switch {
	case !found:
		return reply{err: noScript}
	case strings.HasPrefix(source, "return 'done'"): // It is a marker.
		return reply{}
	case len(r.args) == 4:
		s.loads++
		return reply{}
	case strings.Contains(source, "master_replid"):
		return reply{text: s.runChecked(r)}
	case strings.Contains(source, "-- epoch"):
		s.latestVersion = "u"
	default:
		s.latestVersion = "p"
	}
	return reply{text: s.status}
}

func (s *epochServer) runChecked(r request) string {
	operation := r.args[4]
	rules := r.args[len(r.args)-1]
	s.latestVersion = "c"
	if s.epoch == "" {
		return "@, " + s.status
	}
	if operation == scripts.Survey.Name && len(r.args) == 6 && rules == "" && s.epochOfLoader != "" {
		return "@" + s.epochOfLoader + ",g done"
	}
	rule := regexp.MustCompile(" " + s.epoch + `=(g?)`).FindStringSubmatch(rules)
	report := "g" + s.memory + s.history
	if rule != nil {
		report = rule[1] + s.memory
	}
	var refusal wire.Status
	acquires := operation == scripts.Acquire.Name
	switch {
	case acquires && s.memory == "e":
		refusal = wire.Evicts
	case rule == nil && strings.HasPrefix(rules, "!"):
		refusal = wire.UnknownEpoch
	case acquires && rule[1] == "g":
		refusal = wire.InGrace
	case acquires:
		s.ran = append(s.ran, r.key())
	}
	return fmt.Sprintf("@%s,%s %s - %d 0 0 0", s.epoch, report, cmp.Or(string(refusal), s.status), time.Now().UnixMicro())
}

func (s *epochServer) beginEpoch(history string) {
	s.locked(func() {
		s.history = history
		clear(s.cache)
	})
}

func acquireOf(key string) wire.Call {
	return wire.Call{Key: key, Op: &wire.Acquire{Params: "x"}, Priority: wire.PriorityAcquire}
}

func TestAcquiresWaitForTheGracePeriodInTheirOrder(t *testing.T) {
	withEpochs(t, func(s *epochServer) {
		s.beginEpoch(promoted)
		first := s.start(acquireOf("first"))
		time.Sleep(time.Second)
		second := s.start(acquireOf("second"))
		withdrawn := s.start(acquireOf("withdrawn"))
		expectOutcome(s, withdrawn.Withdraw(), outcome{failed: true, final: true})
		expect(s, "it says why it waits", strings.Contains(fmt.Sprint(first.reported()[0].Err), "grace period"), true)

		s.reset()
		time.Sleep(2*time.Second - ms)
		expect(s, "attempts while they wait", len(s.attempts()), 0)
		expect(s, "the rest of the wait", s.succeed(first, second), ms)
		expectList(s, "acquires", s.ran, "first", "second")
		expect(s, "the marker is stored", s.cache[wire.SetMarker(wire.OpenMarker("a")).Script().SHA] != "", true)
	})
}

func TestOtherCallsDoNotWaitForTheGracePeriod(t *testing.T) {
	withEpochs(t, func(s *epochServer) {
		s.beginEpoch(promoted)
		for _, op := range []wire.Op{&wire.Advance{}, &wire.Renew{}, &wire.Release{}} {
			c := s.send(wire.Call{Key: "job", Op: op})
			expect(s, "the wait", s.succeed(c), 0)
			expect(s, "the epoch", c.final().Epoch, wire.Epoch{ID: "a", InGrace: true})
		}
		// No call waits, so nothing more is sent.
		s.reset()
		time.Sleep(time.Minute)
		expect(s, "attempts", len(s.attempts()), 0)
	})
}

func TestEpochThatAnotherClientHasOpenedDelaysNobody(t *testing.T) {
	withEpochs(t, func(s *epochServer) {
		s.beginEpoch(promoted)
		marker := wire.SetMarker(wire.OpenMarker("a")).Script()
		s.locked(func() { s.cache[marker.SHA] = marker.Source })
		expect(s, "the wait", s.succeed(s.send(acquireOf("job"))), 0)
	})
}

func TestShortPeriodTakesHalfOfACallsTime(t *testing.T) {
	withEpochs(t, func(s *epochServer) {
		s.beginEpoch(justStarted)
		spec := acquireOf("job")
		spec.Deadline = time.Now().Add(200 * ms)
		expect(s, "the wait", s.succeed(s.send(spec)), 100*ms)
	})
}

func TestGracePeriodDoesNotUseUpTheTimeForRetries(t *testing.T) {
	withEpochs(t, func(s *epochServer) {
		s.beginEpoch(promoted)
		c := s.start(acquireOf("job"))
		s.answerWith(func(r request) reply {
			if len(r.args) > 4 && r.args[4] == scripts.Acquire.Name {
				s.server.answer = s.answer
				return reply{err: loading}
			}
			return s.answer(r)
		})
		s.succeed(c)
	})
}

func TestCallsFailIfTheServerGoesDuringTheGracePeriod(t *testing.T) {
	withEpochs(t, func(s *epochServer) {
		s.beginEpoch(promoted)
		c := s.start(acquireOf("job"))
		s.locked(func() { s.failures = 1000 })
		expect(s, "the error", fmt.Sprint(c.final().Err), loading.Error())
	})
}

func TestServerThatEvictsAnyKeyIsRefusedAtOnce(t *testing.T) {
	withEpochs(t, func(s *epochServer) {
		s.locked(func() { s.memory = "e" })
		r := s.send(acquireOf("job")).final()
		expectOutcome(s, r, outcome{failed: true, final: true, permanent: true})
		expect(s, "it is ErrInvalid", errors.Is(r.Err, lockerr.ErrInvalid), true)
	})
}
