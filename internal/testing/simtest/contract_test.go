package simtest

import (
	"context"
	"encoding"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/testing/memredis"
	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
)

// An answer is what happens to one attempt.
type answer struct {
	after time.Duration
	reply wire.Status
	err   error
	// What the transport must conclude from err.
	mayHaveRun, permanent bool
}

// A serverError is an error reply.
type serverError string

func (e serverError) Error() string { return string(e) }
func (serverError) RedisError()     {}

var (
	done        = answer{after: ms, reply: wire.Done}
	slowDone    = answer{after: 2 * time.Second, reply: wire.Done}
	tooLate     = answer{after: ms, reply: wire.Late}
	loading     = answer{after: ms, err: serverError("LOADING Redis is loading the dataset in memory")}
	slowLoading = answer{after: 100 * ms, err: loading.err}
	badPassword = answer{after: ms, err: serverError("NOAUTH Authentication required."), permanent: true}
	proxyError  = answer{after: ms, err: serverError("ERR Connection timed out"), mayHaveRun: true}
	cut         = answer{after: ms, err: io.EOF, mayHaveRun: true}
	noAnswer    = answer{after: readTimeout, err: errTimeout, mayHaveRun: true}
)

// TestTransportContract runs the same calls through the real transport and through the
// simulation's stand-in for it. The simulation proves something only while the two agree.
func TestTransportContract(t *testing.T) {
	const never = time.Hour
	for name, c := range map[string]struct {
		call     wire.Call
		answers  []answer // the last one repeats
		withdraw time.Duration
		want     string
		// The final result comes within these times.
		earliest, latest time.Duration
	}{
		"a reply is final":                {wire.Call{}, []answer{done}, never, "reply", ms, ms},
		"a refusal is retried":            {wire.Call{}, []answer{loading, done}, never, "error, reply", 0, 50 * ms},
		"a late attempt is retried":       {wire.Call{}, []answer{tooLate, tooLate, tooLate, done}, never, "error, reply", 0, 100 * ms},
		"a cut attempt may have run":      {wire.Call{}, []answer{cut, loading, done}, never, "error, reply that may have run", 0, 100 * ms},
		"so may one that a proxy fails":   {wire.Call{}, []answer{proxyError, done}, never, "error, reply that may have run", 0, 50 * ms},
		"and one that is still in flight": {wire.Call{}, []answer{noAnswer, done}, never, "reply that may have run", 500 * ms, 1100 * ms},
		"an earlier attempt can answer":   {wire.Call{}, []answer{slowDone, noAnswer}, never, "reply that may have run", 2 * time.Second, 2 * time.Second},

		"a brief call gives up":              {wire.Call{}, []answer{loading}, never, "error, failure", time.Second, 2 * time.Second},
		"a permanent error ends a call":      {wire.Call{Retry: wire.RetryTransient}, []answer{badPassword}, never, "permanent failure", ms, ms},
		"unless it is always retried":        {wire.Call{Retry: wire.RetryAlways}, []answer{badPassword, done}, never, "error, reply", 0, 50 * ms},
		"an outage is retried until the end": {wire.Call{Retry: wire.RetryTransient}, []answer{{err: loading.err}}, time.Minute, "error, failure", time.Minute, time.Minute},

		"withdrawn in flight, it gets its reply": {wire.Call{}, []answer{slowDone}, 100 * ms, "withdrawn, reply", 2 * time.Second, 2 * time.Second},
		"or its error, without a retry":          {wire.Call{}, []answer{slowLoading}, 50 * ms, "withdrawn, failure", 100 * ms, 100 * ms},
		"withdrawn between attempts, it ends":    {wire.Call{}, []answer{cut}, 2 * ms, "error, failure that may have run", 2 * ms, 2 * ms},
	} {
		for implementation, send := range map[string]func(*trial, *wire.Call) hold.Carrier{"transport": sendForReal, "stand-in": sendByStandIn} {
			t.Run(name+"/"+implementation, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					tr := &trial{T: t, answers: c.answers, start: time.Now()}
					call := c.call
					call.Key, call.Op = "job", &wire.Advance{}
					carrier := send(tr, &call)
					if c.withdraw != never {
						time.Sleep(c.withdraw)
						tr.withdraw(carrier)
					}
					time.Sleep(never)
					tr.check(c.want, c.earliest, c.latest)
				})
			})
		}
	}
}

// A trial is one call, and a server that answers as it was told to.
type trial struct {
	*testing.T
	answers []answer
	start   time.Time

	mu        sync.Mutex
	attempts  int
	ran       map[int64]time.Time // by the number in the reply
	results   []string
	finalAt   time.Duration
	stopped   bool // no further attempt is allowed
	answering sync.Mutex
}

// receive returns the answer to an attempt, and a number for it.
func (tr *trial) receive() (answer, int64) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if tr.stopped {
		tr.Error("an attempt was sent after the call was withdrawn or had ended")
	}
	tr.attempts++
	if tr.ran == nil {
		tr.ran = map[int64]time.Time{}
	}
	tr.ran[int64(tr.attempts)] = time.Now()
	return tr.answers[min(tr.attempts, len(tr.answers))-1], int64(tr.attempts)
}

func (tr *trial) Report(r *wire.Result) {
	text := "error"
	switch {
	case r.Final && r.Err == nil:
		text = "reply"
	case r.Final && r.Permanent:
		text = "permanent failure"
	case r.Final:
		text = "failure"
	}
	if r.Final && r.MayHaveRun {
		text += " that may have run"
	}
	tr.add(text, r)
}

func (tr *trial) add(text string, r *wire.Result) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	if last := len(tr.results) - 1; text != "error" || last < 0 || tr.results[last] != text {
		tr.results = append(tr.results, text)
	}
	if r.Final {
		tr.finalAt, tr.stopped = time.Since(tr.start), true
	}
	if r.Err == nil && !r.Sent.Equal(tr.ran[r.Now]) {
		tr.Errorf("the attempt that was answered was sent at %v, and the result says %v", tr.ran[r.Now], r.Sent)
	}
}

func (tr *trial) withdraw(carrier hold.Carrier) {
	tr.answering.Lock()
	defer tr.answering.Unlock()
	if r := carrier.Withdraw(); r.Final {
		tr.Report(&r)
	} else {
		tr.add("withdrawn", &r)
	}
	tr.mu.Lock()
	defer tr.mu.Unlock()
	tr.stopped = true
}

func (tr *trial) check(want string, earliest, latest time.Duration) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	got := strings.Join(tr.results, ", ")
	if got != want || tr.finalAt < earliest || tr.finalAt > latest {
		tr.Errorf("got %q after %v, want %q after %v to %v", got, tr.finalAt, want, earliest, latest)
	}
}

func sendForReal(tr *trial, call *wire.Call) hold.Carrier {
	rdb := redis.NewClient(memredis.Options(nil))
	rdb.AddHook(tr)
	target, err := transport.Open(rdb)
	if err != nil {
		tr.Fatal(err)
	}
	tp := transport.New(target)
	tr.Cleanup(func() {
		tp.Close()
		_ = rdb.Close()
	})
	return tp.Send(call, tr.Report)
}

// DialHook implements redis.Hook.
func (tr *trial) DialHook(next redis.DialHook) redis.DialHook { return next }

// ProcessPipelineHook implements redis.Hook. A lone call needs no pipeline.
func (tr *trial) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(context.Context, []redis.Cmder) error { return errors.New("unexpected pipeline") }
}

// ProcessHook implements redis.Hook, and answers in the place of Redis.
func (tr *trial) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		for _, arg := range cmd.Args() {
			if marshaler, ok := arg.(encoding.BinaryMarshaler); ok {
				_, _ = marshaler.MarshalBinary() // That is how the transport sees that go-redis has written the command.
			}
		}
		a, number := tr.receive()
		time.Sleep(a.after)
		cmd.(interface{ SetVal(string) }).SetVal(fmt.Sprint(a.reply, " - ", number))
		return a.err
	}
}

func sendByStandIn(tr *trial, call *wire.Call) hold.Carrier {
	c := &carrier{link: tr, call: call, started: time.Now(), report: func(_ *attempt, r *wire.Result) { tr.Report(r) }}
	c.attemptAfter(0)
	return c
}

func (tr *trial) clock() time.Time { return time.Now() }

func (tr *trial) after(d time.Duration, do func()) {
	time.AfterFunc(d, func() {
		tr.answering.Lock() // The stand-in is not safe for concurrent use.
		defer tr.answering.Unlock()
		do()
	})
}

func (tr *trial) transmit(at *attempt) {
	a, number := tr.receive()
	tr.after(a.after, func() {
		at.finish(wire.Result{Reply: wire.Reply{Status: a.reply, Now: number}, Err: a.err, MayHaveRun: a.mayHaveRun, Permanent: a.permanent})
	})
}
