package transport

import (
	"context"
	"encoding"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/memredis"
	"github.com/interlock/interlock/internal/wire"
)

const ms = time.Millisecond

// A rig is a Transport in virtual time. It is also the hook that answers in Redis's place, and counts.
type rig struct {
	*testing.T
	transport *Transport

	mu sync.Mutex
	// The link and the server, which runs one call at a time.
	roundTrip, cost time.Duration
	idle            time.Time
	answer          func(copies int) error

	requests           []string // their keys, as they were written
	batches            int
	flying, mostFlying int
}

func virtually(t *testing.T, roundTrip time.Duration, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, roundTrip: roundTrip}
		options := memredis.Options(nil)
		options.PoolSize = 20
		rdb := redis.NewClient(options)
		defer rdb.Close()
		rdb.AddHook(r)
		target, err := Open(rdb)
		if err != nil {
			t.Fatal(err)
		}
		r.transport = New(target)
		test(r)
		r.transport.Close()
		time.Sleep(time.Hour) // Copies that are still in flight land.
	})
}

// set changes or reads the rig under its mutex.
func (r *rig) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

func (r *rig) sent() (keys []string) {
	synctest.Wait()
	r.set(func() { keys = r.requests })
	return keys
}

func (r *rig) DialHook(next redis.DialHook) redis.DialHook { return next }

func (r *rig) ProcessHook(redis.ProcessHook) redis.ProcessHook {
	return func(_ context.Context, cmd redis.Cmder) error {
		r.serve([]redis.Cmder{cmd})
		return cmd.Err()
	}
}

func (r *rig) ProcessPipelineHook(redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(_ context.Context, cmds []redis.Cmder) error {
		r.serve(cmds)
		return nil
	}
}

func (r *rig) serve(cmds []redis.Cmder) {
	r.mu.Lock()
	var waiting time.Duration
	for _, cmd := range cmds {
		script, ok := cmd.(*command)
		if !ok { // A WAIT, which no replica answers.
			waiting = time.Duration(cmd.Args()[2].(int64)) * ms
			continue
		}
		_, _ = script.Args()[4].(encoding.BinaryMarshaler).MarshalBinary() // As go-redis would.
		r.requests = append(r.requests, script.key)
		if script.SetVal("done"); r.answer != nil {
			script.SetErr(r.answer(len(r.requests)))
		}
	}
	if now := time.Now(); r.idle.Before(now) {
		r.idle = now
	}
	r.idle = r.idle.Add(time.Duration(len(cmds)) * r.cost)
	r.batches, r.flying = r.batches+1, r.flying+1
	r.mostFlying = max(r.mostFlying, r.flying)
	took := time.Until(r.idle) + r.roundTrip + waiting
	r.mu.Unlock()
	time.Sleep(took)
	r.set(func() { r.flying-- })
}

// A pending is a call, and its final result.
type pending struct {
	*Call
	final chan wire.Result
}

func (p *pending) Report(r *wire.Result) {
	if r.Final {
		p.final <- *r
	}
}

func (r *rig) send(call wire.Call) *pending {
	call.Op = &wire.Advance{}
	p := &pending{final: make(chan wire.Result, 1)}
	p.Call = r.transport.Send(&call, p.Report)
	return p
}

func (r *rig) sendMany(n int, call wire.Call) (all []*pending) {
	for range n {
		all = append(all, r.send(call))
	}
	return all
}

// succeed waits for calls, and returns how long that took.
func (r *rig) succeed(all ...*pending) time.Duration {
	r.Helper()
	start := time.Now()
	for _, p := range all {
		if result := <-p.final; result.Err != nil {
			r.Fatal(result.Err)
		}
	}
	return time.Since(start)
}

// fillWindow has later calls wait in the lane.
func (r *rig) fillWindow() {
	r.succeed(r.send(take))
	for range longWindow {
		r.send(take)
		synctest.Wait()
	}
}

var take = wire.Call{Key: "take", Priority: wire.PriorityAcquire, Retry: wire.RetryTransient}

// A refusal is an error reply.
type refusal string

func (e refusal) Error() string { return string(e) }
func (refusal) RedisError()     {}
