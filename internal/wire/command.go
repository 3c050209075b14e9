package wire

import (
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// maxArgsWithOneKey lists the commands that can have a key in another place than their first argument.
// With more arguments than this, they do.
var maxArgsWithOneKey = map[string]int{
	"del": 1, "unlink": 1, "exists": 1, "touch": 1, "mget": 1, "mset": 2, "msetnx": 2, "msetex": 0,
	"rename": 0, "renamenx": 0, "copy": 0, "migrate": 0, "object": 0, "memory": 0, "lcs": 0, "stralgo": 0, "bitop": 0,
	"pfcount": 1, "pfmerge": 1, "pfdebug": 0,
	"lmove": 0, "blmove": 0, "rpoplpush": 0, "brpoplpush": 0, "lmpop": 0, "blmpop": 0, "blpop": 2, "brpop": 2,
	"smove": 0, "sdiff": 1, "sinter": 1, "sunion": 1, "sintercard": 0, "sdiffstore": 0, "sinterstore": 0, "sunionstore": 0,
	"zdiff": 0, "zinter": 0, "zunion": 0, "zintercard": 0, "zdiffstore": 0, "zinterstore": 0, "zunionstore": 0, "zrangestore": 0,
	"zmpop": 0, "bzmpop": 0, "bzpopmin": 2, "bzpopmax": 2,
	"xgroup": 0, "xinfo": 0, "xread": 0, "xreadgroup": 0, "geosearchstore": 0,

	// Their options include STORE.
	"sort": 1, "georadius": 5, "georadiusbymember": 4,

	// These are from the modules that come with Redis and Valkey.
	"json.mget": 2, "json.mset": 3, "json.debug": 0, "ts.madd": 3, "ts.createrule": 0, "ts.deleterule": 0,
	"cms.merge": 0, "tdigest.merge": 0,
}

// MayHaveOtherKeys reports whether a command with this many arguments can have a key that is not its first argument.
// The name is in lower case, here and below.
//
// Nothing would check that key's shard. Behind a proxy it would be written on the wrong one. And on Valkey 9.1.0,
// a script that gives one command the keys of two slots makes every later script on that node fail.
func MayHaveOtherKeys(name string, args int) bool {
	most, listed := maxArgsWithOneKey[name]
	return listed && args > most
}

// The replies of these commands have maps, doubles or pairs in RESP3. Other commands are run under RESP2,
// because a list that reaches Lua under RESP3 loses the nulls at its end.
var differentInRESP3 = []string{
	"hgetall", "hrandfield",
	"zadd", "zincrby", "zscore", "zmscore", "zrank", "zrevrank", "zrandmember", "zpopmin", "zpopmax", "bzpopmin", "bzpopmax",
	"zrange", "zrevrange", "zrangebyscore", "zrevrangebyscore",
	"geopos", "geosearch", "georadius_ro", "georadiusbymember_ro",
}

// DependsOnProtocol reports whether go-redis can return other values for a command under RESP3 than under RESP2.
func DependsOnProtocol(name string) bool { return slices.Contains(differentInRESP3, name) }

// CommandArgs returns the arguments of command.lua. args are those after the command's key.
func CommandArgs(protocol int, name string, args []any) []any {
	return append([]any{protocol, name}, args...)
}

var errRounded = errors.New("the command has run, but its reply cannot be shown: it has an integer of 2^53 or more, which Lua rounds")

// CommandReply turns a reply of command.lua into what go-redis returns for the plain command.
func CommandReply(reply any) (any, error) {
	pair, _ := reply.([]any)
	if len(pair) != 2 {
		return nil, fmt.Errorf("the command may have run, but its reply is a %T of an unknown form", reply)
	}
	value := pair[1]
	switch {
	case pair[0] == "integer":
		return strconv.ParseInt(fmt.Sprint(value), 10, 64)
	case value == nil:
		return nil, redis.Nil
	case mayBeRounded(value):
		return nil, errRounded
	}
	return value, nil
}

// mayBeRounded does not look into maps, since those of the commands in differentInRESP3 hold only strings.
func mayBeRounded(value any) bool {
	switch value := value.(type) {
	case int64:
		return value >= 1<<53 || value <= -1<<53
	case []any:
		return slices.ContainsFunc(value, mayBeRounded)
	}
	return false
}
