package transport_test

import (
	"cmp"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
)

var (
	cluster    = setup{kind: clusterClient, roundTrip: ms}
	replicated = withReplicas(acquire, 1, time.Second)
)

// answerRepeats gives a script on a primary's own connection the reply for that primary.
// One replica acknowledges every WAIT.
func (f *fixture) answerRepeats(original reply, repeats map[string]reply) {
	f.answerWith(func(r request) reply {
		switch {
		case !r.isScript():
			return reply{number: 1}
		case r.addr == "":
			return original
		}
		return repeats[r.addr]
	})
}

// routes describes each batch by its destination and its commands.
func (f *fixture) routes() []string {
	return collect(f.batches(), func(b batch) string {
		return cmp.Or(b.requests[0].addr, "hook") + " " + strings.Join(names(b.requests), " ")
	})
}

// A repeat with another status wrote something else, or nothing. So its WAIT does
// not prove that the replicas have what the original wrote.
func TestARepeatWithAnotherStatusDoesNotCountAsReplicated(t *testing.T) {
	for _, c := range []struct {
		name, original, repeat string
		replicated             bool
	}{
		{"same reply", "held - 100 1 1 900", "held - 100 1 1 900", true},
		{"same status at a later time", "held - 100 1 1 900", "held - 200 1 1 1000", true},
		{"held, then locked", "held - 100 1 1 900", "locked - 200", false},
		{"done, then gone", "done - 100", "gone - 200", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			cluster.run(t, func(f *fixture) {
				f.answerRepeats(reply{text: c.original}, map[string]reply{primaryA: {text: c.repeat}})
				result := f.send(withReplicas(acquire, 1, 10*ms)).final()
				expect(f, "error", result.Err, nil)
				expect(f, "replicated", result.Replicated, c.replicated)
				expect(f, "status", string(result.Status), strings.Fields(c.original)[0])
				expect(f, "server time, which is the original's", result.Now, 100)
			})
		})
	}
}

func TestAScriptIsRepeatedOnItsPrimaryAsTheHooksLeftIt(t *testing.T) {
	s := cluster
	s.userHook = func(cmds []redis.Cmder) error {
		cmds[0].Args()[3] = "b:" + argumentText(cmds[0].Args()[3])
		return nil
	}
	s.run(t, func(f *fixture) {
		f.answerRepeats(reply{}, nil)
		expect(f, "replicated", f.send(replicated).final().Replicated, true)
		expectList(f, "batches", f.routes(), "hook eval", primaryB+" eval wait")
		attempts := f.attempts()
		expectList(f, "arguments of the repeat", attempts[1].args, attempts[0].args...)
	})
}

func TestARepeatThatNoReplicaAcknowledgesIsNotReplicated(t *testing.T) {
	cluster.run(t, func(f *fixture) {
		result := f.send(withReplicas(acquire, 1, ms)).final()
		expect(f, "error", result.Err, nil)
		expect(f, "replicated", result.Replicated, false)
	})
}

func TestAScriptThatFailedIsNotRepeated(t *testing.T) {
	cluster.run(t, func(f *fixture) {
		f.answerRepeats(reply{err: badLogin}, nil)
		expect[error](f, "error", f.send(replicated).final().Err, badLogin)
		expectList(f, "batches", f.routes(), "hook eval")
	})
}

func TestAFailureAfterTheOriginalSaysThatTheScriptMayHaveRun(t *testing.T) {
	for _, refused := range []string{"eval", "wait"} {
		cluster.run(t, func(f *fixture) {
			f.answerWith(func(r request) reply {
				if r.addr != "" && r.name() == refused {
					return reply{err: errorReply("NOPERM no")}
				}
				return reply{}
			})
			result := f.send(replicated).final()
			expectOutcome(f, result, outcome{failed: true, final: true, permanent: true, mayHaveRun: true})
			expect(f, "message", result.Err.Error(), "WAIT failed: NOPERM no")
		})
	}
}

func TestARepeatFailsIfItsPrimaryIsUnknown(t *testing.T) {
	cluster.run(t, func(f *fixture) {
		f.cluster.slotsUnknown.Store(true)
		c := f.send(replicated)
		time.Sleep(250 * ms)
		first := c.reported()[0]
		expectOutcome(f, first, outcome{failed: true, mayHaveRun: true})
		expect(f, "the error has its cause", errors.Is(first.Err, errNoSlots), true)
	})
}

func TestARepeatFollowsARedirectionTogetherWithItsWait(t *testing.T) {
	for _, c := range []struct {
		redirection    errorReply
		addr, commands string
	}{
		{"MOVED 1 127.0.0.4:7003", "127.0.0.4:7003", "eval wait"},
		{"ASK 1 127.0.0.4:7003", "127.0.0.4:7003", "asking eval wait"},
		{"MOVED 1 :7003", "127.0.0.2:7003", "eval wait"}, // No host means the same host.
	} {
		cluster.run(t, func(f *fixture) {
			f.answerRepeats(reply{}, map[string]reply{primaryA: {err: c.redirection}})
			expect(f, "replicated", f.send(replicated).final().Replicated, true)
			expectList(f, "batches", f.routes(), "hook eval", primaryA+" eval wait", c.addr+" "+c.commands)
			expect(f, "reloads", f.cluster.reloads.Load(), 1)
			f.locked(func() { expect(f, "connections left open", f.open[c.addr], 0) })
		})
	}
}

func TestAPrimaryThatHangsDelaysNoCallForAnother(t *testing.T) {
	cluster.run(t, func(f *fixture) {
		f.warmUp()
		f.answerAll(reply{delay: hang})
		f.sendMany(1000, withKey(acquire, "b"))
		time.Sleep(100 * ms)
		f.answerAll(reply{})
		expect(f, "silence of the primary that hangs", f.transport.Silence("b"), 100*ms)
		expect(f, "silence of the other", f.transport.Silence("a"), 0)
		expect(f, "time of a call for the other", f.succeed(f.send(withKey(acquire, "a"))), ms)
	})
}

func TestSendDoesNotWaitForTheSlotsOfACluster(t *testing.T) {
	cluster.run(t, func(f *fixture) {
		f.cluster.slotsUnknown.Store(true)
		for range 2 {
			start := time.Now()
			c := f.send(acquire)
			expect(f, "time in Send", time.Since(start), 0)
			f.succeed(c)
		}
	})
}

func TestAClusterIsReloadedOnlyAfterAnError(t *testing.T) {
	cluster.run(t, func(f *fixture) {
		f.warmUp()
		expect(f, "reloads after a success", f.cluster.reloads.Load(), 0)
		f.answerNext(reply{err: loading})
		f.succeed(f.send(acquire))
		expect(f, "reloads after an error", f.cluster.reloads.Load(), 1)
		f.transport.Rediscover()
		expect(f, "reloads after Rediscover", f.cluster.reloads.Load(), 2)
	})
}

func TestSlotsAreReloadedWhileANodeIsSilent(t *testing.T) {
	setup{kind: clusterClient}.run(t, func(f *fixture) {
		f.warmUp()
		f.answerAll(reply{delay: hang})
		f.sendMany(10, renewal)
		time.Sleep(499 * ms)
		f.start(renewal)
		expect(f, "reloads before a timeout", f.cluster.ownReloads.Load(), 0)
		time.Sleep(100 * ms)
		f.start(renewal)
		expect(f, "reloads after it", f.cluster.ownReloads.Load(), 1)
		time.Sleep(400 * ms)
		f.start(renewal)
		expect(f, "reloads later", f.cluster.ownReloads.Load(), 2)
	})
}
