package transport

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// maxMerged bounds the calls in one run of the script, which blocks the server.
	maxMerged = 32
	// mergePause is how long calls travel alone after the server refused a merged one.
	mergePause = 10 * time.Second
)

// A command is one run of the script. go-redis sends it at most once.
type command struct {
	*redis.StringSliceCmd
	calls      []*Call
	replicated bool
}

func (*command) NoRetry() bool { return true }

func (t *Transport) newCommand(calls []*Call, withSource bool) *command {
	args := make([]any, 3+2*len(calls))
	args[0], args[1], args[2] = "evalsha", t.sha, len(calls)
	if withSource {
		args[0], args[1] = "eval", t.source
	}
	for i, call := range calls {
		args[3+i], args[3+len(calls)+i] = call.Key, call.Line
	}
	return &command{StringSliceCmd: redis.NewStringSliceCmd(context.Background(), args...), calls: calls}
}

// run sends calls to one destination and delivers their results.
func (t *Transport) run(to destination, calls []*Call) {
	sent := time.Now()
	size := maxMerged
	if to.node != nil || sent.UnixNano() < t.mergeAfter.Load() {
		size = 1
	}
	var alone []*Call
	for _, cmd := range t.execute(to, calls, size) {
		if len(cmd.calls) > 1 && isReply(cmd.Err()) {
			alone = append(alone, cmd.calls...)
		} else {
			t.deliver(cmd, Result{Sent: sent})
		}
	}
	if len(alone) == 0 {
		return
	}
	// A clustered proxy refuses several keys, and one call's error must not fail the rest.
	t.mergeAfter.Store(time.Now().Add(mergePause).UnixNano())
	for _, cmd := range t.execute(to, alone, 1) {
		t.deliver(cmd, Result{Sent: sent, Uncertain: true})
	}
}

// execute sends calls in commands of at most size, with the script's source if it must.
func (t *Transport) execute(to destination, calls []*Call, size int) []*command {
	var cmds, again []*command
	for chunk := range slices.Chunk(calls, size) {
		cmds = append(cmds, t.newCommand(chunk, false))
	}
	t.exchange(to, cmds)
	for i, cmd := range cmds {
		if err := cmd.Err(); err != nil && redis.HasErrorPrefix(err, "NOSCRIPT") {
			cmds[i] = t.newCommand(cmd.calls, true)
			again = append(again, cmds[i])
		}
	}
	if len(again) > 0 {
		t.exchange(to, again)
	}
	return cmds
}

// exchange makes one round trip. Each command keeps its own error.
func (t *Transport) exchange(to destination, cmds []*command) {
	switch {
	case to.replicas.Count > 0 && to.node != nil:
		t.replicateInCluster(to, cmds)
	case to.replicas.Count > 0:
		replicate(t.rdb.(single), cmds, to.replicas, false)
	case len(cmds) == 1:
		cmds[0].SetErr(t.rdb.Process(context.Background(), cmds[0]))
	default:
		pipeline(t.rdb.Pipeline(), cmds, nil)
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
			if cmd.Err() == nil && len(cmd.Val()) == 0 {
				cmd.SetErr(err) // A hook failed the pipeline before it was sent.
			}
		}
	}
}

// replicate pipelines cmds with a WAIT, which covers only its own connection's writes.
func replicate(node single, cmds []*command, replicas Replicas, asking bool) {
	ctx := context.Background()
	pipe := node.WithTimeout(replicas.Timeout + 5*time.Second).Pipeline()
	if asking {
		pipe.Do(ctx, "asking")
	}
	wait := redis.NewIntCmd(ctx, "wait", replicas.Count, replicas.Timeout.Milliseconds())
	pipeline(pipe, cmds, wait)
	for _, cmd := range cmds {
		cmd.replicated = wait.Val() >= int64(replicas.Count)
		if cmd.Err() == nil && wait.Err() != nil {
			cmd.SetErr(waitError{wait.Err()})
		}
	}
}

func (t *Transport) replicateInCluster(to destination, cmds []*command) {
	replicate(to.node, cmds, to.replicas, false)
	for _, cmd := range cmds {
		if node, asking := redirected(to.node, cmd.Err()); node != nil {
			Rediscover(t.rdb)
			cmd.SetErr(nil)
			replicate(node, []*command{cmd}, to.replicas, asking)
			_ = node.Close() // The reply is in; nothing depends on the connection.
		}
	}
}

func (t *Transport) deliver(cmd *command, result Result) {
	replies, err := cmd.Result()
	if err == nil && len(replies) != len(cmd.calls) {
		err = fmt.Errorf("the script gave %d replies to %d calls", len(replies), len(cmd.calls))
	}
	if err != nil {
		result.Err, result.Uncertain = err, result.Uncertain || mayHaveRun(err)
		Rediscover(t.rdb)
	}
	for i, call := range cmd.calls {
		if err == nil {
			result.Reply, result.Replicated = replies[i], cmd.replicated || call.Replicas.Count == 0
		}
		call.Caller.Done(result)
	}
}

// A waitError is the failure of a WAIT whose script did run.
type waitError struct{ error }

func (e waitError) Unwrap() error { return e.error }

// isReply reports whether Redis itself refused the script.
func isReply(err error) bool {
	if err == nil {
		return false
	}
	_, refused := errors.AsType[redis.Error](err)
	_, ran := errors.AsType[waitError](err)
	return refused && !ran
}

// Permanent reports whether trying again after err is pointless.
func Permanent(err error) bool {
	if err == nil {
		return false
	}
	// Redis words a refusal inside a script differently in each version.
	text := err.Error()
	return errors.Is(err, redis.ErrClosed) || redis.IsAuthError(err) || redis.IsPermissionError(err) ||
		strings.Contains(text, "The user executing the script can't") || strings.Contains(text, "ACL failure in script")
}
