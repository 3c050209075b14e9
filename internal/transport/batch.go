package transport

import (
	"cmp"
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

	// A batch of one call needs no further allocations.
	oneCommand [1]command
	oneResult  [1]callResult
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
}

// A command is one attempt of a call.
type command struct {
	redis.StringCmd
	batch      *batch
	call       *Call
	withSource bool // it is an EVAL, and not an EVALSHA
	replicated bool
	written    atomic.Bool

	// The usual arguments are stored here, which saves an allocation for each.
	args   wire.Args
	values [12]any
}

// NoRetry tells go-redis to send the command at most once.
func (*command) NoRetry() bool { return true }

// A scriptName is a command's first argument after the key. It records when go-redis writes it, which is
// after waiting for a connection, and perhaps opening one. A command that was never written cannot have run.
type scriptName struct{ cmd *command }

// MarshalBinary is called by go-redis to write the argument.
func (n scriptName) MarshalBinary() ([]byte, error) {
	n.cmd.written.Store(true)
	if b := n.cmd.batch; b.written.Load() == 0 {
		b.written.CompareAndSwap(0, int64(time.Since(b.started))+1)
	}
	return scriptArgs[n.cmd.call.Op.Script()].name, nil
}

// String counts as writing, because a hook might send the text instead.
func (n scriptName) String() string {
	name, _ := n.MarshalBinary()
	return string(name)
}

// scriptArgs has each script's arguments in the types that go-redis needs, so that they are converted only once.
var scriptArgs = func() map[*scripts.Script]convertedScript {
	all := map[*scripts.Script]convertedScript{}
	for _, script := range scripts.All {
		all[script] = convertedScript{[]byte(script.Name), script.SHA, script.Source}
	}
	return all
}()

type convertedScript struct {
	name        []byte
	sha, source any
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

// add makes the next attempt of a call.
func (b *batch) add(c *Call) {
	c.state, c.latest = sent, b
	c.inFlight++
	script := c.Op.Script()
	// If the server may lack the script, the first command of the batch brings its source, which loads it for the rest.
	withSource := (c.missedScript || !b.lane.server.loaded[script]) && !slices.Contains(b.scripts, script)
	if withSource {
		b.scripts = append(b.scripts, script)
	}
	b.commands = b.commands[:len(b.commands)+1]
	cmd := &b.commands[len(b.commands)-1]
	cmd.batch, cmd.call, cmd.withSource = b, c, withSource
	attempt := wire.Attempt{Key: c.Key, Server: &b.lane.server.ServerInfo, Now: b.started, Shard: b.lane.transport.Shard}
	if !b.lane.large {
		attempt.MaxText = maxSmallText
	}
	c.Op.Encode(&cmd.args, attempt)
	b.bytes += c.size()

	values := append(cmd.values[:0], "evalsha", scriptArgs[script].sha, "1", c.Key, scriptName{cmd})
	if withSource {
		values[0], values[1] = "eval", scriptArgs[script].source
	}
	for i := range cmd.args.List() {
		values = append(values, &cmd.args.List()[i])
	}
	cmd.StringCmd = *redis.NewStringCmd(context.Background(), values...)

	if c.Replicas.Count > 0 {
		// A long timeout is split into several WAITs, so that calls that were withdrawn do not block the
		// lane for all of it. Each is as long as all before it, so that a slow replica gets enough time in the end.
		waited := b.started.Sub(cmp.Or(c.firstAnswered, b.started))
		wait := max(min(max(waited, time.Second), c.Replicas.Timeout-waited), time.Millisecond)
		b.replicaWait = min(cmp.Or(b.replicaWait, wait), wait)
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
