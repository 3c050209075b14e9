package transport

import (
	"context"
	"fmt"
	"net"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/wire"
)

// executeWithWait sends cmds and then a WAIT, which covers only its own connection's writes.
func executeWithWait(newPipeline func() redis.Pipeliner, node single, cmds []*command, b *batch, asking bool) {
	ctx := context.Background()
	replicas := b.lane.replicas.Count
	// If this were rounded down, a call could end just short of its timeout, and be sent again for nothing.
	timeout := (b.replicaWait + time.Millisecond - 1).Truncate(time.Millisecond)
	send := func(pipe redis.Pipeliner, after ...redis.Cmder) {
		if asking {
			pipe.Do(ctx, "asking")
		}
		executePipeline(pipe, cmds, after...)
	}
	wait := redis.NewIntCmd(ctx, "wait", replicas, timeout.Milliseconds())
	if readTimeout := node.Options().ReadTimeout; readTimeout <= 0 || timeout <= readTimeout/2 {
		send(newPipeline(), wait)
	} else {
		// go-redis allows a WAIT its time only outside a pipeline. A Conn has the
		// client's hooks, and keeps to one connection: if that breaks, the WAIT fails.
		conn := node.Conn()
		defer conn.Close()
		send(conn.Pipeline())
		wait = conn.Wait(ctx, replicas, timeout)
	}
	for _, cmd := range cmds {
		cmd.replicated = wait.Val() >= int64(replicas)
		if cmd.Err() == nil && wait.Err() != nil {
			cmd.SetErr(waitError{wait.Err()})
		}
	}
}

// waitInCluster repeats commands that have run, each on its key's primary and with a WAIT.
// A cluster client would send the WAIT to any node, and a node's client skips the user's
// hooks. So a command first goes through those, and is repeated as they left it.
func (t *Transport) waitInCluster(cmds []*command, b *batch) {
	originals := map[*command]*command{} // by their repeats
	groups := map[*redis.Client][]*command{}
	for _, cmd := range cmds {
		if cmd.Err() != nil {
			continue
		}
		node, err := t.cluster.MasterForKey(context.Background(), fmt.Sprintf("%s", cmd.Args()[3]))
		if err != nil {
			cmd.SetErr(waitError{err})
			continue
		}
		repeat := &command{redactedCmd: *newRedactedCmd(cmd.Args())}
		originals[repeat] = cmd
		groups[node] = append(groups[node], repeat)
	}
	for node, repeats := range groups {
		executeWithWait(node.Pipeline, node, repeats, b, false)
		for _, repeat := range repeats {
			if other, asking := followRedirect(node, repeat.Err()); other != nil {
				t.Rediscover()
				repeat.SetErr(nil) // If the connection fails, go-redis would keep the old error.
				executeWithWait(other.Pipeline, other, []*command{repeat}, b, asking)
				_ = other.Close() // The reply has arrived, so nothing depends on the connection.
			}
			originals[repeat].useOutcomeOf(repeat)
		}
	}
}

// useOutcomeOf takes the outcome of a command's repeat. If the repeat has another status, it wrote
// something else or nothing, so its WAIT says nothing about the command.
func (cmd *command) useOutcomeOf(repeat *command) {
	status := func(c *command) string {
		report, reply := wire.CutReport(c.Val())
		return report.ID + strings.SplitN(reply, " ", 2)[0]
	}
	switch err := repeat.Err(); {
	case err == nil:
		cmd.replicated = repeat.replicated && status(cmd) == status(repeat)
	case isWaitError(err):
		cmd.SetErr(err)
	default:
		cmd.SetErr(waitError{err})
	}
}

// followRedirect returns a short-lived client for the server that a MOVED or ASK error
// names. The cluster client would follow the error itself, but not take a WAIT along.
func followRedirect(from *redis.Client, err error) (to *redis.Client, asking bool) {
	addr, asking := redis.IsAskError(err)
	if !asking {
		var moved bool
		if addr, moved = redis.IsMovedError(err); !moved {
			return nil, false
		}
	}
	options := *from.Options()
	if host, port, _ := net.SplitHostPort(addr); host == "" {
		host, _, _ = net.SplitHostPort(options.Addr)
		addr = net.JoinHostPort(host, port)
	}
	options.Addr = addr
	options.MinIdleConns = 0
	// These belong to the client that the options came from, and cannot be shared.
	options.PushNotificationProcessor = nil
	options.MaintNotificationsConfig = nil
	return redis.NewClient(&options), asking
}
