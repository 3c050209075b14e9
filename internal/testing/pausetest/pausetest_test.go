package pausetest

import (
	"flag"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/interlock/interlock/internal/testing/locktest"
	"github.com/interlock/interlock/internal/testing/redistest"
)

var leases = flag.Int("leases", 200, "how many leases each run loses")

func TestMain(m *testing.M) {
	Main(map[string]Worker{"guarded": Guarded, "unguarded": Unguarded, "manual": byTheManual})
	locktest.Main(m.Run)
}

func lostUpdates(t *testing.T, kind string, addrs ...string) int {
	rdb := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs})
	t.Cleanup(func() { _ = rdb.Close() })
	lost := Run(t, kind, strings.Join(addrs, " "), *leases, Breaker(t, rdb))
	total, writes := TotalsInRedis(t, rdb)
	t.Logf("%d leases were lost, %d writes were accepted, and the total is %d", lost, writes, total)
	if writes == 0 {
		t.Fatal("no write was accepted")
	}
	return writes - total
}

func TestGuardedWritesLoseNoUpdate(t *testing.T) {
	locktest.OnlyIfLong(t)
	if lost := lostUpdates(t, "guarded", redistest.Start(t).Addr); lost != 0 {
		t.Errorf("%d updates were lost on one server", lost)
	}
	if lost := lostUpdates(t, "guarded", redistest.StartCluster(t, false).Addrs()...); lost != 0 {
		t.Errorf("%d updates were lost on a Cluster", lost)
	}
}

func TestUnguardedWritesLoseUpdates(t *testing.T) {
	locktest.OnlyIfLong(t)
	for range 5 { // A short run may by chance lose none.
		if lostUpdates(t, "unguarded", redistest.Start(t).Addr) > 0 {
			return
		}
	}
	t.Error("no update was lost, so the faults prove nothing")
}
