package transport_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/interlock/interlock/internal/grace"
)

// A provingFixture has a server that answers the commands of a proof. Its fields are under the server's mutex.
type provingFixture struct {
	*fixture
	epoch string
	// alter may change the answer to a request.
	alter     func(request, *reply)
	losesEcho bool
}

func newProvingFixture(plain *fixture) *provingFixture {
	f := &provingFixture{fixture: plain, epoch: "first", alter: func(request, *reply) {}}
	f.transport.KeyPrefix = "locks:"
	f.transport.EchoChannel = "echo"
	f.answerWith(f.answerProving)
	return f
}

func runProving(t *testing.T, kind clientKind, test func(*provingFixture)) {
	t.Helper()
	runSharing(t, kind, func(plain *fixture) {
		f := newProvingFixture(plain)
		f.transport.Epochs = grace.NewTracker(grace.Config{Period: time.Second})
		f.warmUp()
		time.Sleep(time.Second) // The epoch opens.
		f.reset()
		test(f)
	})
}

func (f *provingFixture) answerProving(r request) reply {
	answer := answerEach(r, nil)
	if r.runs("survey") {
		answer.text = "done - 1 0 0 0 " + strings.Join(r.scriptKeys(), " ")
		if r.asksForEcho() && !f.losesEcho {
			f.transport.OnEcho()
		}
	}
	if r.isScript() { // The server has been up for so long that it needs no grace period.
		answer.text = "@" + f.epoch + ",,9999,run,0,0,0 " + cmp.Or(answer.text, "done")
	} else {
		answer.text = "# Replication\r\nmaster_replid:" + f.epoch
	}
	f.alter(r, &answer)
	return answer
}

func (r request) asksForEcho() bool { return r.runs("survey") && r.scriptArgs()[1] == "echo" }

// proofsAsked returns when each proof began, in seconds.
func (f *provingFixture) proofsAsked() (seconds []int) {
	for _, r := range f.attempts() {
		if r.asksForEcho() {
			seconds = append(seconds, int(r.at.Seconds()))
		}
	}
	return seconds
}

// sharesKeys sends a busy batch, and reports whether one script had all of its keys. A proof that the batch has started can finish.
func (f *provingFixture) sharesKeys() bool {
	before := len(f.releaseScripts())
	f.succeed(f.sendInOneBatch(plainReleases("w", "x", "y", "z"))...)
	time.Sleep(10 * ms)
	return slices.Contains(f.releaseScripts()[before:], "0 1 2 3")
}

func (f *provingFixture) prove() {
	f.Helper()
	expect(f, "keys are shared before the proof", f.sharesKeys(), false)
	expect(f, "keys are shared after it", f.sharesKeys(), true)
}

// workFor sends a busy batch every half second, and returns how many did not share their keys.
func (f *provingFixture) workFor(d time.Duration) (unshared int) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		next := time.After(500 * ms)
		if !f.sharesKeys() {
			unshared++
		}
		<-next
	}
	return unshared
}

// scriptsFor sends a release on each key in one batch, and returns the tokens of each script.
func (f *provingFixture) scriptsFor(keys ...string) []string {
	before := len(f.releaseScripts())
	f.succeed(f.sendInOneBatch(plainReleases(keys...))...)
	return f.releaseScripts()[before:]
}

func TestKeySharesOnlyAfterItsOwnScriptHasRunOnTheServer(t *testing.T) {
	runProving(t, hookedClient, func(f *provingFixture) {
		f.prove()
		expectList(f, "scripts with new keys", f.scriptsFor("x", "new", "y", "other", "other"), "0 2", "1", "3 4")
		expectList(f, "scripts after that", f.scriptsFor("x", "new", "y", "other"), "0 1 2 3")

		f.workFor(time.Minute)
		expectList(f, "scripts under the next proof", f.scriptsFor("x", "new", "y"), "0 2", "1")
	})
}

func TestWithoutAGracePeriodTheProofCoversAllKeys(t *testing.T) {
	runSharing(t, hookedClient, func(plain *fixture) {
		f := newProvingFixture(plain)
		f.prove()
		expectList(f, "scripts with new keys", f.scriptsFor("x", "new", "other"), "0 1 2")
	})
}

func TestIdleClientAsksForNoProof(t *testing.T) {
	runProving(t, hookedClient, func(f *provingFixture) {
		f.succeed(f.sendInOneBatch(plainReleases("x", "y", "z", "x", "y", "z"))...)
		time.Sleep(5 * time.Minute)
		expectList(f, "proofs", f.proofsAsked())
	})
}

func TestOnlyAKnownSingleServerIsAskedForAProof(t *testing.T) {
	for _, kind := range []clientKind{clusterClient, unknownClient} {
		runProving(t, kind, func(f *provingFixture) {
			expect(f, "batches that did not share", f.workFor(time.Second), 2)
			expectList(f, "proofs", f.proofsAsked())
		})
	}
}

func TestProofLastsAMinute(t *testing.T) {
	runProving(t, hookedClient, func(f *provingFixture) {
		f.prove()
		f.locked(func() { f.alter = delayProofs(time.Minute) })
		time.Sleep(59 * time.Second)
		expectList(f, "proofs while the client was idle", f.proofsAsked(), 0)
		expect(f, "keys are shared after 59 s", f.sharesKeys(), true)
		time.Sleep(time.Second)
		expect(f, "keys are shared after a minute", f.sharesKeys(), false)
	})
}

// delayProofs delays each proof after its echo.
func delayProofs(d time.Duration) func(request, *reply) {
	return func(r request, answer *reply) {
		if r.name() == "info" {
			answer.delay = d
		}
	}
}

func TestBusyClientRenewsItsProofInTime(t *testing.T) {
	runProving(t, hookedClient, func(f *provingFixture) {
		expect(f, "batches that did not share", f.workFor(110*time.Second), 1)
		expectList(f, "proofs", f.proofsAsked(), 0, 50, 100)
	})
}

func TestFailedRenewalEndsAProof(t *testing.T) {
	runProving(t, hookedClient, func(f *provingFixture) {
		f.prove()
		f.locked(func() { f.losesEcho = true })
		time.Sleep(50 * time.Second)
		f.workFor(3 * time.Second)
		expect(f, "keys are shared", f.sharesKeys(), false)
	})
}

func TestProofNeedsEachOfItsConditions(t *testing.T) {
	replaceIn := func(chosen func(request) bool, old, other string) func(*provingFixture) {
		return func(f *provingFixture) {
			f.alter = func(r request, answer *reply) {
				if chosen(r) {
					answer.text = strings.Replace(answer.text, old, other, 1)
				}
			}
		}
	}
	isInfo := func(r request) bool { return r.name() == "info" }
	isSurveyOfX := func(r request) bool { return r.runs("survey") && r.key() == "x" }
	isSurveyOfAll := func(r request) bool { return r.runs("survey") && len(r.scriptKeys()) > 1 }
	for name, spoil := range map[string]func(*provingFixture){
		"no echo":                       func(f *provingFixture) { f.losesEcho = true },
		"only an old echo":              func(f *provingFixture) { f.losesEcho = true; f.transport.OnEcho() },
		"a hidden epoch":                func(f *provingFixture) { f.epoch = "hidden" },
		"INFO from another server":      replaceIn(isInfo, "first", "other"),
		"a node of a Cluster":           replaceIn(isInfo, "# Replication", "cluster_enabled:1"),
		"a key in use on another shard": replaceIn(isSurveyOfX, "first", "other"),
		"a later key is rewritten":      replaceIn(isSurveyOfAll, " x ", " tenant:x "),
	} {
		t.Run(name, func(t *testing.T) {
			runProving(t, hookedClient, func(f *provingFixture) {
				f.locked(func() { spoil(f) })
				expect(f, "batches that did not share", f.workFor(5*time.Second), 10)
				expectBetween(f, "proofs", len(f.proofsAsked()), 1, 3)
			})
		})
	}
}

func TestFailedProofsGetRarer(t *testing.T) {
	runProving(t, hookedClient, func(f *provingFixture) {
		f.locked(func() { f.epoch = "hidden" })
		f.workFor(3 * time.Minute)
		// Each begins with the first batch after a pause of 1, 2, 4, 8, 16, 32, 50 and 50 s.
		expectList(f, "proofs", f.proofsAsked(), 0, 1, 4, 8, 17, 33, 66, 116, 167)
	})
}

// doubts are the events after which an address may lead to another server.
var doubts = map[string]func(*provingFixture){
	"an error":            func(f *provingFixture) { f.failOneAttempt(loading) },
	"NOSCRIPT":            func(f *provingFixture) { f.failOneAttempt(noScript) },
	"a lost subscription": func(f *provingFixture) { f.transport.Distrust() },
	"another epoch": func(f *provingFixture) {
		f.locked(func() { f.epoch = "second" })
		f.succeed(f.send(acquire))
		time.Sleep(10 * ms) // The epoch opens.
	},
}

func (f *provingFixture) failOneAttempt(err error) {
	f.locked(func() {
		f.alter = func(_ request, answer *reply) {
			answer.err = err
			err = nil
		}
	})
	f.succeed(f.send(acquire))
}

func TestDoubtDropsAProofForASecond(t *testing.T) {
	for name, doubt := range doubts {
		t.Run(name, func(t *testing.T) {
			runProving(t, hookedClient, func(f *provingFixture) {
				f.prove()
				doubt(f)
				expect(f, "batches that did not share", f.workFor(time.Second), 2)
				f.prove()
			})
		})
	}
}

func TestDoubtVoidsAProofThatIsBeingMade(t *testing.T) {
	for name, doubt := range doubts {
		t.Run(name, func(t *testing.T) {
			runProving(t, hookedClient, func(f *provingFixture) {
				f.locked(func() { f.alter = delayProofs(time.Second) })
				f.sharesKeys()
				doubt(f)
				time.Sleep(time.Second)
				synctest.Wait()
				expect(f, "it is proven", f.transport.HasOneServer(), false)

				f.locked(func() { f.alter = delayProofs(0) })
				time.Sleep(time.Second)
				f.prove()
			})
		})
	}
}

func TestGuardedScriptAsksForAProofAndUsesIt(t *testing.T) {
	runProving(t, hookedClient, func(f *provingFixture) {
		expect(f, "one server before the proof", f.transport.HasOneServer(), false)
		time.Sleep(time.Second)
		expect(f, "one server after it", f.transport.HasOneServer(), true)
	})
}
