package faulttest

import (
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

type (
	wrapper    struct{ redis.UniversalClient }
	unexported interface{ redis.UniversalClient }
)

// wrappings returns rdb inside each shape of struct that a user might embed it in.
func wrappings(rdb redis.UniversalClient) map[string]redis.UniversalClient {
	type labelled struct {
		label string
		*wrapper
	}
	return map[string]redis.UniversalClient{
		"by value":             wrapper{rdb},
		"by pointer":           &wrapper{rdb},
		"unexported struct":    struct{ wrapper }{wrapper{rdb}},
		"unexported interface": &struct{ unexported }{rdb},
		"deep":                 wrapper{&labelled{"outer", &wrapper{struct{ unexported }{&wrapper{rdb}}}}},
	}
}

// eachWrapping runs a test on a client for each wrapping, one after another.
func eachWrapping(t *testing.T, rdb redis.UniversalClient, test func(*locktest.World, *interlock.Client)) {
	for name, wrapped := range wrappings(rdb) {
		t.Run(name, func(t *testing.T) {
			c := interlock.New(wrapped, longTTL)
			defer c.Close()
			test(&locktest.World{T: t}, c)
		})
	}
}

func TestWrappedUnsafeClientsAreRefused(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"only": w.Server.Addr}})
	defer ring.Close()
	multi := newMultiDBClient(w)
	for _, unsafe := range []struct {
		name, reason string
		rdb          redis.UniversalClient
	}{
		{"Ring", "Ring", ring},
		{"embedded Ring", "Ring", struct{ *redis.Ring }{ring}},
		{"MultiDBClient", "MultiDBClient", multi},
		{"embedded MultiDBClient", "MultiDBClient", struct{ *multiDBClient }{multi}},
	} {
		t.Run(unsafe.name, func(t *testing.T) {
			eachWrapping(t, unsafe.rdb, func(w *locktest.World, c *interlock.Client) {
				err := c.Mutex("job").WithLock(background, noWork)
				w.Is(err, interlock.ErrInvalid)
				w.ErrorContains(err, unsafe.reason, "second holder")
			})
		})
	}
}

// A countingWrapper counts the calls of each method by which a script can be sent.
type countingWrapper struct {
	redis.UniversalClient
	calls atomic.Int64
}

func (c *countingWrapper) Process(ctx context.Context, cmd redis.Cmder) error {
	c.calls.Add(1)
	return c.UniversalClient.Process(ctx, cmd)
}

func (c *countingWrapper) Pipeline() redis.Pipeliner {
	c.calls.Add(1)
	return c.UniversalClient.Pipeline()
}

func (c *countingWrapper) Pipelined(ctx context.Context, fn func(redis.Pipeliner) error) ([]redis.Cmder, error) {
	c.calls.Add(1)
	return c.UniversalClient.Pipelined(ctx, fn)
}

func passesTheWrapper(w *locktest.World, rdb redis.UniversalClient) {
	w.Helper()
	counter := &countingWrapper{UniversalClient: rdb}
	n := w.NodeOn(counter, longTTL)
	for _, k := range locktest.Kinds {
		before := counter.calls.Load()
		lease := w.Lock(k.Make(n, "job"))
		w.OK(lease.Extend(background, 2*time.Hour))
		w.Unlock(lease)
		calls := counter.calls.Load() - before
		w.Assert(calls >= 3, "the wrapper saw %d of the 3 calls of a %s", calls, k.Name)
	}
}

func TestWrappedClient(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	replica := redistest.StartReplica(t, w.Server, w.Server.Port)
	passesTheWrapper(w, redis.NewClient(&redis.Options{Addr: w.Server.Addr}))

	rdb := redis.NewClient(&redis.Options{Addr: w.Server.Addr})
	defer rdb.Close()
	rdb.AddHook(tenantHook)
	eachWrapping(t, rdb, func(w *locktest.World, c *interlock.Client) {
		lease := w.Lock(c.Mutex("job", oneReplica))
		w.Assert(replica.Do("exists", "tenant:interlock:job") == "1", "the replica lacks the key that the hook wrote")
		w.Unlock(lease)
	})
	replica.Kill()
	eachWrapping(t, rdb, func(w *locktest.World, c *interlock.Client) {
		w.Is(errorOf(c.Mutex("job", interlock.WithReplicas(1, 20*ms)).Lock(background)), interlock.ErrNotReplicated)
	})
}

func TestWrappedClusterIsListedWhole(t *testing.T) {
	t.Parallel()
	w, cluster := &locktest.World{T: t}, redistest.StartCluster(t, false)
	connect := func() *redis.ClusterClient {
		return redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	}
	passesTheWrapper(w, connect())
	holder := w.NodeOn(connect())
	want := lockMany(w, holder)

	eachWrapping(t, holder.Redis, func(w *locktest.World, c *interlock.Client) {
		names, errs := list(c)
		w.Assert(len(errs) == 0 && slices.Equal(names, want), "listed %d of %d locks, with the errors %v", len(names), len(want), errs)
	})
	// An AutoPipeliner has its client in a named field.
	t.Run("hidden", func(t *testing.T) {
		w, rdb := &locktest.World{T: t}, connect()
		defer rdb.Close()
		hidden, err := rdb.AutoPipeline()
		w.OK(err)
		for _, rdb := range []redis.UniversalClient{hidden, wrapper{hidden}} {
			c := interlock.New(rdb)
			w.Taken(c.Mutex(want[0]))
			listsAllOrFails(w, c, want)
			w.OK(c.Close())
		}
	})
	t.Run("one node", func(t *testing.T) {
		w := &locktest.World{T: t}
		names, errs := list(w.NodeOn(redis.NewClient(&redis.Options{Addr: cluster.Primaries[0].Addr})).Client)
		w.Assert(len(errs) > 0, "listed %d of %d locks, and no error", len(names), len(want))
	})
}

// One primary has no replica, so a WAIT on the wrong shard gives the wrong answer.
func TestWrappedClusterWaitsOnTheKeysShard(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t, true)
	const alone = 0
	cluster.Replicas[alone].Kill()
	redistest.Until(t, "the primary misses its replica", func() bool {
		return cluster.Primaries[alone].ReplyContains("connected_slaves:0", "info", "replication")
	})
	// check locks names whose keys, under prefix, are on each of the shards.
	check := func(w *locktest.World, c *interlock.Client, prefix string) {
		for i := range 6 {
			name := fmt.Sprint("job", i)
			_, shard := cluster.Locate(prefix + name)
			if shard == alone {
				w.Is(errorOf(c.Mutex(name, interlock.WithReplicas(1, 20*ms)).Lock(background)), interlock.ErrNotReplicated)
				continue
			}
			lease := w.Lock(c.Mutex(name, oneReplica))
			w.Assert(cluster.Replicas[shard].ReplyContains(prefix+name, "keys", "*"), "the replica lacks the key %q", prefix+name)
			w.Unlock(lease)
		}
	}
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Primaries[0].Addr}})
	defer rdb.Close()
	eachWrapping(t, rdb, func(w *locktest.World, c *interlock.Client) { check(w, c, "interlock:") })

	hooked := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{cluster.Primaries[0].Addr}})
	defer hooked.Close()
	hooked.AddHook(tenantHook)
	for name, rdb := range map[string]redis.UniversalClient{"hook": hooked, "hook and wrapper": wrapper{hooked}} {
		t.Run(name, func(t *testing.T) {
			c := interlock.New(rdb, longTTL)
			defer c.Close()
			check(&locktest.World{T: t}, c, "tenant:interlock:")
		})
	}
}

// Its Process returns at once. The wait for Redis happens when the command's result is read.
func TestHolderBehindAnAsyncAutoPipelinerStopsFirst(t *testing.T) {
	t.Parallel()
	w := locktest.RealWorld(t)
	proxy := w.Server.Proxy()
	rdb := redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: time.Hour})
	async, err := rdb.AsyncAutoPipeline()
	w.OK(err)
	n, rival := w.NodeOn(async, interlock.WithTTL(time.Second)), w.Ready(longTTL)
	defer proxy.Refuse(true)
	work := w.Lock(n.Mutex("job")).Context()
	proxy.BlackHole(true)
	w.Lock(rival.Mutex("job"))
	w.Wait(work.Done(), "the first holder to be stopped")
}
