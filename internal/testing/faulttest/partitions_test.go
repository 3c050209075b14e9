//go:build unix

package faulttest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock"
	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

func init() { roles["partitions"] = partitionWorker }

const shardCount = 16

// counterKey is in the cluster slot of the partition's lock.
func counterKey(shard int) string { return fmt.Sprintf("{interlock:shard:%d}count", shard) }

// partitionWorker counts up each of its partitions, by a plain read and a guarded write, until its input ends. It prints each
// write that Redis has accepted. Its arguments are its name, and then server=proxy for each server.
func partitionWorker(args []string) {
	proxies := map[string]string{}
	for _, arg := range args[1:] {
		server, proxy, _ := strings.Cut(arg, "=")
		proxies[server] = proxy
	}
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{
		Addrs: slices.Collect(maps.Keys(proxies)),
		Dialer: func(ctx context.Context, network, server string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, proxies[server])
		},
	})
	locks := interlock.New(rdb, interlock.WithOwner(args[0]), interlock.WithTTL(2*time.Second))
	ctx, leave := context.WithCancel(background)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		leave()
	}()
	err := locks.Partitions("shard", shardCount).Run(ctx, func(ctx context.Context, shard int) error {
		for ctx.Err() == nil {
			count, err := rdb.Get(ctx, counterKey(shard)).Int()
			time.Sleep(20 * ms) // So a pause nearly always falls between the read and the write.
			if err == nil && interlock.FromContext(ctx).Do(background, "SET", counterKey(shard), count+1).Err() == nil {
				fmt.Println(shard, count+1)
			}
		}
		return ctx.Err()
	})
	if !errors.Is(err, context.Canceled) {
		fatal(err)
	}
	_ = locks.Close()
}

// A shardFleet is worker processes, and the writes that they have reported.
type shardFleet struct {
	w        *locktest.World
	servers  []*redistest.Server
	observer *locktest.Node
	out      *os.File
	workers  map[string]child
	proxies  map[string][]*redistest.Proxy

	mu      sync.Mutex
	written [shardCount][]int
}

func newShardFleet(w *locktest.World, servers []*redistest.Server, observer *locktest.Node) *shardFleet {
	for _, server := range servers {
		server.Do("config", "set", "appendfsync", "always")
		server.Do("config", "set", "appendonly", "yes")
		server.Do("config", "rewrite")
		w.Until("the append-only file is written", func() bool {
			return server.Stat("aof_rewrite_in_progress:")+server.Stat("aof_rewrite_scheduled:") == 0
		})
	}
	for shard := range shardCount {
		w.OK(observer.Redis.Set(background, counterKey(shard), 0, 0).Err())
	}
	out, lines := pipe(w)
	f := &shardFleet{w: w, servers: servers, observer: observer, out: out, workers: map[string]child{}, proxies: map[string][]*redistest.Proxy{}}
	go func() {
		for lines.Scan() {
			var shard, count int
			_, err := fmt.Sscan(lines.Text(), &shard, &count)
			fatal(err)
			f.mu.Lock()
			f.written[shard] = append(f.written[shard], count)
			f.mu.Unlock()
		}
	}()
	return f
}

func (f *shardFleet) join(name string) {
	args := []string{name}
	for _, server := range f.servers {
		proxy := server.Proxy()
		f.proxies[name] = append(f.proxies[name], proxy)
		args = append(args, server.Addr+"="+proxy.Addr)
	}
	f.workers[name] = spawn(f.w, "partitions", f.out, args...)
}

func (f *shardFleet) cutOff(name string, on bool) {
	for _, proxy := range f.proxies[name] {
		proxy.BlackHole(on)
	}
}

func (f *shardFleet) writesTo(shard int) []int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.Sorted(slices.Values(f.written[shard]))
}

// awaitEven waits until these workers have even shares of all partitions, and each partition has been written since.
func (f *shardFleet) awaitEven(names ...string) {
	f.w.Helper()
	f.w.Until(fmt.Sprint(names, " have even shares"), func() bool {
		shares := map[string]int{}
		for shard := range shardCount {
			state, err := f.observer.Inspect(background, fmt.Sprint("shard:", shard))
			if err != nil || len(state.Holders) != 1 || !slices.Contains(names, state.Holders[0].Owner) {
				return false
			}
			shares[state.Holders[0].Owner]++
		}
		counts := slices.Collect(maps.Values(shares))
		return len(counts) == len(names) && slices.Max(counts)-slices.Min(counts) <= 1
	})
	var before [shardCount]int
	for shard := range before {
		before[shard] = len(f.writesTo(shard))
	}
	for shard, count := range before {
		f.w.Until(fmt.Sprint("partition ", shard, " is written"), func() bool { return len(f.writesTo(shard)) > count })
	}
}

// checkNoUpdateIsLost relies on this: two writers that have read the same count also write the same count.
func (f *shardFleet) checkNoUpdateIsLost() {
	total := 0
	for shard := range shardCount {
		writes := f.writesTo(shard)
		total += len(writes)
		stored, err := f.observer.Redis.Get(background, counterKey(shard)).Int()
		f.w.OK(err)
		f.w.Assert(stored >= slices.Max(writes), "partition %d has %d, after a write of %d", shard, stored, slices.Max(writes))
		lost := len(writes) - len(slices.Compact(writes))
		f.w.Assert(lost == 0, "partition %d has lost %d updates", shard, lost)
	}
	f.w.Logf("%d writes", total)
}

func (f *shardFleet) runThroughFaults() {
	w := f.w
	for _, name := range []string{"a", "b", "c"} {
		f.join(name)
	}
	f.awaitEven("a", "b", "c")
	f.join("d")
	finish(w, f.workers["a"])
	f.awaitEven("b", "c", "d")

	f.workers["b"].kill()
	f.servers[0].Restart()
	f.join("e")
	f.awaitEven("c", "d", "e")

	w.OK(f.workers["c"].Process.Signal(syscall.SIGSTOP))
	f.cutOff("d", true)
	f.awaitEven("e")
	w.OK(f.workers["c"].Process.Signal(syscall.SIGCONT))
	f.awaitEven("c", "e")

	for _, server := range f.servers {
		server.Restart()
	}
	f.cutOff("d", false)
	f.join("f")
	f.awaitEven("c", "d", "e", "f")
	finish(w, f.workers["c"], f.workers["d"], f.workers["e"], f.workers["f"])
	f.checkNoUpdateIsLost()
}

func TestPartitionsAmongProcesses(t *testing.T) {
	locktest.OnlyIfLong(t)
	t.Run("server", func(t *testing.T) {
		w := locktest.RealWorld(t)
		newShardFleet(w, []*redistest.Server{w.Server}, w.Node()).runThroughFaults()
	})
	t.Run("cluster", func(t *testing.T) {
		w := &locktest.World{T: t}
		cluster := redistest.StartCluster(t, false)
		newShardFleet(w, cluster.Primaries, locktest.ClusterNode(w, cluster)).runThroughFaults()
	})
}
