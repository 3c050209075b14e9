package interlock

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/hold"
	"github.com/interlock/interlock/internal/wire"
)

const (
	// commandScript runs one command. With pcall, an error keeps the text that the plain command would have.
	commandScript = `return redis.pcall(ARGV[1], KEYS[1], unpack(ARGV, 2))`
	// maxCommandArgs is below the number of values at which Lua's unpack fails.
	maxCommandArgs = 7000
)

// Do runs one Redis command, but only if Redis still has this lease as a live
// holder. So a holder that was paused cannot overwrite the work of the next one.
//
//	err := lease.Do(ctx, "SET", "{account:7}:balance", balance+10).Err()
//
// The command's only key must be its first argument, as a string or a []byte. It may have up
// to 7,000 arguments. For several keys or commands use [Lease.Eval], whose rules apply here too.
func (l *Lease) Do(ctx context.Context, args ...any) *redis.Cmd {
	cmd := redis.NewCmd(ctx, args...)
	key, err := keyOf(args)
	if err != nil {
		return setOutcome(cmd, nil, named(l.Name(), err))
	}
	value, err := l.runGuarded(ctx, commandScript, []string{key}, append([]any{args[0]}, args[2:]...))
	return setOutcome(cmd, value, err)
}

// maxArgsWithOneKey lists the writes that can have a key in another place than their first argument. With more
// arguments than this, they do. A sharding proxy would not see that key, and it would be written on the wrong shard.
var maxArgsWithOneKey = map[string]int{
	"del": 1, "unlink": 1, "mset": 2, "msetnx": 2, "blpop": 2, "brpop": 2, "bzpopmin": 2, "bzpopmax": 2, "pfmerge": 1,
	"sort": 1, "georadius": 5, "georadiusbymember": 4, // Their options include STORE.
	"rename": 0, "renamenx": 0, "copy": 0, "msetex": 0, "bitop": 0, "smove": 0, "geosearchstore": 0, "xgroup": 0, "xreadgroup": 0,
	"lmove": 0, "blmove": 0, "rpoplpush": 0, "brpoplpush": 0, "lmpop": 0, "blmpop": 0, "zmpop": 0, "bzmpop": 0,
	"sdiffstore": 0, "sinterstore": 0, "sunionstore": 0, "zdiffstore": 0, "zinterstore": 0, "zunionstore": 0, "zrangestore": 0,
}

func keyOf(command []any) (string, error) {
	if err := checkCount("number of arguments, with the command and its key,", int64(len(command)), 2, maxCommandArgs); err != nil {
		return "", err
	}
	name := strings.ToLower(fmt.Sprintf("%s", command[0]))
	if most, listed := maxArgsWithOneKey[name]; listed && len(command)-1 > most {
		return "", fmt.Errorf("%w: Do takes one key, as the first argument, and this %s may have others; use Eval, and list them all", ErrInvalid, name)
	}
	switch key := command[1].(type) {
	case string:
		return key, nil
	case []byte:
		return string(key), nil
	}
	return "", fmt.Errorf("%w: the key has the type %T, and must be a string or a []byte", ErrInvalid, command[1])
}

// Eval runs a Lua script in the lock's own Redis. In the same atomic step, Redis first checks that
// it has this lease as a live holder, with the mode and fence that it has now. If it does not,
// nothing runs, the lease ends, and the error is [ErrLeaseLost]. A lease from [All] checks every part.
//
// Replies and errors are those of a plain EVAL, and an error of the script does not end the
// lease. Lua rounds integers above 2^53 and cuts the fraction off a number in a reply, so return those as strings.
//
// The request is sent at most once. If ctx ends or the connection fails before the answer, the
// script may have run or may still run, but never after the lock has been released or has passed on.
//
// It does not wait for replicas, even with [WithReplicas].
//
// List every key that the script uses in keys. On a Cluster or behind a sharding proxy, they must be on the lock's
// shard: a lock named {account:7} guards the key {account:7}:balance. With other keys nothing is written, the lease
// goes on, and the error is [ErrInvalid]. A proxy that has pub/sub is trusted to refuse keys of several shards itself.
//
// These are ErrInvalid too: a script that begins with #!, a [Majority], an All on several
// clients, a lease in a turn, and a lease whose Upgrade or Downgrade Redis has not yet confirmed.
func (l *Lease) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	value, err := l.runGuarded(ctx, script, keys, args)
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

func (l *Lease) runGuarded(ctx context.Context, script string, keys []string, args []any) (any, error) {
	if strings.HasPrefix(script, "#!") {
		return nil, named(l.Name(), withReason(ErrInvalid, "the script begins with #!, but the check of the lease must come first"))
	}
	if err := l.Err(); err != nil {
		return nil, err
	}
	g := &guardedCall{lease: l}
	if err := cmp.Or(g.addGuards(l), contextError(ctx)); err != nil {
		return nil, named(l.name, err)
	}
	// A sharding proxy looks only at the first key. So each further key is first sent as the first key of
	// an empty script, which finds the lock only if they are on one shard.
	if len(keys) > 1 && g.client.mayHaveShardingProxy() {
		for _, key := range keys[1:] {
			if _, err := g.send(ctx, "return 1", []string{key}, nil); err != nil {
				return nil, err
			}
		}
	}
	return g.send(ctx, script, keys, g.client.transport.ScriptArgs(args))
}

// mayHaveShardingProxy is false on a Cluster, whose servers compare the keys' slots themselves.
// It is also false while pub/sub works, which the proxies that route by the first key do not have.
func (c *Client) mayHaveShardingProxy() bool {
	return !c.transport.IsCluster() && !c.gauges().Listening
}

// addGuards adds the guard of l, or those of its parts at any depth.
func (g *guardedCall) addGuards(l *Lease) (err error) {
	if l.isMajority() {
		return withReason(ErrInvalid, "no single server can check the lease of a majority")
	}
	if s, ok := l.impl.(*singleLease); ok {
		if g.client = cmp.Or(g.client, s.client); g.client != s.client {
			return withReason(ErrInvalid, "the parts of the lease are on several clients, and one server must check them all")
		}
		var guard wire.Guard
		s.client.update(func(t *hold.Table) { guard, err = t.Guard(&s.state) })
		g.parts, g.guards = append(g.parts, s), append(g.guards, guard)
	}
	for _, part := range l.Parts() {
		err = cmp.Or(err, g.addGuards(part))
	}
	return err
}

func (g *guardedCall) send(ctx context.Context, script string, keys []string, args []any) (any, error) {
	value, err := g.client.transport.EvalOnce(ctx, wire.Guarded(g.guards, script, keys, args))
	switch i, absent := wire.FailedGuard(g.guards, err); {
	case i >= 0:
		return nil, named(g.lease.name, g.onRefusal(ctx, i, absent))
	case redis.HasErrorPrefix(err, "CROSSSLOT"):
		return nil, named(g.lease.name, errOtherShard)
	}
	return value, err
}

var errOtherShard = withReason(ErrInvalid, "the keys are not on the lock's shard; give them its hash tag: "+
	`a lock named {account:7} guards the key {account:7}:balance, if the prefix has no tag, and twemproxy has hash_tag: "{}"`)

// onRefusal ends the lease because guard i has failed, unless the script only ran on the wrong shard.
func (g *guardedCall) onRefusal(ctx context.Context, i int, absent bool) error {
	part, guard := g.parts[i], g.guards[i]
	if absent {
		// A renewal has the lock as its first key, so it reaches the lock's shard. This one adds no time.
		renewal := wire.Call{Key: guard.Key, Op: &wire.Renew{Token: guard.Token, Grant: wire.Grant{Mode: guard.Mode}}, Priority: wire.PriorityRenew}
		task := g.client.complete(ctx, func(t *hold.Table) *hold.Task { return t.Query(renewal) })
		if task.Err != nil {
			return cmp.Or(g.lease.Err(), fmt.Errorf("the write was refused, and Redis did not say whether the lease is lost: %w", task.Err))
		} else if task.Result.Holds() {
			return errOtherShard
		}
	}
	g.client.update(func(t *hold.Table) { t.OnGuardFailed(&part.state, absent) })
	return cmp.Or(g.lease.Err(), part.lease.Err())
}
