package interlock

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/inbox"
	"github.com/interlock/interlock/internal/transport"
	"github.com/interlock/interlock/internal/wire"
	"github.com/interlock/interlock/scripts"
)

// maxCommandArgs is below the number of values at which Lua's unpack fails.
const maxCommandArgs = 7000

// Do runs one Redis command, but only if Redis still has this lease as a live
// holder. So a holder that was paused cannot overwrite the work of the next one.
//
//	err := lease.Do(ctx, "SET", "{account:7}:status", "closed").Err()
//
// If the new value depends on the old one, read that through the lease too, since a plain read may
// come from a replica. docs/data.md shows how to make such a change safe to retry.
//
// The command's only key must be its first argument, as a string or a []byte. It may have up
// to 7,000 arguments. For several keys or commands use [Lease.Eval], whose rules apply here too.
//
// The reply is that of the plain command. For a module's command, and on miniredis, it has the form of RESP2.
// Only the INCR and DECR commands and HINCRBY can return an integer of 2^53 or more. With any other, the error
// then says that the command has run, and that its reply cannot be shown.
func (l *Lease) Do(ctx context.Context, args ...any) *redis.Cmd {
	value, err := l.runCommand(ctx, args)
	return setOutcome(redis.NewCmd(ctx, args...), value, err)
}

func (l *Lease) runCommand(ctx context.Context, args []any) (any, error) {
	command, err := parseCommand(args)
	if err != nil {
		return nil, named(l.Name(), err)
	}
	g, err := l.newGuardedCall(ctx)
	if err != nil {
		return nil, err
	}
	protocol := 2
	if wire.DependsOnProtocol(command.name) {
		protocol, err = g.client.transport.Protocol(ctx, command.key, l.Err)
		if err != nil {
			return nil, err
		}
	}
	reply, err := g.send(ctx, scripts.Command, []string{command.key}, wire.CommandArgs(protocol, command.name, command.args))
	if err != nil {
		return nil, err
	}
	return wire.CommandReply(reply)
}

// A guardedCommand is a copy of the arguments of Do.
type guardedCommand struct {
	name string // in lower case
	key  string
	args []any // those after the key
}

func parseCommand(args []any) (guardedCommand, error) {
	if err := checkCount("number of arguments, with the command and its key,", int64(len(args)), 2, maxCommandArgs); err != nil {
		return guardedCommand{}, err
	}
	args, err := transport.CopyArgs(args)
	if err != nil {
		return guardedCommand{}, fmt.Errorf("%w: %w", ErrInvalid, err)
	}
	name := strings.ToLower(fmt.Sprintf("%s", args[0]))
	if wire.MayHaveOtherKeys(name, len(args)-1) {
		return guardedCommand{}, fmt.Errorf("%w: Do takes one key, as the first argument, and this %s may have others; use Eval, and list them all", ErrInvalid, name)
	}
	switch key := args[1].(type) {
	case string, []byte:
		return guardedCommand{name: name, key: fmt.Sprintf("%s", key), args: args[2:]}, nil
	}
	return guardedCommand{}, fmt.Errorf("%w: the key has the type %T, and must be a string or a []byte", ErrInvalid, args[1])
}

// Eval runs a Lua script in the lock's own Redis. In the same atomic step, Redis first checks that
// it has this lease as a live holder, with the mode and fence that it has now. If it does not,
// nothing runs, the lease ends, and the error is [ErrLeaseLost]. A lease from [All] checks every part.
//
// Replies and errors are those of a plain EVAL, and an error of the script does not end the
// lease. Lua rounds integers above 2^53 and cuts the fraction off a number in a reply, so return those as strings.
//
// The script runs at most once. If ctx ends or the connection fails before the answer, the
// script may have run or may still run, but never after the lock has been released or has passed on,
// nor after a later Do or Eval on the same hold.
//
// Calls of Do and Eval use at most half of the connection pool, which leaves room for renewals.
// They do not wait for replicas, even with [WithReplicas].
//
// List every key that the script uses in keys. On a Cluster or behind a sharding proxy, they must be on the lock's
// shard: a lock named {account:7} guards the key {account:7}:balance. With other keys nothing is written, the lease
// goes on, and the error is [ErrInvalid].
// Each further key costs a round trip, until the client has proven that one server has all keys.
//
// These are ErrInvalid too: a script that begins with #!, a [Majority], an All on several
// clients, a reader in a turn, and a lease whose Upgrade or Downgrade Redis has not yet confirmed.
//
// Finish your writes before an Upgrade or a Downgrade: one that arrives after the change is refused, and ends the lease.
// A reader or a holder of permits may write too, but the other holders may then write at the same time.
// While a Cluster moves the slot, the call may fail with TRYAGAIN. Nothing has run then.
func (l *Lease) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	value, err := l.runScript(ctx, script, keys, args)
	return setOutcome(redis.NewCmd(ctx, "eval", script), value, err)
}

func setOutcome(cmd *redis.Cmd, value any, err error) *redis.Cmd {
	cmd.SetVal(value)
	cmd.SetErr(err)
	return cmd
}

// A guardedCall is one call of Do or Eval. It has a guard for each part of the lease.
type guardedCall struct {
	lease  *Lease
	client *Client
	parts  []*singleLease
	guards []wire.Guard
}

func (l *Lease) newGuardedCall(ctx context.Context) (*guardedCall, error) {
	if err := l.Err(); err != nil {
		return nil, err
	}
	g := &guardedCall{lease: l}
	if err := g.findParts(); err != nil {
		return nil, named(l.name, err)
	}
	if err := contextError(ctx); err != nil {
		return nil, named(l.name, err)
	}
	return g, named(l.name, g.takeGuards(ctx))
}

func (l *Lease) runScript(ctx context.Context, script string, keys []string, args []any) (any, error) {
	if strings.HasPrefix(script, "#!") {
		return nil, named(l.Name(), withReason(ErrInvalid, "the script begins with #!, but the check of the lease must come first"))
	}
	g, err := l.newGuardedCall(ctx)
	if err != nil {
		return nil, err
	}
	args, err = transport.CopyArgs(g.client.transport.ExpandArgs(args))
	if err != nil {
		return nil, named(l.name, fmt.Errorf("%w: %w", ErrInvalid, err))
	}
	// A script goes to the shard of its first key, and only a real Cluster looks at the others. So a further key is
	// first sent as the first key of an empty script, which finds the lock only if they are on one shard.
	for i := 1; i < len(keys); i++ {
		if !g.client.mayBeOnTwoShards(keys[0], keys[i]) {
			continue
		}
		if _, err := g.send(ctx, "return 1", []string{keys[i]}, nil); err != nil {
			return nil, err
		}
	}
	return g.send(ctx, script, keys, args)
}

// mayBeOnTwoShards is false if two keys are known to be on one server.
func (c *Client) mayBeOnTwoShards(a, b string) bool {
	if c.transport.IsCluster() {
		// The servers behind a Cluster client may be standalone ones, which do not compare slots.
		return !inbox.SameSlot(a, b)
	}
	return !c.transport.HasOneServer()
}

// findParts finds the single leases behind the lease, and their one client.
func (g *guardedCall) findParts() error {
	for s, majority := range g.lease.singles {
		if majority != nil {
			return withReason(ErrInvalid, "no single server can check the lease of a majority")
		}
		if g.client != nil && g.client != s.client {
			return withReason(ErrInvalid, "the parts of the lease are on several clients, and one server must check them all")
		}
		g.client = s.client
		g.parts = append(g.parts, s)
	}
	return nil
}

// takeGuards gets the present guard of each part.
func (g *guardedCall) takeGuards(ctx context.Context) (err error) {
	g.guards = nil
	for len(g.guards) < len(g.parts) {
		part := g.parts[len(g.guards)]
		var guard wire.Guard
		var sync *hold.Task
		g.client.update(func(*hold.Table) { guard, sync, err = part.state.Guard() })
		if sync != nil {
			_, err = part.complete(ctx, func() *hold.Task { return sync })
		} else {
			g.guards = append(g.guards, guard)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (g *guardedCall) send(ctx context.Context, script string, keys []string, args []any) (any, error) {
	value, err := g.client.transport.EvalOnce(ctx, wire.Guarded(g.guards, script, keys, args), g.lease.Err)
	if redis.HasErrorPrefix(err, "CROSSSLOT") {
		return nil, named(g.lease.name, errOtherShard)
	}
	if errors.Is(err, redis.Nil) {
		return nil, err
	}
	if err != nil { // Even an error reply may be from a proxy that has timed out.
		g.client.update(func(*hold.Table) {
			for i, part := range g.parts {
				part.state.OnGuardUnanswered(g.guards[i])
			}
		})
		return nil, err
	}
	reply := wire.ParseGuarded(g.guards, value)
	if reply.Reason == wire.Outdated {
		// Another write has had no answer, and this one was refused together with it. Nothing has run.
		if err := g.takeGuards(ctx); err != nil {
			return nil, named(g.lease.name, err)
		}
		return g.send(ctx, script, keys, args)
	}
	if reply.Refused >= 0 {
		return nil, named(g.lease.name, g.onRefusal(ctx, reply.Refused, reply.Reason == wire.Absent))
	}
	return reply.Value, reply.Err
}

var errOtherShard = withReason(ErrInvalid, "the keys are not on the lock's shard; give them its hash tag: "+
	`a lock named {account:7} guards the key {account:7}:balance, if the prefix has no tag, and twemproxy has hash_tag: "{}"`)

// onRefusal ends the lease because guard i has failed, unless the script only ran on the wrong shard.
func (g *guardedCall) onRefusal(ctx context.Context, i int, absent bool) error {
	part := g.parts[i]
	guard := g.guards[i]
	var missing *wire.Result
	if absent {
		// A renewal has the lock as its first key, so it reaches the lock's shard. This one adds no time.
		renewal := wire.Call{Key: guard.Key, Op: &wire.Renew{Token: guard.Token, Grant: wire.Grant{Mode: guard.Mode, Stamp: part.status().Stamp}}, Priority: wire.PriorityRenew}
		task := g.client.complete(ctx, func(t *hold.Table) *hold.Task { return t.Query(renewal) })
		if task.Err() != nil {
			if err := g.lease.Err(); err != nil {
				return err
			}
			return fmt.Errorf("the write was refused, and Redis did not say whether the lease is lost: %w", task.Err())
		}
		if task.Result().Holds() {
			return errOtherShard
		}
		missing = task.Result()
	}
	g.client.update(func(*hold.Table) { part.state.OnGuardFailed(missing) })
	if err := g.lease.Err(); err != nil {
		return err
	}
	return part.lease.Err()
}
