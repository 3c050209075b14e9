package transport_test

import (
	"fmt"
	"io"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

var evict = wire.Call{Key: "job", Priority: wire.PriorityAcquire, Op: &wire.Break{Token: "token", Fence: 7}}

func TestARequestHasTheScriptTheKeyAndTheArguments(t *testing.T) {
	setup{kind: connectedClient}.run(t, func(f *fixture) {
		f.answerAll(reply{text: "held - 100 90 7 900"})
		f.succeed(f.send(evict))
		result := f.send(evict).final()
		expect(f, "reply", result.Reply, wire.Reply{Status: wire.Held, Now: 100, Stamp: 90, Fence: 7, Deadline: 900})
		expect(f, "replicated, since no replicas were asked for", result.Replicated, true)
		attempts := f.attempts()
		expectList(f, "first request", attempts[0].args, "eval", scripts.Break.Source, "1", "job", "break", "token", "7")
		expectList(f, "second request", attempts[1].args, "evalsha", scripts.Break.SHA, "1", "job", "break", "token", "7")
	})
}

func TestOnlyTheFirstUseOfAScriptCarriesItsSource(t *testing.T) {
	setup{roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.succeed(f.start(acquire), f.send(acquire), f.send(evict), f.send(evict))
		f.succeed(f.send(evict))
		expectList(f, "batches", f.routes(), "hook eval", "hook evalsha eval evalsha", "hook evalsha")
	})
}

func TestEachCallInABatchGetsItsOwnResult(t *testing.T) {
	setup{roundTrip: ms, poolSize: oneBatch}.run(t, func(f *fixture) {
		f.answerNext(reply{}, reply{err: badLogin}, reply{text: "gone"}, reply{err: redis.ErrClosed})
		f.start(acquire)
		calls := f.sendMany(3, acquire)
		expectList(f, "errors", collect(calls, func(c *call) error { return c.final().Err }), error(badLogin), nil, redis.ErrClosed)
		expect(f, "status", calls[1].final().Status, wire.Gone)
	})
}

// go-redis would repeat a command after LOADING, and the caller would not learn of the first attempt.
func TestGoRedisRepeatsNoAttempt(t *testing.T) {
	setup{kind: connectedClient}.run(t, func(f *fixture) {
		f.answerNext(reply{err: loading})
		c := f.send(acquire)
		f.succeed(c)
		expect(f, "results", len(c.reported()), 2)
	})
}

func TestACommandThatAHookRefusedDidNotRun(t *testing.T) {
	refuse := func([]redis.Cmder) error {
		time.Sleep(ms)
		return io.ErrClosedPipe
	}
	setup{poolSize: oneBatch, userHook: refuse}.run(t, func(f *fixture) {
		// The first is sent alone, and the others in a pipeline.
		for _, c := range []*call{f.start(evict), f.send(evict), f.send(evict)} {
			expectOutcome(f, c.final(), outcome{failed: true, final: true})
			for _, result := range c.reported() {
				expect(f, "error", result.Err, io.ErrClosedPipe)
			}
		}
	})
}

// Such a hook might send the text itself.
func TestACommandThatAHookTurnedIntoTextMayHaveRun(t *testing.T) {
	var text string
	format := func(cmds []redis.Cmder) error {
		text = fmt.Sprintf("%s", cmds[0].Args()[4:])
		return redis.ErrClosed
	}
	setup{userHook: format}.run(t, func(f *fixture) {
		expect(f, "may have run", f.send(evict).final().MayHaveRun, true)
		expect(f, "text", text, "[break token 7]")
	})
}

func TestAHookMayKeepACommand(t *testing.T) {
	var kept []redis.Cmder
	keep := func(cmds []redis.Cmder) error {
		kept = append(kept, cmds...)
		return nil
	}
	setup{userHook: keep}.run(t, func(f *fixture) {
		f.warmUp()
		f.succeed(f.send(renewal))
		expect(f, "key of the first command", argumentText(kept[0].Args()[3]), "acquire")
	})
}

func TestSentIsWhenTheBatchWasWritten(t *testing.T) {
	connect := func([]redis.Cmder) error {
		time.Sleep(30 * ms)
		return nil
	}
	setup{roundTrip: 10 * ms, userHook: connect}.run(t, func(f *fixture) {
		start := time.Now()
		expect(f, "Sent", f.send(acquire).final().Sent.Sub(start), 30*ms)
	})
}

func TestRequestsUseWhatRepliesSaidAboutTheServer(t *testing.T) {
	setup{}.run(t, func(f *fixture) {
		const clock, validFor = 1_000_000, 6_000_000 // in microseconds
		spec := acquire
		spec.Op = &wire.Acquire{Token: "token", Params: string(wire.Exclusive)}
		f.answerNext(reply{text: "done s " + strconv.Itoa(clock)}, reply{err: loading})
		f.succeed(f.send(spec))
		f.succeed(f.send(spec))
		attempts := f.attempts()
		expect(f, "uses the server's clock", slices.Contains(attempts[1].args, strconv.Itoa(clock+validFor)), true)
		// After an error, the address may lead to another server, which may be a cluster node.
		thin := collect(attempts, func(r request) bool { return !slices.Contains(r.args, "probe") && !slices.Contains(r.args, "set") })
		expectList(f, "asks for a thin lock", thin, false, true, false)
	})
}
