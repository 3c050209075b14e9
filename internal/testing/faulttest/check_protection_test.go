package faulttest

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
)

func TestCheckSaysWhichProtectionIsMissing(t *testing.T) {
	t.Parallel()
	off := interlock.WithGracePeriod(0)
	for _, c := range []struct {
		name, policy, acl string
		option            interlock.ClientOption
		// Each has the level and the topic of a finding, and then other parts of it.
		grace, eviction string
	}{
		{name: "nothing", policy: "volatile-lru", grace: "INFO grace|3s", eviction: "INFO eviction|are protected"},
		{name: "INFO", policy: "volatile-lru", acl: "-info", grace: "WARN grace|INFO is denied|+info", eviction: "WARN eviction|could not be checked"},
		{name: "replication", policy: "volatile-lru", acl: "-info +info|memory", grace: "WARN grace|INFO is denied", eviction: "INFO eviction"},
		{name: "memory", policy: "volatile-lru", acl: "-info +info|replication", grace: "INFO grace", eviction: "WARN eviction|maxmemory_policy"},
		{name: "PERSIST", policy: "volatile-ttl", acl: "-persist", grace: "INFO grace", eviction: "ERROR eviction|PERSIST is denied|+persist"},
		{name: "SUBSCRIBE", policy: "noeviction", acl: "-subscribe", grace: "WARN grace|partly|+subscribe", eviction: "INFO eviction"},
		{name: "the holders' channel", policy: "noeviction", acl: "resetchannels &interlock:[^#]*", grace: "WARN grace|partly|&PREFIX*", eviction: "INFO eviction"},
		{name: "pub/sub with a given period", policy: "noeviction", acl: "resetchannels", option: interlock.WithGracePeriod(time.Minute),
			grace: "INFO grace|1m0s", eviction: "INFO eviction"},
		{name: "the period", policy: "volatile-lru", option: off, grace: "WARN grace|period is 0", eviction: "ERROR eviction|period is 0|second holder"},
		{name: "allkeys", policy: "allkeys-lru", grace: "INFO grace", eviction: "ERROR eviction|acquires one will fail"},
		{name: "allkeys without a period", policy: "allkeys-lfu", option: off, grace: "WARN grace", eviction: "ERROR eviction|second holder"},
	} {
		t.Run(c.name, func(t *testing.T) {
			var changes []any
			for word := range strings.FieldsSeq(c.acl) {
				changes = append(changes, word)
			}
			w := aclWorld(t, changes...)
			w.Server.Do("config", "set", "maxmemory", "100mb")
			w.Server.Do("config", "set", "maxmemory-policy", c.policy)
			var options []interlock.ClientOption
			if c.option != nil {
				options = append(options, c.option)
			}
			r := checked(w, w.Node(options...))
			r.has(1, " grace 127.").has(1, strings.Split(c.grace, "|")...)
			r.has(1, " eviction 127.").has(1, strings.Split(c.eviction, "|")...)
			w.Assert(w.Server.Do("dbsize") == "0", "it left a key")
		})
	}
}

func TestCheckNeitherWaitsForAGracePeriodNorEndsIt(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	n := w.Node(interlock.WithGracePeriod(10 * time.Minute))
	verdict := func() []string {
		return slices.DeleteFunc(checked(w, n).has(1, lockWorks).lines, func(line string) bool { return strings.Contains(line, "round trip") })
	}
	onNewServer := verdict()
	w.Until("a lock waits for the period", func() bool {
		_, err := n.Mutex("job").TryLock(w.Timeout(100 * ms))
		w.Assert(err != nil, "a lock was granted in the grace period")
		return strings.Contains(err.Error(), "grace period")
	})
	inPeriod := verdict()
	w.Assert(slices.Equal(onNewServer, inPeriod), "on a new server: %q\nin its period: %q", onNewServer, inPeriod)
}

func TestCheckSeesEachShardBehindTwemproxy(t *testing.T) {
	t.Parallel()
	w := locktest.ShardedWorld(t)
	w.Shards[1].Do("config", "set", "maxmemory", "100mb")
	w.Shards[1].Do("config", "set", "maxmemory-policy", "allkeys-lru")
	checked(w, w.Node()).has(1, "ERROR eviction", "allkeys-lru").has(1, "INFO eviction").has(1, "WARN grace", "partly")
}
