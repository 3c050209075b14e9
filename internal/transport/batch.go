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

// A batch is the copies that travel in one pipeline. Its sender uses it again and again.
type batch struct {
	// These are set under transport.mu, and the lane's timer reads them.
	lane    *lane
	calls   []*Call
	started time.Time
	wait    time.Duration // for replicas
	alone   bool          // no other was in flight at its start
	full    bool          // it left calls waiting
	// written is when go-redis began to write, in nanoseconds after started and from 1; 0 before that.
	written *atomic.Int64

	commands []command // new each time, since a hook may keep them
	reports  []report
}

type report struct {
	onResult func(*wire.Result)
	result   wire.Result
}

// A command is one copy of a call: a script on one key. go-redis sends it at most once.
type command struct {
	redis.StringCmd
	batch      *batch
	call       *Call
	key        string
	source     bool
	replicated bool

	name   scriptName
	args   wire.Args
	values [5 + wire.MaxArgs]any
	first  atomic.Int64 // the first command's is the batch's written
}

// NoRetry is how go-redis asks.
func (*command) NoRetry() bool { return true }

// A scriptName is a script's first argument. It notes when go-redis writes it, which is after
// waiting for a connection and opening one. A command that was never written never ran.
type scriptName struct {
	script  *scripts.Script
	started time.Time
	batch   *atomic.Int64
	written atomic.Bool
}

// MarshalBinary is how go-redis writes the argument.
func (n *scriptName) MarshalBinary() ([]byte, error) {
	n.written.Store(true)
	if n.batch.Load() == 0 {
		n.batch.CompareAndSwap(0, int64(time.Since(n.started))+1)
	}
	return words[n.script].name, nil
}

// String counts as writing, since a hook might send the text in its place.
func (n *scriptName) String() string {
	name, _ := n.MarshalBinary()
	return string(name)
}

// words has each script's arguments ready for go-redis, to save converting them for every call.
var words = func() map[*scripts.Script]scriptWords {
	words := map[*scripts.Script]scriptWords{}
	for _, script := range scripts.All {
		words[script] = scriptWords{[]byte(script.Name), script.SHA, script.Source}
	}
	return words
}()

type scriptWords struct {
	name        []byte
	sha, source any
}

func (b *batch) begin(ln *lane, now time.Time, size int) {
	b.lane, b.started, b.wait, b.commands = ln, now, 0, make([]command, 0, size)
	b.written = &b.commands[:1][0].first
}

// sent is no later than the moment at which Redis ran any of the batch.
func (b *batch) sent() time.Time { return b.started.Add(time.Duration(max(b.written.Load()-1, 0))) }

func (b *batch) add(c *Call, now time.Time) {
	script := c.Op.Script()
	// The first of its kind brings the source, so that a new client needs no second request.
	source := c.source || !slices.Contains(b.lane.loaded, script) &&
		!slices.ContainsFunc(b.calls, func(earlier *Call) bool { return earlier.Op.Script() == script })
	b.calls, b.commands = append(b.calls, c), b.commands[:len(b.commands)+1]
	cmd := &b.commands[len(b.commands)-1]
	cmd.batch, cmd.call, cmd.key, cmd.source = b, c, c.Key, source
	cmd.name.script, cmd.name.started, cmd.name.batch = script, now, b.written
	c.Op.Encode(&cmd.args, c.Key, &b.lane.server, now)

	values := append(cmd.values[:0], "evalsha", words[script].sha, "1", c.Key, &cmd.name)
	if source {
		values[0], values[1] = "eval", words[script].source
	}
	args := cmd.args.List()
	for i := range args {
		values = append(values, &args[i])
	}
	cmd.StringCmd = *redis.NewStringCmd(context.Background(), values...)

	if c.Replicas.Count > 0 {
		b.sliceWait(now.Sub(cmp.Or(c.firstSent, now)))
	}
}

// sliceWait bounds the batch's WAIT for a call that has waited so long already. Slices free
// the lane of calls that were given up, and grow so that a slow replica is waited out in the end.
func (b *batch) sliceWait(waited time.Duration) {
	slice := max(min(max(waited, time.Second), b.lane.replicas.Timeout-waited), time.Millisecond)
	if b.wait == 0 || slice < b.wait {
		b.wait = slice
	}
}

// run makes the batch's round trip. Each command keeps its own error.
func (t *Transport) run(b *batch) {
	cmds := make([]*command, len(b.commands))
	for i := range cmds {
		cmds[i] = &b.commands[i]
	}
	switch {
	case b.wait > 0 && t.cluster == nil:
		t.replicate(t.rdb.Pipeline, t.single, cmds, b, false)
	case len(cmds) == 1:
		if err := t.rdb.Process(context.Background(), cmds[0]); err != nil {
			cmds[0].SetErr(err)
		}
		_ = cmds[0].Err() // Behind AsyncAutoPipeline it is this that waits, which must not happen under a mutex.
	default:
		pipeline(t.rdb.Pipeline(), cmds, nil)
	}
	if b.wait > 0 && t.cluster != nil {
		t.replicateInCluster(cmds, b)
	}
}

// pipeline sends what pipe already holds, then cmds, then last if there is one.
func pipeline(pipe redis.Pipeliner, cmds []*command, last redis.Cmder) {
	ctx := context.Background()
	for _, cmd := range cmds {
		_ = pipe.Process(ctx, cmd) // This only queues.
	}
	if last != nil {
		_ = pipe.Process(ctx, last)
	}
	if _, err := pipe.Exec(ctx); err != nil {
		for _, cmd := range cmds {
			if cmd.Err() == nil && cmd.Val() == "" {
				cmd.SetErr(err) // A hook failed the pipeline before it was sent.
			}
		}
	}
}

// deliver tells the callers, and returns how many there were. It must not run under transport.mu.
func (b *batch) deliver() int {
	count := len(b.reports)
	for i := range b.reports {
		b.reports[i].onResult(&b.reports[i].result)
	}
	clear(b.reports)
	clear(b.calls)
	if b.reports, b.calls, b.commands, b.written = b.reports[:0], b.calls[:0], nil, nil; count > maxBatch {
		b.reports = nil
	}
	return count
}
