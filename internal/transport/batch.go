package transport

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

// A batch is the attempts that are sent in one pipeline.
type batch struct {
	lane        *lane
	commands    []command
	calls       int               // in all of them
	scripts     []*scripts.Script // whose source it brings
	started     time.Time
	replicaWait time.Duration // the timeout of its WAIT, or 0 if it has none
	alone       bool          // no other batch was in flight at its start
	full        bool          // it left calls waiting
	bytes       int
	pool        pool
	// written is when go-redis began to write it, in nanoseconds after started, plus 1. It is 0 before that.
	written atomic.Int64
	// results are for the callers, who get them once transport.mu has been released.
	results []callResult
	// again are the calls whose next attempt goes first in their lane, because this one did nothing.
	again []*Call
}

// newBatch returns a batch with room for some commands and calls. go-redis gets pointers into b.commands, so that must never move.
func newBatch(ln *lane, commands, calls int, now time.Time) *batch {
	b := freeBatches.Get().(*batch)
	b.lane = ln
	b.started = now
	b.commands = slices.Grow(b.commands, commands)
	b.results = slices.Grow(b.results, calls)
	return b
}

// A pool says which of go-redis's pools a batch must use.
type pool uint8

const (
	anyPool pool = iota
	mainPool
	pipelinePool
)

type callResult struct {
	call   *Call
	result wire.Result
	// isOnly means that it is the reply to the call's only attempt. So nothing else in the transport refers to the call.
	isOnly bool
}

// sent is no later than the moment at which Redis ran any command of the batch.
func (b *batch) sent() time.Time { return b.started.Add(time.Duration(max(b.written.Load()-1, 0))) }

// extraTime is how much longer than a round trip the batch may take.
func (b *batch) extraTime() time.Duration {
	if b.lane.large {
		return b.replicaWait + time.Duration(b.bytes)*timePerByte
	}
	return b.replicaWait
}

func (b *batch) newCommand() *command {
	b.commands = b.commands[:len(b.commands)+1]
	cmd := &b.commands[len(b.commands)-1]
	cmd.batch = b
	cmd.calls = cmd.oneCall[:0]
	return cmd
}

// add makes the next attempt of a call, as a part of a command.
func (b *batch) add(c *Call, cmd *command) {
	cmd.addCall(c)
	b.calls++
	c.state = sent
	c.latest = b
	c.attempts++
	c.inFlight++
	b.bytes += c.size()
	if c.Replicas.Count > 0 {
		b.limitReplicaWait(c)
	}
}

// takeSource reports whether a command must bring the source of its script.
// If the server may lack a script, the first command of the batch does so, which loads it for the rest.
func (b *batch) takeSource(calls []*Call, v version) bool {
	if marker, ok := calls[0].Op.(*wire.Marker); ok {
		return marker.Set
	}
	mayLackScript := !b.lane.server.loaded[v.script] || slices.ContainsFunc(calls, func(c *Call) bool { return c.missedScript })
	// An unchecked script is loaded in another way: see loadInEpoch.
	if v.kind == unchecked || !mayLackScript || slices.Contains(b.scripts, v.script) {
		return false
	}
	b.scripts = append(b.scripts, v.script)
	return true
}

func (b *batch) attemptOf(c *Call) wire.Attempt {
	attempt := wire.Attempt{Key: c.Key, Server: &b.lane.server.ServerInfo, Now: b.started, Shard: b.lane.transport.Shard}
	if !b.lane.large {
		attempt.MaxText = maxSmallText
	}
	return attempt
}

// limitReplicaWait makes the batch's WAIT no longer than suits a call.
//
// A long timeout is split into several WAITs, so that calls that were withdrawn do not block the
// lane for all of it. Each is as long as all before it, so that a slow replica gets enough time in the end.
func (b *batch) limitReplicaWait(c *Call) {
	var waited time.Duration
	if !c.firstAnswered.IsZero() {
		waited = b.started.Sub(c.firstAnswered)
	}
	left := max(c.Replicas.Timeout-waited, time.Millisecond)
	wait := min(max(waited, time.Second), left)
	if b.replicaWait == 0 || wait < b.replicaWait {
		b.replicaWait = wait
	}
}

// execute makes the batch's round trip. Each command gets its own reply or error.
func (t *Transport) execute(b *batch) {
	cmds := make([]*command, len(b.commands))
	for i := range cmds {
		cmds[i] = &b.commands[i]
	}
	switch {
	case b.replicaWait > 0 && t.cluster == nil:
		executeWithWait(t.rdb.Pipeline, t.single, cmds, b, false)
	case len(cmds) == 1 && b.pool != pipelinePool:
		if err := t.rdb.Process(context.Background(), cmds[0]); err != nil {
			cmds[0].SetErr(err)
		}
		_ = cmds[0].Err() // Behind AsyncAutoPipeline it is this call that waits, and that must not happen under a mutex.
	case b.pool == mainPool:
		conn := t.bare.Conn()
		defer conn.Close()
		executePipeline(conn.Pipeline(), cmds)
	default:
		executePipeline(t.rdb.Pipeline(), cmds)
	}
	if b.replicaWait > 0 && t.cluster != nil {
		t.waitInCluster(cmds, b)
	}
}

// executePipeline sends what pipe has already, then cmds, and then after.
func executePipeline(pipe redis.Pipeliner, cmds []*command, after ...redis.Cmder) {
	ctx := context.Background()
	for _, cmd := range cmds {
		_ = pipe.Process(ctx, cmd) // This only queues the command.
	}
	_ = pipe.BatchProcess(ctx, after...)
	if _, err := pipe.Exec(ctx); err != nil {
		for _, cmd := range cmds {
			if cmd.Err() == nil && cmd.Val() == "" {
				cmd.SetErr(err) // A hook failed the pipeline before it was sent.
			}
		}
	}
}
