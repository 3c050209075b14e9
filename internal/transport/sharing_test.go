package transport_test

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/interlock/interlock/internal/wire"
)

// scriptKeys returns the keys of a script, and scriptArgs what follows them, from the script's name on.
func (r request) scriptKeys() []string {
	count, _ := strconv.Atoi(r.args[2]) // The transport has written it.
	return r.args[3 : 3+count]
}

func (r request) scriptArgs() []string { return r.args[3+len(r.scriptKeys()):] }

func (r request) runs(script string) bool {
	return r.isScript() && slices.Index(r.scriptArgs(), script) == 0
}

// tokens returns those of the releases in a script.
func (r request) tokens() (tokens []string) {
	args := r.scriptArgs()
	switch {
	case r.runs("release"):
		tokens = args[1:2]
	case r.runs("batch"):
		count, _ := strconv.Atoi(strings.TrimSuffix(args[2], " releases")) // The transport has written it.
		for i := range count {
			tokens = append(tokens, args[3+2*i])
		}
	}
	return tokens
}

// answerEach answers a script with a line for each release, which is "done" unless lines has one for its token.
func answerEach(r request, lines map[string]string) reply {
	if !r.runs("batch") {
		return reply{}
	}
	var all []string
	for _, token := range r.tokens() {
		line, ok := lines[token]
		if !ok {
			line = "done"
		}
		all = append(all, line)
	}
	return reply{text: strings.Join(all, "\n")}
}

// plainReleases returns a call that may share a script for each key. Their tokens are "0", "1", and so on.
func plainReleases(keys ...string) (specs []wire.Call) {
	for i, key := range keys {
		spec := withKey(release, key)
		spec.Op = &wire.Release{Token: strconv.Itoa(i)}
		specs = append(specs, spec)
	}
	return specs
}

// sendInOneBatch queues calls behind one that is in flight, so it needs a pool of oneBatch and a round trip.
func (f *fixture) sendInOneBatch(specs []wire.Call) []*call {
	blocker := f.start(withReplicas(acquire, specs[0].Replicas.Count, specs[0].Replicas.Timeout))
	calls := collect(specs, f.send)
	f.succeed(blocker)
	synctest.Wait()
	return calls
}

// releaseScripts returns the tokens of each script with releases that the server has received, such as "0 1".
func (f *fixture) releaseScripts() (scripts []string) {
	for _, r := range f.attempts() {
		if tokens := r.tokens(); len(tokens) > 0 {
			scripts = append(scripts, strings.Join(tokens, " "))
		}
	}
	return scripts
}

func runSharing(t *testing.T, kind clientKind, test func(*fixture)) {
	t.Helper()
	setup{kind: kind, roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.answerWith(func(r request) reply { return answerEach(r, nil) })
		f.warmUp()
		test(f)
	})
}

func TestWithoutAProofOnlyPlainCallsOnOneKeyShare(t *testing.T) {
	runSharing(t, hookedClient, func(f *fixture) {
		specs := plainReleases("x", "y", "x", "z", "y", "x")
		specs[5].Op.(*wire.Release).Tombstone = true
		f.succeed(f.sendInOneBatch(specs)...)
		expectList(f, "scripts", f.releaseScripts(), "0 2", "1 4", "3", "5")
		for _, r := range f.attempts() {
			expect(f, "keys of a script", len(r.scriptKeys()), 1)
		}
	})
}

func TestSharedScriptHasALimitOnItsCalls(t *testing.T) {
	setup{roundTrip: 100 * ms, poolSize: oneBatch}.run(t, func(f *fixture) { // A distant server gets large batches.
		f.answerWith(func(r request) reply { return answerEach(r, nil) })
		f.warmUp()
		f.succeed(f.sendInOneBatch(plainReleases(slices.Repeat([]string{"x"}, 8*wire.MaxBatchCalls+1)...))...)
		sizes := collect(f.releaseScripts(), func(script string) int { return len(strings.Fields(script)) })
		expect(f, "calls in the largest script", slices.Max(sizes), wire.MaxBatchCalls)
	})
}

func TestEachCallOfASharedScriptGetsItsOwnReply(t *testing.T) {
	runSharing(t, hookedClient, func(f *fixture) {
		f.answerWith(func(r request) reply { return answerEach(r, map[string]string{"1": "!ERR failed", "2": "gone"}) })
		calls := f.sendInOneBatch(plainReleases("x", "x", "x"))
		statuses := collect(calls, func(c *call) wire.Status { return c.final().Status })
		expectList(f, "statuses", statuses, wire.Done, wire.Done, wire.Gone)
		expectList(f, "scripts", f.releaseScripts(), "0 1 2", "1")
	})
}

func TestSkippedCallsGoAloneAndCountAsNotRun(t *testing.T) {
	runSharing(t, hookedClient, func(f *fixture) {
		f.answerWith(func(r request) reply { return answerEach(r, map[string]string{"1": "skipped", "2": "skipped"}) })
		for _, c := range f.sendInOneBatch(plainReleases("x", "x", "x")) {
			expectOutcome(f, c.final(), outcome{final: true})
			expect(f, "results", len(c.reported()), 1)
		}
		expectList(f, "scripts", f.releaseScripts(), "0 1 2", "1", "2")
	})
}

func TestCallsGoAloneAfterTheirSharedScriptWasRefused(t *testing.T) {
	runSharing(t, hookedClient, func(f *fixture) {
		f.answerWith(func(r request) reply {
			if slices.Contains(r.tokens(), "1") {
				return reply{err: errorReply("NOPERM this user has no permissions")}
			}
			return reply{}
		})
		calls := f.sendInOneBatch(plainReleases("x", "x", "x"))
		expectOutcome(f, calls[0].final(), outcome{final: true})
		expectOutcome(f, calls[1].final(), outcome{failed: true, final: true, permanent: true})
		expect(f, "results of a call that has no error of its own", len(calls[2].reported()), 1)
		expectList(f, "scripts", f.releaseScripts(), "0 1 2", "0", "1", "2")
	})
}

// answerFirstShared gives a reply to the next shared script. All other requests succeed.
func (f *fixture) answerFirstShared(first reply) {
	answered := false
	f.answerWith(func(r request) reply {
		if answered || !r.runs("batch") {
			return answerEach(r, nil)
		}
		answered = true
		return first
	})
}

func TestSharedScriptIsSentAgainWithItsSource(t *testing.T) {
	runSharing(t, hookedClient, func(f *fixture) {
		f.succeed(f.sendInOneBatch(plainReleases("x", "x"))...)
		f.reset()
		f.answerFirstShared(reply{err: noScript})
		f.succeed(f.sendInOneBatch(plainReleases("x", "x"))...)
		expectList(f, "scripts", f.releaseScripts(), "0 1", "0 1")
		expectList(f, "commands", names(f.attempts()[1:]), "evalsha", "eval")
	})
}

func TestCallsOfALostSharedScriptAreRepeatedUnlessWithdrawn(t *testing.T) {
	runSharing(t, hookedClient, func(f *fixture) {
		f.answerFirstShared(reply{text: "gone\ngone\ngone", delay: time.Minute})
		calls := f.sendInOneBatch(plainReleases("x", "x", "x"))
		expect(f, "the withdrawal is final", calls[1].Withdraw().Final, false)
		for _, c := range []*call{calls[0], calls[2]} {
			r := c.final()
			expect(f, "status of a repeat", r.Status, wire.Done)
			expect(f, "the lost attempt may have run", r.MayHaveRun, true)
		}
		expect(f, "status of the withdrawn call", calls[1].final().Status, wire.Gone)
		expectList(f, "scripts", f.releaseScripts(), "0 1 2", "0 2")
	})
}

func TestCallsThatWaitForReplicasShareExceptInACluster(t *testing.T) {
	for kind, want := range map[clientKind]bool{hookedClient: true, clusterClient: false} {
		runSharing(t, kind, func(f *fixture) {
			f.answerWith(func(r request) reply {
				answer := answerEach(r, nil)
				answer.number = 1 // It is the reply to WAIT.
				return answer
			})
			specs := collect(plainReleases("x", "x"), func(spec wire.Call) wire.Call { return withReplicas(spec, 1, time.Second) })
			for _, c := range f.sendInOneBatch(specs) {
				expect(f, "replicated", c.final().Replicated, true)
			}
			expect(f, "the calls shared a script", slices.Contains(f.releaseScripts(), "0 1"), want)
		})
	}
}
