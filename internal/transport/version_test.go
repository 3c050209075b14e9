package transport_test

import (
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

// call makes calls one after another, and returns the version of the script that answered each: c for checked, u for unchecked, or p for plain.
func (s *epochServer) call(count int, op wire.Op) (versions string) {
	for range count {
		s.succeed(s.send(wire.Call{Key: "job", Op: op, Retry: wire.RetryTransient}))
		s.reset()
		s.locked(func() { versions += s.latestVersion })
	}
	return versions
}

// trustedServer runs a test with a client that has made enough calls to use the unchecked release.
func trustedServer(t *testing.T, test func(*epochServer)) {
	withEpochs(t, func(s *epochServer) {
		s.call(1, &wire.Advance{})
		expect(s, "the first calls", s.call(10, &wire.Release{}), "ccccccuuuu")
		test(s)
	})
}

func TestBusyClientChecksOnceASecond(t *testing.T) {
	trustedServer(t, func(s *epochServer) {
		time.Sleep(time.Second)
		expect(s, "after a second", s.call(3, &wire.Release{}), "cuu")
		time.Sleep(time.Hour)
		expect(s, "after an hour", s.call(3, &wire.Release{}), "cuu")
		expect(s, "loads", s.loads, 1)
		expect(s, "the epoch of an unchecked call", s.send(wire.Call{Key: "job", Op: &wire.Release{}}).final().Epoch.ID, "a")
	})
}

func TestEachFrequentScriptHasAnUncheckedVersion(t *testing.T) {
	trustedServer(t, func(s *epochServer) {
		expect(s, "a frequent script", s.call(3, &wire.Renew{}), "cuu")
		expect(s, "a rare one", s.call(3, &wire.Advance{}), "ccc")
		expect(s, "one without a frame", s.call(1, &wire.Page{}), "p")
	})
}

func TestLostConnectionOrErrorMakesTheNextCallChecked(t *testing.T) {
	trustedServer(t, func(s *epochServer) {
		s.transport.Distrust()
		expect(s, "after Distrust", s.call(2, &wire.Release{}), "cu")
		s.locked(func() { s.failures = 1 })
		expect(s, "after an error", s.call(2, &wire.Release{}), "cu")
	})
}

func TestUncheckedScriptIsLoadedAgainOnlyAfterMoreChecks(t *testing.T) {
	trustedServer(t, func(s *epochServer) {
		s.locked(func() { clear(s.cache) })
		expect(s, "calls", s.call(18, &wire.Release{}), strings.Repeat("c", 16)+"uu")
	})
}

func TestUncheckedRenewalThatFindsNothingIsRepeatedWithACheck(t *testing.T) {
	trustedServer(t, func(s *epochServer) {
		s.call(2, &wire.Renew{})
		s.locked(func() { s.status = "gone" })
		expect(s, "a release", s.call(1, &wire.Release{}), "u")
		expect(s, "a renewal", s.call(1, &wire.Renew{}), "c")
	})
}

func TestUncheckedScriptIsReplacedWhenMemoryFillsUp(t *testing.T) {
	trustedServer(t, func(s *epochServer) {
		s.locked(func() { s.memory = "k" })
		time.Sleep(time.Second)
		expect(s, "calls", s.call(2, &wire.Release{}), "cu")
		s.succeed(s.send(wire.Call{Key: "job", Op: &wire.Release{}}))
		expect(s, "the script", s.attempts()[0].args[1], scripts.Release.Unchecked("a", true).SHA)
	})
}

func TestUncheckedScriptIsNotLoadedIntoAnotherEpoch(t *testing.T) {
	withEpochs(t, func(s *epochServer) {
		s.locked(func() { s.epochOfLoader = "b" })
		expect(s, "calls", s.call(20, &wire.Release{}), strings.Repeat("c", 20))
		expect(s, "loads", s.loads, 0)
		s.locked(func() { s.epochOfLoader = "" })
		expect(s, "in the pause", s.call(2, &wire.Release{}), "cc")
		time.Sleep(10 * time.Second)
		expect(s, "after the pause", s.call(2, &wire.Release{}), "cu")
	})
}

func TestServerThatShowsNothingIsCheckedOnceAMinute(t *testing.T) {
	withEpochs(t, func(s *epochServer) {
		s.locked(func() { s.epoch = "" })
		expect(s, "calls", s.call(3, &wire.Release{}), "cpp")
		time.Sleep(time.Minute)
		expect(s, "after a minute", s.call(3, &wire.Release{}), "cpp")
	})
}
